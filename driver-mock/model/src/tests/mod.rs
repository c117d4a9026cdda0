//! The expected values are the answers of an H100 or H200 (driver 580.178.04), except in `documented`.

mod capture;
mod contexts;
mod documented;
mod objects;
mod operators;
mod ordering;

use super::*;

const T: ThreadId = ThreadId(1);
const OTHER: ThreadId = ThreadId(2);
const GPU: Device = Device(0);
const PTX: &str = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry idle() { ret; }";
/// An address that the driver knows nothing of.
const PAGEABLE: u64 = 0x10_0000;

fn uninitialized(config: Config) -> Model {
    Model::new(config, Box::new(SimulatedMemory::default()))
}

fn with_devices(count: usize) -> Model {
    let mut model = uninitialized(Config::with_devices(count));
    model.init(0).unwrap();
    model
}

/// One device, whose primary context is current.
fn in_primary() -> (Model, Context) {
    let mut model = with_devices(1);
    let primary = model.enter_primary(GPU);
    (model, primary)
}

fn status<V>(result: Result<V>) -> Status {
    result.err().unwrap_or(OK)
}

const OK: Status = Status::SUCCESS;

impl Model {
    fn enter_primary(&mut self, device: Device) -> Context {
        let primary = self.primary_retain(device).unwrap();
        self.context_push(T, primary).unwrap();
        primary
    }

    /// A private context that is on no stack.
    fn floating(&mut self) -> Context {
        self.context_create(T, GPU, 0).unwrap();
        self.context_pop(T).unwrap()
    }

    fn blocking(&mut self) -> Stream {
        self.stream_create(T, 0, 0).unwrap()
    }

    fn non_blocking(&mut self) -> Stream {
        self.stream_create(T, Stream::NON_BLOCKING, 0).unwrap()
    }

    fn untimed(&mut self) -> Event {
        self.event_create(T, Event::DISABLE_TIMING).unwrap()
    }

    fn buffer(&mut self) -> u64 {
        self.alloc(T, 256).unwrap()
    }

    fn idle_kernel(&mut self) -> Function {
        let module = self.module_load(T, Some(PTX)).unwrap();
        self.module_function(module, "idle").unwrap()
    }

    fn try_alloc(&mut self) -> Status {
        status(self.alloc(T, 256))
    }

    fn try_fill(&mut self, address: u64, stream: Stream) -> Status {
        status(self.fill_async(T, Fill::u8(address, 1, 256), stream))
    }

    fn try_launch(&mut self, function: Function, stream: Stream) -> Status {
        status(self.launch(T, stream, Launch::new(function)))
    }

    /// Holds a stream up until [`let_all_go`](Self::let_all_go).
    fn hold(&mut self, stream: Stream) {
        self.launch_host_function(T, stream, HostFunction::new(|| ()))
            .unwrap();
    }

    fn let_all_go(&mut self) {
        self.run_tasks();
        while let Some((op, task)) = self.next_deferred_task() {
            task.run();
            self.finish(op);
        }
        assert!(self.is_idle());
    }

    fn bytes<const N: usize>(&mut self, address: u64) -> [u8; N] {
        self.run_tasks();
        let mut bytes = [0; N];
        self.peek(address, &mut bytes);
        bytes
    }
}

#[test]
fn statuses_have_their_names_both_ways() {
    assert_eq!(Status(709).name(), Some("CUDA_ERROR_CONTEXT_IS_DESTROYED"));
    assert_eq!(Status::from_name("CUDA_SUCCESS"), Some(Status(0)));
    assert_eq!(Status::from_name("out_of_memory"), Some(Status(2)));
    assert_eq!(
        (Status(12345).name(), Status::from_name("NO")),
        (None, None)
    );
}

#[test]
fn handles_are_recycled_only_on_request() {
    for recycle in [false, true] {
        let mut config = Config::with_devices(1);
        config.recycle_handles = recycle;
        let mut m = uninitialized(config);
        m.init(0).unwrap();
        m.enter_primary(GPU);
        let old = m.blocking();
        assert_eq!(m.stream_destroy(T, old), Ok(Wait::NONE));
        assert_eq!(m.blocking() == old, recycle);
        assert_eq!(m.is_stale_handle(old.0), !recycle);
    }
}
