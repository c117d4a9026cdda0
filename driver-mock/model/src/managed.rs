//! Hints about managed memory. Its bytes never move here, so a hint is only checked. The order of
//! the checks is measured.

use crate::queue::Work;
use crate::{
    Allocation, Device, InCapture, MemoryKind, Model, Result, Status, Stream, ThreadId, require,
};

const READ_MOSTLY: u32 = 1;
const PREFERRED_LOCATION: u32 = 3;
const ACCESSED_BY: u32 = 5;
const UNSET_ACCESSED_BY: u32 = 6;

const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;
const ATTACH_SINGLE: u32 = 4;

/// A `CUmemLocation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// A device, which may not exist.
    Device(Device),
    /// The host, or one of its NUMA nodes.
    Host,
}

impl Location {
    /// From the struct's two fields.
    pub fn new(kind: u32, id: i32) -> Result<Self> {
        match kind {
            1 => Ok(Self::Device(Device(id))),
            2..=4 => Ok(Self::Host),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// The calls from before CUDA 12.2 name a place by a device's number, and the host by -1.
    pub fn of_ordinal(ordinal: i32) -> Self {
        match ordinal {
            -1 => Self::Host,
            _ => Self::Device(Device(ordinal)),
        }
    }
}

impl Model {
    fn managed_range(&self, address: u64, size: u64) -> Result<Allocation> {
        let found = self.pointer_attributes(address)?;
        let fits = (1..=found.base + found.size - address).contains(&size);
        require(
            found.kind == MemoryKind::Managed && fits,
            Status::INVALID_VALUE,
        )
        .map(|()| found)
    }

    fn check_location(&self, location: Location) -> Result<()> {
        match location {
            Location::Device(device) => self.device(device).map(drop),
            Location::Host => Ok(()),
        }
    }

    fn check_advised_location(&self, advice: u32, location: Location) -> Result<()> {
        match advice {
            PREFERRED_LOCATION | ACCESSED_BY | UNSET_ACCESSED_BY => self.check_location(location),
            _ => Ok(()),
        }
    }

    /// `cuMemAdvise`.
    pub fn managed_advise(
        &mut self,
        thread: ThreadId,
        (address, size): (u64, u64),
        advice: u32,
        location: Location,
    ) -> Result<()> {
        require(
            (READ_MOSTLY..=UNSET_ACCESSED_BY).contains(&advice),
            Status::INVALID_VALUE,
        )?;
        self.refuse_destroyed_top(thread)?;
        self.refuse_unsafe_call(thread)?;
        self.managed_range(address, size)?;
        self.check_advised_location(advice, location)
    }

    /// `cuMemAdvise_v2`, to which a device that does not exist is an invalid value.
    pub fn managed_advise_v2(
        &mut self,
        thread: ThreadId,
        range: (u64, u64),
        advice: u32,
        location: Location,
    ) -> Result<()> {
        self.ready()?;
        (self.check_advised_location(advice, location)).or(Err(Status::INVALID_VALUE))?;
        self.managed_advise(thread, range, advice, location)
    }

    /// `cuStreamAttachMemAsync`. It takes a whole allocation, whose size may be given as 0.
    pub fn managed_attach(
        &mut self,
        thread: ThreadId,
        (address, size): (u64, u64),
        flags: u32,
        stream: Stream,
    ) -> Result<()> {
        let on = self.resolve_stream(thread, stream, InCapture::Refused)?;
        self.refuse_unsafe_call(thread)?;
        let found = self.managed_range(address, 1)?;
        let is_whole = address == found.base && [0, found.size].contains(&size);
        let is_known = matches!(flags, ATTACH_GLOBAL | ATTACH_HOST)
            || flags == ATTACH_SINGLE && stream != Stream::NULL;
        require(is_whole && is_known, Status::INVALID_VALUE)?;
        // It is work in its stream, so on the legacy stream it is a barrier.
        self.enqueue(thread, on, Work::Marker, None).map(drop)
    }

    /// `cuMemPrefetchAsync`, which is work too. It has no flags yet.
    pub fn managed_prefetch(
        &mut self,
        thread: ThreadId,
        (address, size): (u64, u64),
        (location, flags): (Location, u32),
        stream: Stream,
    ) -> Result<()> {
        require(flags == 0, Status::INVALID_VALUE)?;
        let stream = self.resolve_stream(thread, stream, InCapture::Refused)?;
        require(address != 0 && size != 0, Status::INVALID_VALUE)?;
        self.check_location(location)?;
        self.managed_range(address, size)?;
        self.enqueue(thread, stream, Work::Marker, None).map(drop)
    }
}
