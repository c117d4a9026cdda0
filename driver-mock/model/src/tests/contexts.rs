use super::*;

const DESTROYED: Status = Status::CONTEXT_IS_DESTROYED;

#[test]
fn before_init() {
    let mut m = uninitialized(Config::with_devices(1));
    let answers = [
        status(m.context_current(T)),
        status(m.device_count()),
        status(m.context_pop(T)),
        status(m.context_set(T, Context::NULL)),
        status(m.primary_retain(GPU)),
    ];
    assert_eq!(answers, [Status::NOT_INITIALIZED; 5]);
    assert_eq!(m.init(1), Err(Status::INVALID_VALUE));
}

#[test]
fn fork_after_init() {
    let mut m = with_devices(1);
    m.forked();
    assert_eq!(m.init(0), Err(Status::NOT_INITIALIZED));
}

#[test]
fn bad_ordinal() {
    let mut m = with_devices(1);
    let answers = [
        status(m.device_get(99)),
        status(m.device_get(-1)),
        status(m.primary_retain(Device(99))),
        status(m.context_create(T, Device(99), 0)),
    ];
    assert_eq!(answers, [Status::INVALID_DEVICE; 4]);
}

#[test]
fn empty_stack() {
    let mut m = with_devices(1);
    assert_eq!(m.context_current(T), Ok(None));
    assert_eq!(m.context_set(T, Context::NULL), Ok(()));
    assert_eq!(m.context_push(T, Context::NULL), Err(Status::INVALID_VALUE));
    let answers = [
        status(m.context_pop(T)),
        status(m.context_device(T)),
        status(m.context_synchronize(T)),
        status(m.stream_create(T, 0, 0)),
        status(m.event_create(T, 0)),
        m.try_alloc(),
        status(m.stream_query(T, Stream::NULL)),
        status(m.stream_query(T, Stream::LEGACY)),
        status(m.stream_query(T, Stream::PER_THREAD)),
    ];
    assert_eq!(answers, [Status::INVALID_CONTEXT; 9]);
}

#[test]
fn set_replaces_the_top_and_null_pops() -> Result<()> {
    let mut m = with_devices(1);
    let (a, b) = (m.floating(), m.floating());
    m.context_set(T, a)?;
    m.context_push(T, a)?;
    assert_eq!(m.stack(T), [a, a]);
    assert_eq!(m.context_current(OTHER), Ok(None));
    m.context_set(T, b)?;
    assert_eq!(m.stack(T), [a, b]);
    m.context_set(T, Context::NULL)?;
    let created = m.context_create(T, GPU, 0)?;
    assert_eq!(m.stack(T), [a, created]);
    Ok(())
}

#[test]
fn destroy_pops_only_the_callers_top() -> Result<()> {
    let (mut m, primary) = in_primary();
    let a = m.context_create(T, GPU, 0)?;
    m.context_push(T, a)?;
    assert_eq!(status(m.context_destroy(T, a)), OK);
    assert_eq!(m.stack(T), [primary, a]);
    assert_eq!(m.try_alloc(), DESTROYED);

    let b = m.context_create(T, GPU, 0)?;
    m.context_push(T, primary)?;
    assert_eq!(status(m.context_destroy(T, b)), OK);
    assert_eq!(m.stack(T), [primary, a, b, primary]);
    Ok(())
}

#[test]
fn destroy_from_another_thread() -> Result<()> {
    let mut m = with_devices(1);
    let a = m.context_create(T, GPU, 0)?;
    assert_eq!(status(m.context_destroy(OTHER, a)), OK);
    assert_eq!(m.context_device(T), Ok(GPU));
    assert_eq!(status(m.context_synchronize(T)), DESTROYED);
    assert_eq!(status(m.stream_create(T, 0, 0)), DESTROYED);
    m.context_push(T, a)?;
    assert_eq!(m.stack(T), [a, a]);
    Ok(())
}

#[test]
fn destroy_primary() {
    let (mut m, primary) = in_primary();
    assert_eq!(
        status(m.context_destroy(T, primary)),
        Status::INVALID_CONTEXT
    );
    assert_eq!(
        status(m.context_destroy(T, Context::NULL)),
        Status::INVALID_VALUE
    );
    assert!(m.context_is_alive(primary));
}

fn release_three_times(m: &mut Model) -> [(Status, bool); 3] {
    [(); 3].map(|()| {
        (
            status(m.primary_release(GPU)),
            m.primary_state(GPU).unwrap().1,
        )
    })
}

const TWO_RETAINS: [(Status, bool); 3] =
    [(OK, true), (OK, false), (Status::INVALID_CONTEXT, false)];

#[test]
fn retain_and_release() -> Result<()> {
    let mut m = with_devices(1);
    let primary = m.primary_retain(GPU)?;
    assert_eq!(m.primary_retain(GPU), Ok(primary));
    assert_eq!(m.stack(T), []);
    assert_eq!(release_three_times(&mut m), TWO_RETAINS);
    assert_eq!(m.primary_retain(GPU), Ok(primary));
    Ok(())
}

#[test]
fn released_while_current() -> Result<()> {
    let (mut m, primary) = in_primary();
    assert_eq!(status(m.primary_release(GPU)), OK);
    assert_eq!((m.context_device(T), m.try_alloc()), (Ok(GPU), DESTROYED));
    m.context_push(T, primary)?;
    m.context_set(T, primary)?;
    m.primary_retain(GPU)?;
    assert_eq!(m.try_alloc(), OK);
    assert_eq!(m.stack(T), [primary, primary]);
    Ok(())
}

#[test]
fn reset_while_current() -> Result<()> {
    let (mut m, primary) = in_primary();
    let memory = m.buffer();
    assert_eq!(status(m.primary_reset(GPU)), OK);
    assert_eq!(m.context_current(T), Ok(Some(primary)));
    assert_eq!(m.try_alloc(), DESTROYED);
    m.primary_retain(GPU)?;
    assert_eq!(status(m.free(T, memory)), Status::INVALID_VALUE);
    assert_eq!(m.try_alloc(), OK);
    assert_eq!(release_three_times(&mut m), TWO_RETAINS);
    Ok(())
}

#[test]
fn an_event_that_went_with_its_context_says_so() -> Result<()> {
    let (mut m, _) = in_primary();
    let (orphan, destroyed) = (m.untimed(), m.untimed());
    m.event_record(T, orphan, Stream::NULL)?;
    m.event_destroy(destroyed)?;
    assert_eq!(status(m.primary_release(GPU)), OK);
    m.primary_retain(GPU)?;
    assert_eq!(m.stream_wait_event(T, Stream::NULL, orphan), Err(DESTROYED));
    assert_ne!(m.event_query(T, destroyed), Err(DESTROYED));
    Ok(())
}
