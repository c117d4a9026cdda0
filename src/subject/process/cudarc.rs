//! cudarc's safe API, as a user would call it. It has neither scopes nor getters.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::{CudaContext, CudaEvent, CudaSlice, CudaStream, sys};

use super::direct;
use crate::contract::Options;
use crate::driver::{Device, StreamHandle};
use crate::subject::{Error, Object, Operation, Result, Stream, Subject, Target, Work};
use crate::sync::lock;

/// The hidden subcommand that runs [`serve`], as 0.1.0 named it.
pub(crate) const COMMAND: &str = "host-cudarc";

pub(crate) fn serve() -> ! {
    let abilities = ["init", "use device", "make stream", "work on"];
    let start: direct::Start = Arc::new(|| Ok(Box::<Cudarc>::default()));
    direct::serve("cudarc 0.19", &abilities, &start)
}

type Buffer = Mutex<CudaSlice<u8>>;

#[derive(Default)]
struct Cudarc {
    /// One `CudaContext` is shared for as long as anything holds it.
    contexts: Mutex<BTreeMap<Device, Weak<CudaContext>>>,
    /// Those that the program opened or chose by name.
    kept: Mutex<Vec<Arc<CudaContext>>>,
}

impl Cudarc {
    fn context(&self, device: Device) -> Result<Arc<CudaContext>> {
        let mut contexts = lock(&self.contexts);
        if let Some(context) = contexts.get(&device).and_then(Weak::upgrade) {
            return Ok(context);
        }
        let context = CudaContext::new(device.0 as usize)?;
        contexts.insert(device, Arc::downgrade(&context));
        Ok(context)
    }

    fn keep(&self, device: Device) -> Result<Arc<CudaContext>> {
        let context = self.context(device)?;
        lock(&self.kept).push(context.clone());
        Ok(context)
    }

    fn current(&self) -> Result<Arc<CudaContext>> {
        let mut device = 0;
        // SAFETY: the pointer is to a live local.
        unsafe { sys::cuCtxGetDevice(&mut device) }.result()?;
        self.context(Device(device as u32))
    }
}

impl Subject for Cudarc {
    fn contract(&self) -> Options {
        // `CudaContext`'s documentation says that every safe call binds it to the thread.
        Options {
            calls_bind: true,
            ..Options::default()
        }
    }

    fn init(&self, device: Device) -> Result {
        self.keep(device).map(drop)
    }

    fn use_(&self, target: Target<'_>) -> Result {
        match target {
            Target::Device(device) => Ok(self.keep(device)?.bind_to_thread()?),
            _ => Err(Error::Unsupported),
        }
    }

    fn make_stream(&self, device: Device) -> Result<Stream> {
        let stream = self.context(device)?.new_stream()?;
        Ok(Stream::new(
            StreamHandle::from_raw(stream.cu_stream() as usize),
            stream,
        ))
    }

    fn work_on(&self, stream: &Stream, _: Work<'_>) -> Result {
        stream.get::<Arc<CudaStream>>()?.alloc_zeros::<u8>(16)?;
        Ok(())
    }

    fn operations(&self) -> Vec<Operation> {
        let on_buffer = |name| Operation::new(name).takes("buffer");
        vec![
            Operation::new("allocate").makes("buffer").needs_context(),
            Operation::new("upload").makes("buffer").needs_context(),
            on_buffer("clear"),
            on_buffer("download"),
            on_buffer("duplicate").makes("buffer"),
            on_buffer("record").makes("event"),
            on_buffer("wait").takes("event"),
            Operation::new("synchronize").takes("event"),
        ]
    }

    fn call(&self, operation: &str, arguments: &[&Object]) -> Result<Option<Object>> {
        let hold = |buffer| Ok(Some(Object::new((), Buffer::new(buffer))));
        match (operation, arguments) {
            ("allocate", []) => return hold(self.current()?.new_stream()?.alloc_zeros(16)?),
            ("upload", []) => return hold(self.current()?.default_stream().clone_htod(&[1; 16])?),
            ("synchronize", [event]) => event.get::<CudaEvent>()?.synchronize()?,
            (_, [buffer, rest @ ..]) => {
                let buffer = &mut *lock(buffer.get::<Buffer>()?);
                match (operation, rest) {
                    // On another stream than the buffer's: cudarc promises to order the two.
                    ("clear", []) => buffer.context().new_stream()?.memset_zeros(buffer)?,
                    ("download", []) => drop(buffer.stream().clone_dtoh(buffer)?),
                    ("duplicate", []) => {
                        return hold(buffer.context().new_stream()?.clone_dtod(buffer)?);
                    }
                    ("record", []) => {
                        return Ok(Some(Object::new((), buffer.stream().record_event(None)?)));
                    }
                    ("wait", [event]) => buffer.stream().wait(event.get()?)?,
                    _ => return Err(Error::Unsupported),
                }
            }
            _ => return Err(Error::Unsupported),
        }
        Ok(None)
    }

    /// An error that a destructor saved for a later call.
    fn take_reported_error(&self) -> Option<String> {
        let contexts = lock(&self.contexts);
        let mut live = contexts.values().filter_map(Weak::upgrade);
        live.find_map(|context| Some(context.check_err().err()?.to_string()))
    }
}
