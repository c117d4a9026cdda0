//! Takes the steps of one program, and tidies up after it.

use std::time::{Duration, Instant};

use super::gate;
use super::guard::span;
use super::library::{Libcuda, NOT_READY, SUCCESS, out};
use super::resources::{Queue, Resources};
use crate::conform::calls::{BUFFER, Constant, Group, Object, Param, Space};
use crate::conform::step::{Argument, SKIPPED, Step};

/// The contexts and the pool that the programs of one process share.
pub(super) type SharedHandles = [(&'static str, Object, u64); 3];

/// An argument, ready to be passed.
pub(super) struct Operand {
    pub param: Param,
    pub value: u64,
    pub resource: Option<usize>,
}

/// Long enough for a GPU that two contexts share to finish what no host function blocks.
const SETTLING: Duration = Duration::from_millis(5);

/// The true size of a pageable buffer.
pub(super) const PAGE: usize = 4096;

#[repr(align(4096))]
struct Page([u8; PAGE]);

pub(super) struct Session {
    pub cuda: &'static Libcuda,
    pub own_process: bool,
    pub resources: Resources,
    pub primary: Option<u64>,
    /// Every capture that was begun, with its thread.
    pub captures: Vec<(usize, Queue)>,
    /// Boxed, as the driver keeps their addresses.
    pageable: Vec<Box<Page>>,
}

/// A `CUmemPoolProps` for pinned memory on device 0.
static POOL_PROPERTIES: [u32; 22] = {
    let mut words = [0; 22];
    (words[0], words[2]) = (1, 1);
    words
};

impl Session {
    pub(super) const LEGACY: usize = 0;
    const PER_THREAD: usize = 1;

    pub(super) fn new(cuda: &'static Libcuda, shared: Option<SharedHandles>) -> Self {
        let mut resources = Resources::default();
        let defaults = [
            ("legacy", Object::Stream, 1),
            ("per-thread", Object::Stream, 2),
        ];
        for (name, object, value) in defaults.into_iter().chain(shared.into_iter().flatten()) {
            resources.add(name, object, value, 0).is_shared = true;
        }
        let primary = shared.map(|shared| shared[0].2);
        Self {
            cuda,
            own_process: shared.is_none(),
            resources,
            primary,
            captures: Vec::new(),
            pageable: Vec::new(),
        }
    }

    /// Takes a step on the calling thread. A query is repeated for up to `timeout`, so that
    /// not-ready means blocked, and not merely slow.
    pub(super) fn take(&mut self, step: &Step, timeout: Duration) -> String {
        let mut slots = [0_u64; 11];
        let Some(operands) = self.operands(step, &mut slots) else {
            return SKIPPED.into();
        };
        let queue = self.queue(step, &operands);
        if !self.allows(step, &operands, queue) {
            return SKIPPED.into();
        }
        if !step.call.is_drivers() {
            return self.take_own(step, &operands);
        }
        // The driver treats a wait for a finished event otherwise, so let it finish if it can.
        if step.call.name.starts_with("cuStreamWaitEvent") && gate::is_closed() {
            std::thread::sleep(SETTLING);
        }
        let start = Instant::now();
        let mut status = self.call(step, &operands);
        while status == NOT_READY && start.elapsed() < timeout {
            std::thread::sleep(Duration::from_micros(200));
            status = self.call(step, &operands);
        }
        // The driver sets these flags by itself: one that keeps local memory, and "portable".
        slots[0] &= match step.call.name {
            "cuCtxGetFlags" => !16,
            "cuMemHostGetFlags" => !1,
            _ => !0,
        };
        let mut answer = self.cuda.status_name(status);
        if status == SUCCESS {
            for ((operand, argument), slot) in operands.iter().zip(&step.arguments).zip(slots) {
                let shown = match (operand.param, argument) {
                    (Param::Out, Argument::Slot) | (Param::Swapped(..), _) => {
                        Some(self.resources.show(slot))
                    }
                    (Param::Makes(object), Argument::Name(name, _)) => {
                        self.adopt(name, object, slot, &operands, queue)
                    }
                    _ => None,
                };
                answer.extend(shown.map(|shown| format!(" {shown}")));
            }
            self.note_success(step, &operands, queue);
        }
        answer
    }

    /// None if the step names something that was never made.
    fn operands(&self, step: &Step, slots: &mut [u64]) -> Option<Vec<Operand>> {
        let resolve = |((param, argument), slot): ((Param, &Argument), &mut u64)| {
            let (value, resource) = match (param, argument) {
                (_, Argument::Null) => (0, None),
                (Param::Makes(_), _) | (_, Argument::Slot) => (out(slot), None),
                (Param::Swapped(..), Argument::Number(number)) => {
                    *slot = *number as u32 as u64;
                    (out(slot), None)
                }
                (_, Argument::Number(number)) => (*number as u64, None),
                (_, Argument::Name(name, offset)) => {
                    let index = self.resources.find(name)?;
                    (self.resources.all[index].value + offset, Some(index))
                }
            };
            Some(Operand {
                param,
                value,
                resource,
            })
        };
        step.pairs().zip(slots).map(resolve).collect()
    }

    /// Where the step's work would go.
    fn queue(&self, step: &Step, operands: &[Operand]) -> Option<Queue> {
        let is_stream = |o: &&Operand| {
            matches!(
                o.param,
                Param::Uses(Object::Stream) | Param::Ends(Object::Stream)
            )
        };
        let named = match operands.iter().find(is_stream) {
            Some(operand) => operand.resource,
            None if step.call.group == Group::Move => None,
            None => return None,
        };
        let per_thread = step.call.name.ends_with("_ptsz") || step.call.name.ends_with("_ptds");
        let stream = named.unwrap_or(if per_thread {
            Self::PER_THREAD
        } else {
            Self::LEGACY
        });
        let resource =
            Some(&self.resources.all[stream]).filter(|t| t.alive && t.object == Object::Stream)?;
        let may_capture = stream != Self::LEGACY && !self.captures.is_empty();
        Some(Queue {
            context: if resource.is_shared {
                self.cuda.current()
            } else {
                resource.context
            },
            stream,
            thread: (stream == Self::PER_THREAD).then_some(step.thread),
            capture: may_capture
                .then(|| self.cuda.capture_of(resource.value))
                .flatten(),
        })
    }

    fn call(&self, step: &Step, operands: &[Operand]) -> u32 {
        let mut written = operands.iter().map(|operand| operand.value);
        let value = |param: &Param| match param {
            Param::Implied(Constant::Value(value)) => *value,
            Param::Implied(Constant::Bytes(bytes)) => bytes.as_ptr() as u64,
            Param::Implied(Constant::PoolProperties) => POOL_PROPERTIES.as_ptr() as u64,
            Param::Implied(Constant::HostFunction) => gate::host_function as *const () as u64,
            Param::Implied(Constant::Callback) => gate::callback as *const () as u64,
            Param::Implied(Constant::GateTicket) => gate::ticket(),
            _ => written.next().expect("a step has all its arguments"),
        };
        let mut values: Vec<_> = step.call.params.iter().map(value).collect();
        let mut packed = [0_u64; 16];
        match (step.call.name, &values[..]) {
            // A `CUDA_MEMCPY2D` between unified addresses.
            (
                "cuMemcpy2D_v2" | "cuMemcpy2DAsync_v2",
                &[to, from, pitch, width, rows, ref stream @ ..],
            ) => {
                const UNIFIED: u64 = 4;
                packed = [
                    0, 0, UNIFIED, 0, from, 0, pitch, 0, 0, UNIFIED, 0, to, 0, pitch, width, rows,
                ];
                values = [&[out(&mut packed)], stream].concat();
            }
            // A list of one attribute, and a list of one place for it.
            ("cuPointerGetAttributes", &[slot, attribute, address]) => {
                packed[..2].copy_from_slice(&[attribute, slot]);
                let places = if slot == 0 { 0 } else { out(&mut packed[1]) };
                values = vec![1, out(&mut packed[0]), places, address];
            }
            _ => {}
        }
        // SAFETY: the guard has allowed the step, and slots and `packed` outlive the call.
        unsafe { self.cuda.call(step.call.name, &values) }
    }

    fn take_own(&mut self, step: &Step, operands: &[Operand]) -> String {
        match (step.call.name, step.arguments.first(), operands) {
            ("malloc", Some(Argument::Name(name, _)), _) => {
                let mut page = Box::new(Page(std::array::from_fn(|index| index as u8)));
                self.resources
                    .add(
                        name,
                        Object::Memory(Space::Pageable),
                        page.0.as_mut_ptr() as u64,
                        0,
                    )
                    .is_determinate = true;
                self.pageable.push(page);
            }
            (
                "poke",
                _,
                [
                    Operand {
                        value,
                        resource: Some(index),
                        ..
                    },
                    byte,
                ],
            ) => {
                // SAFETY: the guard saw a live, idle buffer that the host can reach.
                unsafe { (*value as *mut u8).write_bytes(byte.value as u8, BUFFER as usize) };
                self.resources.all[*index].is_determinate = true;
            }
            ("look", _, [buffer]) => {
                // SAFETY: as above.
                let bytes = unsafe { (buffer.value as *const [u8; BUFFER as usize]).read() };
                let fnv =
                    |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
                return format!("ok {:08x}", bytes.iter().fold(0x811c_9dc5, fnv));
            }
            _ => gate::release(),
        }
        "ok".into()
    }

    /// Names what a call made. Says so if it is null, or has a name already.
    fn adopt(
        &mut self,
        name: &str,
        object: Object,
        value: u64,
        operands: &[Operand],
        queue: Option<Queue>,
    ) -> Option<String> {
        if value == 0 {
            return Some("null".into());
        }
        let revived = object == Object::Context && Some(value) == self.primary;
        let is_buffer = matches!(object, Object::Memory(_));
        let mut known = self.resources.all.iter();
        if let Some(index) = known.rposition(|t| {
            t.object == object && t.value == value && !is_buffer && (t.alive || revived)
        }) {
            self.resources.alias(name, index);
            self.resources.all[index].alive = true;
            return Some(self.resources.all[index].name.clone());
        }
        let is_code = |index: &usize| {
            matches!(
                self.resources.all[*index].object,
                Object::Module | Object::Library | Object::Kernel
            )
        };
        let parent = operands
            .iter()
            .filter_map(|operand| operand.resource)
            .find(is_code);
        let context = match (object, parent.map(|index| &self.resources.all[index])) {
            (Object::Context | Object::Library | Object::Kernel | Object::Pool, _) => 0,
            (_, Some(module)) if module.object == Object::Module => module.context,
            _ => queue.map_or_else(|| self.cuda.current(), |queue| queue.context),
        };
        let resource = self.resources.add(name, object, value, context);
        resource.parent = parent;
        if is_buffer {
            resource.only_in = queue.filter(|queue| queue.capture.is_some());
            resource
                .busy
                .extend(queue.filter(|queue| queue.capture.is_none()));
            self.resources.just_freed = None;
        }
        None
    }

    fn note_success(&mut self, step: &Step, operands: &[Operand], queue: Option<Queue>) {
        let resource = |wanted: fn(Param) -> bool| {
            operands
                .iter()
                .find(|o| wanted(o.param))
                .and_then(|o| o.resource)
        };
        if let Some(index) = resource(|p| matches!(p, Param::Ends(_) | Param::Frees(_))) {
            self.resources.end(index);
            if self.resources.all[index].space().is_some() {
                self.resources.just_freed = queue.is_none().then_some(index);
            }
        }
        if let (Some(queue), Some(to)) = (queue, resource(|p| matches!(p, Param::Writes(_)))) {
            let from = resource(|p| matches!(p, Param::Reads(_)));
            let from_start = operands[0].value == self.resources.all[to].value;
            let whole =
                from_start && span(operands) == BUFFER && !step.call.params.contains(&Param::Rows);
            self.resources.note_write(queue, to, from, whole);
        }
        match (step.call.name, queue) {
            ("cuCtxSynchronize", _) => {
                let context = self.cuda.current();
                self.resources.note_wait(|queue| queue.context == context);
            }
            ("cuStreamSynchronize" | "cuStreamSynchronize_ptsz", Some(waited)) => {
                self.resources.note_wait(|queue| *queue == waited);
            }
            ("cuLaunchHostFunc" | "cuStreamAddCallback", Some(queue)) => {
                gate::close(queue.capture.is_some())
            }
            ("cuStreamBeginCapture_v2", Some(queue)) => self.captures.push((step.thread, queue)),
            ("cuGraphLaunch", Some(queue)) => {
                let indices = 0..self.resources.all.len();
                let used: Vec<_> = indices
                    .filter(|i| !self.resources.all[*i].captured_in.is_empty())
                    .collect();
                self.resources.note_use(queue, &used);
            }
            ("cuDevicePrimaryCtxRetain", _) => {
                let named = step.arguments.first().and_then(|argument| match argument {
                    Argument::Name(name, _) => self.resources.find(name),
                    _ => None,
                });
                self.primary = named
                    .map(|index| self.resources.all[index].value)
                    .or(self.primary);
            }
            ("cuDevicePrimaryCtxRelease_v2" | "cuDevicePrimaryCtxReset_v2", _)
                if !self.cuda.primary_is_active() =>
            {
                if let Some(index) = self
                    .resources
                    .all
                    .iter()
                    .rposition(|t| Some(t.value) == self.primary)
                {
                    self.resources.end(index);
                }
            }
            _ => {}
        }
    }

    /// Ends the captures that the calling thread began.
    pub(super) fn end_captures(&mut self, thread: usize) {
        for (_, queue) in self.captures.iter().filter(|(owner, _)| *owner == thread) {
            let (stream, mut graph) = (&self.resources.all[queue.stream], 0_u64);
            // SAFETY: the context is shared, the stream is alive, and the graph is just made.
            unsafe {
                self.cuda.call("cuCtxSetCurrent", &[queue.context]);
                if stream.alive
                    && self
                        .cuda
                        .call("cuStreamEndCapture", &[stream.value, out(&mut graph)])
                        == SUCCESS
                {
                    self.cuda.call("cuGraphDestroy", &[graph]);
                }
            }
        }
    }

    /// Frees all that is left. Says whether the shared contexts can serve another program.
    pub(super) fn clean_up(&mut self, shared: SharedHandles) -> bool {
        // SAFETY: every handle is shared or alive, and all work has finished before any is destroyed.
        let call = |name, arguments: &[u64]| unsafe { self.cuda.call(name, arguments) } == SUCCESS;
        let settle = || {
            shared[..2]
                .iter()
                .all(|c| call("cuCtxSetCurrent", &[c.2]) && call("cuCtxSynchronize", &[]))
        };
        if !settle() {
            return false;
        }
        for resource in self
            .resources
            .all
            .iter()
            .rev()
            .filter(|resource| resource.alive && !resource.is_shared)
        {
            let name = match resource.object {
                Object::Context | Object::Function | Object::Kernel => continue,
                Object::Stream => "cuStreamDestroy_v2",
                Object::Event => "cuEventDestroy_v2",
                Object::Module => "cuModuleUnload",
                Object::Library => "cuLibraryUnload",
                Object::Graph => "cuGraphDestroy",
                Object::Executable => "cuGraphExecDestroy",
                Object::Pool => "cuMemPoolDestroy",
                Object::Memory(Space::Pinned) => "cuMemFreeHost",
                Object::Memory(Space::Pageable) => "cuMemHostUnregister",
                Object::Memory(_) => "cuMemFree_v2",
            };
            if resource.context != 0 {
                call("cuCtxSetCurrent", &[resource.context]);
            }
            call(name, &[resource.value]);
        }
        let probe = self.cuda.get("cuMemAlloc_v2", &[BUFFER]);
        probe.is_ok_and(|address| call("cuMemFree_v2", &[address])) && settle()
    }
}
