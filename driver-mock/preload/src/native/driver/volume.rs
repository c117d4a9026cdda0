//! Copies in three dimensions.

use model::{Context, Place, Stream, Transfer, Volume};

use super::transfer::{DEVICE, HOST, UNIFIED, both_forms, copy, copy_between, place_of};
use crate::native::Result;
use crate::native::call::Call;
use crate::native::pointers::In;

/// One end of a `CUDA_MEMCPY3D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct End {
    origin: [u64; 3],
    level: u64,
    kind: u32,
    padding: u32,
    host: u64,
    device: u64,
    array: u64,
    /// Only `CUDA_MEMCPY3D_PEER` uses this.
    context: Context,
    pitch: u64,
    height: u64,
}

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy3D {
    from: End,
    to: End,
    size: [u64; 3],
}

impl End {
    fn of(place: Place) -> Self {
        let (kind, host, device) = match place {
            Place { on_host: true, .. } => (HOST, place.address, 0),
            Place {
                on_device: true, ..
            } => (DEVICE, 0, place.address),
            _ => (UNIFIED, 0, place.address),
        };
        Self {
            origin: [0; _],
            level: 0,
            kind,
            padding: 0,
            host,
            device,
            array: 0,
            context: Context::NULL,
            pitch: place.pitch,
            height: place.rows_in_slice(),
        }
    }

    fn volume(self, call: &Call) -> Result<Volume> {
        let start = place_of(call, self.kind, self.host, self.device)?.with_pitch(self.pitch);
        Ok(Volume {
            start,
            height: self.height,
            origin: self.origin,
        })
    }
}

impl Copy3D {
    /// Its addresses are where the copy starts, whatever origins it was given with.
    pub fn of(copy: &Transfer) -> Self {
        Self {
            from: End::of(copy.from),
            to: End::of(copy.to),
            size: copy.size(),
        }
    }

    pub fn transfer(self, call: &Call) -> Result<Transfer> {
        Transfer::of_volumes(self.to.volume(call)?, self.from.volume(call)?, self.size)
    }

    fn between_contexts(self, call: &Call) -> Result<([Context; 2], Transfer)> {
        Ok(([self.to.context, self.from.context], self.transfer(call)?))
    }
}

both_forms! {
    plain, plain_async(call, given: In<Copy3D>) => copy, given.get()?.transfer(call)?;
    peer, peer_async(call, given: In<Copy3D>) => copy_between, given.get()?.between_contexts(call)?;
}
