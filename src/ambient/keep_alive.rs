//! Keeps a stream or context alive while it has a handle, or a thread has it current or saved.
//!
//! If scopes cloned the handle, threads that share a stream would fight over one reference count.
//! So each thread counts its uses in a lease of its own, which outlasts the scope and is taken up
//! again by the next. The last handle to go cancels the idle leases. It marks the busy ones as
//! orphans, and their threads cancel those when the last use ends.
//!
//! `tests/loom` compiles this file against loom's primitives, and checks its interleavings.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::barrier;
use super::sync::{Arc, AtomicBool, AtomicUsize, Mutex, Weak, lock};

/// A handle's share in an object.
#[derive(Clone)]
pub(super) struct KeepAlive(Arc<Handles>);

/// Lives exactly as long as some handle does.
struct Handles {
    object: Arc<Object>,
    leases: Mutex<Vec<Weak<Lease>>>,
}

/// The fields drop in order: a stream goes before its context.
struct Object {
    _owner: Box<dyn Send + Sync>,
    role: Role,
}

enum Role {
    Context,
    Stream { context: Option<KeepAlive> },
}

/// Aligned so that no two threads' counts share a cache line.
#[repr(align(128))]
struct Lease {
    /// Written only through the one [`Leases`] that has it.
    uses: AtomicUsize,
    orphaned: AtomicBool,
    object: Mutex<Option<Arc<Object>>>,
}

impl KeepAlive {
    /// Shares a context, which dropping `life` ends.
    pub(super) fn context(owner: impl Send + Sync + 'static) -> Self {
        Self::new(Box::new(owner), Role::Context)
    }

    /// Shares a stream, which dropping `life` ends.
    pub(super) fn stream(owner: impl Send + Sync + 'static, context: Option<KeepAlive>) -> Self {
        Self::new(Box::new(owner), Role::Stream { context })
    }

    fn new(owner: Box<dyn Send + Sync>, role: Role) -> Self {
        Self::of(Arc::new(Object {
            _owner: owner,
            role,
        }))
    }

    fn of(object: Arc<Object>) -> Self {
        let leases = Mutex::default();
        Self(Arc::new(Handles { object, leases }))
    }

    #[inline]
    fn key(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The share in the context alone.
    #[inline]
    pub(super) fn of_context(&self) -> Option<&KeepAlive> {
        match &self.0.object.role {
            Role::Context => Some(self),
            Role::Stream { context } => context.as_ref(),
        }
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        // With no handle left, counts can only fall. The store, fence and load mirror those of
        // `Leases::release`, so at least one side sees a lease that is both idle and orphaned.
        let is_busy = |lease: &Lease| lease.uses.load(Acquire) > 0;
        let mut leases: Vec<_> = lock(&self.leases)
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        leases
            .iter()
            .for_each(|lease| lease.orphaned.store(true, Relaxed));
        if leases.iter().any(|lease| is_busy(lease)) {
            barrier::heavy();
            leases.retain(|lease| !is_busy(lease));
        }
        leases.iter().for_each(|lease| *lock(&lease.object) = None);
    }
}

/// One use of a lease, to be given back to the [`Leases`] that it came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LeaseId(u32);

impl LeaseId {
    pub(super) const NONE: Self = Self(u32::MAX);
}

/// A lease, as its thread has it. Dropping it may destroy the object.
pub(super) struct Slot {
    /// The address of `handles`, which cannot be used again while this refers to it.
    key: usize,
    handles: Weak<Handles>,
    lease: Arc<Lease>,
    /// What getters hand out once the object's first handles are gone.
    revived: Option<KeepAlive>,
}

const HINTS: usize = 64;

/// One thread's leases. Only dropping it, or what [`sweep`](Self::sweep) returns, destroys anything.
pub(super) struct Leases {
    slots: Vec<Option<Slot>>,
    /// Where an object's slot probably is, by a hash of its address.
    hints: [u8; HINTS],
    needs_sweep: bool,
}

impl Slot {
    #[inline]
    fn is_for(&self, keep_alive: &KeepAlive) -> bool {
        self.key == keep_alive.key()
    }

    #[inline]
    fn add_use(&self) {
        // The caller has a handle, whose drop publishes this store to whoever drops the last.
        let uses = &self.lease.uses;
        uses.store(uses.load(Relaxed) + 1, Relaxed);
    }

    #[cold]
    fn revive(&mut self) -> Option<KeepAlive> {
        if self.revived.is_none() {
            self.lease.orphaned.store(true, Relaxed);
            self.revived = lock(&self.lease.object).clone().map(KeepAlive::of);
        }
        self.revived.clone()
    }
}

impl Leases {
    pub(super) const NEW: Self = Self {
        slots: Vec::new(),
        hints: [0; HINTS],
        needs_sweep: false,
    };

    #[inline(always)]
    pub(super) fn acquire(&mut self, keep_alive: Option<&KeepAlive>) -> LeaseId {
        let Some(keep_alive) = keep_alive else {
            return LeaseId::NONE;
        };
        let bucket = (keep_alive.key() >> 5) % HINTS;
        let hint = self.hints[bucket];
        match self.slots.get(usize::from(hint)) {
            Some(Some(slot)) if slot.is_for(keep_alive) => {
                slot.add_use();
                LeaseId(hint.into())
            }
            _ => self.search(keep_alive, bucket),
        }
    }

    #[cold]
    fn search(&mut self, keep_alive: &KeepAlive, bucket: usize) -> LeaseId {
        let is_for =
            |slot: &Option<Slot>| slot.as_ref().is_some_and(|slot| slot.is_for(keep_alive));
        let index = self.slots.iter().position(is_for).unwrap_or_else(|| {
            // Leases that were cancelled while idle are cleared away here.
            self.needs_sweep = true;
            self.slots
                .iter()
                .position(Option::is_none)
                .unwrap_or_else(|| {
                    self.slots.push(None);
                    self.slots.len() - 1
                })
        });
        self.slots[index]
            .get_or_insert_with(|| new_slot(keep_alive))
            .add_use();
        self.hints[bucket] = index as u8;
        LeaseId(index as u32)
    }

    #[inline(always)]
    pub(super) fn release(&mut self, id: LeaseId) {
        let Some(Some(Slot { lease, .. })) = self.slots.get(id.0 as usize) else {
            return;
        };
        let uses = lease.uses.load(Relaxed) - 1;
        lease.uses.store(uses, Release);
        barrier::light();
        if lease.orphaned.load(Relaxed) {
            self.needs_sweep |= uses == 0;
        }
    }

    /// A new handle's share in an object that is in use.
    #[inline]
    pub(super) fn share(&mut self, id: LeaseId) -> Option<KeepAlive> {
        let slot = self.slots.get_mut(id.0 as usize)?.as_mut()?;
        slot.handles
            .upgrade()
            .map(KeepAlive)
            .or_else(|| slot.revive())
    }

    /// The same for the object's context.
    pub(super) fn share_context(&mut self, id: LeaseId) -> Option<KeepAlive> {
        self.share(id)?.of_context().cloned()
    }

    #[cfg(test)]
    pub(super) fn slot_count(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn needs_sweep(&self) -> bool {
        self.needs_sweep
    }

    /// Takes out the leases that nothing can use again.
    pub(super) fn sweep(&mut self) -> Vec<Slot> {
        self.needs_sweep = false;
        let is_over = |slot: &mut Slot| {
            slot.lease.uses.load(Relaxed) == 0 && slot.lease.orphaned.load(Relaxed)
        };
        let slots = self.slots.iter_mut();
        slots.filter_map(|slot| slot.take_if(is_over)).collect()
    }
}

fn new_slot(keep_alive: &KeepAlive) -> Slot {
    barrier::prepare();
    let lease = Arc::new(Lease {
        uses: AtomicUsize::new(0),
        orphaned: AtomicBool::new(false),
        object: Mutex::new(Some(keep_alive.0.object.clone())),
    });
    let mut leases = lock(&keep_alive.0.leases);
    if leases.len() == leases.capacity() {
        leases.retain(|lease| lease.strong_count() > 0);
    }
    leases.push(Arc::downgrade(&lease));
    Slot {
        key: keep_alive.key(),
        handles: Arc::downgrade(&keep_alive.0),
        lease,
        revived: None,
    }
}
