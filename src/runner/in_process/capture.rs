//! Capturing a stream into a graph around one step, as the library's user might.

use std::sync::Mutex;

use super::recorder::Recorder;
use crate::driver::StreamHandle;
use crate::finding::{Finding, Kind, Severity};
use crate::program::Name;
use crate::runner::observation::Outcome;
use crate::sync::lock;

/// The stream that the step asks for, with its handle once the capture has begun.
#[derive(Default)]
pub(super) struct Capture(Mutex<Option<(Name, Option<StreamHandle>)>>);

impl Capture {
    pub(super) fn ask_for(&self, name: Name) {
        *lock(&self.0) = Some((name, None));
    }

    pub(super) fn is_of(&self, name: Name) -> bool {
        lock(&self.0).is_some_and(|(asked, _)| asked == name)
    }

    /// Does nothing unless this is the stream that was asked for.
    pub(super) fn begin(&self, foreign: &Recorder, name: Name, stream: StreamHandle) {
        if self.is_of(name) && foreign.backend.driver().begin_capture(stream).is_ok() {
            *lock(&self.0) = Some((name, Some(stream)));
        }
    }

    /// `None` if nothing was being captured.
    pub(super) fn end(
        &self,
        foreign: &Recorder,
        outcome: &Outcome,
    ) -> Option<Result<(), Box<Finding>>> {
        let (name, stream) = lock(&self.0).take()?;
        let ended = foreign.backend.driver().end_capture(stream?);
        Some(ended.map_err(|error| {
            let cause = match outcome {
                Outcome::Failed(cause) => cause.clone(),
                _ => error.to_string(),
            };
            let message = format!("the library invalidated the capture of {name}: {cause}");
            let mut finding = Finding::new(Kind::BrokenCapture, message);
            // Unlike a program under `run`, the library has promised not to.
            finding.severity = Severity::Error;
            Box::new(finding)
        }))
    }
}
