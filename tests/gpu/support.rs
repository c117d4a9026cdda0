//! The driver beside an instance of `ambient`, and memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ctxcheck::ambient::{Ambient, Stream};
use ctxcheck::driver::{Address, Cuda, Device, Driver};

pub const GPU0: Device = Device(0);

/// The GPU, for one test at a time: another's frees would wait for a stream that is delayed.
pub struct Gpu {
    pub ambient: Ambient,
    pub driver: Arc<Cuda>,
    _turn: MutexGuard<'static, ()>,
}

impl Gpu {
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the tests pass only handles and addresses that they keep alive.
        let driver = Arc::new(unsafe { Cuda::load() }.unwrap());
        let builder = Ambient::builder().on_error(|error| panic!("{error}"));
        Self {
            ambient: builder.build(driver.clone()).unwrap(),
            driver,
            _turn: turn,
        }
    }

    /// Keeps the stream's later work from starting for a while.
    pub fn delay(&self, stream: &Stream) {
        let sleep = Box::new(|| std::thread::sleep(Duration::from_millis(200)));
        self.driver
            .launch_host_function(stream.handle(), sleep)
            .unwrap();
    }

    pub fn device_memory(&self, bytes: usize) -> Memory {
        self.memory(bytes, false)
    }

    pub fn pinned_memory(&self, contents: &[u8]) -> Memory {
        let memory = self.memory(contents.len(), true);
        // SAFETY: the memory is new, and as long as the contents.
        unsafe { (memory.start.0 as *mut u8).copy_from(contents.as_ptr(), contents.len()) };
        memory
    }

    fn memory(&self, bytes: usize, pinned: bool) -> Memory {
        let allocate = if pinned {
            Cuda::allocate_pinned
        } else {
            Cuda::allocate
        };
        let start = self.ambient.with(GPU0, || allocate(&self.driver, bytes));
        Memory {
            driver: self.driver.clone(),
            start: start.unwrap().unwrap(),
            bytes,
            pinned,
        }
    }

    pub fn copy(&self, to: &Memory, from: &Memory, stream: &Stream) {
        assert_eq!(to.bytes, from.bytes);
        // SAFETY: both are whole allocations, which the host reads only after it has waited.
        unsafe {
            self.driver
                .copy(to.start, from.start, to.bytes, stream.handle())
        }
        .unwrap();
    }
}

/// Memory of the instance's context. It must be dropped before the `Gpu`.
pub struct Memory {
    driver: Arc<Cuda>,
    pub start: Address,
    bytes: usize,
    pinned: bool,
}

impl Memory {
    /// Reads pinned memory, once all copies to it are done.
    pub fn read(&self) -> Vec<u8> {
        assert!(self.pinned);
        // SAFETY: it is host memory of this length.
        unsafe { std::slice::from_raw_parts(self.start.0 as *const u8, self.bytes) }.to_vec()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let free = if self.pinned {
            Cuda::free_pinned
        } else {
            Cuda::free
        };
        free(&self.driver, self.start).unwrap();
    }
}
