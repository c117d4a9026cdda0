use super::*;

const HANDLE: Status = Status::INVALID_HANDLE;
const VALUE: Status = Status::INVALID_VALUE;

#[test]
fn stream_attributes() -> Result<()> {
    let (mut m, primary) = in_primary();
    assert_eq!(m.stream_priority_range(T), Ok((0, -5)));
    for (asked, given) in [(-99, -5), (-2, -2), (7, 0)] {
        let stream = m.stream_create(T, 0, asked)?;
        assert_eq!(m.stream_priority(T, stream), Ok(given));
    }
    assert_eq!(m.stream_create(T, 8, 0), Err(VALUE));
    for stream in [Stream::NULL, Stream::LEGACY, Stream::PER_THREAD] {
        assert_eq!(m.stream_flags(T, stream), Ok(0));
        assert_eq!(m.stream_context(T, stream), Ok(primary));
    }
    assert_eq!(m.stream_destroy(T, Stream::NULL), Err(HANDLE));
    Ok(())
}

/// Makes objects in one context and leaves it. Gives the answers that involve the null stream.
fn use_objects_after(leave: impl FnOnce(&mut Model)) -> Result<[Status; 5]> {
    let mut m = with_devices(1);
    let owner = m.context_create(T, GPU, 0)?;
    let (stream, event, memory, kernel) =
        (m.non_blocking(), m.untimed(), m.buffer(), m.idle_kernel());
    leave(&mut m);
    assert_eq!(m.stream_context(T, stream), Ok(owner));
    let to_host = Transfer::new(Place::any(PAGEABLE), Place::device(memory), 8);
    let on_null = [
        m.try_fill(memory, Stream::NULL),
        m.try_launch(kernel, Stream::NULL),
        status(m.event_record(T, event, Stream::NULL)),
        status(m.stream_wait_event(T, Stream::NULL, event)),
        status(m.copy(T, to_host, Stream::NULL)),
    ];
    let on_own_stream = [
        status(m.stream_query(T, stream)),
        m.try_fill(memory, stream),
        m.try_launch(kernel, stream),
        status(m.event_record(T, event, stream)),
        status(m.stream_wait_event(T, stream, event)),
        status(m.event_synchronize(T, event)),
        status(m.stream_synchronize(T, stream)),
        status(m.event_destroy(event)),
        status(m.stream_destroy(T, stream)),
        status(m.free(T, memory)),
    ];
    assert_eq!(on_own_stream, [OK; 10]);
    Ok(on_null)
}

#[test]
fn objects_under_another_context() {
    let answers = use_objects_after(|m| _ = m.enter_primary(GPU));
    assert_eq!(answers, Ok([OK, HANDLE, HANDLE, OK, OK]));
}

#[test]
fn objects_under_no_context() {
    let answers = use_objects_after(|m| _ = m.context_pop(T));
    assert_eq!(answers, Ok([Status::INVALID_CONTEXT; 5]));
}

#[test]
fn objects_of_two_contexts() -> Result<()> {
    let mut m = with_devices(1);
    m.context_create(T, GPU, 0)?;
    let (event, memory, kernel) = (m.untimed(), m.buffer(), m.idle_kernel());
    m.enter_primary(GPU);
    let stream = m.non_blocking();
    assert_eq!(m.event_record(T, event, stream), Err(HANDLE));
    assert_eq!(m.stream_wait_event(T, stream, event), Ok(()));
    assert_eq!(m.try_launch(kernel, stream), HANDLE);
    assert_eq!(m.try_fill(memory, stream), OK);
    let across = Transfer::new(Place::device(m.buffer()), Place::device(memory), 256);
    assert_eq!(m.copy_async(T, across, stream), Ok(Wait::NONE));
    assert_eq!(m.bytes(across.to.address), [1; 256]);
    Ok(())
}

#[test]
fn context_free_kernel() -> Result<()> {
    let mut m = with_devices(1);
    m.context_create(T, GPU, 0)?;
    let library = m.library_load(Some(PTX))?;
    let (kernel, stream) = (m.module_function(library, "idle")?, m.non_blocking());
    m.enter_primary(GPU);
    assert_eq!(m.try_launch(kernel, stream), OK);
    assert_eq!(m.try_launch(kernel, Stream::NULL), OK);
    Ok(())
}

#[test]
fn events() -> Result<()> {
    let (mut m, _) = in_primary();
    let (stream, timed, untimed) = (m.non_blocking(), m.event_create(T, 0)?, m.untimed());
    assert_eq!(m.event_query(T, timed), Ok(()));
    assert_eq!(m.event_synchronize(T, timed), Ok(Wait::NONE));
    assert_eq!(m.event_elapsed(timed, timed), Err(HANDLE));
    m.event_record(T, untimed, stream)?;
    assert_eq!(m.event_elapsed(untimed, untimed), Err(HANDLE));
    assert_eq!(m.event_record(T, Event::NULL, stream), Err(HANDLE));
    assert_eq!(m.event_create(T, 64), Err(VALUE));
    Ok(())
}

#[test]
fn memory() {
    let (mut m, _) = in_primary();
    let memory = m.buffer();
    assert_eq!(memory % 256, 0);
    assert_eq!(m.alloc(T, 0), Err(VALUE));
    assert_eq!(m.alloc(T, 1 << 50), Err(Status::OUT_OF_MEMORY));
    assert_eq!(
        m.fill(T, Fill::u8(memory, 1, 257), Stream::NULL),
        Err(VALUE)
    );
    let past_end = Transfer::new(Place::any(PAGEABLE), Place::device(memory), 257);
    assert_eq!(m.copy(T, past_end, Stream::NULL), Err(VALUE));
    let frees = [memory + 8, 0, memory, memory].map(|address| status(m.free(T, address)));
    assert_eq!(frees, [VALUE, OK, OK, VALUE]);
    assert_eq!(m.try_fill(memory, Stream::NULL), VALUE);
}

#[test]
fn stream_ordered_memory() -> Result<()> {
    let (mut m, primary) = in_primary();
    let (first, second) = (m.non_blocking(), m.non_blocking());
    let (pooled, plain) = (m.alloc_async(T, 256, None, first)?, m.buffer());
    assert_eq!(m.pointer_attributes(pooled)?.context, None);
    assert_eq!(m.pointer_attributes(plain)?.context, Some(primary));
    m.alloc_async(T, 0, None, first)?;
    m.free_async(T, pooled, second)?;
    m.free_async(T, plain, first)?;
    m.context_pop(T)?;
    let without_context = m.alloc_async(T, 256, None, first)?;
    assert_eq!(status(m.free(T, without_context)), OK);
    assert_eq!(m.memory.blocks.len(), 0);
    Ok(())
}

#[test]
fn a_huge_allocation_holds_what_was_written() -> Result<()> {
    let (mut m, _) = in_primary();
    let (size, memory) = (40 << 30, m.alloc(T, 40 << 30)?);
    m.fill_async(
        T,
        Fill::u32(memory, u32::from_ne_bytes([1, 2, 3, 4]), size / 4),
        Stream::NULL,
    )?;
    let edge = memory + (20 << 30);
    m.fill_async(T, Fill::u8(edge - 1, 9, 2).with_rows(4, 2), Stream::NULL)?;
    assert_eq!(m.bytes(edge - 3), [2, 3, 9, 9, 2, 3, 9, 9, 2]);
    Ok(())
}

#[test]
fn addresses_with_no_gap_wide_enough_are_out_of_memory() -> Result<()> {
    let (mut m, _) = in_primary();
    // Each round leaves a byte behind, and before it a gap that is too narrow for the next.
    let refusal = (0..2000).find_map(|round| {
        let large = m.alloc(T, (70 << 30) + (round << 20));
        large
            .and_then(|large| m.alloc(T, 1).and(m.free(T, large)))
            .err()
    });
    assert_eq!(refusal, Some(Status::OUT_OF_MEMORY));
    m.alloc(T, 1 << 30).map(drop)
}

#[test]
fn pageable_memory_may_lie_where_the_legacy_layout_of_linux_maps_it() -> Result<()> {
    let (mut m, _) = in_primary();
    let to = Place::device(m.buffer());
    for from in [0x2aaa_aaab_0000, 0x3aaa_aaab_0000].map(Place::host) {
        drop(m.copy(T, Transfer::new(to, from, 8), Stream::NULL)?);
    }
    Ok(())
}
