//! Memory pools and stream-ordered allocation.

use std::collections::btree_map::{BTreeMap, Entry};

use super::device::DeviceState;
use super::memory::{Owner, Purpose};
use super::queue::{OpId, Work};
use super::stream::{StreamIndex, StreamKind};
use super::{
    Allocation, Context, Device, Location, MemoryKind, Model, Pool, Result, Status, Stream,
    ThreadId, require,
};

/// What a pool on a device is made with.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolProperties {
    /// Where its memory is.
    pub device: Device,
    /// The `CUmemAllocationHandleType`s that it can be exported as.
    pub handle_types: u32,
    /// The most bytes that it may reserve, or 0 for no limit.
    pub max_size: u64,
}

pub(super) struct PoolState {
    pub device: Device,
    max_size: u64,
    is_exportable: bool,
    /// Measured: what graphs allocate does not count.
    pub used: u64,
    /// Bytes that the pool still reports as used.
    freed_by_host: u64,
    /// By stream: its latest free that the host has not synchronized with, and the bytes of all such.
    unsettled: BTreeMap<usize, (OpId, u64)>,
    unsettled_bytes: u64,
    most_used: u64,
    reserved: u64,
    most_reserved: u64,
    /// The `CUmemPool_attribute`s from 1 on that are only kept: three reuse policies and the
    /// release threshold.
    settings: [u64; 4],
    /// Other devices that may reach it, with their `CUmemAccess_flags`.
    access: Vec<(Device, u32)>,
}

/// Measured: a pool takes memory from its device in pieces of this size.
const CHUNK: u64 = 32 << 20;
/// Docs: a file descriptor and a fabric handle. The others are for Windows.
const LINUX_HANDLE_TYPES: u32 = 1 | 8;

const READ: u32 = 1;
const READ_WRITE: u32 = 3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_NOW: u32 = 5;
const RESERVED_MOST: u32 = 6;
const USED_NOW: u32 = 7;
const USED_MOST: u32 = 8;

fn whole_chunks(bytes: u64) -> u64 {
    bytes.div_ceil(CHUNK).saturating_mul(CHUNK)
}

impl PoolState {
    fn has_room_for(&self, size: u64) -> bool {
        self.max_size == 0 || self.used.saturating_add(size) <= whole_chunks(self.max_size)
    }

    /// Measured: it uses freed memory again before the host has synchronized with the free.
    fn take(&mut self, size: u64) {
        let mut wanted = size;
        while let Some(mut frees) = self.unsettled.first_entry().filter(|_| wanted > 0) {
            let reused = wanted.min(frees.get().1);
            frees.get_mut().1 -= reused;
            self.unsettled_bytes -= reused;
            wanted -= reused;
            if frees.get().1 == 0 {
                frees.remove();
            }
        }
        self.used += size;
        self.most_used = self.most_used.max(self.reported_use());
        self.reserved = self.reserved.max(whole_chunks(self.used));
        self.most_reserved = self.most_reserved.max(self.reserved);
    }

    fn reported_use(&self) -> u64 {
        self.used.saturating_add(self.freed_by_host)
    }

    fn trim(&mut self, kept: u64) {
        let held = self.used.saturating_add(self.unsettled_bytes);
        self.reserved = self.reserved.min(whole_chunks(held.max(kept)));
    }

    /// `cuMemFreeAsync` has queued a free as `op`.
    pub fn note_free(&mut self, size: u64, stream: StreamIndex, op: OpId) {
        let frees = self.unsettled.entry(stream.0).or_insert((op, 0));
        *frees = (op, frees.1 + size);
        self.unsettled_bytes += size;
    }

    /// Measured: after `cuMemFree`, a pool gives the memory back, but goes on calling it used.
    pub fn note_free_by_host(&mut self, size: u64) {
        self.freed_by_host += size;
        self.shrink();
    }

    /// Gives back what is over the release threshold.
    fn shrink(&mut self) {
        self.trim(self.settings[RELEASE_THRESHOLD as usize - 1] / CHUNK * CHUNK);
    }
}

impl Model {
    /// The pool whose figures include a live allocation.
    pub(super) fn counting_pool(&self, address: u64) -> Option<Pool> {
        let block = self.memory.block(address).filter(|it| !it.of_graph)?;
        match block.allocation.kind {
            MemoryKind::Pooled(pool) => self.pools.get(pool).map(|_| pool),
            _ => None,
        }
    }

    /// Measured: a pool keeps what a stream has freed until the host synchronizes with that free, or
    /// destroys the stream. A query is not enough. It then gives back what is over its threshold.
    pub(super) fn settle_pool_frees(&mut self, stream: StreamIndex, until: OpId) {
        for pool in self.pools.values_mut() {
            if let Entry::Occupied(frees) = pool.unsettled.entry(stream.0)
                && frees.get().0 <= until
            {
                pool.unsettled_bytes -= frees.remove().1;
                pool.shrink();
            }
        }
    }

    /// The same for each blocking stream, as synchronizing with their legacy stream covers them.
    pub(super) fn settle_blocking_pool_frees(&mut self, context: Context) {
        let all = self.pools.iter().flat_map(|(_, it)| it.unsettled.keys());
        let blocks = |it: &StreamIndex| {
            self.streams[*it].context == context && self.streams[*it].kind == StreamKind::Blocking
        };
        for stream in Vec::from_iter(all.copied().map(StreamIndex).filter(blocks)) {
            self.settle_pool_frees(stream, self.latest_op());
        }
    }

    fn pool(&self, pool: Pool) -> Result<&PoolState> {
        self.ready()?;
        self.pools.get(pool).ok_or(Status::INVALID_VALUE)
    }

    /// Measured: to most calls on pools, a bad ordinal is a bad value.
    fn device_with_pool(&self, device: Device) -> Result<&DeviceState> {
        self.ready()?;
        self.device(device).or(Err(Status::INVALID_VALUE))
    }

    /// `cuMemPoolCreate`. `given` is what could be read of its arguments. Measured: this and most
    /// calls on pools are unsafe during a capture, which comes before any bad argument.
    pub fn pool_create(&mut self, thread: ThreadId, given: Result<PoolProperties>) -> Result<Pool> {
        self.refuse_unsafe_call(thread)?;
        require(
            given?.handle_types & !LINUX_HANDLE_TYPES == 0,
            Status::INVALID_VALUE,
        )?;
        self.new_pool(given?)
    }

    fn new_pool(
        &mut self,
        PoolProperties {
            device,
            max_size,
            handle_types,
        }: PoolProperties,
    ) -> Result<Pool> {
        self.device_with_pool(device)?;
        Ok(self.pools.insert(PoolState {
            device,
            max_size,
            is_exportable: handle_types != 0,
            reserved: 0,
            most_reserved: 0,
            used: 0,
            freed_by_host: 0,
            unsettled: BTreeMap::new(),
            unsettled_bytes: 0,
            most_used: 0,
            settings: [1, 1, 1, 0],
            access: Vec::new(),
        }))
    }

    /// `cuMemPoolDestroy`. Docs: its allocations outlive it, and a default pool cannot go.
    pub fn pool_destroy(&mut self, thread: ThreadId, pool: Pool) -> Result<()> {
        self.refuse_unsafe_call(thread)?;
        let device = self.device_mut(self.pool(pool)?.device)?;
        require(device.default_pool != Some(pool), Status::INVALID_VALUE)?;
        device.chosen_pool.take_if(|chosen| *chosen == pool);
        self.pools.remove(pool);
        Ok(())
    }

    /// `cuDeviceGetDefaultMemPool`.
    pub fn pool_default(&mut self, device: Device) -> Result<Pool> {
        if let Some(pool) = self.device(device)?.default_pool {
            return Ok(pool);
        }
        let pool = self.new_pool(PoolProperties {
            device,
            ..PoolProperties::default()
        })?;
        self.device_mut(device)?.default_pool = Some(pool);
        Ok(pool)
    }

    /// `cuDeviceGetMemPool`.
    pub fn pool_current(&mut self, device: Device) -> Result<Pool> {
        let chosen = self.device_with_pool(device)?.chosen_pool;
        chosen.map_or_else(|| self.pool_default(device), Ok)
    }

    /// `cuDeviceSetMemPool`.
    pub fn pool_set_current(&mut self, thread: ThreadId, device: Device, pool: Pool) -> Result<()> {
        self.refuse_unsafe_call(thread)?;
        self.device_with_pool(device)?;
        require(self.pool(pool)?.device == device, Status::INVALID_VALUE)?;
        self.device_mut(device)?.chosen_pool = Some(pool);
        Ok(())
    }

    /// `cuMemPoolGetAttribute`.
    pub fn pool_attribute(&mut self, thread: ThreadId, pool: Pool, attribute: u32) -> Result<u64> {
        self.refuse_unsafe_call(thread)?;
        let state = self.pool(pool)?;
        match attribute {
            1..=4 => Ok(state.settings[attribute as usize - 1]),
            RESERVED_NOW => Ok(state.reserved),
            RESERVED_MOST => Ok(state.most_reserved),
            USED_NOW => Ok(state.reported_use()),
            USED_MOST => Ok(state.most_used),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// `cuMemPoolSetAttribute`. Measured: a policy is on or off, and a high-water mark can only
    /// be reset.
    pub fn pool_set_attribute(
        &mut self,
        thread: ThreadId,
        pool: Pool,
        attribute: u32,
        value: Result<u64>,
    ) -> Result<()> {
        self.refuse_unsafe_call(thread)?;
        let value = value?;
        self.pool(pool)?;
        let state = &mut self.pools[pool];
        match attribute {
            1..RELEASE_THRESHOLD => state.settings[attribute as usize - 1] = (value != 0).into(),
            RELEASE_THRESHOLD => state.settings[attribute as usize - 1] = value,
            RESERVED_MOST if value == 0 => state.most_reserved = state.reserved,
            USED_MOST if value == 0 => state.most_used = state.reported_use(),
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }

    /// `cuMemPoolTrimTo`.
    pub fn pool_trim(&mut self, thread: ThreadId, pool: Pool, kept: u64) -> Result<()> {
        self.refuse_unsafe_call(thread)?;
        self.pool(pool)?;
        self.pools[pool].trim(kept);
        Ok(())
    }

    /// A device's `CUmemAccess_flags` for a pool. Docs: peer access does not cover pools.
    pub(crate) fn pool_access(&self, pool: Pool, device: Device) -> Result<u32> {
        let state = self.pool(pool)?;
        self.device_with_pool(device)?;
        let granted = state.access.iter().find(|(other, _)| *other == device);
        let own = if device == state.device {
            READ_WRITE
        } else {
            0
        };
        Ok(granted.map_or(own, |(_, flags)| *flags))
    }

    /// `cuMemPoolGetAccess`.
    pub fn pool_get_access(
        &mut self,
        thread: ThreadId,
        pool: Pool,
        from: Result<Location>,
    ) -> Result<u32> {
        self.refuse_unsafe_call(thread)?;
        match from? {
            Location::Device(device) => self.pool_access(pool, device),
            Location::Host => self.pool(pool).map(|_| 0),
        }
    }

    /// `cuMemPoolSetAccess`, for one place. Measured: access is all or nothing, and a pool's own
    /// device always has it.
    pub fn pool_set_access(
        &mut self,
        thread: ThreadId,
        pool: Pool,
        from: Result<Location>,
        flags: u32,
    ) -> Result<()> {
        self.refuse_unsafe_call(thread)?;
        let owner = self.pool(pool)?.device;
        let (Ok(Location::Device(device)), false) = (from, flags == READ) else {
            return Err(Status::NOT_SUPPORTED);
        };
        let is_peer = self.device_can_access_peer(device, owner)?;
        require(matches!(flags, 0 | READ_WRITE), Status::INVALID_VALUE)?;
        require(is_peer || flags == READ_WRITE, Status::INVALID_DEVICE)?;
        let access = &mut self.pools[pool].access;
        access.retain(|(other, _)| *other != device);
        access.push((device, flags));
        Ok(())
    }

    /// `cuMemAllocAsync`, or with a pool, `cuMemAllocFromPoolAsync`. Docs: the memory comes from
    /// the stream's device. Measured: it needs no current context, and no bytes are no error.
    pub fn alloc_async(
        &mut self,
        thread: ThreadId,
        size: u64,
        pool: Option<Pool>,
        stream: Stream,
    ) -> Result<u64> {
        let stream = self.allocating_stream(thread, stream)?;
        let context = self.streams[stream].context;
        let pool = match pool {
            Some(pool) => pool,
            None => self.pool_current(self.contexts[context].device)?,
        };
        self.pool(pool)?;
        if size == 0 {
            return Ok(0);
        }
        let allocation =
            self.allocate_from_pool(pool, size, self.streams[stream].capture.is_some())?;
        self.enqueue(thread, stream, Work::Allocate(allocation), None)?;
        Ok(allocation.base)
    }

    pub(crate) fn allocate_from_pool(
        &mut self,
        pool: Pool,
        size: u64,
        of_graph: bool,
    ) -> Result<Allocation> {
        let owner = Owner {
            context: None,
            device: self.pools[pool].device,
            purpose: Purpose::Program,
        };
        // Measured: a graph's memory cannot be shared with other processes.
        require(
            !(of_graph && self.pools[pool].is_exportable),
            Status::NOT_SUPPORTED,
        )?;
        require(
            of_graph || self.pools[pool].has_room_for(size),
            Status::OUT_OF_MEMORY,
        )?;
        let address = self.allocate_on_device(owner, MemoryKind::Pooled(pool), size)?;
        if !of_graph {
            self.pools[pool].take(size);
        }
        self.checker.ledger.set_must_free(address, !of_graph);
        let block = self.memory.block_mut(address).expect("it was just made");
        block.of_graph = of_graph;
        Ok(block.allocation)
    }

    /// A pool for a graph's node, whose memory `peers` may reach too.
    pub(crate) fn pool_open_to(&mut self, device: Device, peers: &[Device]) -> Result<Pool> {
        self.device_with_pool(device)?;
        if peers.iter().all(|it| *it == device) {
            return self.pool_default(device);
        }
        let pool = self.new_pool(PoolProperties {
            device,
            ..PoolProperties::default()
        })?;
        self.pools[pool].access = peers.iter().map(|it| (*it, READ_WRITE)).collect();
        Ok(pool)
    }
}
