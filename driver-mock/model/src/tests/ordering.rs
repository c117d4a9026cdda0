use super::*;

/// A context with its legacy, per-thread, blocking and non-blocking streams, in that order.
fn four_streams() -> (Model, [Stream; 4]) {
    let (mut m, _) = in_primary();
    let streams = [
        Stream::LEGACY,
        Stream::PER_THREAD,
        m.blocking(),
        m.non_blocking(),
    ];
    (m, streams)
}

/// Whether the wait that `call` gives lasts for as long as `busy` is held.
fn blocks(m: &mut Model, busy: Stream, call: impl FnOnce(&mut Model) -> Result<Wait>) -> bool {
    m.hold(busy);
    let wait = call(m).unwrap();
    m.run_tasks();
    let blocked = !m.is_over(&wait);
    m.let_all_go();
    assert!(m.is_over(&wait));
    blocked
}

#[test]
fn implicit_ordering() {
    let (mut m, streams) = four_streams();
    let event = m.untimed();
    let followers = streams.map(|first| {
        streams.map(|second| {
            u8::from(blocks(&mut m, first, |m| {
                m.event_record(T, event, second)?;
                m.event_synchronize(T, event)
            }))
        })
    });
    assert_eq!(
        followers,
        [[1, 1, 1, 0], [1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1]]
    );
}

#[test]
fn ordering_by_bare_events() -> Result<()> {
    let (mut m, [legacy, _, first, side]) = four_streams();
    let (memory, second, done, never) = (m.buffer(), m.blocking(), m.untimed(), m.untimed());
    m.event_record(T, done, side)?;
    let mut is_barrier = |on_legacy: &dyn Fn(&mut Model) -> Result<()>| {
        blocks(&mut m, first, |m| {
            on_legacy(m)?;
            m.try_fill(memory, second);
            m.stream_synchronize(T, second)
        })
    };
    assert!(is_barrier(&|m| m.fill_async(
        T,
        Fill::u8(memory, 1, 1),
        legacy
    )));
    assert!(is_barrier(&|m| m.event_record(T, done, legacy)));
    assert!(is_barrier(&|m| m.stream_wait_event(T, legacy, done)));
    assert!(!is_barrier(&|m| m.stream_wait_event(T, legacy, never)));
    assert!(!blocks(&mut m, legacy, |m| m.stream_synchronize(T, first)));
    assert!(!blocks(&mut m, legacy, |m| {
        m.event_record(T, done, first)?;
        m.stream_synchronize(T, first)
    }));
    Ok(())
}

#[test]
fn pending_work() -> Result<()> {
    let (mut m, _) = in_primary();
    let (busy, waiter, event) = (m.non_blocking(), m.non_blocking(), m.untimed());
    m.hold(busy);
    m.event_record(T, event, busy)?;
    m.stream_wait_event(T, waiter, event)?;
    let queries = [
        m.stream_query(T, busy),
        m.event_query(T, event),
        m.stream_query(T, waiter),
    ];
    assert_eq!(queries, [Err(Status::NOT_READY); 3]);
    assert_eq!(m.stream_destroy(T, busy), Ok(Wait::NONE));
    assert!(!m.context_synchronize(T)?.is_empty());
    m.let_all_go();
    m.event_query(T, event)
}

#[test]
fn calls_that_block_the_host() -> Result<()> {
    let (mut m, [legacy, _, blocking, non_blocking]) = four_streams();
    let [device, other] = [m.buffer(), m.buffer()].map(Place::device);
    let [pinned, pageable] = [m.alloc_pinned(T, 256, 0)?, PAGEABLE].map(Place::any);
    let mut waits_for = |call: &dyn Fn(&mut Model, Stream) -> Result<Wait>| {
        [legacy, blocking, non_blocking]
            .map(|busy| u8::from(blocks(&mut m, busy, |m| call(m, busy))))
    };
    for (to, from, synchronous, asynchronous) in [
        (pageable, device, [1, 1, 0], [1, 1, 1]),
        (device, pinned, [1, 1, 0], [0, 0, 0]),
        (pinned, device, [1, 1, 0], [0, 0, 0]),
        (device, other, [0, 0, 0], [0, 0, 0]),
        (device, pageable, [1, 1, 0], [0, 0, 0]),
    ] {
        let copy = Transfer::new(to, from, 256);
        assert_eq!(waits_for(&|m, _| m.copy(T, copy, legacy)), synchronous);
        assert_eq!(
            waits_for(&|m, busy| m.copy_async(T, copy, busy)),
            asynchronous
        );
    }
    assert_eq!(
        waits_for(&|m, _| m.fill(T, Fill::u8(device.address, 1, 256), legacy)),
        [0, 0, 0]
    );
    assert_eq!(
        waits_for(&|m, _| m.stream_synchronize(T, legacy)),
        [1, 1, 0]
    );
    assert_eq!(
        waits_for(&|m, _| m.alloc(T, 8).and_then(|spare| m.free(T, spare))),
        [1, 1, 1]
    );
    assert_eq!(
        waits_for(&|m, _| m
            .alloc_pinned(T, 8, 0)
            .and_then(|spare| m.free_pinned(T, spare))),
        [1, 1, 1]
    );
    Ok(())
}

#[test]
fn a_held_copy_reads_pageable_bytes_early_and_pinned_bytes_late() -> Result<()> {
    let (mut m, [.., stream]) = four_streams();
    let (device, pinned) = (m.buffer(), m.alloc_pinned(T, 1, 0)?);
    m.hold(stream);
    for (offset, source) in [(0, PAGEABLE), (1, pinned)] {
        m.poke(source, &[1]);
        let copy = Transfer::new(Place::device(device + offset), Place::any(source), 1);
        assert_eq!(m.copy_async(T, copy, stream), Ok(Wait::NONE));
        m.run_tasks();
        m.poke(source, &[2]);
    }
    assert_eq!(m.bytes(device), [0, 0]);
    m.let_all_go();
    assert_eq!(m.bytes(device), [1, 2]);
    Ok(())
}

#[test]
fn only_a_bare_record_leaves_its_stream_free_of_the_legacy_stream() -> Result<()> {
    let (mut m, [legacy, _, blocking, _]) = four_streams();
    for (flags, follows) in [(0, true), (1, true), (2, false), (3, true)] {
        let event = m.event_create(T, flags)?;
        let record_and_wait = |m: &mut Model| {
            m.event_record(T, event, blocking)?;
            m.stream_synchronize(T, blocking)
        };
        assert_eq!(blocks(&mut m, legacy, record_and_wait), follows);
    }
    Ok(())
}

#[test]
fn a_context_runs_one_host_function_at_a_time() {
    let (mut m, [_, _, blocking, non_blocking]) = four_streams();
    m.hold(blocking);
    m.hold(non_blocking);
    let (first, _) = m.next_deferred_task().unwrap();
    assert!(m.next_deferred_task().is_none());
    m.finish(first);
    assert!(m.next_deferred_task().is_some());
}

#[test]
fn launches_of_one_graph_follow_each_other() -> Result<()> {
    let (mut m, [.., first]) = four_streams();
    let (second, memory) = (m.non_blocking(), m.buffer());
    m.capture_begin(T, first, CaptureMode::Global)?;
    m.try_fill(memory, first);
    let graph = m.capture_end(T, first)?;
    let executable = m.graph_instantiate(T, graph)?;
    assert!(blocks(&mut m, first, |m| {
        m.graph_launch(T, executable, first)?;
        m.graph_launch(T, executable, second)?;
        m.stream_synchronize(T, second)
    }));
    Ok(())
}
