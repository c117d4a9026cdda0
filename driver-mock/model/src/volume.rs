//! Copies and fills in three dimensions.

use crate::{Fill, Place, Result, Status, Transfer, require};

/// One end of a copy in three dimensions.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    /// Its first byte, and its pitch.
    pub start: Place,
    /// Rows in a slice.
    pub height: u64,
    /// Where the copy starts in it: the byte, the row and the slice.
    pub origin: [u64; 3],
}

impl Volume {
    /// Measured: a pitch or a height of 0 is the copy's own, and the copy must keep within both.
    pub(crate) fn place(self, [width, height, _]: [u64; 3]) -> Result<Place> {
        let within = |given: u64, start: u64, size: u64| {
            let room = if given == 0 { size } else { given };
            require(
                given == 0 || start.saturating_add(size) <= room,
                Status::INVALID_VALUE,
            )
            .map(|()| room)
        };
        let pitch = within(self.start.pitch, self.origin[0], width)?;
        let slice_pitch = pitch.saturating_mul(within(self.height, self.origin[1], height)?);
        let whole = Place {
            pitch,
            slice_pitch,
            ..self.start
        };
        Ok(Place {
            address: whole.at(self.origin),
            ..whole
        })
    }
}

impl Transfer {
    /// `cuMemcpy3D`.
    pub fn of_volumes(to: Volume, from: Volume, size: [u64; 3]) -> Result<Self> {
        let [width, height, depth] = size;
        Ok(Self {
            height,
            depth,
            ..Self::new(to.place(size)?, from.place(size)?, width)
        })
    }
}

impl Fill {
    /// `cudaMemset3D`, as one fill for each slice unless the slices follow each other.
    pub fn of_volume(to: Volume, value: u8, size: [u64; 3]) -> Result<impl Iterator<Item = Self>> {
        let ([width, height, depth], place) = (size, to.place(size)?);
        let (rows, count) = match place.pitch.saturating_mul(height) == place.slice_pitch {
            _ if size.contains(&0) => (0, 0),
            true => (height.saturating_mul(depth), 1),
            false => (height, depth),
        };
        let slice =
            move |z| Self::u8(place.at([0, 0, z]), value, width).with_rows(place.pitch, rows);
        Ok((0..count).map(slice))
    }
}
