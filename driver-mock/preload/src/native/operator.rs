//! What the hooks of Python libraries call. They ship in the same binary, so this is no public
//! interface. `python/ctxcheck/hooks/mock.py` is the other side.

use std::collections::BTreeSet;

use model::runtime::Setup;
use model::{HostFunction, Model, OperatorCall, Readiness, Status, Stream, ThreadId};

use super::call::outside_cuda;
use super::machine::{BesideModel, MACHINE, block, guard};
use super::pointers::In;
use super::{Result, process, recorder, reporter};
use crate::records::Record;

/// Each returns a number that is not negative, or minus a `CUresult`. Texts are JSON.
#[repr(C)]
pub struct Functions {
    prepare: extern "C" fn(Stream) -> i64,
    finish: extern "C" fn(Stream) -> i64,
    launch: extern "C" fn(In<u8>, Stream, Option<Callback>, u64) -> i64,
    run_on_host: extern "C" fn(In<u8>) -> i64,
    name_copies: extern "C" fn(In<u8>) -> i64,
    map: extern "C" fn(u64, u64) -> i64,
    is_shared: extern "C" fn(u64) -> i64,
    remark: extern "C" fn(In<u8>) -> i64,
    dropped: extern "C" fn() -> i64,
    exiting: extern "C" fn() -> i64,
    clear_sticky_error: extern "C" fn() -> i64,
    lacks: extern "C" fn(In<u8>) -> i64,
    name_test: extern "C" fn(In<u8>) -> i64,
}

type Callback = extern "C" fn(u64);

pub const FUNCTIONS: Functions = Functions {
    prepare,
    finish,
    launch,
    run_on_host,
    name_copies,
    map,
    is_shared,
    remark,
    dropped,
    exiting,
    clear_sticky_error,
    lacks,
    name_test,
};

fn reply(act: impl FnOnce() -> Result<u64>) -> i64 {
    match guard(act).flatten() {
        Ok(number) => number as i64,
        Err(status) => -i64::from(status.0),
    }
}

fn parse<T: serde::de::DeserializeOwned>(text: In<u8>) -> Result<T> {
    serde_json::from_slice(text.c_bytes()?).or(Err(Status::INVALID_VALUE))
}

/// Acts under the operator's name, which is kept for good. A library has only so many.
fn as_operator(
    text: In<u8>,
    act: impl FnOnce(&mut Model, ThreadId, OperatorCall) -> Result,
) -> Result<u64> {
    static NAMES: BesideModel<BTreeSet<&'static str>> = BesideModel::new(BTreeSet::new());
    let call: OperatorCall = parse(text)?;
    let name = {
        let model = MACHINE.lock();
        let mut names = NAMES.get(&model);
        let known = names.get(call.operator.name.as_str()).copied();
        let name = known.unwrap_or_else(|| call.operator.name.clone().leak());
        names.insert(name);
        name
    };
    outside_cuda(name, |model, thread| act(model, thread, call)).map(|()| 0)
}

/// Starts the thread's context as a launch would. The two low bits of the result are the stream's
/// [`Readiness`], and the rest change when an address from [`map`] may have gone.
extern "C" fn prepare(stream: Stream) -> i64 {
    reply(|| {
        let ((readiness, wait), releases) = outside_cuda("cudaLaunchKernel", |model, thread| {
            model.permit_after_failure()?;
            model.runtime_set_up(thread, Setup::Context)?;
            Ok((model.readiness(thread, stream)?, model.releases()))
        })?;
        if readiness == Readiness::Now {
            block(wait);
        }
        Ok(releases << 2 | readiness as u64)
    })
}

/// Waits for the stream's work, and orders nothing.
extern "C" fn finish(stream: Stream) -> i64 {
    reply(|| {
        let (_, wait) = MACHINE.call(|model, thread| model.readiness(thread, stream))?;
        block(wait);
        Ok(0)
    })
}

/// The arguments of callbacks that will not be called again. The model drops them under its lock,
/// where Python cannot be called.
static DROPPED: std::sync::Mutex<Vec<u64>> = std::sync::Mutex::new(Vec::new());

struct CallbackArgument(u64);

impl Drop for CallbackArgument {
    fn drop(&mut self) {
        // A forked child may find it locked for good, and has no use for the list.
        if let Ok(mut dropped) = DROPPED.try_lock() {
            dropped.push(self.0);
        }
    }
}

/// One of those arguments, or 0.
extern "C" fn dropped() -> i64 {
    reply(|| {
        Ok(DROPPED
            .try_lock()
            .map_or(None, |mut it| it.pop())
            .unwrap_or(0))
    })
}

extern "C" fn launch(text: In<u8>, stream: Stream, compute: Option<Callback>, key: u64) -> i64 {
    reply(|| {
        let compute = compute.map(|compute| {
            let argument = CallbackArgument(key);
            HostFunction::new(move || compute({ &argument }.0))
        });
        as_operator(text, |model, thread, call| {
            model.launch_operator(thread, stream, call, compute)
        })
    })
}

extern "C" fn run_on_host(text: In<u8>) -> i64 {
    reply(|| {
        as_operator(text, |model, _, call| {
            model.declare_host_operator(call);
            Ok(())
        })
    })
}

extern "C" fn name_copies(text: In<u8>) -> i64 {
    reply(|| {
        let call = parse(text)?;
        MACHINE.call(|model, thread| model.declare_copy_operator(thread, call));
        Ok(0)
    })
}

extern "C" fn map(address: u64, size: u64) -> i64 {
    reply(|| {
        let map = MACHINE.lock().mapper(address, size)?;
        map()
    })
}

extern "C" fn is_shared(address: u64) -> i64 {
    reply(|| Ok(MACHINE.lock().is_shared_with_host(address).into()))
}

extern "C" fn remark(text: In<u8>) -> i64 {
    reply(|| {
        let (label, text) = parse(text)?;
        recorder::write(&Record::Remark(label, text));
        Ok(0)
    })
}

/// Gives the error that there was, or 0.
extern "C" fn clear_sticky_error() -> i64 {
    reply(|| {
        Ok(MACHINE
            .call(Model::clear_failure)
            .map_or(0, |it| it.0.into()))
    })
}

extern "C" fn lacks(reason: In<u8>) -> i64 {
    reply(|| parse(reason).map(reporter::lacks).map(|()| 0))
}

extern "C" fn name_test(name: In<u8>) -> i64 {
    reply(|| parse(name).map(reporter::name_test).map(|()| 0))
}

/// The process is about to call `_exit`, and not from a signal handler.
extern "C" fn exiting() -> i64 {
    process::check_at_exit(true);
    0
}
