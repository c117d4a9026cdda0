//! The one path of every call from C.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::process::{self, MACHINE};
use super::reporter::Visit;
use super::{Result, injector, nvml, observer, recorder, runtime};
use crate::records::{Counter, Record};
use crate::{Api, SYMBOLS, Symbol};
use model::{Model, Status, Stream, ThreadId, Wait};

/// A call in progress.
pub struct Call {
    index: usize,
    pub symbol: &'static Symbol,
    /// The address to which it will return.
    pub caller: usize,
    visit: Visit,
    /// The error that it was made to return.
    fault: Option<Status>,
}

/// What a body can return.
pub trait Reply {
    /// What C sees.
    type Raw;
    /// The reply of a call whose body did not run, or did not finish.
    fn failed(status: Status) -> Self;
    fn error(&self) -> Option<Status>;
    fn into_raw(self) -> Self::Raw;
}

impl Reply for Result {
    type Raw = u32;

    fn failed(status: Status) -> Self {
        Err(status)
    }

    fn error(&self) -> Option<Status> {
        self.err()
    }

    fn into_raw(self) -> u32 {
        self.err().unwrap_or(Status::SUCCESS).0
    }
}

/// The reply of a function that returns something other than its own status.
pub struct Plain<T>(pub T);

impl<T: Default> Reply for Plain<T> {
    type Raw = T;

    fn failed(_: Status) -> Self {
        Self(T::default())
    }

    fn error(&self) -> Option<Status> {
        None
    }

    fn into_raw(self) -> T {
        self.0
    }
}

/// Runs a body, with all that surrounds every call.
pub fn enter<R: Reply>(call: &Call, body: impl FnOnce() -> R) -> R::Raw {
    let run = || call.begin().map_or_else(R::failed, |()| body());
    let reply = catch_unwind(AssertUnwindSafe(run));
    let reply = reply.unwrap_or_else(|panic| R::failed(call.panicked(&*panic)));
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| call.end(reply.error()))) {
        call.panicked(&*panic);
    }
    reply.into_raw()
}

impl Call {
    pub fn new(index: usize, caller: usize) -> Self {
        let symbol = &SYMBOLS[index];
        let visit = Visit::new(symbol.call(), caller);
        Self {
            index,
            symbol,
            caller,
            fault: injector::fault_for(visit.name),
            visit,
        }
    }

    /// An error here is the call's answer, and its body does not run.
    fn begin(&self) -> Result {
        recorder::add(Counter::Calls { symbol: self.index }, 1);
        process::watch_thread();
        process::permit(self.symbol)?;
        self.fault.map_or_else(|| runtime::prepare(self), Err)
    }

    /// No lock is held here.
    fn end(&self, error: Option<Status>) {
        if let Some(error) = error {
            self.failed(error);
        }
        self.visit.end();
    }

    fn failed(&self, error: Status) {
        recorder::add(Counter::Failures { symbol: self.index }, 1);
        if self.visit.name.contains("Launch") && self.visit.name.contains("Kernel") {
            self.model(Model::forget_declared);
        }
        let is_runtime = self.symbol.api == Api::Runtime;
        if is_runtime {
            runtime::errors::remember(error);
        }
        // For these, an error is the ordinary way to say no.
        let is_an_answer = error == Status::NOT_READY
            || self.symbol.api == Api::Nvml
            || matches!(
                self.visit.name,
                "cuGetProcAddress" | "cuPointerGetAttribute"
            );
        if self.fault.is_some() {
            // The report names it among the faults.
        } else if error == self.not_supported() {
            recorder::add(Counter::Refusals { symbol: self.index }, 1);
        } else if !is_an_answer && self.visit.found_nothing() {
            let name = runtime::errors::spell(error).filter(|_| is_runtime);
            let name = name.unwrap_or_else(|| error.to_string());
            self.model(|model, thread| model.call_failed(thread, error, &name));
        }
    }

    #[cold]
    fn panicked(&self, panic: &(dyn Any + Send)) -> Status {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
        recorder::write(&Record::Panic(format!("{}: {text}", self.symbol.name)));
        Status::UNKNOWN
    }

    /// The answer to what is not modelled. The report names each call that gave it.
    pub fn not_supported(&self) -> Status {
        match self.symbol.api {
            Api::Nvml => nvml::NOT_SUPPORTED,
            _ => Status::NOT_SUPPORTED,
        }
    }

    /// What a stream handle means in this form of the call.
    pub fn stream(&self, stream: Stream) -> Stream {
        match stream {
            Stream::NULL if self.symbol.per_thread => Stream::PER_THREAD,
            _ => stream,
        }
    }

    /// Acts on the model, under its lock.
    pub fn model<R>(&self, act: impl FnOnce(&mut Model, ThreadId) -> R) -> R {
        MACHINE.call(|model, thread| {
            let result = self.visit.act(model, |model| act(model, thread));
            recorder::count_kernels(model);
            result
        })
    }

    /// Acts on the model, then blocks for as long as it says.
    pub fn wait(&self, act: impl FnOnce(&mut Model, ThreadId) -> Result<Wait>) -> Result {
        let wait = self.model(act)?;
        if wait.is_empty() {
            return Ok(());
        }
        MACHINE.finish(wait);
        self.model(|_, _| Ok(()))
    }

    /// Wraps an act that queues work on `stream`, so that the observer sees where it landed.
    pub fn queueing<T>(
        &self,
        stream: Stream,
        act: impl FnOnce(&mut Model, ThreadId, Stream) -> Result<T>,
    ) -> impl FnOnce(&mut Model, ThreadId) -> Result<T> {
        move |model, thread| {
            let stream = self.stream(stream);
            let result = act(model, thread, stream)?;
            observer::note_landing(model, thread, self.symbol, stream);
            Ok(result)
        }
    }

    /// Queues work on `stream`, without blocking.
    pub fn queue<T>(
        &self,
        stream: Stream,
        act: impl FnOnce(&mut Model, ThreadId, Stream) -> Result<T>,
    ) -> Result<T> {
        self.model(self.queueing(stream, act))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_and_later_calls_work() {
        let call = Call::new(0, 0);
        let panics = || call.model(|_, _| -> Result { panic!("under the lock") });
        assert_eq!(enter(&call, panics), Status::UNKNOWN.0);
        assert_eq!(enter(&call, || call.model(|model, _| model.init(0))), 0);
    }
}
