//! NPP contexts, routing, plans, waiting and futures.

use std::pin::pin;
use std::task::{self, Poll, Waker};

use super::*;
use crate::ambient::{Buffer, Kind, Operation, Place, Plan, Ring, Route};

const ATTRIBUTES: &[Call] = &[
    GetAttribute(Attribute::MultiprocessorCount, 132),
    GetAttribute(Attribute::MaxThreadsPerMultiprocessor, 2048),
    GetAttribute(Attribute::MaxThreadsPerBlock, 1024),
    GetAttribute(Attribute::MaxSharedMemoryPerBlock, 49152),
    GetAttribute(Attribute::ComputeCapabilityMajor, 9),
    GetAttribute(Attribute::ComputeCapabilityMinor, 1),
];
/// A scope that finds the context already bound.
const SCOPE: &[Call] = &[Get(PRIMARY), Get(PRIMARY)];
const MAKE_EVENT: &[Call] = &[Push(PRIMARY), CreateEvent, Pop];
const LAST_OF_A: &[Call] = &[DestroyStream(A), Release];
const FAILED: Result<(), Error> = Err(Error::Driver(FAULT));

fn compute() -> Operation {
    Operation::new(Kind::Compute, GPU0)
}

/// A kernel, and a host operation that reads its result.
fn kernel_then_host() -> [Operation; 2] {
    let host = Operation::new(Kind::Compute, Place::Host);
    [compute().writes(Buffer(1)), host.reads(Buffer(1))]
}

fn run_idle(ambient: &Ambient, plan: &mut Plan) -> Result<(), Error> {
    ambient.run_plan(plan, |_, _| Ok(()))
}

#[test]
fn a_warm_npp_context_reads_only_the_context() {
    let cold = [&[Get(PRIMARY); 2], ATTRIBUTES].concat();
    let warm = [Get(PRIMARY)];
    run(&[MAKE_A, &cold, &warm, LAST_OF_A], |ambient| {
        ambient.use_(&stream(&ambient)).unwrap();
        let npp = ambient.npp_context().unwrap();
        assert_eq!((npp.stream.raw(), npp.stream_flags, npp.device), (A, 1, 0));
        assert_eq!(npp.multiprocessors, 132);
        assert_eq!(npp.max_threads_per_multiprocessor, 2048);
        assert_eq!(npp.max_threads_per_block, 1024);
        assert_eq!(npp.shared_memory_per_block, 49152);
        assert_eq!(npp.compute_capability_major, 9);
        assert_eq!(npp.compute_capability_minor, 1);
        assert_eq!(ambient.npp_context_on(GPU0), Ok(npp));
    });
}

#[test]
fn an_npp_context_on_a_new_thread_needs_a_device_and_starts_nothing() {
    run(&[&[Get(NONE); 2], ATTRIBUTES], |ambient| {
        assert_eq!(ambient.npp_context(), Err(Error::NoContext));
        let npp = ambient.npp_context_on(GPU0).unwrap();
        assert_eq!((npp.stream, npp.stream_flags), (StreamHandle::LEGACY, 0));
        let missing = ambient.npp_context_on(Device(1));
        assert!(matches!(missing, Err(Error::NoSuchDevice { .. })));
    });
}

#[test]
fn an_npp_context_finds_a_stream_adopted_before_the_primary_was_retained() {
    let adopt = [
        StreamContext(PRIMARY),
        Push(PRIMARY),
        GetDevice,
        Pop,
        Flags(A),
    ];
    let calls = [Get(PRIMARY), Get(NONE), Retain];
    run(&[&adopt, &calls, ATTRIBUTES, &[Release]], |ambient| {
        // SAFETY: the mock takes any handle.
        let adopted = unsafe { ambient.adopt_stream(StreamHandle::from_raw(A)) }.unwrap();
        ambient.use_(&adopted).unwrap();
        assert_eq!(ambient.npp_context_on(GPU0).unwrap().stream.raw(), A);
    });
}

#[test]
fn device_fields_that_could_not_all_be_read_are_not_cached() {
    let failing = [Get(NONE), ATTRIBUTES[0], Failing, ATTRIBUTES[1]];
    run(&[&failing, &[Get(NONE)], ATTRIBUTES], |ambient| {
        assert_eq!(ambient.npp_context_on(GPU0).map(drop), FAILED);
        ambient.npp_context_on(GPU0).unwrap();
    });
}

#[test]
fn waiting_destroys_its_event_and_unbinds_whatever_fails() {
    let outcomes: [(&[Call], _); 4] = [
        (
            &[CreateEvent, Record(B), Pop, WaitOn(A), DestroyEvent],
            Ok(()),
        ),
        (&[Failing, CreateEvent, Pop], FAILED),
        (
            &[CreateEvent, Failing, Record(B), DestroyEvent, Pop],
            FAILED,
        ),
        (
            &[
                CreateEvent,
                Record(B),
                Pop,
                Failing,
                WaitOn(A),
                DestroyEvent,
            ],
            FAILED,
        ),
    ];
    for (calls, outcome) in outcomes {
        let calls = [&[Push(PRIMARY)], calls, &[DestroyStream(B)]].concat();
        run(&[MAKE_A, MAKE_B, &calls, LAST_OF_A], |ambient| {
            let (a, b) = (stream(&ambient), stream(&ambient));
            assert_eq!(ambient.wait_for(&a, &a), Ok(()));
            assert_eq!(ambient.wait_for(&a, &b), outcome);
        });
    }
}

#[test]
fn a_route_makes_one_stream_and_reports_another_priority() {
    run(&[MAKE_A, LAST_OF_A], |ambient| {
        for operation in [compute(), compute().stream_priority(0)] {
            let routed = ambient.route(&operation).unwrap();
            assert_eq!(routed.stream().unwrap().handle().raw(), A);
        }
        let error = ambient.route(&compute().stream_priority(-1)).unwrap_err();
        let said = "the compute stream of gpu0 has priority 0, but an operation asks for -1";
        assert_eq!(error.to_string(), said);
    });
}

#[test]
fn a_supplied_communicator_keeps_its_priority_and_is_not_replaced() {
    let calls = [
        Failing,
        Priority(B),
        Priority(A),
        Priority(B),
        DestroyStream(B),
    ];
    run(&[MAKE_A, MAKE_B, &calls, LAST_OF_A], |ambient| {
        let (a, b, ring) = (stream(&ambient), stream(&ambient), Ring(7));
        assert_eq!(ambient.supply_communicator(ring, &b), FAILED);
        assert_eq!(ambient.supply_communicator(ring, &a), Ok(()));
        let taken = Error::RouteTaken(Route::Communicator(GPU0, ring));
        assert_eq!(ambient.supply_communicator(ring, &b), Err(taken));
        let per_thread = ambient.supply_communicator(ring, &a.context().per_thread_stream());
        assert_eq!(per_thread, Err(Error::PerThreadRoute));

        let on_compute_stream = false;
        let reduce = Operation::new(
            Kind::AllReduce {
                ring,
                on_compute_stream,
            },
            GPU0,
        );
        let routed = ambient.route(&reduce.stream_priority(-3)).unwrap();
        assert_eq!(routed.stream(), Some(&a));
    });
}

#[test]
fn a_failed_plan_keeps_none_of_the_streams_that_it_made() {
    let calls = [Push(PRIMARY), Failing, CreateEvent, Pop, DestroyStream(A)];
    run(
        &[MAKE_A, &calls, MAKE_B, &[DestroyStream(B), Release]],
        |ambient| {
            assert_eq!(ambient.plan(&kernel_then_host()).map(drop), FAILED);
            ambient.route(&compute()).unwrap();
        },
    );
}

#[test]
fn bad_manual_events_never_reach_the_driver() {
    run(&[], |ambient| {
        let (records, waits) = (compute().records("e"), compute().waits_for("e"));
        let error = |operations: &[Operation]| ambient.plan(operations).unwrap_err().to_string();
        let unknown = r#"operation 0 waits for event "e", which no earlier operation records"#;
        assert_eq!(error(&[waits, records.clone()]), unknown);
        assert_eq!(error(&[records.clone().waits_for("e")]), unknown);
        let duplicate = r#"operation 1 records event "e", which is already recorded"#;
        assert_eq!(error(&[records.clone(), records]), duplicate);
    });
}

#[test]
fn the_run_after_one_that_was_cut_short_first_waits_for_it() {
    let cut_short = [SCOPE, &[Failing, Record(A)]].concat();
    let whole = [SCOPE, &[Record(A), SynchronizeEvent], SCOPE].concat();
    let runs = [&cut_short[..], &[Synchronize(A)], &whole, &whole].concat();
    run(
        &[MAKE_A, MAKE_EVENT, &runs, &[DestroyEvent], LAST_OF_A],
        |ambient| {
            let mut plan = ambient.plan(&kernel_then_host()).unwrap();
            for outcome in [FAILED, Ok(()), Ok(())] {
                assert_eq!(run_idle(&ambient, &mut plan), outcome);
            }
        },
    );
}

#[test]
fn a_launch_tries_a_failed_restore_again() {
    let bind = [Get(FOREIGN), Set(PRIMARY)];
    let restore = [
        Get(PRIMARY),
        Failing,
        Set(FOREIGN),
        Get(PRIMARY),
        Set(FOREIGN),
    ];
    run(&[MAKE_A, &bind, &restore, LAST_OF_A], |ambient| {
        let routed = ambient.route(&compute()).unwrap();
        assert_eq!(ambient.launch(&routed, |_| 7), Ok(7));
    });
}

#[test]
fn a_future_whose_context_cannot_be_bound_is_not_polled() {
    let failing = [Retain, Get(NONE), Failing, Set(PRIMARY)];
    let dropping = [Get(NONE), Set(PRIMARY), Get(PRIMARY), Set(NONE), Release];
    run(&[&failing, &dropping], |ambient| {
        let future = pin!(ambient.carry(GPU0, async { unreachable!() }).unwrap());
        let polled = future.poll(&mut task::Context::from_waker(Waker::noop()));
        assert_eq!(polled, Poll::Ready(FAILED));
    });
}
