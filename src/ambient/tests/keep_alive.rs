//! Leases, one case at a time. `tests/loom` checks their races.

use std::sync::{Arc, Barrier};

use crate::ambient::keep_alive::{KeepAlive, LeaseId, Leases};

/// An object, and a way to see whether it lives.
fn object() -> (KeepAlive, impl Fn() -> bool) {
    let owner = Arc::new(());
    let watch = Arc::downgrade(&owner);
    (KeepAlive::context(owner), move || watch.strong_count() > 0)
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
            assert!(leases.acquire(Some(&keep)) == id);
            drop(keep);
            release(&mut leases, id);
            assert!(lives());
            release(&mut leases, id);
            assert!(!lives());
        }
    }
    assert_eq!(leases.slot_count(), 300);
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
