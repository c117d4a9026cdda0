//! The bytes that a copy or a fill covers.

use crate::{Pattern, Result, Status, require};

/// One end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The first byte.
    pub address: u64,
    /// Bytes from one row to the next. One row needs none.
    pub pitch: u64,
    /// Likewise from one slice of rows to the next.
    pub slice_pitch: u64,
    /// Whether the caller said that this is device memory, so that it cannot be pageable.
    pub on_device: bool,
    /// Whether the caller said that this is host memory.
    pub on_host: bool,
}

impl Place {
    /// An address given as device memory.
    pub fn device(address: u64) -> Self {
        Self {
            on_device: true,
            ..Self::any(address)
        }
    }

    /// An address given as host memory.
    pub fn host(address: u64) -> Self {
        Self {
            on_host: true,
            ..Self::any(address)
        }
    }

    /// An address with no word on where it is.
    pub fn any(address: u64) -> Self {
        Self {
            address,
            pitch: 0,
            slice_pitch: 0,
            on_device: false,
            on_host: false,
        }
    }

    /// The same place, with rows `pitch` bytes apart.
    pub fn with_pitch(self, pitch: u64) -> Self {
        Self { pitch, ..self }
    }

    /// From one slice to the next, or 0 if that was not given.
    pub fn rows_in_slice(self) -> u64 {
        self.slice_pitch.checked_div(self.pitch).unwrap_or(0)
    }

    /// The address of a byte, which may be out of all range.
    pub(crate) fn at(self, [x, y, z]: [u64; 3]) -> u64 {
        let offsets = [
            x,
            self.pitch.saturating_mul(y),
            self.slice_pitch.saturating_mul(z),
        ];
        offsets.into_iter().fold(self.address, u64::saturating_add)
    }

    /// The address after the last row.
    pub(crate) fn end(self, [width, height, depth]: [u64; 3]) -> Result<u64> {
        let end = self.at([width, height - 1, depth - 1]);
        require(end < u64::MAX, Status::INVALID_VALUE).map(|()| end)
    }
}

/// A copy of `depth` slices of `height` rows of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Where the bytes go.
    pub to: Place,
    /// Where they come from.
    pub from: Place,
    /// Bytes in a row.
    pub width: u64,
    /// Rows.
    pub height: u64,
    /// Slices.
    pub depth: u64,
    /// Whether it is `cuMemcpyPeer` or one of its kin.
    pub is_peer: bool,
}

impl Transfer {
    /// A copy of one run of bytes.
    pub fn new(to: Place, from: Place, size: u64) -> Self {
        Self {
            to,
            from,
            width: size,
            height: 1,
            depth: 1,
            is_peer: false,
        }
    }

    /// Its width, height and depth.
    pub fn size(&self) -> [u64; 3] {
        [self.width, self.height, self.depth]
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.size().into_iter().fold(1, u64::saturating_mul)
    }

    /// Measured: no pitch means packed rows, and even one row must fit in its pitch.
    pub(crate) fn settle_pitches(&mut self) -> Result<()> {
        for place in [&mut self.to, &mut self.from] {
            if place.pitch == 0 {
                place.pitch = self.width;
            }
            require(place.pitch >= self.width, Status::INVALID_VALUE)?;
        }
        Ok(())
    }
}

/// A fill of `height` rows of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    /// Where the bytes go.
    pub to: Place,
    /// Bytes in a row.
    pub width: u64,
    /// Rows.
    pub height: u64,
    /// Of each value, in bytes.
    pub element_size: u64,
    pub(crate) pattern: Pattern,
}

impl Fill {
    fn new(address: u64, count: u64, element_size: u64, pattern: u32) -> Self {
        Self {
            to: Place::device(address),
            width: count.saturating_mul(element_size),
            height: 1,
            element_size,
            pattern: pattern.to_ne_bytes(),
        }
    }

    /// `count` bytes.
    pub fn u8(address: u64, value: u8, count: u64) -> Self {
        Self::new(address, count, 1, u32::from(value) * 0x0101_0101)
    }

    /// `count` 16-bit values.
    pub fn u16(address: u64, value: u16, count: u64) -> Self {
        Self::new(address, count, 2, u32::from(value) * 0x0001_0001)
    }

    /// `count` 32-bit values.
    pub fn u32(address: u64, value: u32, count: u64) -> Self {
        Self::new(address, count, 4, value)
    }

    /// `count` values of any of those sizes. Measured: a value's higher bits are dropped.
    pub fn of_elements(address: u64, value: u32, element_size: u32, count: u64) -> Result<Self> {
        match element_size {
            1 => Ok(Self::u8(address, value as u8, count)),
            2 => Ok(Self::u16(address, value as u16, count)),
            4 => Ok(Self::u32(address, value, count)),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// What each element gets.
    pub fn value(&self) -> u32 {
        u32::from_ne_bytes(self.pattern) >> (32 - 8 * self.element_size)
    }

    pub(crate) fn size(&self) -> [u64; 3] {
        [self.width, self.height, 1]
    }

    pub(crate) fn check_layout(&self) -> Result<()> {
        let pitch = if self.height > 1 {
            self.to.pitch
        } else {
            self.width
        };
        let aligned = (self.to.address | pitch).is_multiple_of(self.element_size);
        require(aligned && pitch >= self.width, Status::INVALID_VALUE)
    }

    /// The same fill on `height` rows, `pitch` bytes apart.
    pub fn with_rows(self, pitch: u64, height: u64) -> Self {
        Self {
            to: self.to.with_pitch(pitch),
            height,
            ..self
        }
    }
}
