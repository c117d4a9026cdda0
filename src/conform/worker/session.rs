//! Takes the steps of one program.

use std::time::{Duration, Instant};

use super::arguments::{self, Operand, Results, UNTOUCHED};
use super::guard::span;
use super::library::{Cuda, NOT_READY, SUCCESS};
use super::resources::{Queue, Resources};
use super::{gate, registration};
use crate::conform::calls::{BUFFER, Group, Object, Param, Space};
use crate::conform::step::{Argument, SKIPPED, Step, may_trap};

/// The contexts and the pool that the programs of one process share.
pub(super) type SharedHandles = [(&'static str, Object, u64); 3];

/// Long enough for a GPU that two contexts share to finish what no host function blocks.
const SETTLING: Duration = Duration::from_millis(5);

/// The true size of a pageable buffer.
pub(super) const PAGE: usize = 4096;

#[repr(align(4096))]
struct Page([u8; PAGE]);

/// How far a program has come with the kernel that fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trap {
    /// It has none.
    Never,
    ToCome,
    /// By this thread. Until a wait has reported it, any call might.
    Launched(usize, Queue),
    Reported,
}

pub(super) struct Session {
    pub cuda: &'static Cuda,
    pub trap: Trap,
    pub own_process: bool,
    /// Whether any step has reached CUDA.
    pub has_called: bool,
    pub resources: Resources,
    pub primary: Option<u64>,
    /// Every capture that was begun, with its thread.
    pub captures: Vec<(usize, Queue)>,
    /// Boxed, as the driver keeps their addresses.
    pageable: Vec<Box<Page>>,
}

impl Session {
    pub(super) const LEGACY: usize = 0;
    const PER_THREAD: usize = 1;

    pub(super) fn new(
        cuda: &'static Cuda,
        shared: Option<SharedHandles>,
        program: &[Step],
    ) -> Self {
        let mut resources = Resources::default();
        let defaults = [
            ("legacy", Object::Stream, 1),
            ("per-thread", Object::Stream, 2),
        ];
        for (name, object, value) in defaults.into_iter().chain(shared.into_iter().flatten()) {
            resources.add(name, object, value, 0).is_shared = true;
        }
        for (name, object, value) in registration::symbols() {
            resources
                .add(&name.to_string_lossy(), object, value, 0)
                .is_shared = shared.is_some();
        }
        let primary = shared.map(|shared| shared[0].2);
        Self {
            cuda,
            trap: if may_trap(program) {
                Trap::ToCome
            } else {
                Trap::Never
            },
            own_process: shared.is_none(),
            has_called: false,
            resources,
            primary,
            captures: Vec::new(),
            pageable: Vec::new(),
        }
    }

    /// Takes a step on the calling thread. A query is repeated for up to `timeout`, so that
    /// not-ready means blocked, and not merely slow.
    pub(super) fn take(&mut self, step: &Step, timeout: Duration) -> String {
        let mut results = Results::EMPTY;
        let Some(operands) = arguments::operands(step, &self.resources, &mut results) else {
            return SKIPPED.into();
        };
        let mut queue = self.queue(step, &operands);
        if !self.allows(step, &operands, queue) {
            return SKIPPED.into();
        }
        if step.call.api().is_none() {
            return self.take_own(step, &operands);
        }
        self.has_called = true;
        // The driver treats a wait for a finished event otherwise, so let it finish if it can.
        if step.call.like == "cuStreamWaitEvent" && gate::is_closed() {
            std::thread::sleep(SETTLING);
        }
        let start = Instant::now();
        let mut status = self.call(step, &operands);
        while status == NOT_READY && start.elapsed() < timeout {
            std::thread::sleep(Duration::from_micros(200));
            status = self.call(step, &operands);
        }
        // The driver sets these flags by itself: one that keeps local memory, and "portable".
        results.slots[0] &= match step.call.like {
            "cuCtxGetFlags" => !16,
            "cuMemHostGetFlags" => !1,
            _ => !0,
        };
        if step.call.is_runtimes() {
            // The runtime may have bound a context for it.
            self.find_primary();
            // It may also have loaded code, whose variable takes an address.
            if self.own_process || matches!(step.call.group, Group::Code | Group::Launch) {
                self.resources.just_freed = None;
            }
            queue = queue.map(|queue| match queue.context {
                0 => Queue {
                    context: self.cuda.current(),
                    ..queue
                },
                _ => queue,
            });
        }
        let mut answer = self.cuda.status_name(step.call.name, status);
        for ((operand, argument), slot) in operands.iter().zip(&step.arguments).zip(results.slots) {
            let shown = match (operand.param, argument) {
                (Param::Makes(Object::Memory(_)), Argument::Name(..)) if status != SUCCESS => {
                    (step.call.is_runtimes() && slot == 0).then(|| "null".into())
                }
                _ if status != SUCCESS => None,
                (Param::Out, Argument::Slot) | (Param::Swapped(..), _) => {
                    Some(self.resources.show(slot))
                }
                (Param::Fields(fields @ [_, ..]), Argument::Slot) => {
                    let show = |&(offset, size)| self.resources.show(results.field(offset, size));
                    Some(Vec::from_iter(fields.iter().map(show)).join(" "))
                }
                (Param::Makes(_), _) if slot == UNTOUCHED => Some("untouched".into()),
                (Param::Makes(object), Argument::Name(name, _)) => {
                    self.adopt(name, object, slot, &operands, queue)
                }
                _ => None,
            };
            answer.extend(shown.map(|shown| format!(" {shown}")));
        }
        if let Trap::Launched(..) = self.trap {
            self.trap = Trap::Reported;
        }
        // After a kernel has failed, an error need not mean that the object is still there.
        if status == SUCCESS || self.trap == Trap::Reported {
            self.note_ends(step, &operands, queue);
        }
        if status == SUCCESS {
            self.note_success(step, &operands, queue);
        }
        answer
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
        let mut packed = [0; _];
        let values = arguments::for_c(step, operands, &mut packed);
        // SAFETY: the guard has allowed the step, and its results and `packed` outlive the call.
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
            ("visible_devices", Some(Argument::Text(list)), _) => {
                // SAFETY: the guard saw that CUDA has not started, and our other threads are waiting.
                unsafe { std::env::set_var("CUDA_VISIBLE_DEVICES", &*list.to_string_lossy()) };
            }
            ("release", ..) => gate::release(),
            _ => {}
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

    /// The runtime starts the primary context unasked. It is the one that no step has made.
    fn find_primary(&mut self) {
        if !self.own_process || !self.cuda.primary_is_active() {
            return;
        }
        let (current, all) = (self.cuda.current(), &mut self.resources.all);
        let index_of = |value| {
            all.iter()
                .rposition(|it| it.object == Object::Context && it.value == value)
        };
        match self.primary.and_then(index_of) {
            Some(index) => all[index].alive = true,
            None if current != 0 && index_of(current).is_none() => {
                self.resources.add("primary", Object::Context, current, 0);
                self.primary = Some(current);
            }
            None => {}
        }
    }

    fn note_ends(&mut self, step: &Step, operands: &[Operand], queue: Option<Queue>) {
        let ends = |it: &&Operand| matches!(it.param, Param::Ends(_) | Param::Frees(_));
        if let Some(index) = operands.iter().find(ends).and_then(|it| it.resource) {
            self.resources.end(index);
            if self.resources.all[index].space().is_some() {
                self.resources.just_freed = queue.is_none().then_some(index);
            }
        }
        let may_end_primary = matches!(
            step.call.like,
            "cuDevicePrimaryCtxRelease_v2" | "cuDevicePrimaryCtxReset_v2"
        );
        if may_end_primary && (self.trap == Trap::Reported || !self.cuda.primary_is_active()) {
            let mut all = self.resources.all.iter();
            if let Some(index) = all.rposition(|it| Some(it.value) == self.primary) {
                self.resources.end(index);
            }
        }
    }

    fn note_success(&mut self, step: &Step, operands: &[Operand], queue: Option<Queue>) {
        let resource = |wanted: fn(Param) -> bool| {
            operands
                .iter()
                .find(|o| wanted(o.param))
                .and_then(|o| o.resource)
        };
        if let (Some(queue), Some(to)) = (queue, resource(|p| matches!(p, Param::Writes(_)))) {
            let from = resource(|p| matches!(p, Param::Reads(_)));
            let from_start = operands[0].value == self.resources.all[to].value;
            let whole = from_start && span(operands) == BUFFER && !step.call.params.contains(&Param::Rows)
                // Each context has its own copy of a variable.
                && self.resources.all[to].space().is_some();
            self.resources.note_write(queue, to, from, whole);
        }
        match (step.call.like, queue) {
            (_, Some(queue)) if step.names_trap() => self.trap = Trap::Launched(step.thread, queue),
            (_, Some(queue)) if step.call.group == Group::Managed => {
                self.resources
                    .note_use(queue, resource(|p| p == Param::About).as_slice());
            }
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
            _ => {}
        }
    }
}
