//! Feeds the checker, and lets callers declare what the driver cannot see.

use std::sync::Arc;

use super::graph::KernelNode;
use super::memory::{DEVICE_ADDRESSES, Purpose};
use super::queue::{After, OpId, Work};
use super::stream::{StreamIndex, StreamKind};
use super::{Allocation, Fill, MemoryKind, Model, Result, Status, Stream, ThreadId, Transfer};
use crate::check::{
    Action, CallSite, MemoryAccess, ObjectKind, Operand, Queued, Source, Violation,
};
use crate::operator::Effect;

const LARGEST_EARLY_READ: u64 = 24 << 10;

/// How many launches there were of each sort, by what is known of their accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelCounts {
    /// The caller declared them.
    pub declared: u64,
    /// They were worked out from PTX.
    pub inferred: u64,
    /// Nothing is known, so the launch was not checked for races.
    pub unknown: u64,
    /// The kernel ran to its end, or until it failed.
    pub executed: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Knowledge {
    Executed,
    Declared,
    Inferred,
    Unknown,
}

/// What the checker needs of a launch. A graph keeps it, even past the kernel's module.
#[derive(Clone)]
pub(crate) struct Launched {
    /// None for an operator, which its operands name.
    pub name: Option<Arc<str>>,
    pub accesses: Vec<MemoryAccess>,
    pub knowledge: Knowledge,
    pub effect: Effect,
    /// Only a graph's kernels have this.
    pub node: Option<Arc<KernelNode>>,
}

/// The source and the target of a copy, if an operator made it.
pub(crate) type CopyOperands = [Option<Arc<Operand>>; 2];

impl Launched {
    pub(super) fn of_operator(accesses: Vec<MemoryAccess>, effect: Effect) -> Self {
        Launched {
            name: None,
            accesses,
            knowledge: Knowledge::Declared,
            effect,
            node: None,
        }
    }
}

fn sources(after: &[After]) -> impl Iterator<Item = Source> {
    after.iter().filter_map(|after| match *after {
        After::Stream(stream) => Some(Source::Stream(stream.0)),
        After::Event(event) => Some(Source::Saved(event.0)),
        After::Launch(executable) => Some(Source::Saved(executable.0)),
        After::Saved(op) => Some(Source::Saved(place_key(op))),
        After::Op(_) => None,
    })
}

pub(crate) fn ends(copy: &Transfer, [from, to]: &CopyOperands) -> [MemoryAccess; 2] {
    let ends = [
        (Action::Read, copy.from, from),
        (Action::Write, copy.to, to),
    ];
    ends.map(|(action, place, operand)| MemoryAccess {
        operand: operand.clone(),
        ..MemoryAccess::new(action, place.address, copy.width)
            .with_rows([(place.pitch, copy.height), (place.slice_pitch, copy.depth)])
    })
}

pub(crate) fn filled(fill: &Fill) -> MemoryAccess {
    MemoryAccess::new(Action::Write, fill.to.address, fill.width)
        .with_rows([(fill.to.pitch, fill.height)])
}

/// A key for the checker's saved clocks that no handle can equal.
fn key_of(op: OpId) -> u64 {
    op.0 | 1 << 63
}

/// The same, apart from a host function's own.
fn place_key(op: OpId) -> u64 {
    op.0 | 1 << 62
}

impl Model {
    /// Lets later work follow just what `stream` has so far, until [`forget_place`](Self::forget_place).
    pub(crate) fn save_place(&mut self, stream: StreamIndex) -> OpId {
        let op = self.streams[stream].tail;
        self.checker.save(place_key(op), stream.0);
        op
    }

    pub(crate) fn forget_place(&mut self, op: OpId) {
        self.checker.forget_saved(place_key(op));
    }

    /// Someone may learn that this is done, and tell the host in a way that is not seen.
    pub(crate) fn may_become_known(&mut self, done: After) {
        sources(&[done]).for_each(|source| self.checker.may_become_known(source));
    }

    /// Describes the call that is about to be made, for the evidence of violations. Each field
    /// keeps its value until it is changed. [`Machine`](crate::Machine) sets the thread.
    pub fn call_mut(&mut self) -> &mut CallSite {
        &mut self.checker.ledger.call
    }

    /// The violations since this was last asked, oldest first.
    pub fn take_violations(&mut self) -> Vec<Violation> {
        self.checker.ledger.take_violations()
    }

    /// Reports what a run leaves behind: leaks, idle contexts, `thread`'s open pushes, and pinned
    /// memory that changed under a copy that nobody waited for.
    pub fn finish_run(&mut self, thread: ThreadId) {
        *self.call_mut() = CallSite {
            name: "exit".into(),
            thread: thread.0,
            ..CallSite::default()
        };
        // Registered memory is the program's, which may have freed or reused it on its way out.
        let is_ours = |address| {
            let block = self.memory.block(address);
            block.is_some_and(|block| block.allocation.kind == MemoryKind::Pinned)
        };
        self.checker.unwatch_where(is_ours);
        self.checker.give_up_on_kernels();
        self.checker.ledger.thread_ended(thread.0);
        self.checker.ledger.finish();
    }

    /// From now on, nothing counts as leaked.
    pub fn ignore_leaks(&mut self) {
        self.checker.ledger.hides_leaks = true;
    }

    /// The launches so far, by what is known of their accesses.
    pub fn kernel_counts(&self) -> KernelCounts {
        KernelCounts {
            unknown: self.kernel_counts.unknown + self.checker.kernels_given_up(),
            ..self.kernel_counts
        }
    }

    /// Declares that the next kernel that `thread` launches reads these bytes. A launch with any
    /// declaration is taken to touch nothing else.
    pub fn declare_kernel_read(&mut self, thread: ThreadId, address: u64, bytes: u64) {
        self.declare(thread, MemoryAccess::new(Action::Read, address, bytes));
    }

    /// Declares that the next kernel that `thread` launches writes these bytes, and may read them.
    pub fn declare_kernel_write(&mut self, thread: ThreadId, address: u64, bytes: u64) {
        self.declare(thread, MemoryAccess::new(Action::Write, address, bytes));
    }

    /// A launch uses up what `thread` has declared, even if it fails.
    pub(crate) fn take_declared(&mut self, thread: ThreadId) -> Option<Vec<MemoryAccess>> {
        self.threads.get_mut(&thread)?.declared.take()
    }

    fn declare(&mut self, thread: ThreadId, access: MemoryAccess) {
        let declared = self.thread_mut(thread).declared.get_or_insert_default();
        declared.extend(Some(access).filter(|access| !access.addresses.is_empty()));
    }

    /// Declares that a library's own pool hands these bytes to a new owner, for use on `stream`.
    /// All earlier work on them must be ordered before that stream.
    pub fn declare_reuse(
        &mut self,
        thread: ThreadId,
        address: u64,
        bytes: u64,
        stream: Stream,
    ) -> Result<()> {
        let stream = self.find_stream(thread, stream)?;
        if self.streams[stream].capture.is_none() {
            let access = MemoryAccess::new(Action::Reuse, address, bytes);
            self.checker
                .dry_run(stream.0, sources(&self.implied_by(stream)), &access);
        }
        Ok(())
    }

    /// Docs: a synchronous free of pool memory waits for nothing, so its users must be done.
    pub(super) fn check_free_by_host(&mut self, base: u64) {
        self.check_access(None, &MemoryAccess::new(Action::Free, base, u64::MAX), None);
    }

    pub(super) fn check_access(
        &mut self,
        queued: Option<Queued>,
        access: &MemoryAccess,
        kernel: Option<&Arc<str>>,
    ) {
        let address = access.addresses.start;
        let on_device = DEVICE_ADDRESSES.contains(&address);
        self.forget_written_values(access);
        if !on_device && access.certain && access.action != Action::Read {
            self.checker.unwatch(access);
        }
        // Any other host address may have passed to another allocator since it was freed.
        if !self.checker.check(queued, access, kernel)
            && (on_device || self.memory.is_stale_on_host(address))
        {
            self.checker.ledger.stale_address(address, access.certain);
            if on_device && kernel.is_some() {
                self.checker.ledger.may_have_forgotten_free(address);
            }
        }
    }

    /// Tells the checker of work that is being scheduled.
    pub(super) fn check_work(
        &mut self,
        op: OpId,
        stream: StreamIndex,
        work: &Work,
        after: &[After],
    ) -> Option<Queued> {
        match work {
            Work::Marker => self.checker.wait(stream.0, sources(after)),
            Work::Record(event) => self.checker.record(event.0, stream.0, sources(after)),
            _ => {
                let queued = self.checker.queue(stream.0, sources(after))?;
                self.check_accesses(op, stream, work, queued);
                return Some(queued);
            }
        }
        None
    }

    fn check_accesses(&mut self, op: OpId, stream: StreamIndex, work: &Work, queued: Queued) {
        let (place, queued) = (queued, Some(queued));
        match work {
            Work::Fill(fill) => self.check_access(queued, &filled(fill), None),
            Work::Copy(copy, _, operands) => ends(copy, operands)
                .iter()
                .for_each(|end| self.check_access(queued, end, None)),
            Work::Launch(Launched {
                name,
                accesses,
                knowledge,
                ..
            }) => {
                *match knowledge {
                    Knowledge::Executed => {
                        return self.checker.expect_kernel(op.0, place, name.as_ref());
                    }
                    Knowledge::Declared => &mut self.kernel_counts.declared,
                    Knowledge::Inferred => &mut self.kernel_counts.inferred,
                    Knowledge::Unknown => &mut self.kernel_counts.unknown,
                } += 1;
                accesses
                    .iter()
                    .for_each(|access| self.check_access(queued, access, name.as_ref()));
            }
            Work::Allocate(Allocation { base, .. }) => self.check_access(
                queued,
                &MemoryAccess::new(Action::Allocate, *base, u64::MAX),
                None,
            ),
            Work::Free(base) => self.check_access(
                queued,
                &MemoryAccess::new(Action::Free, *base, u64::MAX),
                None,
            ),
            Work::Value(value, _) if value.is_wait() => {
                self.checker.expect_kernel(op.0, place, None)
            }
            // Unlike other writes, it leaves the earlier values on record.
            Work::Value(value, _) => {
                let earlier = std::mem::take(&mut self.written_values);
                self.check_access(queued, &value.access(), None);
                self.written_values = earlier;
            }
            Work::Host(_) => self.checker.queue_host_function(key_of(op), stream.0),
            Work::Marker | Work::Record(_) | Work::StagingCopy(..) | Work::Destructor(_) => {}
        }
    }

    /// Measured: if its own stream is idle, a small asynchronous copy from pinned memory takes its
    /// bytes during the call, ahead of what the legacy stream would make it wait for.
    pub(super) fn check_early_read(
        &mut self,
        stream: StreamIndex,
        copy: &Transfer,
        operands: &CopyOperands,
    ) {
        let state = &self.streams[stream];
        let is_small = copy.bytes() == copy.width && copy.width <= LARGEST_EARLY_READ;
        if is_small && state.kind != StreamKind::NonBlocking && state.capture.is_none() {
            let [mut access, _] = ends(copy, operands);
            access.action = Action::ReadEarly;
            self.checker
                .dry_run_ignoring(stream.0, sources(&self.implied_by(stream)), &access);
        }
    }

    pub(super) fn check_host_function_start(&mut self, op: OpId) {
        self.checker.host_function_starts(op.0, key_of(op));
    }

    /// Whether `awaited` stands for work that the host cannot know to be done.
    pub(super) fn may_be_busy(&self, awaited: &[After]) -> bool {
        self.checker.is_busy(sources(awaited))
    }

    pub(super) fn check_host_wait(&mut self, awaited: &[After]) {
        let unfinished = self.unfinished(awaited.iter().copied());
        let unfinished = unfinished.into_iter().map(|op| op.0).collect();
        self.checker.host_waits(sources(awaited), unfinished);
    }

    /// Gives a stream the name under which violations show it.
    pub(super) fn name_stream(&mut self, stream: StreamIndex, what: ObjectKind) {
        let (context, handle) = (
            self.streams[stream].scope,
            self.streams[stream].handle.map_or(0, |stream| stream.0),
        );
        let (device, ledger) = (
            self.contexts[context].device.0 as u64,
            &mut self.checker.ledger,
        );
        let name = match what {
            ObjectKind::Stream => ledger.made(what, handle, device, context.0, 0),
            _ => ledger.name(what, handle, device),
        };
        self.checker.name_stream(stream.0, name);
    }

    /// Enters an object other than a stream or memory in the ledger.
    pub(super) fn note_made(&mut self, what: ObjectKind, handle: u64, context: super::Context) {
        let owner = if handle == context.0 { 0 } else { context.0 };
        let device = self.contexts[context].device.0 as u64;
        self.checker.ledger.made(what, handle, device, owner, 0);
    }

    pub(super) fn note_allocated(
        &mut self,
        Allocation {
            base,
            size,
            kind,
            context,
            device,
            purpose,
            ..
        }: Allocation,
    ) {
        let what = match kind {
            _ if purpose == Purpose::Variable => ObjectKind::Variable,
            _ if purpose == Purpose::Heap => ObjectKind::HeapMemory,
            MemoryKind::Device | MemoryKind::Mapped => ObjectKind::DeviceMemory,
            MemoryKind::Pooled(_) => ObjectKind::StreamOrderedMemory,
            MemoryKind::Managed => ObjectKind::ManagedMemory,
            MemoryKind::Pinned | MemoryKind::Registered => ObjectKind::PinnedMemory,
        };
        let context = context.map_or(0, |context| context.0);
        self.checker
            .ledger
            .made(what, base, device.0 as u64, context, size);
    }

    pub(super) fn note_freed(&mut self, base: u64) {
        if let Some(block) = self
            .memory
            .blocks
            .get(&base)
            .filter(|block| block.allocation.kind.is_on_host())
        {
            let whole = MemoryAccess::new(Action::Free, base, block.allocation.size);
            self.checker.unprotect(&whole);
            self.checker.unwatch(&whole);
        }
        self.checker.ledger.freed(base);
    }

    /// The error for a handle that names nothing. If it once did, that is a violation.
    pub(super) fn unknown_handle(&self, handle: u64, status: Status) -> Status {
        if self.is_stale_handle(handle) {
            self.checker.ledger.stale_handle(handle);
        }
        status
    }
}
