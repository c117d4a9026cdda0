use super::*;

const UNSUPPORTED: Status = Status::STREAM_CAPTURE_UNSUPPORTED;
const INVALIDATED: Status = Status::STREAM_CAPTURE_INVALIDATED;

fn capturing(flags: u32, mode: CaptureMode) -> (Model, Stream, u64) {
    let (mut m, _) = in_primary();
    let (stream, memory) = (m.stream_create(T, flags, 0).unwrap(), m.buffer());
    m.capture_begin(T, stream, mode).unwrap();
    (m, stream, memory)
}

#[test]
fn capture_basics() -> Result<()> {
    let (mut m, stream, _) = capturing(1, CaptureMode::Global);
    let idle = m.non_blocking();
    assert_eq!(
        m.capture_begin(T, Stream::LEGACY, CaptureMode::Global),
        Err(UNSUPPORTED)
    );
    assert_eq!(m.capture_end(T, idle), Err(Status::ILLEGAL_STATE));
    assert_eq!(
        m.capture_begin(T, stream, CaptureMode::Global),
        Err(Status::ILLEGAL_STATE)
    );
    assert_eq!(m.capture_status(T, stream)?.0, CaptureStatus::Active);
    m.capture_end(T, stream).map(drop)
}

#[test]
fn capture_then_sync() -> Result<()> {
    let (mut m, stream, _) = capturing(1, CaptureMode::Global);
    assert_eq!(m.stream_synchronize(T, stream), Err(UNSUPPORTED));
    assert_eq!(m.capture_status(T, stream)?.0, CaptureStatus::Invalidated);
    assert_eq!(m.capture_end(T, stream), Err(INVALIDATED));
    Ok(())
}

#[test]
fn capture_then_alloc() {
    for (mode, answers) in [
        (CaptureMode::Global, (UNSUPPORTED, INVALIDATED)),
        (CaptureMode::Relaxed, (OK, OK)),
    ] {
        let (mut m, stream, _) = capturing(1, mode);
        assert_eq!((m.try_alloc(), status(m.capture_end(T, stream))), answers);
    }
}

#[test]
fn capture_then_legacy_work() {
    for (flags, answers) in [
        (0, (Status::STREAM_CAPTURE_IMPLICIT, INVALIDATED)),
        (1, (OK, OK)),
    ] {
        let (mut m, stream, memory) = capturing(flags, CaptureMode::Global);
        let fill = m.try_fill(memory, Stream::LEGACY);
        assert_eq!((fill, status(m.capture_end(T, stream))), answers);
    }
}

#[test]
fn a_branch_must_be_joined_and_runs_only_when_launched() -> Result<()> {
    for join in [false, true] {
        let (mut m, stream, memory) = capturing(1, CaptureMode::Global);
        let (side, event) = (m.non_blocking(), m.untimed());
        m.event_record(T, event, stream)?;
        m.stream_wait_event(T, side, event)?;
        assert_eq!(m.capture_status(T, side)?.0, CaptureStatus::Active);
        assert_eq!(m.try_fill(memory, side), OK);
        m.fill_async(T, Fill::u8(memory + 255, 7, 1), side)?;
        if !join {
            assert_eq!(
                m.capture_end(T, stream),
                Err(Status::STREAM_CAPTURE_UNJOINED)
            );
            continue;
        }
        m.hold(stream);
        m.event_record(T, event, side)?;
        m.stream_wait_event(T, stream, event)?;
        m.fill_async(T, Fill::u8(memory + 254, 8, 1), stream)?;
        let graph = m.capture_end(T, stream)?;
        let executable = m.graph_instantiate(T, graph)?;
        assert_eq!(m.bytes(memory + 253), [0, 0, 0]);
        m.graph_launch(T, executable, stream)?;
        assert_eq!(m.bytes(memory + 253), [1, 1, 7]);
        m.let_all_go();
        assert_eq!(m.bytes(memory + 253), [1, 8, 7]);
    }
    Ok(())
}

#[test]
fn capture_ended_elsewhere() {
    let (mut m, stream, _) = capturing(1, CaptureMode::Global);
    assert_eq!(
        m.capture_end(OTHER, stream),
        Err(Status::STREAM_CAPTURE_WRONG_THREAD)
    );
}
