//! The driver's side, as the calling thread sees it. Looking never starts the driver.

use std::ffi::{c_int, c_uint};

use libloading::Library;

use super::Result;
use crate::driver::{Address, ContextHandle, Cuda, Device, Driver as _, StreamHandle};
use crate::subject::process::OVERLAP_VARIABLE;
use crate::subject::process::protocol::{ContextLine, MemoryLine, Request, View};

pub(super) struct Driver {
    pub(super) cuda: Cuda,
    /// On a GPU, what switches between threads in the mock's place.
    switcher: Option<Library>,
}

/// Calls a C function by its name. It is `None` if the library has none.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {
        // SAFETY: these are the documented signatures, and each pointer is to something live and large enough.
        unsafe {
            let function = $library.get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name));
            function.ok().map(|function| function($($argument),*))
        }
    };
}

impl Driver {
    pub(super) fn load() -> Result<Self> {
        // SAFETY: ctxcheck sends only steps on objects that are alive.
        let cuda = unsafe { Cuda::load() }?;
        let path = std::env::var_os(OVERLAP_VARIABLE).filter(|_| !cuda.is_mock());
        // SAFETY: it is ctxcheck's own library, which does nothing until it is called.
        let switcher = path.and_then(|path| unsafe { Library::new(path) }.ok());
        Ok(Self { cuda, switcher })
    }

    fn switcher(&self) -> &Library {
        self.switcher.as_ref().unwrap_or(self.cuda.library())
    }

    pub(super) fn can_overlap(&self) -> bool {
        self.cuda.is_mock()
            || call!(self.switcher(), ctxcheck_overlap_subscribe() -> u32) == Some(1)
    }

    /// Starts counting the thread's calls, to fail one or to be preempted.
    pub(super) fn enter_library(&self, request: &Request) {
        if let Some(overlap) = request.overlap.as_ref().filter(|_| self.can_overlap()) {
            let (second, points) = (overlap.second.into(), &overlap.points);
            call!(self.switcher(), ctxcheck_overlap_begin(
                second => u32, points.as_ptr() => *const u32, points.len() => usize
            ) -> ());
        }
        request.fail.into_iter().for_each(|nth| self.fail_call(nth));
    }

    /// Gives the number of preemptions that took place.
    pub(super) fn leave_library(&self, request: &Request) -> u32 {
        request.fail.into_iter().for_each(|_| self.fail_call(0));
        let second = request.overlap.as_ref().map(|it| u32::from(it.second));
        let end = |second| call!(self.switcher(), ctxcheck_overlap_end(second => u32) -> u32);
        second.and_then(end).unwrap_or(0)
    }

    fn fail_call(&self, nth: u32) {
        call!(self.cuda.library(), ctxcheck_mock_fail(nth => u32) -> ());
    }

    /// Keeps the first of the devices that are visible now.
    pub(super) fn limit_devices(&self, count: u32) {
        const NAME: &str = "CUDA_VISIBLE_DEVICES";
        let mut devices: Vec<String> = match std::env::var(NAME) {
            Ok(list) => list.split(',').map(Into::into).collect(),
            Err(_) => (0..count).map(|device| device.to_string()).collect(),
        };
        devices.truncate(count as usize);
        // SAFETY: every other thread is waiting for its next step.
        unsafe { std::env::set_var(NAME, devices.join(",")) };
    }

    /// `streams` are those made so far. At a thread's `last` look its stack may be emptied.
    pub(super) fn look(&self, streams: &[usize], last: bool) -> Result<View> {
        if self.cuda.is_mock() {
            return self.look_at_mock(streams);
        }
        let mut view = View::default();
        while let Ok(Some(top)) = self.cuda.current_context() {
            view.contexts.push(self.describe_top(top)?);
            view.stack.insert(0, top.raw());
            if !last {
                break;
            }
            self.cuda.pop_context()?;
        }
        view.whole = last || view.stack.is_empty();
        Ok(view)
    }

    fn look_at_mock(&self, streams: &[usize]) -> Result<View> {
        let (mock, mut text) = (self.cuda.library(), Vec::new());
        loop {
            let room = text.len();
            let length = call!(mock, ctxcheck_mock_look(text.as_mut_ptr() => *mut u8, room => usize) -> usize);
            text.resize(length.unwrap_or(0), 0);
            if text.len() <= room {
                break;
            }
        }
        let is_dead =
            |&it: &usize| call!(mock, ctxcheck_mock_stream_owner(it => usize) -> usize) == Some(0);
        Ok(View {
            whole: true,
            dead_streams: streams.iter().copied().filter(is_dead).collect(),
            ..serde_json::from_slice(&text)?
        })
    }

    /// `None` if the driver has no such stream.
    pub(super) fn owner_of(&self, stream: StreamHandle) -> Result<Option<ContextLine>> {
        let Ok(context) = self.cuda.stream_context(stream) else {
            return Ok(None);
        };
        self.cuda.push_context(context)?;
        let line = self.describe_top(context);
        self.cuda.pop_context()?;
        line.map(Some)
    }

    pub(super) fn locate(&self, (address, claimed): (Address, Device)) -> Option<MemoryLine> {
        const DEVICE_ORDINAL: c_int = 9;
        let mut device = 0;
        let status = call!(self.cuda.library(), cuPointerGetAttribute(
            &mut device => *mut u32, DEVICE_ORDINAL => c_int, address.0 => u64
        ) -> u32);
        let claimed = claimed.0;
        (status == Some(0)).then_some(MemoryLine { claimed, device })
    }

    fn describe_top(&self, top: ContextHandle) -> Result<ContextLine> {
        let device = self.cuda.current_device().ok();
        let primary = device.map(|device| self.live_primary(device)).transpose()?;
        Ok(ContextLine {
            handle: top.raw(),
            device: device.map_or(-1, |device| device.0 as i32),
            primary: primary.flatten() == Some(top),
            alive: device.is_some(),
        })
    }

    fn live_primary(&self, device: Device) -> Result<Option<ContextHandle>> {
        let (mut flags, mut active) = (0, 0);
        call!(self.cuda.library(), cuDevicePrimaryCtxGetState(
            device.0 => u32, &mut flags => *mut c_uint, &mut active => *mut c_int
        ) -> u32);
        if active == 0 {
            return Ok(None);
        }
        let context = self.cuda.retain_primary(device)?;
        self.cuda.release_primary(device)?;
        Ok(Some(context))
    }
}
