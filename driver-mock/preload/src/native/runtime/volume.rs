//! The runtime's memory, copies and fills in three dimensions.

use model::{Context, Device, Fill, Place, Stream, Transfer, Volume};

use super::transfer::{copy, copy_between};
use crate::native::Result;
use crate::native::argument::{Extent, PitchedPointer};
use crate::native::call::Call;
use crate::native::driver::transfer::{self, both_forms};
use crate::native::pointers::{In, Out};

const ON_DEVICE: u32 = 3;

/// One end of a `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
struct End {
    array: u64,
    origin: [u64; 3],
    pointer: PitchedPointer,
}

/// `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy3D {
    from: End,
    to: End,
    size: [u64; 3],
    direction: u32,
}

/// `cudaMemcpy3DPeerParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PeerCopy3D {
    from: End,
    from_device: Device,
    to: End,
    to_device: Device,
    size: [u64; 3],
}

impl PitchedPointer {
    fn volume(self, origin: [u64; 3]) -> Volume {
        Volume {
            start: Place::device(self.address).with_pitch(self.pitch),
            height: self.height,
            origin,
        }
    }
}

impl Copy3D {
    pub fn of(copy: &Transfer) -> Self {
        let end = |place: Place| End {
            array: 0,
            origin: [0; _],
            pointer: PitchedPointer {
                address: place.address,
                pitch: place.pitch,
                width: copy.width,
                height: place.rows_in_slice(),
            },
        };
        Self {
            from: end(copy.from),
            to: end(copy.to),
            size: copy.size(),
            direction: copy.direction(),
        }
    }

    pub fn transfer(self, call: &Call) -> Result<Option<Transfer>> {
        if self.to.array != 0 || self.from.array != 0 {
            return Err(call.not_supported());
        }
        let [to, from] = [self.to, self.from].map(|it| it.pointer.volume(it.origin));
        Transfer::directed_volumes(to, from, self.size, self.direction)
    }
}

impl PeerCopy3D {
    fn transfer(self, call: &Call) -> Result<Option<([Context; 2], Transfer)>> {
        let Self { from, to, size, .. } = self;
        let copy = Copy3D {
            from,
            to,
            size,
            direction: ON_DEVICE,
        }
        .transfer(call)?;
        let contexts = call.model(|m, _| -> Result<_> {
            Ok([
                m.runtime_context(self.to_device)?,
                m.runtime_context(self.from_device)?,
            ])
        })?;
        Ok(copy.map(|it| (contexts, it)))
    }
}

fn fill_all(call: &Call, mut fills: impl Iterator<Item = Fill>, stream: Option<Stream>) -> Result {
    fills.try_for_each(|it| transfer::fill(call, it, stream))
}

both_forms! {
    plain, plain_async(call, given: In<Copy3D>) => copy, given.get()?.transfer(call)?;
    peer, peer_async(call, given: In<PeerCopy3D>) => copy_between, given.get()?.transfer(call)?;
    fill, fill_async(call, to: PitchedPointer, value: u32, extent: Extent)
        => fill_all, Fill::of_volume(to.volume([0; _]), value as u8, extent.sizes)?;
}

pub fn alloc(call: &Call, out: Out<PitchedPointer>, extent: Extent) -> Result {
    let [width, height, depth] = extent.sizes;
    out.fill(|| {
        let (address, pitch) =
            call.model(|m, t| m.runtime_alloc_pitched(t, width, height.saturating_mul(depth)))?;
        Ok(PitchedPointer {
            address,
            pitch,
            width,
            height,
        })
    })
}
