//! What flags in memory may order.
//!
//! A kernel that polls a flag can wait for other work, or for the host, with no call to show it.
//! Whether it did cannot be told from its accesses. So a race is only possible if one side is that
//! kernel or follows it, and the other was asked for before the kernel ended.

use super::clock::Epoch;
use super::order::Clocks;

#[derive(Default)]
pub(super) struct Flags {
    /// The host may follow all accesses with lower numbers.
    host: u64,
    /// For each slot, the first kernel that may have waited, and the like number for the latest.
    kernels: Vec<(Epoch, u64)>,
}

impl Flags {
    /// The kernel at `epoch` may have waited for any access whose number is below `limit`.
    pub fn kernel_may_follow(&mut self, epoch: Epoch, limit: u64) {
        let mut kernels = self.kernels.iter_mut();
        match kernels.find(|(first, _)| first.slot == epoch.slot) {
            Some((_, latest)) => *latest = limit,
            None => self.kernels.push((epoch, limit)),
        }
    }

    /// The same for the host, which can poll a flag that a kernel sets.
    pub fn host_may_follow(&mut self, limit: u64) {
        self.host = self.host.max(limit);
    }

    /// An access at `clocks` may follow all those whose numbers are below this.
    pub fn limit(&mut self, clocks: Clocks) -> u64 {
        let done = self.kernels.extract_if(.., |(it, _)| clocks.is_done(*it));
        self.host = done.map(|(_, limit)| limit).fold(self.host, u64::max);
        let earlier = self.kernels.iter().filter(|(it, _)| clocks.is_after(*it));
        earlier.map(|(_, limit)| *limit).fold(self.host, u64::max)
    }
}
