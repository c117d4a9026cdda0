//! CuPy before 14.3: a scope restores from a stack of its own, to which `use` never writes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};

use super::OwnedStream;
use crate::driver::{ContextHandle, Device, Driver, StreamHandle};
use crate::subject::{Body, Error, Result, Stream, Subject, Target, Work};
use crate::sync::lock;

type Streams = HashMap<ContextHandle, Arc<OwnedStream>>;

thread_local! {
    static CURRENT: RefCell<Streams> = RefCell::default();
    /// The streams that the open scopes chose, innermost last.
    static SCOPED: RefCell<Vec<Arc<OwnedStream>>> = RefCell::default();
    /// Keeps all that `use` chose alive, so that the lost stream is the only bug.
    static USED: RefCell<Vec<Arc<OwnedStream>>> = RefCell::default();
}

pub(in crate::subject) struct UseLost {
    driver: Arc<dyn Driver>,
    retained: Mutex<HashMap<Device, ContextHandle>>,
    reported: Mutex<Option<String>>,
}

impl UseLost {
    pub(in crate::subject) fn start(driver: Arc<dyn Driver>) -> Result<Self> {
        driver.init()?;
        Ok(Self {
            driver,
            retained: Mutex::default(),
            reported: Mutex::default(),
        })
    }

    fn primary(&self, device: Device) -> Result<ContextHandle> {
        let mut retained = lock(&self.retained);
        if let Some(&context) = retained.get(&device) {
            return Ok(context);
        }
        let context = self.driver.retain_primary(device)?;
        retained.insert(device, context);
        Ok(context)
    }

    fn choose(&self, target: Target<'_>) -> Result<Arc<OwnedStream>> {
        let Target::Stream(stream) = target else {
            return Err(Error::Unsupported);
        };
        let stream = stream.get::<Arc<OwnedStream>>()?;
        self.driver.set_context(Some(stream.context))?;
        CURRENT.with_borrow_mut(|current| current.insert(stream.context, stream.clone()));
        Ok(stream.clone())
    }
}

impl Subject for UseLost {
    fn make_stream(&self, device: Device) -> Result<Stream> {
        let stream = OwnedStream::make(&self.driver, self.primary(device)?)?;
        Ok(Stream::new(stream.handle, Arc::new(stream)))
    }

    fn use_(&self, target: Target<'_>) -> Result {
        if let Target::Device(device) = target {
            return Ok(self.driver.set_context(Some(self.primary(device)?))?);
        }
        let stream = self.choose(target)?;
        USED.with_borrow_mut(|used| used.push(stream));
        Ok(())
    }

    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        let found = self.driver.current_context()?;
        let stream = self.choose(target)?;
        SCOPED.with_borrow_mut(|scoped| scoped.push(stream));
        let left = catch_unwind(AssertUnwindSafe(|| body.run()));
        // The bug: what is put back is what outer scopes chose, not what this one found.
        CURRENT.set(SCOPED.with_borrow_mut(|scoped| {
            scoped.pop();
            let outer = scoped.iter().map(|stream| (stream.context, stream.clone()));
            outer.collect()
        }));
        *lock(&self.reported) = self.driver.set_context(found).err().map(|e| e.to_string());
        left.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn current_stream(&self) -> Result<Option<StreamHandle>> {
        let chosen = |top| CURRENT.with_borrow(|current| current.get(&top).map(|one| one.handle));
        let top = self.driver.current_context()?;
        Ok(top.map(|top| chosen(top).unwrap_or(StreamHandle::LEGACY)))
    }

    fn work(&self, work: Work<'_>) -> Result {
        work.launch(self.current_stream()?.unwrap_or(StreamHandle::LEGACY))
    }

    fn take_reported_error(&self) -> Option<String> {
        lock(&self.reported).take()
    }
}

impl Drop for UseLost {
    fn drop(&mut self) {
        for &device in lock(&self.retained).keys() {
            let _ = self.driver.release_primary(device);
        }
    }
}
