//! Memory pools and stream-ordered allocation.

use super::device::DeviceState;
use super::memory::{Owner, Purpose};
use super::queue::Work;
use super::{Device, MemoryKind, Model, Pool, Result, Status, Stream, ThreadId, require};

pub(super) struct PoolState {
    pub device: Device,
    pub used: u64,
    most_used: u64,
    /// The `CUmemPool_attribute`s from 1 on that are only kept: three reuse policies and the
    /// release threshold.
    settings: [u64; 4],
    /// Other devices that may reach it, with their `CUmemAccess_flags`.
    access: Vec<(Device, u32)>,
}

const READ_WRITE: u32 = 3;
const RESERVED_NOW: u32 = 5;
const RESERVED_MOST: u32 = 6;
const USED_NOW: u32 = 7;
const USED_MOST: u32 = 8;

impl Model {
    fn pool(&self, pool: Pool) -> Result<&PoolState> {
        self.ready()?;
        self.pools.get(pool).ok_or(Status::INVALID_VALUE)
    }

    /// Measured: to the calls that get and set a device's pool, a bad ordinal is a bad value.
    fn device_with_pool(&self, device: Device) -> Result<&DeviceState> {
        self.ready()?;
        self.device(device).or(Err(Status::INVALID_VALUE))
    }

    /// `cuMemPoolCreate`. `device` is what could be read of its arguments. Measured: this and most
    /// calls on pools are unsafe during a capture, which comes before any bad argument.
    pub fn pool_create(&mut self, thread: ThreadId, device: Result<Device>) -> Result<Pool> {
        self.refuse_unsafe_call(thread)?;
        self.new_pool(device?)
    }

    fn new_pool(&mut self, device: Device) -> Result<Pool> {
        self.device(device)?;
        Ok(self.pools.insert(PoolState {
            device,
            used: 0,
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
        let pool = self.new_pool(device)?;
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

    /// `cuMemPoolGetAttribute`. A pool reserves only what is in use.
    pub fn pool_attribute(&mut self, thread: ThreadId, pool: Pool, attribute: u32) -> Result<u64> {
        self.refuse_unsafe_call(thread)?;
        let state = self.pool(pool)?;
        match attribute {
            1..=4 => Ok(state.settings[attribute as usize - 1]),
            RESERVED_NOW | USED_NOW => Ok(state.used),
            RESERVED_MOST | USED_MOST => Ok(state.most_used),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// `cuMemPoolSetAttribute`. Docs: a high-water mark can only be reset.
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
            1..=4 => state.settings[attribute as usize - 1] = value,
            RESERVED_MOST | USED_MOST if value == 0 => state.most_used = state.used,
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }

    /// `cuMemPoolTrimTo`. There is never anything to give back.
    pub fn pool_trim(&mut self, thread: ThreadId, pool: Pool) -> Result<()> {
        self.refuse_unsafe_call(thread)?;
        self.pool(pool).map(drop)
    }

    /// `cuMemPoolGetAccess`. Docs: peer access does not cover pools.
    pub fn pool_access(&self, pool: Pool, device: Device) -> Result<u32> {
        let state = self.pool(pool)?;
        self.device(device)?;
        let granted = state.access.iter().find(|(other, _)| *other == device);
        let own = if device == state.device {
            READ_WRITE
        } else {
            0
        };
        Ok(granted.map_or(own, |(_, flags)| *flags))
    }

    /// `cuMemPoolSetAccess`, for one device. Docs: a pool's own device always has full access.
    pub fn pool_set_access(&mut self, pool: Pool, device: Device, flags: u32) -> Result<()> {
        let owner = self.pool(pool)?.device;
        require(matches!(flags, 0 | 1 | READ_WRITE), Status::INVALID_VALUE)?;
        let possible =
            self.device_can_access_peer(device, owner)? || (device == owner && flags == READ_WRITE);
        require(possible, Status::INVALID_DEVICE)?;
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
        let device = self.pool(pool)?.device;
        if size == 0 {
            return Ok(0);
        }
        let owner = Owner {
            context: None,
            device,
            purpose: Purpose::Program,
        };
        let address = self.allocate_on_device(owner, MemoryKind::Pooled(pool), size)?;
        let state = &mut self.pools[pool];
        state.used += size;
        state.most_used = state.most_used.max(state.used);
        let block = self.memory.block_mut(address).expect("it was just made");
        block.of_graph = self.streams[stream].capture.is_some();
        self.checker.ledger.set_must_free(address, !block.of_graph);
        let work = Work::Allocate(block.allocation);
        self.enqueue(thread, stream, work, None).map(|_| address)
    }
}
