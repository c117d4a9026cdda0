//! Driver objects that are given back when dropped. They are right, so that a subject's one bug
//! is its own.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ctxcheck::driver::{Address, ContextHandle, Driver, DriverError, EventHandle, StreamHandle};

pub type Called<T = ()> = Result<T, DriverError>;

pub const BYTES: usize = 256;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// At most one call of a step is made to fail, so a second try gets past it.
pub fn retry<T>(call: impl Fn() -> Called<T>) -> Called<T> {
    call().or_else(|_| call())
}

#[derive(Clone)]
pub struct Context {
    pub driver: Arc<dyn Driver>,
    pub handle: ContextHandle,
}

impl Context {
    /// Makes one call with the context current.
    pub fn call<T>(&self, call: impl Fn(&dyn Driver) -> Called<T>) -> Called<T> {
        retry(|| self.driver.push_context(self.handle))?;
        let result = retry(|| call(&*self.driver));
        retry(|| self.driver.pop_context()).and(result)
    }

    pub fn default_stream(&self) -> Stream {
        Stream {
            context: self.clone(),
            handle: StreamHandle::LEGACY,
            owner: None,
        }
    }

    pub fn stream(&self) -> Called<Stream> {
        let handle = self.call(|driver| driver.create_stream(Default::default()))?;
        let owner = Arc::new(self.own(handle, |driver, stream| driver.destroy_stream(stream)));
        Ok(Stream {
            context: self.clone(),
            handle,
            owner: Some(owner),
        })
    }

    pub fn event(&self) -> Called<Event> {
        let event = self.call(|driver| driver.create_event())?;
        Ok(self.own(event, |driver, event| driver.destroy_event(event)))
    }

    pub fn buffer(&self) -> Called<Buffer> {
        let memory = self.call(|driver| driver.allocate(BYTES))?;
        Ok(self.own(memory, |driver, memory| driver.free(memory)))
    }

    pub fn pinned(&self) -> Called<Buffer> {
        let memory = self.call(|driver| driver.allocate_pinned(BYTES))?;
        Ok(self.own(memory, |driver, memory| driver.free_pinned(memory)))
    }

    pub fn own<H: Copy>(&self, handle: H, release: fn(&dyn Driver, H) -> Called) -> Owned<H> {
        Owned {
            context: self.clone(),
            handle,
            release,
        }
    }
}

pub struct Owned<H: Copy> {
    pub context: Context,
    pub handle: H,
    pub release: fn(&dyn Driver, H) -> Called,
}

pub type Buffer = Owned<Address>;
pub type Event = Owned<EventHandle>;

impl<H: Copy> Drop for Owned<H> {
    fn drop(&mut self) {
        let _ = retry(|| (self.release)(&*self.context.driver, self.handle));
    }
}

#[derive(Clone)]
pub struct Stream {
    pub context: Context,
    pub handle: StreamHandle,
    /// `None` for the default stream.
    pub owner: Option<Arc<Owned<StreamHandle>>>,
}

impl Stream {
    pub fn call<T>(&self, call: impl Fn(&dyn Driver, StreamHandle) -> Called<T>) -> Called<T> {
        self.context.call(|driver| call(driver, self.handle))
    }

    pub fn fill(&self, memory: Address) -> Called {
        self.call(|driver, stream| driver.fill(memory, 1, BYTES, stream))
    }

    pub fn copy(&self, to: &Buffer, from: &Buffer) -> Called {
        // SAFETY: both are the driver's, and the model has copied them by the time it returns.
        self.call(|driver, stream| unsafe { driver.copy(to.handle, from.handle, BYTES, stream) })
    }

    pub fn record(&self, event: &Event) -> Called {
        self.call(|driver, stream| driver.record_event(event.handle, stream))
    }

    pub fn wait(&self, event: &Event) -> Called {
        self.call(|driver, stream| driver.wait_event(stream, event.handle))
    }

    pub fn wait_for(&self, other: &Self) -> Called {
        let event = other.context.event()?;
        other.record(&event)?;
        self.wait(&event)
    }

    pub fn synchronize(&self) -> Called {
        self.call(|driver, stream| driver.synchronize_stream(stream))
    }
}
