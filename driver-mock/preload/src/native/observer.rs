//! Lets a test look at the driver's side from inside the process. Looking is not a call: it needs
//! no `cuInit`, is not counted, cannot be made to fail and changes nothing that CUDA can see.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use model::{Context, Device, Model, Stream, ThreadId};
use serde::Serialize;

use super::injector;
use super::machine::{BesideModel, MACHINE, guard};
use super::pointers::Out;
use crate::Symbol;

/// Where a call's work went. A default stream is named by its special handle.
#[derive(PartialEq, Serialize)]
struct Queued {
    call: &'static str,
    context: u64,
    stream: u64,
}

#[derive(Serialize)]
struct ContextView {
    handle: u64,
    device: i32,
    primary: bool,
    alive: bool,
}

#[derive(Serialize)]
struct View<'a> {
    version: u32,
    stack: Vec<u64>,
    contexts: Vec<ContextView>,
    retains: Vec<u32>,
    landed: &'a [Queued],
    landed_elsewhere: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed: Option<injector::Failed>,
}

/// For each thread that has ever looked, the distinct places of its work since its last look.
static QUEUED: BesideModel<BTreeMap<ThreadId, Vec<Queued>>> = BesideModel::new(BTreeMap::new());
static ANYONE_LOOKS: AtomicBool = AtomicBool::new(false);
/// Whether a thread that never looks has queued work since anyone's last look.
static QUEUED_ELSEWHERE: AtomicBool = AtomicBool::new(false);

pub fn note_queued(model: &Model, thread: ThreadId, symbol: &Symbol, stream: Stream) {
    if ANYONE_LOOKS.load(Relaxed)
        && let Some(queued) = QUEUED.get(model).get_mut(&thread)
    {
        let current = model.stack(thread).last().copied();
        let new = Queued {
            call: symbol.call(),
            context: (model.stream_owner(stream).or(current)).map_or(0, |it| it.0),
            stream: stream.max(Stream::LEGACY).0,
        };
        if !queued.contains(&new) {
            queued.push(new);
        }
    } else if ANYONE_LOOKS.load(Relaxed) {
        QUEUED_ELSEWHERE.store(true, Relaxed);
    }
}

pub fn forget(model: &Model, thread: ThreadId) {
    QUEUED.get(model).remove(&thread);
    injector::forget(model, thread);
}

fn describe(model: &Model, thread: ThreadId, queued: &[Queued]) -> String {
    let stack = model.stack(thread);
    let mut contexts = [&model.live_contexts(), stack].concat();
    contexts.sort_unstable();
    contexts.dedup();
    let contexts = contexts.into_iter().map(|context| {
        let device = model.device_of(context).unwrap_or(Device(-1));
        ContextView {
            handle: context.0,
            device: device.0,
            primary: model.primary_of(device) == Some(context),
            alive: model.context_is_alive(context),
        }
    });
    let devices = (0..model.device_count().unwrap_or(0)).map(Device);
    let view = View {
        version: 1,
        stack: stack.iter().map(|context| context.0).collect(),
        contexts: contexts.collect(),
        retains: devices.map(|device| model.retain_count(device)).collect(),
        landed: queued,
        landed_elsewhere: QUEUED_ELSEWHERE.load(Relaxed),
        failed: injector::failed_on(model, thread),
    };
    serde_json::to_string(&view).expect("it holds only numbers and names")
}

/// The version of ctxcheck. No real driver has this symbol.
pub fn version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Writes the calling thread's view as JSON, and returns its length. If that is more than `room`,
/// it writes nothing, and this does not count as a look. docs/protocol.md describes the fields.
pub fn look(buffer: Out<u8>, room: usize) -> usize {
    let looked = guard(|| {
        let (model, thread) = (MACHINE.lock(), ThreadId::current());
        ANYONE_LOOKS.store(true, Relaxed);
        let mut queued = QUEUED.get(&model);
        let queued = queued.entry(thread).or_default();
        let text = describe(&model, thread, queued);
        if text.len() <= room && buffer.set_all(text.as_bytes()).is_ok() {
            queued.clear();
            QUEUED_ELSEWHERE.store(false, Relaxed);
            injector::forget(&model, thread);
        }
        text.len()
    });
    looked.unwrap_or(0)
}

/// The context that owns a created stream, or null if the stream is not alive.
pub fn stream_owner(stream: Stream) -> Context {
    let owner = guard(|| MACHINE.lock().stream_owner(stream));
    owner.ok().flatten().unwrap_or(Context::NULL)
}
