//! Allocations of every kind, in one address space.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::quarantine::Quarantine;
use super::queue::{OpId, Wait, Work};
use super::stream::StreamIndex;
use super::{
    Buffer, Context, Device, InCapture, Model, Pool, Result, Status, Stream, ThreadId, require,
};

/// Where an allocation lives, and what made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// `cuMemAlloc`.
    Device,
    /// `cuMemAllocAsync`.
    Pooled(Pool),
    /// `cuMemAddressReserve`.
    Mapped,
    /// `cuMemAllocManaged`.
    Managed,
    /// `cuMemHostAlloc`.
    Pinned,
    /// `cuMemHostRegister`.
    Registered,
}

impl MemoryKind {
    /// Whether it is page-locked host memory, allocated or registered.
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Pinned | Self::Registered)
    }

    /// Whether the host can reach it by its address.
    pub fn is_on_host(self) -> bool {
        !matches!(self, Self::Device | Self::Pooled(_) | Self::Mapped)
    }
}

/// A live allocation: all that the pointer attributes tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// Its first address.
    pub base: u64,
    /// Its size in bytes, as asked for.
    pub size: u64,
    /// What made it.
    pub kind: MemoryKind,
    /// Its owner. Measured: pool memory has none.
    pub context: Option<Context>,
    /// The device that it was made on, or for.
    pub device: Device,
    /// The flags that it was made with.
    pub flags: u32,
    /// A number that no other allocation has had.
    pub id: u64,
    pub(crate) purpose: Purpose,
}

impl Allocation {
    pub(crate) fn range(&self) -> Range<u64> {
        self.base..self.base + self.size
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The host asked for it, and may free it.
    Program,
    Variable,
    /// A kernel's `malloc` gave it.
    Heap,
    /// Another process has allocated it.
    Imported,
    /// Reserved addresses, before anything is mapped to them and after.
    Unmapped,
    Mapped,
}

/// Whose a new allocation is.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub context: Option<Context>,
    pub device: Device,
    pub purpose: Purpose,
}

pub(crate) struct Block {
    pub allocation: Allocation,
    pub bytes: Arc<dyn Buffer>,
    /// Freed by the program, but earlier work may still be using it.
    pub freed: bool,
    /// The last work that was queued before that.
    pub freed_after: OpId,
    /// Allocated in a capture.
    pub of_graph: bool,
    /// Freed in that same capture, so it exists only for its graph's own nodes.
    pub temporary: bool,
    /// A graph allocates the same address again and again. Frees up to this one were of its
    /// earlier generations.
    pub revived_after: OpId,
}

impl Block {
    pub fn new(allocation: Allocation, bytes: Arc<dyn Buffer>) -> Self {
        Self {
            allocation,
            bytes,
            freed: false,
            freed_after: OpId::NONE,
            of_graph: false,
            temporary: false,
            revived_after: OpId::NONE,
        }
    }
}

/// Device addresses, above the mappings of Linux's legacy layout and below those of its usual one.
/// They are used in turn, so that a stale pointer stays invalid for as long as possible.
pub(super) const DEVICE_ADDRESSES: Range<u64> = 0x4000_0000_0000..0x5000_0000_0000;
const ALIGNMENT: u64 = 512;
/// Measured: an allocation of over half of this starts a page of its own. Taichi relies on that.
pub(super) const LARGE_PAGE: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct AddressSpace {
    pub blocks: BTreeMap<u64, Block>,
    pub releases: u64,
    quarantine: Quarantine,
    next: u64,
}

impl AddressSpace {
    /// Whether `address` is known to be in pinned or managed memory that was freed.
    pub fn is_stale_on_host(&self, address: u64) -> bool {
        match self.block(address) {
            Some(Block {
                allocation, freed, ..
            }) => *freed && matches!(allocation.kind, MemoryKind::Pinned | MemoryKind::Managed),
            None => self.quarantine.holds(address),
        }
    }

    /// Whether work that was held up, or launched from a graph, may still touch a host address.
    pub fn is_reachable_on_host(&self, address: u64) -> bool {
        !DEVICE_ADDRESSES.contains(&address) && !self.quarantine.holds(address)
    }

    /// The block that holds `address`, even if it is freed.
    pub fn block(&self, address: u64) -> Option<&Block> {
        // Most pointers are to the start of an allocation, which is twice as quick to find.
        let exact = self.blocks.get_key_value(&address);
        let (base, block) = exact.or_else(|| self.blocks.range(..=address).next_back())?;
        (address - base < block.allocation.size).then_some(block)
    }

    pub fn block_mut(&mut self, address: u64) -> Option<&mut Block> {
        let (base, block) = self.blocks.range_mut(..=address).next_back()?;
        (address - base < block.allocation.size).then_some(block)
    }

    /// The end of the last block that overlaps the range.
    pub fn overlap(&self, base: u64, size: u64) -> Option<u64> {
        let (last, block) = self.blocks.range(..base.saturating_add(size)).next_back()?;
        Some(last + block.allocation.size).filter(|end| *end > base)
    }

    /// The first place from `base` on where `span` bytes fit.
    fn room_from(&self, mut base: u64, span: u64, alignment: u64) -> Option<u64> {
        base = base.next_multiple_of(alignment);
        while let Some(end) = self.overlap(base, span) {
            base = (end + 1).next_multiple_of(alignment);
        }
        (base.saturating_add(span) < DEVICE_ADDRESSES.end).then_some(base)
    }

    pub fn reserve(&mut self, size: u64) -> Option<u64> {
        // The gap keeps a kernel that overruns by less than the size out of the next block.
        let span = (size.checked_mul(2)? + 1).checked_next_multiple_of(ALIGNMENT)?;
        let alignment = if span > LARGE_PAGE / 2 {
            LARGE_PAGE
        } else {
            ALIGNMENT
        };
        self.reserve_span(span, alignment)
    }

    pub fn reserve_span(&mut self, span: u64, alignment: u64) -> Option<u64> {
        let first = DEVICE_ADDRESSES.start;
        let ahead = self.room_from(self.next.max(first), span, alignment);
        let base = ahead.or_else(|| self.room_from(first, span, alignment))?;
        self.next = base + span;
        Some(base)
    }
}

impl Model {
    /// The live allocation that holds `address`. This is no call, and disturbs nothing.
    pub fn allocation_at(&self, address: u64) -> Option<Allocation> {
        let block = self.memory.block(address).filter(|block| !block.freed);
        match block?.allocation {
            reserved if reserved.kind == MemoryKind::Mapped => self.mapped_at(reserved, address),
            other => Some(other),
        }
    }

    fn owned_by(&self, context: Context) -> Owner {
        Owner {
            context: Some(context),
            device: self.contexts[context].device,
            purpose: Purpose::Program,
        }
    }

    pub(super) fn new_allocation(
        &mut self,
        owner: Owner,
        kind: MemoryKind,
        range: Range<u64>,
        flags: u32,
    ) -> Allocation {
        Allocation {
            base: range.start,
            size: range.end - range.start,
            kind,
            context: owner.context,
            device: owner.device,
            flags,
            id: self.fresh_id(),
            purpose: owner.purpose,
        }
    }

    pub(super) fn add_block(
        &mut self,
        owner: Owner,
        kind: MemoryKind,
        range: Range<u64>,
        flags: u32,
        bytes: Arc<dyn Buffer>,
    ) -> Allocation {
        let allocation = self.new_allocation(owner, kind, range, flags);
        self.note_allocated(allocation);
        self.memory
            .blocks
            .insert(allocation.base, Block::new(allocation, bytes));
        allocation
    }

    pub(super) fn allocate_on_device(
        &mut self,
        owner: Owner,
        kind: MemoryKind,
        size: u64,
    ) -> Result<u64> {
        let device = owner.device;
        let state = self.device(device)?;
        require(
            size <= state.spec.memory.saturating_sub(state.memory_used),
            Status::OUT_OF_MEMORY,
        )?;
        let base = self.memory.reserve(size).ok_or(Status::OUT_OF_MEMORY)?;
        self.device_mut(device)?.memory_used += size;
        let bytes = self.backing.device(base, size);
        Ok(self
            .add_block(owner, kind, base..base + size, 0, bytes)
            .base)
    }

    pub(super) fn allocate_on_host(
        &mut self,
        owner: Owner,
        kind: MemoryKind,
        size: u64,
        flags: u32,
    ) -> Result<u64> {
        let (base, bytes) = self.backing.pinned(size).ok_or(Status::OUT_OF_MEMORY)?;
        Ok(self
            .add_block(owner, kind, base..base + size, flags, bytes)
            .base)
    }

    /// The context that a synchronous allocation would belong to.
    fn allocating_context(&mut self, thread: ThreadId) -> Result<Context> {
        let context = self.context_in_use(thread)?;
        self.refuse_unsafe_call(thread).map(|()| context)
    }

    /// `cuMemAlloc`.
    pub fn alloc(&mut self, thread: ThreadId, size: u64) -> Result<u64> {
        let context = self.allocating_context(thread)?;
        require(size > 0, Status::INVALID_VALUE)?;
        self.allocate_on_device(self.owned_by(context), MemoryKind::Device, size)
    }

    /// `cuMemAllocPitch`: the address and the pitch.
    pub fn alloc_pitched(
        &mut self,
        thread: ThreadId,
        width: u64,
        height: u64,
        element_size: u32,
    ) -> Result<(u64, u64)> {
        require(matches!(element_size, 4 | 8 | 16), Status::INVALID_VALUE)?;
        let pitch = width
            .checked_next_multiple_of(ALIGNMENT)
            .unwrap_or(u64::MAX);
        Ok((self.alloc(thread, pitch.saturating_mul(height))?, pitch))
    }

    /// `cuMemAllocManaged`. The flags say attach-global (1) or attach-host (2).
    pub fn alloc_managed(&mut self, thread: ThreadId, size: u64, flags: u32) -> Result<u64> {
        require(size > 0 && matches!(flags, 1 | 2), Status::INVALID_VALUE)?;
        let context = self.allocating_context(thread)?;
        self.allocate_on_host(self.owned_by(context), MemoryKind::Managed, size, flags)
    }

    /// `cuMemHostAlloc` and `cuMemAllocHost`. No bytes give a null address.
    pub fn alloc_pinned(&mut self, thread: ThreadId, size: u64, flags: u32) -> Result<u64> {
        let context = self.allocating_context(thread)?;
        require(flags < 8, Status::INVALID_VALUE)?;
        if size == 0 {
            return Ok(0);
        }
        self.allocate_on_host(self.owned_by(context), MemoryKind::Pinned, size, flags)
    }

    /// `cuMemHostRegister`.
    pub fn host_register(
        &mut self,
        thread: ThreadId,
        address: u64,
        size: u64,
        flags: u32,
    ) -> Result<()> {
        let context = self.allocating_context(thread)?;
        let end = address.checked_add(size).ok_or(Status::INVALID_VALUE)?;
        let on_host = address != 0 && !DEVICE_ADDRESSES.contains(&address);
        require(on_host && size > 0 && flags < 16, Status::INVALID_VALUE)?;
        if self.memory.is_stale_on_host(address) {
            self.checker.ledger.stale_address(address, true);
            return Err(Status::INVALID_VALUE);
        }
        let known = self.allocation_at(address);
        require(
            known.is_none_or(|it| it.kind == MemoryKind::Registered),
            Status::INVALID_VALUE,
        )?;
        require(
            self.memory.overlap(address, size).is_none(),
            Status::HOST_MEMORY_ALREADY_REGISTERED,
        )?;
        self.add_block(
            self.owned_by(context),
            MemoryKind::Registered,
            address..end,
            flags,
            self.backing.registered(),
        );
        Ok(())
    }

    /// The live allocation that starts at `address`. Measured: only that address frees it, and
    /// a module's variable cannot be freed.
    pub(super) fn starting_at(&self, address: u64) -> Result<Allocation> {
        let found = self.allocation_at(address);
        if found.is_none() {
            self.checker.ledger.stale_free(address);
        }
        let allocation = found.filter(|it| it.base == address && it.purpose == Purpose::Program);
        allocation.ok_or(Status::INVALID_VALUE)
    }

    /// Frees once all the work of `context` is done.
    pub(super) fn free_after_all(&mut self, context: Context, address: u64) {
        let stream = self.live_mut(context).streams.retired;
        self.note_freed(address);
        self.mark_freed(address);
        self.schedule(stream, Work::Free(address), &self.all_work_of(context));
    }

    /// The checks that every synchronous free starts with.
    fn check_may_free(&mut self, thread: ThreadId) -> Result<()> {
        self.refuse_destroyed_top(thread)?;
        self.refuse_unsafe_call(thread)
    }

    /// Measured: a synchronous free waits for every stream of the memory's context, whichever is
    /// current. Pool memory has no context, and waits for nothing.
    pub(super) fn free_now(&mut self, thread: ThreadId, allocation: Allocation) -> Wait {
        if allocation.context.is_none() {
            self.check_free_by_host(allocation.base);
        }
        let pool = self.counting_pool(allocation.base);
        match allocation.context.or(self.context_in_use(thread).ok()) {
            Some(context) => self.free_after_all(context, allocation.base),
            None => self.release(allocation.base),
        }
        if let Some(pool) = pool {
            self.pools[pool].note_free_by_host(allocation.size);
        }
        allocation
            .context
            .map_or(Wait::NONE, |context| self.wait_for_context(context))
    }

    /// `cuMemFree`.
    pub fn free(&mut self, thread: ThreadId, address: u64) -> Result<Wait> {
        self.check_may_free(thread)?;
        if address == 0 {
            return Ok(Wait::NONE);
        }
        let allocation = self.starting_at(address)?;
        require(!allocation.kind.is_pinned(), Status::INVALID_VALUE)?;
        Ok(self.free_now(thread, allocation))
    }

    /// `cuMemFreeHost`.
    pub fn free_pinned(&mut self, thread: ThreadId, address: u64) -> Result<Wait> {
        self.check_may_free(thread)?;
        if address == 0 {
            return Ok(Wait::NONE);
        }
        let allocation = self.starting_at(address)?;
        require(allocation.kind == MemoryKind::Pinned, Status::INVALID_VALUE)?;
        Ok(self.free_now(thread, allocation))
    }

    /// `cuMemHostUnregister`.
    pub fn host_unregister(&mut self, thread: ThreadId, address: u64) -> Result<Wait> {
        self.check_may_free(thread)?;
        match self.allocation_at(address) {
            None if address != 0 => Err(Status::HOST_MEMORY_NOT_REGISTERED),
            Some(found) if found.kind == MemoryKind::Registered && found.base == address => {
                Ok(self.free_now(thread, found))
            }
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// The stream of a stream-ordered allocation or free. Measured: outside a capture, these are
    /// unsafe calls too.
    pub(super) fn allocating_stream(
        &mut self,
        thread: ThreadId,
        stream: Stream,
    ) -> Result<StreamIndex> {
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        if self.streams[stream].capture.is_none() {
            self.refuse_unsafe_call(thread)?;
        }
        Ok(stream)
    }

    /// `cuMemFreeAsync`. Measured: it takes plain device memory too, and any stream.
    pub fn free_async(&mut self, thread: ThreadId, address: u64, stream: Stream) -> Result<()> {
        let stream = self.allocating_stream(thread, stream)?;
        if address == 0 {
            return Ok(());
        }
        if let Some(graph) = self.graph_captured_on(stream) {
            self.check_free_node(graph, address)?;
            return self.capture_work(stream, Work::Free(address));
        }
        let Allocation { kind, size, .. } = self.starting_at(address)?;
        let pool = self.counting_pool(address);
        require(kind != MemoryKind::Managed, Status::NOT_SUPPORTED)?;
        require(!kind.is_on_host(), Status::INVALID_VALUE)?;
        let op = self.enqueue(thread, stream, Work::Free(address), None)?;
        if kind == MemoryKind::Device {
            self.streams[stream].unsynchronized_free = op;
        }
        if let Some((pool, op)) = pool.zip(op) {
            self.pools[pool].note_free(size, stream, op);
        }
        self.note_freed(address);
        self.mark_freed(address);
        Ok(())
    }

    pub(super) fn mark_freed(&mut self, address: u64) {
        let latest = self.latest_op();
        if let Some(block) = self.memory.blocks.get_mut(&address) {
            (block.freed, block.freed_after) = (true, latest);
        }
    }

    /// Carries out the free that was queued as `op`.
    pub(super) fn perform_free(&mut self, op: OpId, address: u64) {
        let block = self.memory.block(address);
        if block.is_some_and(|block| !block.temporary && op > block.revived_after) {
            self.release(address);
        }
    }

    /// Gives back an allocation's bytes.
    pub(super) fn release(&mut self, address: u64) {
        self.note_freed(address);
        let Some(Block {
            allocation,
            bytes,
            of_graph,
            ..
        }) = self.memory.blocks.remove(&address)
        else {
            return;
        };
        self.memory.releases += 1;
        self.ipc.exported.remove(&address);
        match allocation.kind {
            MemoryKind::Registered | MemoryKind::Mapped => {}
            _ if allocation.purpose == Purpose::Imported => {}
            MemoryKind::Pinned | MemoryKind::Managed => {
                self.memory
                    .quarantine
                    .admit(address, allocation.size, bytes);
            }
            MemoryKind::Device | MemoryKind::Pooled(_) => {
                self.devices[allocation.device.0 as usize].memory_used -= allocation.size;
            }
        }
        if let MemoryKind::Pooled(pool) = allocation.kind
            && let Some(pool) = self.pools.get_mut(pool).filter(|_| !of_graph)
        {
            pool.used -= allocation.size;
        }
    }

    /// `cuMemGetInfo`: the free and the total bytes of the current device.
    pub fn memory_info(&self, thread: ThreadId) -> Result<(u64, u64)> {
        let state = self.device(self.contexts[self.context_in_use(thread)?].device)?;
        Ok((
            state.spec.memory.saturating_sub(state.memory_used),
            state.spec.memory,
        ))
    }
}
