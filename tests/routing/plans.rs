//! Routes, dispatch order and waits, in small cases that can be read.

use ctxcheck::ambient::{Buffer, Error, Kind, Operation, Place, Plan, Ring, Route};

use super::*;

const X: Buffer = Buffer(1);
const Y: Buffer = Buffer(2);
const RING: Ring = Ring(3);

fn on(name: &str) -> Operation {
    Operation::new(Kind::Compute, GPU0).on_stream(name)
}

fn host() -> Operation {
    Operation::new(Kind::Compute, Place::Host)
}

fn all_reduces(ring: Ring, on_compute_stream: bool) -> [Kind; 2] {
    [
        Kind::AllReduce {
            ring,
            on_compute_stream,
        },
        Kind::AllReduceInPlace {
            ring,
            on_compute_stream,
        },
    ]
}

fn plan(operations: &[Operation]) -> Plan {
    start().1.plan(operations).unwrap()
}

/// Each wait as "waiter<recorder", with "'" for the previous run and "!" for a manual event.
fn waits(plan: &Plan) -> Vec<String> {
    let waits = plan.waits().iter().map(|wait| {
        let previous = if wait.previous_run { "'" } else { "" };
        let manual = if wait.manual { "!" } else { "" };
        format!("{}<{}{previous}{manual}", wait.waiter, wait.recorder)
    });
    waits.collect()
}

#[test]
fn the_first_rule_that_matches_wins() {
    let mut routes = vec![
        (Kind::Compute, Route::Compute(GPU1)),
        (Kind::HostToDevice, Route::HostToDevice(GPU1)),
        (Kind::DeviceToHost, Route::DeviceToHost(GPU1)),
    ];
    routes.extend(all_reduces(RING, false).map(|kind| (kind, Route::Communicator(GPU1, RING))));
    routes.extend(all_reduces(RING, true).map(|kind| (kind, Route::Compute(GPU1))));
    for (kind, route) in routes {
        assert_eq!(Operation::new(kind, GPU1).route(), route);
        let named = |place: Place| Operation::new(kind, place).on_stream("s").route();
        assert_eq!(named(GPU1.into()), Route::Named(GPU1, "s".into()));
        assert_eq!(named(Place::Host), Route::Host);
    }
}

#[test]
fn a_named_stream_is_one_for_each_device_and_has_its_priority() {
    let (_, ambient) = start();
    let route = |operation: Operation| ambient.route(&operation).unwrap().stream().cloned();
    let first = route(on("s").stream_priority(-2)).unwrap();
    assert_eq!(ambient.priority(&first), Ok(-2));
    assert_eq!(route(on("s")), Some(first.clone()));
    assert_ne!(route(on("t")), Some(first));
    let elsewhere = route(Operation::new(Kind::Compute, GPU1).on_stream("s"));
    assert_eq!(elsewhere.unwrap().device(), GPU1);
}

#[test]
fn a_priority_conflict_inside_a_plan_fixes_neither_priority() {
    let (_, ambient) = start();
    let planned = ambient.plan(&[-1, -2].map(|priority| on("s").stream_priority(priority)));
    assert!(matches!(planned, Err(Error::PriorityConflict { .. })));
    ambient.route(&on("s").stream_priority(-3)).unwrap();
}

#[test]
fn the_next_run_waits_for_this_one() {
    let planned = plan(&[on("a").writes(X), on("b").reads(X)]);
    assert_eq!(waits(&planned), ["0<1'", "1<0"]);
    assert_eq!(waits(&plan(&[on("a").reads(X), on("b").reads(X)])), [""; 0]);
    assert_eq!(waits(&plan(&[])), [""; 0]);
}

#[test]
fn waits_implied_by_a_stream_the_host_or_a_manual_event_are_left_out() {
    let chain = [
        on("a").writes(X),
        on("b").reads(X).writes(Y),
        on("c").reads(X).reads(Y),
    ];
    assert_eq!(waits(&plan(&chain)), ["0<2'", "1<0", "2<1"]);
    let by_host = [on("a").writes(X), host().reads(X), on("b").reads(X)];
    assert_eq!(waits(&plan(&by_host)), ["0<2'", "1<0"]);
    let manual = [
        on("a").writes(X),
        on("a").records("e"),
        on("b").reads(X).waits_for("e"),
    ];
    assert_eq!(waits(&plan(&manual)), ["0<2'", "2<1!"]);
}

#[test]
fn communicators_that_share_a_stream_need_no_event() {
    let (_, ambient) = start();
    let shared = stream(&ambient, GPU0);
    let reduces = [Ring(0), Ring(1)].map(|ring| {
        ambient.supply_communicator(ring, &shared).unwrap();
        Operation::new(all_reduces(ring, false)[1], GPU0).writes(X)
    });
    let plan = ambient.plan(&reduces).unwrap();
    assert_eq!((plan.streams(), plan.waits()), (&[shared][..], &[][..]));
}

#[test]
fn scheduling_priority_overtakes_only_what_it_may() {
    let reduce = || Operation::new(all_reduces(RING, false)[0], GPU0);
    let orders = [
        (on("a"), on("b"), [1, 0]),
        (on("a").reads(X), on("a").reads(X), [1, 0]),
        (on("a").reads(X), on("b").writes(X), [0, 1]),
        (on("a").records("e"), on("b").waits_for("e"), [0, 1]),
        (reduce(), reduce(), [0, 1]),
    ];
    for (first, urgent, order) in orders {
        let planned = plan(&[first, urgent.scheduling_priority(-1)]);
        assert_eq!(planned.dispatch_order(), order);
    }
}

#[test]
fn a_body_sees_its_own_stream_and_what_it_makes_current_does_not_leak() {
    let (_, ambient) = start();
    let (caller, other) = (stream(&ambient, GPU1), stream(&ambient, GPU0));
    let mut plan = ambient.plan(&[on("a"), host(), on("b")]).unwrap();
    ambient.use_(&caller).unwrap();
    let mut seen = Vec::new();
    let ran = ambient.run_plan(&mut plan, |_, launch| {
        seen.push(current(&ambient).unwrap());
        assert_eq!(launch.stream().or(Some(&caller)), seen.last());
        ambient.use_(&other)
    });
    assert_eq!(ran, Ok(()));
    assert_eq!(
        [&seen[0], &seen[2]],
        [&plan.streams()[0], &plan.streams()[1]]
    );
    assert_eq!(current(&ambient), Some(caller));
}
