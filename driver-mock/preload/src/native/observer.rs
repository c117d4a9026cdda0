//! Lets a test look at the driver's side from inside the process. Looking is not a call: it needs
//! no `cuInit`, is not counted, cannot be made to fail and changes nothing that CUDA can see.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::pointers::Out;
use super::process::{BesideModel, MACHINE};
use crate::Symbol;
use model::{Context, Device, Model, Stream, ThreadId};

/// Where a call's work went. A default stream is named by its special handle.
#[derive(PartialEq)]
struct Landing {
    call: &'static str,
    context: Context,
    stream: Stream,
}

/// For each thread that has ever looked, the distinct landings since its last look.
static LANDINGS: BesideModel<BTreeMap<ThreadId, Vec<Landing>>> = BesideModel::new(BTreeMap::new());
static ANYONE_LOOKS: AtomicBool = AtomicBool::new(false);

pub fn note_landing(model: &Model, thread: ThreadId, symbol: &Symbol, stream: Stream) {
    if ANYONE_LOOKS.load(Relaxed)
        && let Some(landings) = LANDINGS.get(model).get_mut(&thread)
    {
        let current = model.stack(thread).last().copied();
        let landing = Landing {
            call: symbol.call(),
            context: (model.stream_owner(stream).or(current)).unwrap_or(Context::NULL),
            stream: stream.max(Stream::LEGACY),
        };
        if !landings.contains(&landing) {
            landings.push(landing);
        }
    }
}

pub fn forget(model: &Model, thread: ThreadId) {
    LANDINGS.get(model).remove(&thread);
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    let items: Vec<_> = items.into_iter().map(show).collect();
    format!("[{}]", items.join(","))
}

fn describe(model: &Model, thread: ThreadId, landings: &[Landing]) -> String {
    let stack = model.stack(thread);
    let mut contexts = [&model.live_contexts(), stack].concat();
    contexts.sort_unstable();
    contexts.dedup();
    let contexts = list(contexts, |context| {
        let device = model.device_of(context).unwrap_or(Device(-1));
        format!(
            r#"{{"handle":{},"device":{},"primary":{},"alive":{}}}"#,
            context.0,
            device.0,
            model.primary_of(device) == Some(context),
            model.context_is_alive(context),
        )
    });
    let stack = list(stack, |context| context.0.to_string());
    let devices = (0..model.device_count().unwrap_or(0)).map(Device);
    let retains = list(devices, |device| model.retain_count(device).to_string());
    let landed = list(landings, |landing| {
        let (call, context, stream) = (landing.call, landing.context.0, landing.stream.0);
        format!(r#"{{"call":"{call}","context":{context},"stream":{stream}}}"#)
    });
    format!(
        r#"{{"version":1,"stack":{stack},"contexts":{contexts},"retains":{retains},"landed":{landed}}}"#
    )
}

/// The version of ctxcheck. No real driver has this symbol.
pub fn ctxcheck_mock_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Writes the calling thread's view as JSON, and returns its length. If that is more than `room`,
/// it writes nothing, and this does not count as a look. docs/run.md describes the fields.
pub fn ctxcheck_mock_look(buffer: Out<u8>, room: usize) -> usize {
    let (model, thread) = (MACHINE.lock(), ThreadId::current());
    ANYONE_LOOKS.store(true, Relaxed);
    let mut landings = LANDINGS.get(&model);
    let landings = landings.entry(thread).or_default();
    let text = describe(&model, thread, landings);
    if text.len() <= room && buffer.set_all(text.as_bytes()).is_ok() {
        landings.clear();
    }
    text.len()
}

/// The context that owns a created stream, or null if the stream is not alive.
pub fn ctxcheck_mock_stream_owner(stream: Stream) -> Context {
    MACHINE.lock().stream_owner(stream).unwrap_or(Context::NULL)
}
