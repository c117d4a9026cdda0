//! The runtime's copies and fills. Measured: one of no bytes succeeds before its other arguments or
//! its stream are looked at, so it is `None` here.

use super::{Release, errors};
use crate::{
    Context, Device, Fill, Model, Place, Result, Status, ThreadId, Transfer, Volume, require,
};

// Each `cudaMemcpyKind`.
const ON_HOST: u32 = 0;
const TO_DEVICE: u32 = 1;
const TO_HOST: u32 = 2;
const ON_DEVICE: u32 = 3;
const INFERRED: u32 = 4;

/// A copy to or from a variable.
#[derive(Clone, Copy, Debug)]
pub struct SymbolCopy {
    /// The host's name for the variable.
    pub symbol: u64,
    /// Where in it the copy starts.
    pub offset: u64,
    /// The other end.
    pub address: u64,
    /// In bytes.
    pub size: u64,
    /// A `cudaMemcpyKind`.
    pub direction: u32,
    /// Whether the variable is the target.
    pub writes_symbol: bool,
    /// Whether the call takes a stream.
    pub is_async: bool,
}

impl Transfer {
    /// `cudaMemcpy`: one run of bytes, in the direction that a `cudaMemcpyKind` gives.
    pub fn directed(to: u64, from: u64, size: u64, direction: u32) -> Result<Option<Self>> {
        let (to, from) = match direction {
            _ if size == 0 => return Ok(None),
            INFERRED => (Place::any(to), Place::any(from)),
            ON_HOST => (Place::host(to), Place::host(from)),
            TO_DEVICE => (Place::device(to), Place::host(from)),
            TO_HOST => (Place::host(to), Place::device(from)),
            ON_DEVICE => (Place::device(to), Place::device(from)),
            _ => return Err(errors::INVALID_DIRECTION),
        };
        Ok(Some(Self::new(to, from, size)))
    }

    /// `cudaMemcpy2D`. Each end is an address and a pitch.
    pub fn directed_rows(
        (to, to_pitch): (u64, u64),
        (from, from_pitch): (u64, u64),
        (width, height): (u64, u64),
        direction: u32,
    ) -> Result<Option<Self>> {
        if height == 0 {
            return Ok(None);
        }
        require(
            height == 1 || width <= to_pitch.min(from_pitch),
            errors::INVALID_PITCH,
        )?;
        Ok(Self::directed(to, from, width, direction)?.map(|row| Self {
            to: row.to.with_pitch(to_pitch),
            from: row.from.with_pitch(from_pitch),
            height,
            ..row
        }))
    }

    /// `cudaMemcpy3D`.
    pub fn directed_volumes(
        to: Volume,
        from: Volume,
        size: [u64; 3],
        direction: u32,
    ) -> Result<Option<Self>> {
        let ends = (to.start.address, from.start.address);
        let Some(row) = Self::directed(ends.0, ends.1, (!size.contains(&0)).into(), direction)?
        else {
            return Ok(None);
        };
        let directed = |volume: Volume, end: Place| Volume {
            start: end.with_pitch(volume.start.pitch),
            ..volume
        };
        let copy = Self::of_volumes(directed(to, row.to), directed(from, row.from), size);
        copy.map(Some).or(Err(errors::INVALID_PITCH))
    }

    /// Its `cudaMemcpyKind`.
    pub fn direction(&self) -> u32 {
        match (self.to.on_device, self.from.on_device) {
            (true, true) => ON_DEVICE,
            (true, false) if self.from.on_host => TO_DEVICE,
            (false, true) if self.to.on_host => TO_HOST,
            _ => INFERRED,
        }
    }
}

impl Fill {
    /// `cudaMemset` and `cudaMemset2D`.
    pub fn unless_empty(self) -> Option<Self> {
        (self.width > 0 && self.height > 0).then_some(self)
    }
}

impl Model {
    /// `cudaMemcpyPeer`: the copy, and the contexts of its target and its source.
    pub fn runtime_peer_copy(
        &mut self,
        (to, to_device): (u64, Device),
        (from, from_device): (u64, Device),
        size: u64,
    ) -> Result<Option<([Context; 2], Transfer)>> {
        let Some(copy) = Transfer::directed(to, from, size, ON_DEVICE)? else {
            return Ok(None);
        };
        let contexts = [
            self.runtime_context(to_device)?,
            self.runtime_context(from_device)?,
        ];
        Ok(Some((contexts, copy)))
    }

    /// `cudaMemcpyToSymbol` and its kin.
    pub fn runtime_symbol_copy(
        &mut self,
        thread: ThreadId,
        release: Release,
        copy: SymbolCopy,
    ) -> Result<Option<Transfer>> {
        let SymbolCopy {
            offset,
            address,
            size,
            direction,
            ..
        } = copy;
        if size == 0 {
            return Ok(None);
        }
        self.runtime_bind(thread)?;
        let variable = match copy.is_async {
            true => self.runtime_locate_variable(thread, release, copy.symbol)?,
            false => self.runtime_variable(thread, copy.symbol)?,
        };
        let fits = require(
            offset.saturating_add(size) <= variable.size,
            Status::INVALID_VALUE,
        );
        let inside = variable.base.wrapping_add(offset);
        let (to, from, with_host) = match copy.writes_symbol {
            true => (inside, address, TO_DEVICE),
            false => (address, inside, TO_HOST),
        };
        let suits = require(
            [with_host, ON_DEVICE, INFERRED].contains(&direction),
            errors::INVALID_DIRECTION,
        );
        // Measured: an asynchronous copy is not held to the variable's size, and may crash.
        if copy.is_async {
            suits.and(fits)
        } else {
            fits.and(suits)
        }?;
        Transfer::directed(to, from, size, direction)
    }
}
