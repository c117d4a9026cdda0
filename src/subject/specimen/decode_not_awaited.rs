//! torchcodec: colour conversion on the caller's stream can overtake the decoder's own stream.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::ambient::{self, Ambient};
use crate::driver::{Address, Device, Driver, DriverError};
use crate::subject::ambient::{AmbientSubject, Variant};
use crate::subject::{Body, Object, Operation, Result, Stream, Subject, Target};
use crate::sync::lock;

const FRAME_BYTES: usize = 256;
const DECODED: u8 = 0xA5;

/// Device memory that is freed when it is dropped.
struct Buffer {
    driver: Arc<dyn Driver>,
    memory: Address,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let _ = self.driver.free(self.memory);
    }
}

pub(in crate::subject) struct DecodeNotAwaited {
    driver: Arc<dyn Driver>,
    decoders: Mutex<HashMap<Device, ambient::Stream>>,
    /// Scopes are not what is wrong here, so they are `ambient`'s.
    scopes: AmbientSubject,
}

impl DecodeNotAwaited {
    pub(in crate::subject) fn start(driver: Arc<dyn Driver>) -> Result<Self> {
        Ok(Self {
            scopes: AmbientSubject::start(driver.clone(), Variant::Plain)?,
            decoders: Mutex::default(),
            driver,
        })
    }

    fn ambient(&self) -> &Ambient {
        &self.scopes.ambient
    }

    fn decoder(&self, device: Device) -> Result<ambient::Stream> {
        let mut decoders = lock(&self.decoders);
        if let Some(decoder) = decoders.get(&device) {
            return Ok(decoder.clone());
        }
        let decoder = self.ambient().make_stream(device, Default::default())?;
        Ok(decoders.entry(device).or_insert(decoder).clone())
    }

    fn buffer(&self) -> std::result::Result<Buffer, DriverError> {
        Ok(Buffer {
            driver: self.driver.clone(),
            memory: self.driver.allocate(FRAME_BYTES)?,
        })
    }
}

impl Subject for DecodeNotAwaited {
    fn make_stream(&self, device: Device) -> Result<Stream> {
        self.scopes.make_stream(device)
    }

    fn use_(&self, target: Target<'_>) -> Result {
        self.scopes.use_(target)
    }

    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        self.scopes.with(target, body)
    }

    fn operations(&self) -> Vec<Operation> {
        vec![Operation::new("decode").needs_context()]
    }

    fn call(&self, _: &str, _: &[&Object]) -> Result<Option<Object>> {
        let callers = self.ambient().current_stream()?;
        let callers = callers.ok_or(ambient::Error::NoContext)?;
        let decoder = self.decoder(callers.device())?;
        let (frame, pixels) = (self.buffer()?, self.buffer()?);
        (self.driver).fill(frame.memory, DECODED, FRAME_BYTES, decoder.handle())?;
        // The bug: the caller's stream should wait for the decoder's here.
        // SAFETY: both are device memory.
        let converted = unsafe {
            (self.driver).copy(pixels.memory, frame.memory, FRAME_BYTES, callers.handle())
        };
        // The frame must not be freed under the decoder, even if a call fails.
        self.ambient()
            .synchronize(&decoder)
            .or_else(|_| self.ambient().synchronize(&decoder))?;
        Ok(converted.map(|()| None)?)
    }

    fn take_reported_error(&self) -> Option<String> {
        self.scopes.take_reported_error()
    }
}
