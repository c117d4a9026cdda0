//! How many blocks of a kernel fit on a multiprocessor.

use super::attributes::{
    MAX_SHARED_MEMORY_PER_BLOCK, MAX_THREADS_PER_BLOCK, MAX_THREADS_PER_MULTIPROCESSOR,
    MULTIPROCESSOR_COUNT,
};
use super::function::{
    CARVEOUT_PERCENT, MAX_DYNAMIC_SHARED_BYTES, MAX_THREADS, STATIC_SHARED_BYTES,
};
use super::{Context, Function, Model, Result, Status, ThreadId, require};

const WARP_SIZE: u32 = 10;
const SHARED_MEMORY_PER_MULTIPROCESSOR: u32 = 81;
const MAX_BLOCKS_PER_MULTIPROCESSOR: u32 = 106;
const RESERVED_SHARED_MEMORY_PER_BLOCK: u32 = 111;

const SHARED_MEMORY_GRANULE: u64 = 128;
const PREFER_L1: u32 = 2;
const PREFER_EQUAL: u32 = 3;
/// Docs: how much of an H100's cache can be shared memory, short of all that it can spare.
const SHARES_IN_KIB: [u64; 8] = [8, 16, 32, 64, 100, 132, 164, 196];

impl Model {
    /// `cuOccupancyMaxActiveBlocksPerMultiprocessor`, for a kernel that needs few registers. Its
    /// only flag changes nothing for such a kernel.
    pub fn active_blocks(
        &self,
        thread: ThreadId,
        function: Function,
        threads: i32,
        shared_bytes: u64,
        flags: u32,
    ) -> Result<u32> {
        let context = self.context_in_use(thread)?;
        require(flags <= 1, Status::INVALID_VALUE)?;
        self.blocks_on_one(context, function, threads, shared_bytes)
    }

    fn blocks_on_one(
        &self,
        context: Context,
        function: Function,
        threads: i32,
        shared_bytes: u64,
    ) -> Result<u32> {
        let device = self.contexts[context].device;
        self.kernel(function)?;
        require(threads > 0, Status::INVALID_VALUE)?;
        let function = self.as_run_in(context, function);
        let limit = |attribute| self.device_attribute(device, attribute).map(|it| it as u64);
        let own = |attribute| {
            self.function_attribute(function, device, attribute)
                .map(|it| it as u64)
        };
        // Measured: too much shared memory for the kernel leaves no room, but `.maxntid` is ignored, and
        // so is a limit that the program has lowered.
        let usual = limit(MAX_SHARED_MEMORY_PER_BLOCK)?.saturating_sub(own(STATIC_SHARED_BYTES)?);
        if threads as u64 > limit(MAX_THREADS_PER_BLOCK)?
            || shared_bytes > own(MAX_DYNAMIC_SHARED_BYTES)?.max(usual)
        {
            return Ok(0);
        }
        let threads = (threads as u64).next_multiple_of(limit(WARP_SIZE)?);
        let shared_bytes =
            shared_bytes + own(STATIC_SHARED_BYTES)? + limit(RESERVED_SHARED_MEMORY_PER_BLOCK)?;
        let shared_bytes = shared_bytes.next_multiple_of(SHARED_MEMORY_GRANULE);
        let mut room = limit(SHARED_MEMORY_PER_MULTIPROCESSOR)?;
        // Measured: it gets the least shared memory that is what it prefers, and holds one block.
        let wanted = shared_bytes.max(room * self.percent_shared(context, function)? / 100);
        let mut shares = SHARES_IN_KIB.iter().map(|share| share << 10);
        room = shares.find(|share| *share >= wanted).unwrap_or(room);
        let blocks = limit(MAX_BLOCKS_PER_MULTIPROCESSOR)?
            .min(limit(MAX_THREADS_PER_MULTIPROCESSOR)? / threads)
            .min(room / shared_bytes.max(1));
        Ok(blocks as u32)
    }

    /// How much of the cache a function would have as shared memory. Measured: its carveout comes
    /// first, then its own preference, then its context's.
    fn percent_shared(&self, context: Context, function: Function) -> Result<u64> {
        let device = self.contexts[context].device;
        let carveout = self.function_attribute(function, device, CARVEOUT_PERCENT)?;
        let state = self.function(function)?;
        let inherited = state.library_kernel.and_then(|it| self.functions.get(it));
        let preferences = [
            state.cache_preference,
            inherited.map_or(0, |it| it.cache_preference),
            self.live(context)?.cache_preference,
        ];
        Ok(carveout
            .try_into()
            .unwrap_or(match preferences.into_iter().find(|it| *it != 0) {
                Some(PREFER_L1) => 0,
                Some(PREFER_EQUAL) => 50,
                _ => 100,
            }))
    }

    /// For `cuOccupancyMaxPotentialBlockSize`: the block size. A `limit` of 0 is none.
    pub fn best_block_size(&self, thread: ThreadId, function: Function, limit: i32) -> Result<i32> {
        require(limit >= 0, Status::INVALID_VALUE)?;
        self.kernel(function)?;
        let device = self.function_device(thread, function);
        let most = self.function_attribute(function, device, MAX_THREADS)?;
        Ok(if limit == 0 { most } else { most.min(limit) })
    }

    /// For the same call: how many such blocks fill the device.
    pub fn blocks_to_fill_device(
        &self,
        thread: ThreadId,
        function: Function,
        threads: i32,
        shared_bytes: u64,
    ) -> Result<u32> {
        self.blocks_to_fill(
            self.context_in_use(thread)?,
            function,
            threads,
            shared_bytes,
        )
    }

    pub(crate) fn blocks_to_fill(
        &self,
        context: Context,
        function: Function,
        threads: i32,
        shared_bytes: u64,
    ) -> Result<u32> {
        let multiprocessors =
            self.device_attribute(self.contexts[context].device, MULTIPROCESSOR_COUNT)?;
        Ok(self.blocks_on_one(context, function, threads, shared_bytes)? * multiprocessors as u32)
    }
}
