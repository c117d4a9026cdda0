//! The interleavings of `ambient`'s leases, under the C++ memory model.
//!
//! An object must never be destroyed while it is in use, and must be gone as soon as its last handle
//! and its last use have ended. Tests check the second while the threads' `Leases` still exist,
//! since dropping those would free a forgotten object too.

mod barrier;
#[path = "../../src/ambient/keep_alive.rs"]
#[allow(dead_code, reason = "it has helpers for the unit tests")]
mod keep_alive;
mod sync;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use keep_alive::{KeepAlive, LeaseId, Leases};

/// Stands for a stream or a context. loom fails any use that is not ordered with the destruction.
#[derive(Clone)]
struct Resource(Arc<IsAlive>);

struct IsAlive(UnsafeCell<bool>);

// SAFETY: loom panics at a racing access, before it happens.
unsafe impl Sync for IsAlive {}

/// Destroys a resource when dropped. Its parent must then be alive.
struct Owner(Resource, Option<Resource>);

impl Resource {
    fn new() -> Self {
        Self(Arc::new(IsAlive(UnsafeCell::new(true))))
    }

    fn is_alive(&self) -> bool {
        // SAFETY: as for `Sync`.
        self.0.0.with(|alive| unsafe { *alive })
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        assert!(self.1.as_ref().is_none_or(Resource::is_alive));
        // SAFETY: as for `Sync`.
        self.0.0.0.with_mut(|alive| unsafe { *alive = false });
    }
}

fn context() -> (KeepAlive, Resource) {
    let resource = Resource::new();
    (KeepAlive::context(Owner(resource.clone(), None)), resource)
}

/// Uses the resource and ends a scope, as `thread_local::update` does.
fn use_and_release(leases: &mut Leases, id: LeaseId, resource: &Resource) {
    assert!(resource.is_alive(), "destroyed while in use");
    leases.release(id);
    if leases.needs_sweep() {
        leases.sweep();
    }
}

/// A thread that opens a scope, drops its own handle, and then ends the scope.
fn spawn_scope(handle: KeepAlive, resource: &Resource) -> thread::JoinHandle<Leases> {
    let resource = resource.clone();
    thread::spawn(move || {
        let mut leases = Leases::NEW;
        let id = leases.acquire(Some(&handle));
        drop(handle);
        use_and_release(&mut leases, id, &resource);
        leases
    })
}

fn model(test: fn()) {
    model_with_preemptions(None, test);
}

/// For tests whose interleavings are too many. `LOOM_MAX_PREEMPTIONS` overrides the bound.
fn bounded_model(test: fn()) {
    model_with_preemptions(Some(3), test);
}

fn model_with_preemptions(bound: Option<usize>, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(bound);
    builder.check(move || {
        barrier::start();
        test();
    });
}

#[track_caller]
fn assert_destroyed(resource: &Resource) {
    assert!(!resource.is_alive(), "alive with no handle and no use");
}

#[test]
fn a_scope_ends_while_the_last_handle_is_dropped() {
    model(|| {
        let (handle, resource) = context();
        let scope = spawn_scope(handle.clone(), &resource);
        drop(handle);
        let _leases = scope.join().unwrap();
        assert_destroyed(&resource);
    });
}

#[test]
fn an_idle_lease_is_taken_up_again_for_nested_scopes() {
    model(|| {
        let ((handle, resource), mut leases) = (context(), Leases::NEW);
        let id = leases.acquire(Some(&handle));
        use_and_release(&mut leases, id, &resource);

        let other = handle.clone();
        let dropper = thread::spawn(move || drop(other));
        let ids = [(); 2].map(|()| leases.acquire(Some(&handle)));
        drop(handle);
        for id in ids {
            use_and_release(&mut leases, id, &resource);
        }
        dropper.join().unwrap();
        assert_destroyed(&resource);
    });
}

#[test]
fn two_threads_open_and_end_scopes() {
    bounded_model(|| {
        let ((handle, resource), mut leases) = (context(), Leases::NEW);
        let scope = spawn_scope(handle.clone(), &resource);
        let id = leases.acquire(Some(&handle));
        drop(handle);
        use_and_release(&mut leases, id, &resource);
        let _leases = scope.join().unwrap();
        assert_destroyed(&resource);
    });
}

#[test]
fn two_scopes_end_while_a_third_thread_drops_the_last_handle() {
    bounded_model(|| {
        let (handle, resource) = context();
        let scopes = [(); 2].map(|()| {
            let (mut leases, resource) = (Leases::NEW, resource.clone());
            let id = leases.acquire(Some(&handle));
            move || {
                use_and_release(&mut leases, id, &resource);
                leases
            }
        });
        let scopes = scopes.map(thread::spawn);
        drop(handle);
        let _leases = scopes.map(|scope| scope.join().unwrap());
        assert_destroyed(&resource);
    });
}

#[test]
fn a_getter_makes_a_handle_while_the_last_one_is_dropped() {
    bounded_model(|| {
        let ((handle, resource), mut leases) = (context(), Leases::NEW);
        let id = leases.acquire(Some(&handle));
        let dropper = thread::spawn(move || drop(handle));
        let revived = leases.share(id).expect("it is in use");
        use_and_release(&mut leases, id, &resource);

        let id = leases.acquire(Some(&revived));
        drop(revived);
        use_and_release(&mut leases, id, &resource);
        dropper.join().unwrap();
        assert_destroyed(&resource);
    });
}

#[test]
fn a_revived_handle_goes_to_another_thread() {
    model(|| {
        let ((handle, resource), mut leases) = (context(), Leases::NEW);
        let id = leases.acquire(Some(&handle));
        drop(handle);
        let scope = spawn_scope(leases.share(id).expect("it is in use"), &resource);
        use_and_release(&mut leases, id, &resource);
        let _leases = scope.join().unwrap();
        assert_destroyed(&resource);
    });
}

#[test]
fn a_thread_exits_inside_a_scope() {
    model(|| {
        let ((handle, resource), mut leases) = (context(), Leases::NEW);
        leases.acquire(Some(&handle));
        let dropper = thread::spawn(move || drop(handle));
        assert!(resource.is_alive(), "destroyed while in use");
        drop(leases);
        dropper.join().unwrap();
        assert_destroyed(&resource);
    });
}

#[test]
fn a_context_outlives_its_stream_and_its_own_scope() {
    model(|| {
        let ((context_handle, context), mut leases) = (context(), Leases::NEW);
        let stream = Resource::new();
        let id = leases.acquire(Some(&context_handle));
        let owner = Owner(stream.clone(), Some(context.clone()));
        let scope = spawn_scope(KeepAlive::stream(owner, Some(context_handle)), &stream);
        use_and_release(&mut leases, id, &context);
        let _leases = scope.join().unwrap();
        assert_destroyed(&stream);
        assert_destroyed(&context);
    });
}

/// A sandbox may start refusing the system call after it was found to work.
#[test]
fn a_failing_membarrier_only_delays_destruction() {
    barrier::WORKS.set(false);
    model(|| {
        let (handle, resource) = context();
        let scope = spawn_scope(handle.clone(), &resource);
        drop(handle);
        drop(scope.join().unwrap());
        assert_destroyed(&resource);
    });
    barrier::WORKS.set(true);
}
