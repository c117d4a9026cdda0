//! Notices when the host uses bytes that a device writes, before it has waited for that write.
//!
//! A load leaves no trace, so such bytes are [protected](Buffer::protect) until the wait.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::access::MemoryAccess;
use super::clock::Epoch;
use crate::{Buffer, Protected, Protection};

/// Older ones go unprotected.
const MAX_DOWNLOADS: usize = 4096;
/// A write of more bytes is not one store, so the host cannot rely on polling it.
pub(crate) const LARGEST_FLAG: u64 = 8;

/// A write by a copy, a fill or a kernel to memory that the host can reach.
pub(crate) struct Download {
    pub op: u64,
    pub bytes: MemoryAccess,
    pub buffer: Arc<dyn Buffer>,
    pub allocation: Range<u64>,
    /// What the bytes held before, if they are few enough to be a flag and that is known.
    pub stale: Option<[u8; LARGEST_FLAG as usize]>,
}

pub(super) struct Unawaited {
    pub download: Download,
    pub epoch: Epoch,
    /// Of its access.
    pub number: u64,
    protection: Option<Protection>,
}

#[derive(Default)]
pub(super) struct Downloads(VecDeque<Unawaited>);

impl Downloads {
    /// Gives one that had to make room.
    pub fn add(&mut self, download: Download, (epoch, number): (Epoch, u64)) -> Option<Unawaited> {
        let new = &download.bytes;
        self.end(|old| {
            let (old, span) = (&old.download.bytes, new.span());
            match new.gaps {
                None => span.start <= old.addresses.start && old.span().end <= span.end,
                Some(_) => (&old.addresses, &old.gaps) == (&new.addresses, &new.gaps),
            }
        });
        self.0.push_back(Unawaited {
            download,
            epoch,
            number,
            protection: None,
        });
        (self.0.len() > MAX_DOWNLOADS).then(|| self.0.pop_front())?
    }

    /// Protects those that are new. It is a step of its own, which spares a copy that blocks.
    pub fn protect(&mut self) {
        let is_new = |it: &&Unawaited| it.protection.is_none();
        let new = self.0.iter().rev().take_while(is_new).count();
        if new == 0 {
            return;
        }
        for mut it in self.0.split_off(self.0.len() - new) {
            let Download {
                bytes,
                buffer,
                allocation,
                ..
            } = &it.download;
            it.protection = buffer.protect(Protected {
                bytes: bytes.span(),
                within: allocation.clone(),
                allows_loads: false,
            });
            if it.protection.is_some() {
                self.0.push_back(it);
            }
        }
    }

    /// The latest that writes any of these bytes.
    pub fn find(&self, access: &MemoryAccess) -> Option<&Unawaited> {
        self.0.iter().rfind(|it| it.download.bytes.overlaps(access))
    }

    pub fn end(&mut self, is_over: impl Fn(&Unawaited) -> bool) {
        self.0.retain(|it| !is_over(it));
    }
}
