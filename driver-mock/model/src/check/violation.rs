//! What the checker reports: plain data, which the caller turns into findings.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Something wrong, with its evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Violation {
    /// Two accesses to the same bytes that nothing orders.
    Race(Box<Race>),
    /// Anything that the ledger found.
    Misuse(Box<Misuse>),
}

impl Violation {
    /// The call that brought it to light.
    pub fn call(&self) -> &CallSite {
        match self {
            Violation::Race(race) => &race.second.call,
            Violation::Misuse(misuse) => &misuse.call,
        }
    }

    /// Makes a race or an illegal address a possible one.
    pub fn make_only_possible(&mut self) {
        match self {
            Violation::Race(race) => race.may_be_ordered = true,
            Violation::Misuse(misuse) if misuse.kind == MisuseKind::IllegalAddress => {
                misuse.kind = MisuseKind::PossibleIllegalAddress;
            }
            Violation::Misuse(_) => {}
        }
    }

    /// Every call in the evidence, starting with [`Violation::call`].
    pub fn calls_mut(&mut self) -> Vec<&mut CallSite> {
        let (mut calls, object) = match self {
            Violation::Race(race) => {
                let mut calls = vec![&mut race.second.call, &mut race.first.call];
                let nodes = [&mut race.second.node, &mut race.first.node];
                calls.extend(nodes.into_iter().flatten().map(Arc::make_mut));
                (calls, Some(&mut race.allocation))
            }
            Violation::Misuse(misuse) => {
                let calls = [&mut misuse.call].into_iter().chain(&mut misuse.began);
                (calls.collect(), misuse.object.as_mut())
            }
        };
        if let Some(Object { made, ended, .. }) = object {
            calls.push(made);
            calls.extend(ended);
        }
        calls
    }
}

/// Two accesses to the same bytes, one of them a write, that nothing orders.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Race {
    /// The access that was asked for first.
    pub first: Access,
    /// The access that should have waited for it.
    pub second: Access,
    /// The bytes that both touch, as offsets into the allocation.
    pub bytes: Range<u64>,
    /// The memory that they touch.
    pub allocation: Object,
    /// What was queued and waited for around the two accesses, oldest first.
    pub history: Vec<HistoryEntry>,
    /// Whether a host function, a flag in memory or a call that is not modelled, may order them.
    #[serde(default)]
    pub may_be_ordered: bool,
}

impl Race {
    /// False if it rests on what a kernel's PTX may do, or on what a flag does not order.
    pub fn is_certain(&self) -> bool {
        self.first.certain && self.second.certain && !self.may_be_ordered
    }
}

/// One side of a race.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Access {
    /// For a node of a graph that was not captured, the call that added it.
    #[serde(default)]
    pub node: Option<Arc<CallSite>>,
    /// The [`HistoryEntry`] at which it was queued.
    pub number: u64,
    /// The call that queued it.
    pub call: CallSite,
    /// Its stream, or `None` for the host.
    pub stream: Option<Name>,
    /// What it does to the bytes.
    pub action: Action,
    /// False if it was worked out from PTX, or is to elements whose indices are not known.
    pub certain: bool,
    /// The kernel's name, for a launch.
    pub kernel: Option<Arc<str>>,
    /// The tensor, if a library's hook has named it.
    pub operand: Option<Arc<Operand>>,
    #[serde(default)]
    pub(super) has_gaps: bool,
    /// Flags may order it after the accesses whose numbers are below this.
    #[serde(skip)]
    pub(super) may_follow: u64,
}

/// A tensor that an operator reads or writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operand {
    /// The operator.
    pub operator: Arc<Operator>,
    /// The type of its elements, such as `float32`.
    pub dtype: String,
    /// Its size in each dimension.
    pub shape: Vec<u64>,
    /// Views share this number. A tensor that takes over the memory of a freed one has another.
    pub storage: u64,
    /// From the first address that the operator may access to the last.
    pub span: Range<u64>,
}

/// One call of a tensor library's operator.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operator {
    /// Its name, such as `aten::add`.
    pub name: String,
    /// The step of a backward pass that it is part of.
    #[serde(default)]
    pub backward: Option<String>,
    /// The frames that say most about who called it, innermost first.
    pub stack: Vec<Frame>,
}

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    /// Reads them.
    Read,
    /// Reads them during the call, as a small copy from pinned memory may.
    ReadEarly,
    /// Writes them, and may read them too.
    Write,
    /// Changes them with an atomic operation, or a volatile, relaxed or release store.
    Atomic,
    /// Reads them as a flag: with an atomic operation, or a volatile, relaxed or acquire load.
    Poll,
    /// Allocates them in stream order.
    Allocate,
    /// Frees them.
    Free,
    /// Hands them to a new owner, in a library's own pool.
    Reuse,
    /// The host wrote them at some time before this call, which noticed the difference.
    Change,
}

impl Action {
    pub(crate) fn writes(self) -> bool {
        !matches!(self, Action::Read | Action::ReadEarly | Action::Poll)
    }

    /// Given that one of the two writes, and that nothing orders them.
    pub(super) fn races_with(self, other: Action) -> bool {
        use Action::{Atomic, Poll, Write};
        !matches!(
            (self, other),
            (Atomic | Poll, Atomic | Poll) | (Poll, Write) | (Write, Poll)
        )
    }
}

/// One entry in the history of a race.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// Counts up through the run, in the order of the calls.
    pub number: u64,
    /// Its stream, or `None` for the host.
    pub stream: Option<Name>,
    /// The name of the call.
    pub call: Cow<'static, str>,
    /// The number of the entry that it waits for, if it is a wait.
    pub waits_for: Option<u64>,
}

/// A misused lifetime, or something left behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Misuse {
    /// What went wrong.
    pub kind: MisuseKind,
    /// The call at fault. For what was left behind, the call that made it.
    pub call: CallSite,
    /// The object that it concerns.
    pub object: Option<Object>,
    /// One line that says what happened.
    pub summary: String,
    /// The kernel that it concerns, as mangled. The summary then follows that name, as a sentence.
    #[serde(default)]
    pub kernel: Option<Arc<str>>,
    /// Where it happened, if that kernel was executed.
    #[serde(default)]
    pub in_kernel: Option<KernelSite>,
    /// The call that began the capture that it concerns.
    #[serde(default)]
    pub began: Option<CallSite>,
}

impl Misuse {
    pub(crate) fn new(
        kind: MisuseKind,
        call: &CallSite,
        object: Option<&Object>,
        summary: String,
    ) -> Self {
        Self {
            kind,
            call: call.clone(),
            object: object.cloned(),
            summary,
            kernel: None,
            in_kernel: None,
            began: None,
        }
    }
}

impl From<Misuse> for Violation {
    fn from(misuse: Misuse) -> Self {
        Self::Misuse(Box::new(misuse))
    }
}

/// One thread of a running kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelSite {
    /// The function that the thread was in, as mangled.
    pub function: String,
    /// The index of its block.
    pub block: [u32; 3],
    /// Its index in that block.
    pub thread: [u32; 3],
    /// The file and line of its source, if the PTX gives them.
    pub source: Option<String>,
}

/// The kinds of [`Misuse`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MisuseKind {
    /// Memory was used after it was freed.
    UseAfterFree,
    /// A kernel was given a pointer to freed memory, and its PTX may use it.
    PossibleUseAfterFree,
    /// A context, stream, event or module was used after it was destroyed.
    UseAfterDestroy,
    /// Something was freed or destroyed twice.
    DoubleFree,
    /// A primary context was released more often than it was retained.
    UnmatchedRelease,
    /// A function or an event was used with a stream of another context.
    WrongContext,
    /// A context was made on a device that did no work.
    IdleContext,
    /// A thread ended with a context that it had pushed still on its stack.
    UnpoppedContext,
    /// Something was never freed or destroyed.
    Leak,
    /// A call returned an error.
    DriverError,
    /// A thread that was capturing queued work on a stream outside the capture.
    UncapturedWork,
    /// A call failed because the process was forked after `cuInit`.
    ForkAfterInit,
    /// A kernel, or the host, accessed memory that it may not.
    IllegalAddress,
    /// A kernel could not end, or did not in the time allowed.
    KernelHung,
    /// A kernel trapped, failed an assertion or ran out of stack.
    KernelFailed,
    /// A kernel was given memory that it may not access, and its PTX may use it.
    PossibleIllegalAddress,
    /// A call failed because its thread has no context.
    NoContext,
    /// A call invalidated a capture.
    BrokenCapture,
    /// The runtime launched a kernel into a stream of another device than the current one.
    CrossDeviceLaunch,
    /// The checker had to forget something that a later finding could have needed.
    Forgotten,
    /// A stream went on without the value that it was waiting for.
    WaitAbandoned,
}

/// One call into the driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallSite {
    /// The function's name, such as `cuMemsetD8Async`.
    pub name: Cow<'static, str>,
    /// The calling thread.
    pub thread: u64,
    /// The caller's own label, such as the number of a step.
    pub tag: u64,
    /// Where it was called from, or 0.
    pub return_address: u64,
    /// The stack, innermost frame first, if it was taken.
    pub stack: Option<Arc<[Frame]>>,
}

impl CallSite {
    /// Its name, or "a call" if the caller gave none.
    pub fn name_or_default(&self) -> &str {
        if self.name.is_empty() {
            "a call"
        } else {
            &self.name
        }
    }
}

/// One frame of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Frame {
    /// A return address.
    Native {
        /// The executable or shared library, or empty if it has not been looked up.
        library: String,
        /// The address in that file's own terms, or in the process if there is no file.
        address: u64,
    },
    /// A line of Python.
    Python {
        /// The function's name.
        function: String,
        /// The source file.
        file: String,
        /// The line in it.
        line: u64,
    },
}

/// Something that the program made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Object {
    /// Which it is.
    pub name: Name,
    /// Its size, if it is memory.
    pub bytes: u64,
    /// The call that made it.
    pub made: CallSite,
    /// The call that freed or destroyed it.
    pub ended: Option<CallSite>,
}

/// Names an object in a way that is the same on every run, as in "stream 2 on gpu0".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Name {
    /// What it is.
    pub what: ObjectKind,
    /// Counts the objects of its sort, from 1, in the order in which they were made.
    pub number: u64,
    /// The ordinal of its device.
    pub device: u64,
    /// Its handle or address.
    pub handle: u64,
}

/// The sorts of object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum ObjectKind {
    Context,
    PrimaryContext,
    Stream,
    LegacyStream,
    /// Each private context has one, so the two have the same number.
    PrivateLegacyStream,
    PerThreadStream,
    GraphBranch,
    Event,
    Module,
    DeviceMemory,
    PinnedMemory,
    ManagedMemory,
    Variable,
    HeapMemory,
    StreamOrderedMemory,
}

impl ObjectKind {
    pub(super) const COUNT: usize = ObjectKind::StreamOrderedMemory as usize + 1;

    /// Whether it is freed rather than destroyed.
    pub fn is_memory(self) -> bool {
        matches!(
            self,
            ObjectKind::DeviceMemory
                | ObjectKind::PinnedMemory
                | ObjectKind::ManagedMemory
                | ObjectKind::Variable
                | ObjectKind::HeapMemory
                | ObjectKind::StreamOrderedMemory
        )
    }

    pub(super) fn noun(self) -> &'static str {
        match self {
            ObjectKind::Context => "context",
            ObjectKind::PrimaryContext => "primary context",
            ObjectKind::Stream => "stream",
            ObjectKind::LegacyStream => "legacy stream",
            ObjectKind::PrivateLegacyStream => "the legacy stream of context",
            ObjectKind::PerThreadStream => "per-thread stream",
            ObjectKind::GraphBranch => "graph branch",
            ObjectKind::Event => "event",
            ObjectKind::Module => "module",
            ObjectKind::DeviceMemory => "device allocation",
            ObjectKind::PinnedMemory => "pinned allocation",
            ObjectKind::ManagedMemory => "managed allocation",
            ObjectKind::Variable => "module variable",
            ObjectKind::HeapMemory => "device heap allocation",
            ObjectKind::StreamOrderedMemory => "stream-ordered allocation",
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Name {
            what,
            number,
            device,
            ..
        } = *self;
        match what {
            ObjectKind::PrimaryContext | ObjectKind::LegacyStream => {
                write!(f, "the {} of gpu{device}", what.noun())
            }
            ObjectKind::PinnedMemory => write!(f, "{} {number}", what.noun()),
            _ => write!(f, "{} {number} on gpu{device}", what.noun()),
        }
    }
}
