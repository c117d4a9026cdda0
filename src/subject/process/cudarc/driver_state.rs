//! The driver's side, as the calling thread sees it. Looking never starts the driver.

use cudarc::driver::sys;

use super::adapter::Result;
use crate::driver::{ContextHandle, Cuda, Device, Driver};
use crate::subject::process::protocol::{ContextLine, View};

pub(super) fn look(driver: &Cuda, streams: &[usize], last: bool) -> Result<View> {
    if driver.is_mock() {
        return look_at_mock(streams);
    }
    let mut view = View::default();
    while let Ok(Some(top)) = driver.current_context() {
        view.contexts.push(describe_top(driver, top)?);
        view.stack.insert(0, top.raw());
        if !last {
            break;
        }
        driver.pop_context()?;
    }
    view.whole = last || view.stack.is_empty();
    Ok(view)
}

fn look_at_mock(streams: &[usize]) -> Result<View> {
    // SAFETY: the mock exports both with these signatures.
    let (look, owner) = unsafe {
        let library = sys::culib();
        (
            *library.get::<unsafe extern "C" fn(*mut u8, usize) -> usize>("ctxcheck_mock_look")?,
            *library.get::<extern "C" fn(usize) -> usize>("ctxcheck_mock_stream_owner")?,
        )
    };
    let mut text = Vec::new();
    loop {
        // SAFETY: it writes no more than the length that it is given.
        let length = unsafe { look(text.as_mut_ptr(), text.len()) };
        let fitted = length <= text.len();
        text.resize(length, 0);
        if fitted {
            break;
        }
    }
    Ok(View {
        whole: true,
        dead_streams: streams
            .iter()
            .copied()
            .filter(|&one| owner(one) == 0)
            .collect(),
        ..serde_json::from_slice(&text)?
    })
}

/// Only for the mock. `None` makes no call fail.
pub(super) fn fail_call(nth: Option<u32>) -> Result {
    // SAFETY: the mock exports it with this signature.
    let fail = unsafe { *sys::culib().get::<extern "C" fn(u32)>("ctxcheck_mock_fail")? };
    fail(nth.unwrap_or(0));
    Ok(())
}

pub(super) fn describe(driver: &Cuda, context: ContextHandle) -> Result<ContextLine> {
    driver.push_context(context)?;
    let line = describe_top(driver, context);
    driver.pop_context()?;
    line
}

fn describe_top(driver: &Cuda, top: ContextHandle) -> Result<ContextLine> {
    let device = driver.current_device().ok();
    let primary = device
        .map(|device| live_primary(driver, device))
        .transpose()?;
    Ok(ContextLine {
        handle: top.raw(),
        device: device.map_or(-1, |device| device.0 as i32),
        primary: primary.flatten() == Some(top),
        alive: device.is_some(),
    })
}

fn live_primary(driver: &Cuda, device: Device) -> Result<Option<ContextHandle>> {
    let (mut flags, mut active) = (0, 0);
    // SAFETY: both pointers are to live locals.
    unsafe { sys::cuDevicePrimaryCtxGetState(device.0 as i32, &mut flags, &mut active) }
        .result()?;
    if active == 0 {
        return Ok(None);
    }
    let context = driver.retain_primary(device)?;
    driver.release_primary(device)?;
    Ok(Some(context))
}
