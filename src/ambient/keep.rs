//! Keeps a stream or context alive while it has a handle, or a thread has it current or saved.
//!
//! If scopes cloned the handle, threads that share a stream would fight over one reference count.
//! So each thread counts its uses in a lease of its own, which outlasts the scope and is taken up
//! again by the next. The last handle to go cancels the idle leases. It marks the busy ones as
//! orphans, and their threads cancel those when the last use ends.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use super::barrier;
use crate::sync::lock;

/// A handle's share in an object.
#[derive(Clone)]
pub(super) struct Keep(Arc<Handles>);

/// Lives exactly as long as some handle does.
struct Handles {
    object: Arc<Object>,
    leases: Mutex<Vec<Weak<Lease>>>,
}

/// The fields drop in order: a stream goes before its context.
struct Object {
    _life: Box<dyn Send + Sync>,
    role: Role,
}

enum Role {
    Context,
    Stream { context: Option<Keep> },
}

/// Aligned so that no two threads' counts share a cache line.
#[repr(align(128))]
struct Lease {
    /// Written only through the one [`Leases`] that has it.
    uses: AtomicUsize,
    orphaned: AtomicBool,
    object: Mutex<Option<Arc<Object>>>,
}

impl Keep {
    /// Shares a context, which dropping `life` ends.
    pub(super) fn context(life: impl Send + Sync + 'static) -> Self {
        Self::new(Box::new(life), Role::Context)
    }

    /// Shares a stream, which dropping `life` ends.
    pub(super) fn stream(life: impl Send + Sync + 'static, context: Option<Keep>) -> Self {
        Self::new(Box::new(life), Role::Stream { context })
    }

    fn new(life: Box<dyn Send + Sync>, role: Role) -> Self {
        Self::of(Arc::new(Object { _life: life, role }))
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
    pub(super) fn of_context(&self) -> Option<&Keep> {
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
    revived: Option<Keep>,
}

const GUESSES: usize = 64;

/// One thread's leases. Only dropping it, or what [`sweep`](Self::sweep) returns, destroys anything.
pub(super) struct Leases {
    slots: Vec<Option<Slot>>,
    /// Where an object's slot probably is, by a hash of its address.
    guesses: [u8; GUESSES],
    needs_sweep: bool,
}

impl Slot {
    #[inline]
    fn is_for(&self, keep: &Keep) -> bool {
        self.key == keep.key()
    }

    #[inline]
    fn add_use(&self) {
        // The caller has a handle, whose drop publishes this store to whoever drops the last.
        let uses = &self.lease.uses;
        uses.store(uses.load(Relaxed) + 1, Relaxed);
    }

    #[cold]
    fn revive(&mut self) -> Option<Keep> {
        if self.revived.is_none() {
            self.lease.orphaned.store(true, Relaxed);
            self.revived = lock(&self.lease.object).clone().map(Keep::of);
        }
        self.revived.clone()
    }
}

impl Leases {
    pub(super) const NEW: Self = Self {
        slots: Vec::new(),
        guesses: [0; GUESSES],
        needs_sweep: false,
    };

    #[inline(always)]
    pub(super) fn acquire(&mut self, keep: Option<&Keep>) -> LeaseId {
        let Some(keep) = keep else {
            return LeaseId::NONE;
        };
        let bucket = (keep.key() >> 5) % GUESSES;
        let guess = self.guesses[bucket];
        match self.slots.get(usize::from(guess)) {
            Some(Some(slot)) if slot.is_for(keep) => {
                slot.add_use();
                LeaseId(guess.into())
            }
            _ => self.search(keep, bucket),
        }
    }

    #[cold]
    fn search(&mut self, keep: &Keep, bucket: usize) -> LeaseId {
        let is_for = |slot: &Option<Slot>| slot.as_ref().is_some_and(|slot| slot.is_for(keep));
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
            .get_or_insert_with(|| sign(keep))
            .add_use();
        self.guesses[bucket] = index as u8;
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
    pub(super) fn share(&mut self, id: LeaseId) -> Option<Keep> {
        let slot = self.slots.get_mut(id.0 as usize)?.as_mut()?;
        slot.handles.upgrade().map(Keep).or_else(|| slot.revive())
    }

    /// The same for the object's context.
    pub(super) fn share_context(&mut self, id: LeaseId) -> Option<Keep> {
        self.share(id)?.of_context().cloned()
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

fn sign(keep: &Keep) -> Slot {
    barrier::prepare();
    let lease = Arc::new(Lease {
        uses: AtomicUsize::new(0),
        orphaned: AtomicBool::new(false),
        object: Mutex::new(Some(keep.0.object.clone())),
    });
    let mut leases = lock(&keep.0.leases);
    if leases.len() == leases.capacity() {
        leases.retain(|lease| lease.strong_count() > 0);
    }
    leases.push(Arc::downgrade(&lease));
    Slot {
        key: keep.key(),
        handles: Arc::downgrade(&keep.0),
        lease,
        revived: None,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// An object, and a way to see whether it lives.
    fn object() -> (Keep, impl Fn() -> bool) {
        let life = Arc::new(());
        let watch = Arc::downgrade(&life);
        (Keep::context(life), move || watch.strong_count() > 0)
    }

    fn release(leases: &mut Leases, id: LeaseId) {
        leases.release(id);
        if leases.needs_sweep() {
            leases.sweep();
        }
    }

    #[test]
    fn an_idle_lease_keeps_nothing_alive() {
        let (mut leases, (keep, lives)) = (Leases::NEW, object());
        let id = leases.acquire(Some(&keep));
        release(&mut leases, id);
        assert!(lives());
        drop(keep);
        assert!(!lives());
    }

    #[test]
    fn an_orphan_lives_until_its_last_use_on_any_thread() {
        let (mut here, mut there) = (Leases::NEW, Leases::NEW);
        let (keep, lives) = object();
        let uses = [here.acquire(Some(&keep)), here.acquire(Some(&keep))];
        let elsewhere = there.acquire(Some(&keep));
        drop(keep);
        release(&mut here, uses[0]);
        release(&mut there, elsewhere);
        assert!(lives());
        release(&mut here, uses[1]);
        assert!(!lives());
    }

    #[test]
    fn an_orphan_can_get_a_handle_again() {
        let (mut leases, (keep, lives)) = (Leases::NEW, object());
        let first = leases.acquire(Some(&keep));
        drop(keep);
        let revived = leases.share(first).unwrap();
        release(&mut leases, first);
        let second = leases.acquire(Some(&revived));
        drop(revived);
        assert!(lives());
        release(&mut leases, second);
        assert!(!lives());
    }

    #[test]
    fn many_objects_are_told_apart_and_their_slots_are_used_again() {
        let mut leases = Leases::NEW;
        for _ in 0..3 {
            let objects: Vec<_> = (0..300).map(|_| object()).collect();
            let ids: Vec<_> = objects
                .iter()
                .map(|(keep, _)| leases.acquire(Some(keep)))
                .collect();
            for ((keep, lives), id) in objects.into_iter().zip(ids) {
                assert_eq!(leases.acquire(Some(&keep)).0, id.0);
                drop(keep);
                release(&mut leases, id);
                assert!(lives());
                release(&mut leases, id);
                assert!(!lives());
            }
        }
        assert_eq!(leases.slots.len(), 300);
    }

    #[test]
    fn one_side_destroys_when_the_last_handle_and_the_last_use_end_together() {
        let (keeps, lives): (Vec<_>, Vec<_>) = (0..500).map(|_| object()).unzip();
        let mut leases = Leases::NEW;
        let ids: Vec<_> = keeps
            .iter()
            .map(|keep| leases.acquire(Some(keep)))
            .collect();
        let together = Barrier::new(2);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                for keep in keeps {
                    together.wait();
                    drop(keep);
                }
            });
            for id in ids {
                together.wait();
                release(&mut leases, id);
            }
        });
        assert!(!lives.iter().any(|lives| lives()));
    }
}
