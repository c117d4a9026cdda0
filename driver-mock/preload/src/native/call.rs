//! The one path of every CUDA call from C.

use std::ffi::{CStr, CString, c_char};

use model::runtime::Setup;
use model::{
    Api, Function, Machine, Model, NullOutput, Nvml, Refusal, Status, Stream, ThreadId, Wait,
};

use super::machine::{EXECUTES, MACHINE, block, guard};
use super::pointers::Out;
use super::reporter::Reporter;
use super::{Result, injector, messages, observer, preemption, process, recorder, reporter};
use crate::records::Counter;
use crate::{SYMBOLS, Symbol};

/// A call in progress.
pub struct Call {
    index: usize,
    pub symbol: &'static Symbol,
    /// The address to which it will return.
    pub caller: usize,
    reporter: Reporter,
    /// The error that it was made to return.
    fault: Option<Status>,
}

/// What a body can return.
pub trait Reply {
    /// What C sees.
    type Raw;
    /// The reply of a call whose body did not run, or did not finish.
    fn failed(status: Status) -> Self;
    fn error(&self) -> Option<Status> {
        None
    }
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

/// Never null, as programs print it unchecked.
impl Reply for &'static CStr {
    type Raw = *const c_char;

    fn failed(_: Status) -> Self {
        c"unknown error"
    }

    fn into_raw(self) -> *const c_char {
        self.as_ptr()
    }
}

/// The reply of a function that returns something other than its own status.
pub struct Plain<T>(pub T);

impl<T: Default> Reply for Plain<T> {
    type Raw = T;

    fn failed(_: Status) -> Self {
        Self(T::default())
    }

    fn into_raw(self) -> T {
        self.0
    }
}

/// Runs the body of the symbol with this index, with all that surrounds every call.
pub fn enter<R: Reply>(index: usize, caller: usize, body: impl FnOnce(&Call) -> R) -> R::Raw {
    let may_switch = |is_after| {
        if let Some(symbol) = SYMBOLS.get(index).filter(|_| preemption::is_in_use()) {
            preemption::at_call(symbol.name, is_after);
        }
    };
    may_switch(false);
    let reply = guard(|| {
        let call = Call::new(index, caller);
        let reply = call.begin().map_or_else(R::failed, |()| body(&call));
        let reply = call.error_from_kernels().map_or(reply, R::failed);
        if let Some(error) = reply.error() {
            call.failed(error);
        }
        call.reporter.end();
        reply
    });
    may_switch(true);
    reply.unwrap_or_else(R::failed).into_raw()
}

/// Acts on the model for a function of ctxcheck's own, which is not counted and cannot be made to fail.
pub fn outside_cuda<R>(name: &'static str, act: impl FnOnce(&mut Model, ThreadId) -> R) -> R {
    process::watch_thread();
    let reporter = Reporter::new(name, 0);
    let result = MACHINE.call(|model, thread| {
        let result = reporter.act(model, |model| act(model, thread));
        recorder::count_kernels(model);
        result
    });
    reporter.end();
    result
}

impl Call {
    fn new(index: usize, caller: usize) -> Self {
        let symbol = &SYMBOLS[index];
        Self {
            index,
            symbol,
            caller,
            fault: injector::fault_for(symbol),
            reporter: Reporter::of_call(symbol, caller),
        }
    }

    /// An error here is the call's answer, and its body does not run.
    fn begin(&self) -> Result {
        recorder::add(Counter::Calls { symbol: self.index }, 1);
        process::watch_thread();
        if Machine::is_in_host_function() {
            model::permit_in_host_function(self.symbol.call())?;
        }
        if *EXECUTES {
            messages::deliver(self.model(|m, _| {
                m.call_begins();
                m.take_messages(false)
            }));
        }
        match (self.fault, self.symbol.setup()) {
            (Some(fault), _) => Err(fault),
            (None, Setup::Nothing) => Ok(()),
            (None, setup) => self.model(|m, t| m.runtime_set_up(t, setup)),
        }
    }

    /// Also takes what the kernels that this call ran have brought to light.
    fn error_from_kernels(&self) -> Option<Status> {
        let ask = || self.model(|m, _| (m.error_from_kernels(), m.take_messages(true)));
        let (error, messages) = EXECUTES.then(ask)?;
        messages::deliver(messages);
        error
    }

    fn failed(&self, error: Status) {
        let (symbol, api) = (self.index, self.symbol.api);
        recorder::add(Counter::Failures { symbol }, 1);
        // The report names injected faults and unmodelled calls apart.
        let is_own = self.fault.is_none();
        let is_refusal = is_own && error == self.not_supported() && !self.gpu_refuses_too();
        if is_refusal {
            recorder::add(Counter::Refusals { symbol }, 1);
            if self.symbol.is_needed() {
                reporter::lacks(format!("the mock does not model {}", self.symbol.call()));
            }
        }
        if api != Api::Nvml {
            let is_unreported = is_own && !is_refusal && self.reporter.found_nothing();
            self.model(|m, t| {
                m.call_failed(t, api, error);
                if is_refusal {
                    m.call_not_modelled();
                }
                if is_unreported {
                    m.report_failure(t, api, error);
                }
            });
        }
    }

    /// Whether this call gives not-supported only where a GPU was seen to.
    fn gpu_refuses_too(&self) -> bool {
        const CALLS: [&str; 6] = [
            "GraphInstantiate",
            "GraphClone",
            "GraphAddChildGraphNode",
            "GraphDestroyNode",
            "GraphRemoveDependencies",
            "FreeAsync",
        ];
        self.symbol.modelled && CALLS.iter().any(|it| self.symbol.name.contains(it))
    }

    /// The answer to what is not modelled. The report names each call that gave it.
    pub fn not_supported(&self) -> Status {
        match self.symbol.api {
            Api::Nvml => Nvml::NOT_SUPPORTED,
            _ => Status::NOT_SUPPORTED,
        }
    }

    /// The text of an error that a launch gave because its kernel could not be executed.
    pub fn refusal_text(&self, status: Status) -> Option<&'static CStr> {
        let Refusal { kernel, reason } = self.model(|m, _| m.refused_kernel(status).cloned())?;
        let text = format!("ctxcheck cannot execute the kernel {kernel}: {reason}");
        // The program may keep the text for good.
        Some(Box::leak(CString::new(text).ok()?.into_boxed_c_str()))
    }

    /// What a stream handle means in this form of the call.
    pub fn stream(&self, stream: Stream) -> Stream {
        match self.symbol.per_thread {
            true => stream.in_per_thread_form(),
            false => stream,
        }
    }

    /// What a function handle means in this call's interface.
    pub fn function(
        &self,
        model: &mut Model,
        thread: ThreadId,
        function: Function,
    ) -> Result<Function> {
        match self.symbol.release {
            Some(release) => model.runtime_function(thread, release, function),
            None => Ok(function),
        }
    }

    /// Acts on the model, under its lock.
    pub fn model<R>(&self, act: impl FnOnce(&mut Model, ThreadId) -> R) -> R {
        MACHINE.call(|model, thread| {
            let result = self.reporter.act(model, |model| act(model, thread));
            recorder::count_kernels(model);
            result
        })
    }

    /// Stores what the model makes. It is the model's to say how a null pointer is refused.
    pub fn make<T>(
        &self,
        out: Out<T>,
        if_null: NullOutput,
        act: impl FnOnce(&mut Model, ThreadId) -> Result<T>,
    ) -> Result {
        out.set(self.model(|model, thread| match out.is_null() {
            true => Err(model.refuse_null(thread, if_null)),
            false => act(model, thread),
        })?)
    }

    /// Acts on the model, then blocks for as long as it says.
    pub fn wait(&self, act: impl FnOnce(&mut Model, ThreadId) -> Result<Wait>) -> Result {
        let wait = self.model(act)?;
        if wait.is_empty() {
            return Ok(());
        }
        block(wait);
        // Takes what the work brought to light meanwhile.
        self.model(|_, _| Ok(()))
    }

    /// Wraps an act that queues work on `stream`, so that the observer sees where it went.
    pub fn queueing<T>(
        &self,
        stream: Stream,
        act: impl FnOnce(&mut Model, ThreadId, Stream) -> Result<T>,
    ) -> impl FnOnce(&mut Model, ThreadId) -> Result<T> {
        move |model, thread| {
            let stream = self.stream(stream);
            let result = act(model, thread, stream)?;
            process::announce();
            observer::note_queued(model, thread, self.symbol, stream);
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
        let panics = |call: &Call| call.model(|_, _| -> Result { panic!("under the lock") });
        let starts = |call: &Call| call.model(|model, _| model.init(0));
        assert_eq!(enter(0, 0, panics), Status::UNKNOWN.0);
        assert_eq!(enter(SYMBOLS.len(), 0, starts), Status::UNKNOWN.0);
        assert_eq!(enter(0, 0, starts), 0);
    }
}
