//! Start-up, scopes and lifetimes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;

#[test]
fn primary_start_up_retains_once_and_binds_nothing() {
    run(&[&[Retain, Release]], |ambient| {
        assert_eq!(ambient.context(GPU0).unwrap().handle(), context(PRIMARY));
        assert_eq!(ambient.context(GPU0).unwrap().device(), GPU0);
    });
}

#[test]
fn private_start_up_pops_what_creating_pushed() {
    let reported = run_with(true, &[&[CreateContext, Pop, DestroyContext]], |ambient| {
        assert_eq!(ambient.context(GPU0).unwrap().handle(), context(PRIVATE));
    });
    assert_eq!(reported, []);
}

#[test]
fn a_failed_init_is_returned() {
    let mut driver = MockDriver::new();
    driver.expect_init().once().return_const(Err(FAULT));
    assert_eq!(Ambient::new(driver).unwrap_err(), Error::Driver(FAULT));
}

#[test]
fn a_failed_start_up_can_be_tried_again() {
    run(&[&[Failing, Retain, Retain, Release]], |ambient| {
        assert_eq!(ambient.context(GPU0), Err(Error::Driver(FAULT)));
        ambient.context(GPU0).unwrap();
    });
}

#[test]
fn a_missing_device_never_reaches_the_driver() {
    run(&[], |ambient| {
        let (device, count) = (Device(1), 1);
        let missing = Error::NoSuchDevice { device, count };
        assert_eq!(ambient.use_(device), Err(missing.clone()));
        assert_eq!(ambient.make_context(device), Err(missing));
    });
}

#[test]
fn a_scope_on_the_current_context_only_reads() {
    let scope = [Get(PRIMARY), Get(PRIMARY), DestroyStream(A), Release];
    run(&[MAKE_A, &scope], |ambient| {
        assert_eq!(ambient.with(&stream(&ambient), || 7), Ok(7));
    });
}

#[test]
fn a_scope_puts_back_a_foreign_context_or_none() {
    for found in [FOREIGN, NONE] {
        let calls = [Retain, Get(found), Set(PRIMARY), Get(PRIMARY), Set(found)];
        run(&[&calls, &[Release]], |ambient| {
            drop(ambient.enter(GPU0).unwrap());
        });
    }
}

#[test]
fn a_scope_notices_a_foreign_change() {
    let calls = [Retain, Get(PRIMARY), Get(FOREIGN), Set(PRIMARY), Release];
    run(&[&calls], |ambient| ambient.with(GPU0, || ()).unwrap());
}

#[test]
fn a_panic_ends_the_scope() {
    let calls = [Retain, Get(NONE), Set(PRIMARY), Get(PRIMARY), Set(NONE)];
    run(&[&calls, &[Release]], |ambient| {
        let body = || std::panic::resume_unwind(Box::new(()));
        assert!(catch_unwind(AssertUnwindSafe(|| ambient.with(GPU0, body))).is_err());
    });
}

#[test]
fn getters_bind_nothing() {
    let calls = [Get(NONE), Get(NONE), Get(FOREIGN), GetDevice, GetDevice];
    run(&[&calls, &[Failing, GetDevice]], |ambient| {
        assert_eq!(ambient.current_stream(), Ok(None));
        assert_eq!(ambient.current_context(), Ok(None));
        let default = ambient.current_stream().unwrap().unwrap();
        assert_eq!(default.handle(), StreamHandle::LEGACY);
        assert_eq!(default.context().handle(), context(FOREIGN));
        assert_eq!(ambient.current_device(), Ok(Some(GPU0)));
        assert_eq!(ambient.current_device(), Err(Error::Driver(FAULT)));
    });
}

#[test]
fn a_failed_bind_changes_nothing() {
    let faults: [&[Call]; 2] = [&[Failing, Get(NONE)], &[Get(NONE), Failing, Set(PRIMARY)]];
    for fault in faults {
        let after = [Get(PRIMARY), DestroyStream(A), Release];
        run(&[MAKE_A, fault, fault, fault, &after], |ambient| {
            let a = stream(&ambient);
            assert_eq!(ambient.use_(&a), Err(Error::Driver(FAULT)));
            assert_eq!(ambient.enter(&a).unwrap_err(), Error::Driver(FAULT));
            assert_eq!(ambient.push(&a), Err(Error::Driver(FAULT)));
            assert_eq!(ambient.pop(), Err(Error::NothingToPop));
            assert_eq!(current(&ambient), StreamHandle::LEGACY.raw());
        });
    }
}

#[test]
fn a_failed_restore_closes_restores_the_streams_and_is_returned() {
    let calls = [Get(NONE), Set(PRIMARY), Get(PRIMARY), Failing, Set(NONE)];
    let after = [Get(PRIMARY), DestroyStream(A), Release];
    run(&[MAKE_A, &calls, &after], |ambient| {
        let a = stream(&ambient);
        ambient.push(&a).unwrap();
        assert_eq!(ambient.pop(), Err(Error::Restore(FAULT)));
        assert_eq!(ambient.pop(), Err(Error::NothingToPop));
        assert_eq!(current(&ambient), StreamHandle::LEGACY.raw());
    });
}

#[test]
fn a_failed_restore_in_a_drop_goes_to_the_handler_alone() {
    let calls = [Retain, Get(PRIMARY), Failing, Get(NONE)];
    let later = [Get(PRIMARY), Get(PRIMARY), Release];
    let reported = run_with(false, &[&calls, &later], |ambient| {
        drop(ambient.enter(GPU0).unwrap());
        assert_eq!(ambient.with(GPU0, || ()), Ok(()));
    });
    assert_eq!(reported, [Error::Restore(FAULT)]);
}

#[test]
fn failed_destructors_go_to_the_handler() {
    let calls = [Failing, DestroyStream(A), Failing, Release];
    let reported = run_with(false, &[MAKE_A, &calls], |ambient| drop(stream(&ambient)));
    assert_eq!(reported, [Error::Driver(FAULT), Error::Driver(FAULT)]);
}

#[test]
fn a_failed_make_unbinds() {
    let calls = [
        Retain,
        Push(PRIMARY),
        Failing,
        CreateStream(A),
        Pop,
        Release,
    ];
    run(&[&calls], |ambient| {
        let made = ambient.make_stream(GPU0, StreamOptions::default());
        assert_eq!(made, Err(Error::Driver(FAULT)));
    });
}

#[test]
fn a_failed_unbind_is_tried_again_and_then_returned() {
    let once = [CreateContext, Failing, Pop, Pop, DestroyContext];
    let twice = [CreateContext, Failing, Pop, Failing, Pop, DestroyContext];
    run(&[&once, &twice], |ambient| {
        ambient.make_context(GPU0).unwrap();
        assert_eq!(ambient.make_context(GPU0), Err(Error::Restore(FAULT)));
    });
}

#[test]
fn an_outer_guard_ends_the_inner_scopes() {
    let calls = [Get(PRIMARY); 6];
    let after = [DestroyStream(B), DestroyStream(A), Release];
    run(&[MAKE_A, MAKE_B, &calls, &after], |ambient| {
        let (a, b) = (stream(&ambient), stream(&ambient));
        let (outer, inner) = (ambient.enter(&a).unwrap(), ambient.enter(&b).unwrap());
        drop(outer);
        assert_eq!(current(&ambient), StreamHandle::LEGACY.raw());
        ambient.use_(&b).unwrap();
        drop(inner);
        assert_eq!(current(&ambient), B);
        drop(b);
        drop(ambient);
    });
}

#[test]
fn a_forgotten_guard_keeps_its_stream_until_the_enclosing_scope_ends() {
    let calls = [Get(PRIMARY); 4];
    run(&[MAKE_A, &calls, &[DestroyStream(A), Release]], |ambient| {
        let a = stream(&ambient);
        let outer = ambient.enter(GPU0).unwrap();
        std::mem::forget(ambient.enter(&a).unwrap());
        drop(a);
        assert_eq!(ambient.pop(), Err(Error::PopAcrossScope));
        assert_eq!(current(&ambient), A);
        outer.end().unwrap();
    });
}

#[test]
fn thread_exit_closes_pushes() {
    let calls = [Retain, Get(NONE), Set(PRIMARY), Get(PRIMARY), Set(NONE)];
    run(&[&calls, &[Release]], |ambient| {
        let push = || ambient.push(GPU0).unwrap();
        std::thread::scope(|threads| threads.spawn(push).join().unwrap());
    });
}

#[test]
fn a_context_left_current_outlives_its_instance() {
    let calls = [Retain, Get(NONE), Set(PRIMARY), Get(PRIMARY), Release];
    run(&[&calls], |ambient| {
        ambient.use_(GPU0).unwrap();
        let backend = ambient.backend.clone();
        drop(ambient);
        backend.driver.current_context().unwrap();
    });
}

#[test]
fn a_scope_opened_after_the_thread_closed_is_refused() {
    struct Late(Ambient, std::sync::mpsc::Sender<Result<(), Error>>);
    impl Drop for Late {
        fn drop(&mut self) {
            self.1.send(self.0.push(GPU0)).unwrap();
        }
    }
    thread_local!(static LATE: std::cell::OnceCell<Late> = const { std::cell::OnceCell::new() });
    let (sender, results) = std::sync::mpsc::channel();
    run(&[&[Retain, Get(PRIMARY), Release]], |ambient| {
        LATE.with(|late| {
            late.get_or_init(|| Late(ambient, sender))
                .0
                .use_(GPU0)
                .unwrap()
        });
    });
    assert_eq!(results.recv(), Ok(Err(Error::ThreadExiting)));
}

#[test]
fn an_adopted_stream_is_never_destroyed() {
    let calls = [
        StreamContext(FOREIGN),
        Push(FOREIGN),
        GetDevice,
        Pop,
        Flags(A),
    ];
    run(&[&calls, &[Get(NONE), Set(FOREIGN)]], |ambient| {
        // SAFETY: the mock takes any handle.
        let adopted = unsafe { ambient.adopt_stream(StreamHandle::from_raw(A)) }.unwrap();
        assert_eq!(adopted.device(), GPU0);
        ambient.use_(&adopted).unwrap();
    });
}

#[test]
fn only_a_default_stream_needs_its_context_bound() {
    let calls = [Priority(A), Push(PRIMARY), Synchronize(2), Pop];
    run(&[MAKE_A, &calls, &[DestroyStream(A), Release]], |ambient| {
        let a = stream(&ambient);
        assert_eq!(ambient.priority(&a), Ok(-3));
        let per_thread = a.context().per_thread_stream();
        ambient.synchronize(&per_thread).unwrap();
    });
}

#[test]
fn another_instances_stream_is_refused() {
    run(&[MAKE_A, &[DestroyStream(A), Release]], |ambient| {
        let a = stream(&ambient);
        run(&[], |other| {
            assert_eq!(other.use_(&a), Err(Error::OtherInstance));
            assert_eq!(other.synchronize(&a), Err(Error::OtherInstance));
        });
    });
}
