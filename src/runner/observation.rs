//! What the driver and the subject showed after one step.

use super::seen::{SeenContext, SeenStream};
use super::timeline::OrderingCall;
use crate::ambient::NppStreamContext;
use crate::driver::StreamOptions;
use crate::finding::Finding;
use crate::program::Gpu;

/// What the subject said of a step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    #[default]
    Done,
    Failed(String),
    Unsupported,
    Panicked(String),
    /// Its process died, after printing this.
    Crashed {
        cause: String,
        printed: String,
    },
    Hung,
    /// The harness's own call failed, so nothing can be concluded.
    Broken(String),
}

/// The stepping thread's context stack.
#[derive(Clone, Debug, Default)]
pub(crate) enum Stack {
    #[default]
    Unseen,
    Top(Option<SeenContext>),
    /// Bottom first.
    Whole(Vec<SeenContext>),
}

/// What a `make` made, as the driver knows it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Made {
    Stream {
        handle: usize,
        /// `None` if the driver has no such stream.
        context: Option<SeenContext>,
        options: Option<StreamOptions>,
    },
    /// `None` if the driver has no such context.
    Context(Option<SeenContext>),
    /// The device that an operation's result says it is on, and the one that holds its memory.
    Memory { claimed: Gpu, actual: Gpu },
}

/// The subject's answers to `look`. The outer `None` is a getter that it lacks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Getters {
    pub(crate) stream: Option<Option<usize>>,
    pub(crate) device: Option<Option<Gpu>>,
    /// The answer to `count`, and the driver's own if it has started.
    pub(crate) count: Option<u32>,
    pub(crate) drivers_count: Option<u32>,
}

/// What came of a step for NPP, routing or ordering.
#[derive(Debug)]
pub(crate) enum Routed {
    Npp {
        given: NppStreamContext,
        /// What the driver says of the device that it names, in the order of its fields.
        attributes: [Option<i32>; 6],
        stream: SeenStream,
    },
    /// An operation's stream, or the host.
    To(Option<SeenStream>),
    /// The calls of a `wait`, between two placeholder launches on its streams.
    Waited(Vec<OrderingCall>),
    /// A plan was made and run.
    Ran {
        calls: Vec<OrderingCall>,
        /// Whether every run succeeded, and so did waiting for them.
        whole: bool,
        wrong_bytes: bool,
    },
}

/// Something that happened in the driver during a step.
#[derive(Clone, Debug)]
pub(crate) enum Effect {
    ContextCreated(SeenContext),
    ContextDestroyed(SeenContext),
    StreamCreated(usize, SeenContext),
    StreamDestroyed(usize),
    /// Work landed on this stream of this context.
    Queued(usize, SeenContext),
    /// One of the subject's own threads queued work, and it is not known where, or for which step.
    QueuedByHelper,
    /// What is wrong whatever the contract says, such as a race.
    Violation(Box<Finding>),
}

impl From<Finding> for Effect {
    fn from(finding: Finding) -> Self {
        Self::Violation(Box::new(finding))
    }
}

/// A driver call that was made to fail.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InjectedFault {
    pub(crate) call: &'static str,
    /// Whether it was to destroy, free or release something.
    pub(crate) is_release: bool,
    /// Whether it was to put back the context that the step found, as far as can be told.
    pub(crate) is_restore: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Observation {
    pub(crate) outcome: Outcome,
    /// `None` if the step had none, or did not get that far.
    pub(crate) fault: Option<InjectedFault>,
    /// How many of the step's preemptions took place.
    pub(crate) preemptions: u32,
    pub(crate) was_captured: bool,
    pub(crate) stack: Stack,
    pub(crate) made: Option<Made>,
    pub(crate) getters: Getters,
    pub(crate) routed: Option<Routed>,
    /// `None` where they cannot be had.
    pub(crate) effects: Option<Vec<Effect>>,
}

impl Observation {
    pub(crate) fn has_error_in_driver(&self) -> bool {
        let mut effects = self.effects.iter().flatten();
        effects.any(|effect| matches!(effect, Effect::Violation(finding) if finding.is_error()))
    }
}

impl From<Outcome> for Observation {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            ..Self::default()
        }
    }
}
