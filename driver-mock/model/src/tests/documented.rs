//! Rules that need several GPUs, and so come from NVIDIA's documentation.

use super::*;

#[test]
fn visible_devices_reorder_and_stop_at_a_bad_entry() {
    let visible = |list: fn() -> Option<String>| {
        let mut config = Config::with_devices(3);
        config.devices[2] = DeviceSpec::default().with_multiprocessors(7);
        config.visible_devices = list;
        let mut m = uninitialized(config);
        m.init(0)?;
        (0..m.device_count()?)
            .map(|n| m.device_attribute(Device(n), 16))
            .collect::<Result<Vec<_>>>()
    };
    assert_eq!(visible(|| Some("2,0".into())), Ok(vec![7, 132]));
    assert_eq!(visible(|| Some("GPU-c7c00002,-1,0".into())), Ok(vec![7]));
    assert_eq!(visible(|| Some("".into())), Err(Status::NO_DEVICE));
}

#[test]
fn peer_access_is_one_way() -> Result<()> {
    let mut m = with_devices(2);
    let (far, near) = (m.enter_primary(Device(1)), m.enter_primary(GPU));
    assert_eq!(m.peer_disable(T, far), Err(Status::PEER_ACCESS_NOT_ENABLED));
    m.peer_enable(T, far, 0)?;
    assert_eq!(
        m.peer_enable(T, far, 0),
        Err(Status::PEER_ACCESS_ALREADY_ENABLED)
    );
    m.context_pop(T)?;
    m.peer_enable(T, near, 0)
}

#[test]
fn devices_are_ordered_only_by_events() -> Result<()> {
    let mut m = with_devices(2);
    m.enter_primary(Device(1));
    let event = m.untimed();
    m.hold(Stream::LEGACY);
    m.event_record(T, event, Stream::LEGACY)?;
    m.enter_primary(GPU);
    m.stream_query(T, Stream::LEGACY)?;
    assert_eq!(
        m.event_record(T, event, Stream::LEGACY),
        Err(Status::INVALID_HANDLE)
    );
    m.stream_wait_event(T, Stream::LEGACY, event)?;
    assert_eq!(m.stream_query(T, Stream::LEGACY), Err(Status::NOT_READY));
    Ok(())
}

#[test]
fn pool_memory_comes_from_the_streams_device() -> Result<()> {
    let mut m = with_devices(2);
    m.enter_primary(Device(1));
    let stream = m.non_blocking();
    m.enter_primary(GPU);
    let memory = m.alloc_async(T, 8, None, stream)?;
    assert_eq!(m.pointer_attributes(memory)?.device, Device(1));
    Ok(())
}
