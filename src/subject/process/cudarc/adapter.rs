//! cudarc's safe API, as a user would call it. It has neither scopes nor getters.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Weak};

use cudarc::driver::{CudaContext, CudaEvent, CudaSlice, CudaStream};

use crate::subject::process::protocol::{Hello, OperationLine};

pub(super) type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

enum Object {
    Stream(Arc<CudaStream>),
    Buffer(CudaSlice<u8>),
    Event(CudaEvent),
}

#[derive(Default)]
pub(super) struct Cudarc {
    /// One `CudaContext` is shared for as long as anything holds it.
    contexts: BTreeMap<u32, Weak<CudaContext>>,
    /// Those that the program opened or chose by name.
    kept: Vec<Arc<CudaContext>>,
    objects: BTreeMap<String, Object>,
}

pub(super) fn hello() -> Hello {
    let operation = |name: &str, takes: &[&str], makes: Option<&str>| OperationLine {
        name: name.into(),
        takes: takes.iter().map(ToString::to_string).collect(),
        makes: makes.map(Into::into),
        needs_context: takes.is_empty(),
        on_current_stream: false,
    };
    Hello {
        library: "cudarc 0.19".into(),
        abilities: [
            "init",
            "use device",
            "make stream",
            "work on",
            "green context",
            "fail",
        ]
        .map(Into::into)
        .into(),
        // `CudaContext`'s documentation says that every safe call binds it to the thread.
        contract: vec!["calls-bind".into()],
        operations: vec![
            operation("allocate", &[], Some("buffer")),
            operation("upload", &[], Some("buffer")),
            operation("clear", &["buffer"], None),
            operation("download", &["buffer"], None),
            operation("duplicate", &["buffer"], Some("buffer")),
            operation("record", &["buffer"], Some("event")),
            operation("wait", &["buffer", "event"], None),
            operation("synchronize", &["event"], None),
        ],
        ..Hello::default()
    }
}

impl Cudarc {
    fn context(&mut self, device: u32) -> Result<Arc<CudaContext>> {
        if let Some(context) = self.contexts.get(&device).and_then(Weak::upgrade) {
            return Ok(context);
        }
        let context = CudaContext::new(device as usize)?;
        self.contexts.insert(device, Arc::downgrade(&context));
        Ok(context)
    }

    pub(super) fn init(&mut self, device: u32) -> Result<Arc<CudaContext>> {
        let context = self.context(device)?;
        self.kept.push(context.clone());
        Ok(context)
    }

    pub(super) fn use_device(&mut self, device: u32) -> Result {
        Ok(self.init(device)?.bind_to_thread()?)
    }

    /// Gives the driver's handle.
    pub(super) fn make_stream(&mut self, name: &str, device: u32) -> Result<usize> {
        let stream = self.context(device)?.new_stream()?;
        let handle = stream.cu_stream() as usize;
        self.objects.insert(name.into(), Object::Stream(stream));
        Ok(handle)
    }

    pub(super) fn work_on(&self, name: &str) -> Result {
        let Some(Object::Stream(stream)) = self.objects.get(name) else {
            return Err(format!("`{name}` is no stream").into());
        };
        stream.alloc_zeros::<u8>(16)?;
        Ok(())
    }

    pub(super) fn drop_object(&mut self, name: &str) {
        self.objects.remove(name);
    }

    /// An operation with no argument works on `device`, the current one.
    pub(super) fn call(
        &mut self,
        operation: &str,
        arguments: &[String],
        result: Option<&str>,
        device: u32,
    ) -> Result {
        let made = match operation {
            "allocate" => Some(Object::Buffer(
                self.context(device)?.new_stream()?.alloc_zeros(16)?,
            )),
            "upload" => {
                let stream = self.context(device)?.default_stream();
                Some(Object::Buffer(stream.clone_htod(&[1; 16])?))
            }
            _ => self.call_on_objects(operation, arguments)?,
        };
        self.objects.extend(result.map(Into::into).zip(made));
        Ok(())
    }

    fn call_on_objects(&mut self, operation: &str, arguments: &[String]) -> Result<Option<Object>> {
        let object = |index: usize| self.objects.get(arguments.get(index)?);
        match (operation, object(0), object(1)) {
            ("download", Some(Object::Buffer(buffer)), _) => {
                buffer.stream().clone_dtoh(buffer)?;
            }
            ("duplicate", Some(Object::Buffer(buffer)), _) => {
                let copy = buffer.context().new_stream()?.clone_dtod(buffer)?;
                return Ok(Some(Object::Buffer(copy)));
            }
            ("record", Some(Object::Buffer(buffer)), _) => {
                return Ok(Some(Object::Event(buffer.stream().record_event(None)?)));
            }
            ("wait", Some(Object::Buffer(buffer)), Some(Object::Event(event))) => {
                buffer.stream().wait(event)?;
            }
            ("synchronize", Some(Object::Event(event)), _) => event.synchronize()?,
            ("clear", Some(Object::Buffer(_)), _) => {
                // On another stream than the buffer's: cudarc promises to order the two.
                if let Some(Object::Buffer(buffer)) = self.objects.get_mut(&arguments[0]) {
                    buffer.context().new_stream()?.memset_zeros(buffer)?;
                }
            }
            _ => return Err(format!("cannot call `{operation}` on {arguments:?}").into()),
        }
        Ok(None)
    }

    /// An error that a destructor saved for a later call.
    pub(super) fn take_saved_error(&self) -> Option<String> {
        let mut live = self.contexts.values().filter_map(Weak::upgrade);
        live.find_map(|context| Some(context.check_err().err()?.to_string()))
    }
}
