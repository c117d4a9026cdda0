//! The bugs that were not chosen and are subjects. The rest are in `clients`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use ctxcheck::driver::{Address, ContextHandle, StreamHandle};
use ctxcheck::finding::Kind;
use ctxcheck::subject::Operation;

use crate::operations::{CallStep, Made, Operations, made};
use crate::parts::{BYTES, Buffer, Event, Stream, lock, retry};
use crate::scopes::{Bug, with_bug};
use crate::verdict::assert_finds;

#[test]
fn numba_cuda_855() {
    assert_finds(with_bug(Bug::StartBindsFirst), Kind::ContextNotRestored);
}

#[test]
fn dali_882() {
    assert_finds(with_bug(Bug::RemembersTheNumber), Kind::ContextNotRestored);
}

#[test]
fn paddle_78902() {
    assert_finds(with_bug(Bug::GetterReadsAGlobal), Kind::WrongStream);
}

#[test]
fn tvm_17113() {
    assert_finds(with_bug(Bug::ErrorKeepsTheStream), Kind::StreamNotRestored);
}

#[test]
fn cupy_5251() {
    assert_finds(with_bug(Bug::CurrentStreamIsNotHeld), Kind::DestroyedInUse);
}

#[test]
fn numba_5558() {
    assert_finds(
        with_bug(Bug::ReleasesWhatItNeverRetained),
        Kind::UnmatchedRelease,
    );
}

/// After a copy, the source's event is recorded on the destination's stream.
#[derive(Default)]
struct PeerCopy;

struct Tracked {
    buffer: Buffer,
    event: Event,
    stream: Stream,
}

impl Operations for PeerCopy {
    fn list() -> Vec<Operation> {
        vec![
            Operation::new("allocate").makes("buffer").needs_context(),
            Operation::new("copy").takes("buffer").takes("buffer"),
        ]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let [to, from] = call.arguments else {
            let stream = call.scopes.current()?;
            let (buffer, event) = (stream.context.buffer()?, stream.context.event()?);
            return made(Tracked {
                buffer,
                event,
                stream,
            });
        };
        let (to, from) = (to.get::<Tracked>()?, from.get::<Tracked>()?);
        to.stream.wait_for(&from.stream)?;
        to.stream.copy(&to.buffer, &from.buffer)?;
        let copied = if call.fixed { &to.event } else { &from.event };
        to.stream.record(copied)?;
        from.stream.wait(copied)?;
        Ok(None)
    }
}

#[test]
fn cudarc_559() {
    PeerCopy::assert_caught(Kind::ContextMismatch);
}

/// Threads share a handle, whose stream each sets and then launches on.
#[derive(Default)]
struct SharedHandle(Mutex<HashMap<(ContextHandle, Option<ThreadId>), Stream>>);

impl Operations for SharedHandle {
    fn list() -> Vec<Operation> {
        vec![Operation::new("multiply").on_current_stream()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let current = call.scopes.current()?;
        let handle = (
            current.context.handle,
            call.fixed.then(|| thread::current().id()),
        );
        lock(&self.0).insert(handle, current.clone());
        let product = current.context.buffer()?;
        let stream = lock(&self.0)[&handle].clone();
        stream.fill(product.handle)?;
        Ok(None)
    }
}

#[test]
fn pytorch_14861() {
    SharedHandle::assert_caught(Kind::WrongRoute);
}

/// Dropping a future frees its buffer on a stream of its own, under the running kernel.
#[derive(Default)]
struct Cancel;

struct Future {
    memory: Address,
    running_on: Stream,
    freeing_on: Stream,
    fixed: bool,
}

impl Drop for Future {
    fn drop(&mut self) {
        if self.fixed {
            let _ = self.freeing_on.wait_for(&self.running_on);
        }
        let _ = self
            .freeing_on
            .call(|driver, stream| driver.free_async(self.memory, stream));
    }
}

impl Operations for Cancel {
    fn list() -> Vec<Operation> {
        vec![Operation::new("poll-once").makes("future").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let running_on = call.scopes.current()?;
        let freeing_on = running_on.context.stream()?;
        let memory = freeing_on.call(|driver, stream| driver.allocate_async(BYTES, stream))?;
        running_on.wait_for(&freeing_on)?;
        running_on.fill(memory)?;
        made(Future {
            memory,
            running_on,
            freeing_on,
            fixed: call.fixed,
        })
    }
}

#[test]
fn cuda_oxide_99() {
    Cancel::assert_caught(Kind::Race);
}

/// Memory that is dropped while no context is current is not freed.
#[derive(Default)]
struct LateDrop;

impl Operations for LateDrop {
    fn list() -> Vec<Operation> {
        vec![Operation::new("allocate").makes("buffer").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let mut buffer = call.scopes.current()?.context.buffer()?;
        if !call.fixed {
            buffer.release = |driver, memory| match retry(|| driver.current_context())? {
                Some(_) => driver.free(memory),
                None => Ok(()),
            };
        }
        made(buffer)
    }
}

#[test]
fn pycuda_305() {
    LateDrop::assert_caught(Kind::Leak);
}

/// Pinned memory can be written while a copy from it is still queued.
#[derive(Default)]
struct PinnedUpload;

struct Staging {
    pinned: Buffer,
    device: Buffer,
    stream: Stream,
}

impl Operations for PinnedUpload {
    fn list() -> Vec<Operation> {
        vec![
            Operation::new("pin").makes("staging").needs_context(),
            Operation::new("upload").takes("staging"),
            Operation::new("write").takes("staging"),
        ]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        if call.operation == "pin" {
            let stream = call.scopes.current()?;
            let (pinned, device) = (stream.context.pinned()?, stream.context.buffer()?);
            return made(Staging {
                pinned,
                device,
                stream,
            });
        }
        let Staging {
            pinned,
            device,
            stream,
        } = call.arguments[0].get()?;
        if call.operation == "upload" {
            return Ok(stream.copy(device, pinned).map(|()| None)?);
        }
        if call.fixed {
            stream.synchronize()?;
        }
        // SAFETY: the allocation is alive, and the model reads it only during driver calls.
        unsafe { *(pinned.handle.0 as *mut u8) += 1 };
        Ok(None)
    }
}

#[test]
fn cudarc_340() {
    PinnedUpload::assert_caught(Kind::Race);
}

/// A frame goes back to the decoder's pool while another stream still reads it.
#[derive(Default)]
struct FramePool(Mutex<HashMap<ContextHandle, Arc<Pool>>>);

struct Pool {
    decoder: Stream,
    idle: Mutex<Vec<Buffer>>,
}

impl Operations for FramePool {
    fn list() -> Vec<Operation> {
        vec![Operation::new("next-frame").makes("pixels").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let converter = call.scopes.current()?;
        let context = &converter.context;
        let pool = match lock(&self.0).entry(context.handle) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let (decoder, idle) = (context.stream()?, Mutex::default());
                new.insert(Arc::new(Pool { decoder, idle })).clone()
            }
        };
        let frame = lock(&pool.idle)
            .pop()
            .map_or_else(|| context.buffer(), Ok)?;
        let pixels = context.buffer()?;
        pool.decoder.fill(frame.handle)?;
        converter.wait_for(&pool.decoder)?;
        converter.copy(&pixels, &frame)?;
        if call.fixed {
            pool.decoder.wait_for(&converter)?;
        }
        lock(&pool.idle).push(frame);
        made(pixels)
    }
}

#[test]
fn torchcodec_1651() {
    FramePool::assert_caught(Kind::Race);
}

/// Plans are cached without regard to the stream, each with its scratch area.
#[derive(Default)]
struct PlanCache(Mutex<HashMap<PlanKey, (Buffer, Stream)>>);

type PlanKey = (ContextHandle, Option<StreamHandle>);

impl Operations for PlanCache {
    fn list() -> Vec<Operation> {
        vec![Operation::new("fft").on_current_stream()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let stream = call.scopes.current()?;
        let key = (stream.context.handle, call.fixed.then_some(stream.handle));
        let scratch = match lock(&self.0).entry(key) {
            Entry::Occupied(known) => known.get().0.handle,
            // The plan holds its stream, so that no other gets the same handle.
            Entry::Vacant(new) => {
                new.insert((stream.context.buffer()?, stream.clone()))
                    .0
                    .handle
            }
        };
        stream.fill(scratch)?;
        Ok(None)
    }
}

#[test]
fn cupy_8079() {
    PlanCache::assert_caught(Kind::Race);
}
