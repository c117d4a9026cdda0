//! Taichi 1.1.2: start-up makes a private context, and leaves it on the caller's stack.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::OwnedStream;
use crate::contract::Options;
use crate::driver::{ContextHandle, Device, Driver};
use crate::subject::{Error, Result, Stream, Subject, Work};
use crate::sync::lock;

pub(in crate::subject) struct InitLeavesContext {
    driver: Arc<dyn Driver>,
    contexts: Mutex<HashMap<Device, ContextHandle>>,
}

impl InitLeavesContext {
    pub(in crate::subject) fn start(driver: Arc<dyn Driver>) -> Result<Self> {
        driver.init()?;
        let contexts = Mutex::default();
        Ok(Self { driver, contexts })
    }
}

impl Subject for InitLeavesContext {
    fn contract(&self) -> Options {
        Options {
            private_contexts: true,
            ..Options::default()
        }
    }

    fn init(&self, device: Device) -> Result {
        if !lock(&self.contexts).contains_key(&device) {
            // The bug: creating a context pushes it, and nothing pops it.
            let context = self.driver.create_context(device)?;
            lock(&self.contexts).insert(device, context);
        }
        Ok(())
    }

    fn make_stream(&self, device: Device) -> Result<Stream> {
        let started = lock(&self.contexts).get(&device).copied();
        let stream = OwnedStream::make(&self.driver, started.ok_or(Error::Unsupported)?)?;
        Ok(Stream::new(stream.handle, stream))
    }

    fn work_on(&self, stream: &Stream, work: Work<'_>) -> Result {
        work.launch(stream.handle())
    }
}

impl Drop for InitLeavesContext {
    fn drop(&mut self) {
        for &context in lock(&self.contexts).values() {
            let _ = self.driver.destroy_context(context);
        }
    }
}
