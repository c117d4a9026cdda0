//! The steps for NPP contexts, routing and ordering, with their text.

use std::fmt::{self, Display, Formatter};

use super::parse::{Parsed, Words};
use super::{Gpu, Mention, Name};

/// The most operations in a plan, and the most buffers and events that one can name.
const MOST_OPS: usize = 32;

/// A step that leaves the thread's context and streams as they were.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Routing {
    /// `npp` or `npp gpu0`: asks for the NPP stream context of the current or the given device.
    Npp(Option<Gpu>),
    /// `route h2d on gpu0`: asks for an operation's stream.
    Route(Box<Op>),
    /// `supply a to ring 0`: gives a communicator its stream.
    Supply {
        /// The stream.
        stream: Name,
        /// The communicator.
        ring: u32,
    },
    /// `wait a for b`.
    Wait {
        /// The stream that waits.
        waiter: Name,
        /// The stream whose work it waits for.
        other: Name,
    },
    /// `plan h2d on gpu0 writes x then compute on gpu0 reads x`: plans the operations, runs them
    /// twice, and waits for them.
    Plan(Vec<Op>),
}

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OpKind {
    /// `compute`.
    Compute,
    /// `h2d`.
    HostToDevice,
    /// `d2h`.
    DeviceToHost,
    /// `all-reduce ring 0`.
    #[non_exhaustive]
    AllReduce {
        /// Its communicator.
        ring: u32,
        /// `in-place`.
        in_place: bool,
        /// `compute-stream`: it stays there.
        on_compute_stream: bool,
    },
}

/// An operation that a [`Router`](crate::subject::Router) is to route. The names of its stream,
/// buffers and events need no declaration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Op {
    /// What it does.
    pub kind: OpKind,
    /// `on gpu0`, or `None` for `on host`.
    pub gpu: Option<Gpu>,
    /// `stream s`.
    pub stream: Option<Name>,
    /// `priority -1`, after its stream's name.
    pub stream_priority: Option<i32>,
    /// `order -1`: of the operations that are ready, the lowest is dispatched first.
    pub scheduling_priority: i32,
    /// The buffers and manual events that it uses.
    pub(crate) uses: Vec<(Verb, Name)>,
}

/// How an operation uses a buffer or a manual event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// `reads x`.
    Reads,
    /// `writes x`.
    Writes,
    /// `records e`.
    Records,
    /// `awaits e`.
    Awaits,
}

impl Verb {
    const ALL: [Self; 4] = [Self::Reads, Self::Writes, Self::Records, Self::Awaits];

    fn word(self) -> &'static str {
        match self {
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::Records => "records",
            Self::Awaits => "awaits",
        }
    }
}

impl Op {
    pub(crate) fn new(kind: OpKind, gpu: Option<Gpu>) -> Self {
        Self {
            kind,
            gpu,
            stream: None,
            stream_priority: None,
            scheduling_priority: 0,
            uses: Vec::new(),
        }
    }

    /// The buffers or events that it uses in this way.
    pub fn names(&self, verb: Verb) -> impl Iterator<Item = Name> {
        let uses = self.uses.iter().filter(move |(how, _)| *how == verb);
        uses.map(|&(_, name)| name)
    }

    /// Itself with one thing taken away, in each way.
    fn simpler(&self) -> Vec<Self> {
        let mut simpler = Vec::new();
        let mut change = |change: &dyn Fn(&mut Self)| {
            let mut changed = self.clone();
            change(&mut changed);
            simpler.extend((changed != *self).then_some(changed));
        };
        change(&|op| op.uses.clear());
        change(&|op| (op.stream, op.stream_priority) = (None, None));
        change(&|op| op.stream_priority = None);
        change(&|op| op.scheduling_priority = 0);
        change(&|op| op.kind = OpKind::Compute);
        for index in 0..self.uses.len() {
            change(&|op| _ = op.uses.remove(index));
        }
        simpler
    }
}

impl Routing {
    /// Runs of each plan: the second shows what the first leaves unordered.
    pub(crate) const RUNS: usize = 2;

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Npp(_) => "npp",
            Self::Route(_) => "route",
            Self::Supply { .. } => "supply",
            Self::Wait { .. } => "wait",
            Self::Plan(_) => "plan",
        }
    }

    /// The operations that the step routes.
    pub(crate) fn ops(&self) -> &[Op] {
        match self {
            Self::Route(op) => std::slice::from_ref(op),
            Self::Plan(ops) => ops,
            _ => &[],
        }
    }

    pub(super) fn visit(&mut self, visitor: &mut impl FnMut(Mention<'_>)) {
        let mut place =
            |gpu: &mut Option<Gpu>| gpu.iter_mut().map(Mention::Gpu).for_each(&mut *visitor);
        match self {
            Self::Npp(gpu) => place(gpu),
            Self::Route(op) => place(&mut op.gpu),
            Self::Plan(ops) => ops.iter_mut().for_each(|op| place(&mut op.gpu)),
            Self::Supply { stream, .. } => visitor(Mention::Name(stream)),
            Self::Wait { waiter, other } => [waiter, other]
                .map(Mention::Name)
                .into_iter()
                .for_each(visitor),
        }
    }

    /// Steps with less in them, for the shrinker.
    pub(crate) fn simpler(&self) -> Vec<Self> {
        let route = |op| Self::Route(Box::new(op));
        let ops = match self {
            Self::Route(op) => return op.simpler().into_iter().map(route).collect(),
            Self::Plan(ops) => ops,
            _ => return Vec::new(),
        };
        let with = |index: usize, op: Option<Op>| {
            let mut ops = ops.clone();
            ops.splice(index..=index, op);
            Self::Plan(ops)
        };
        let shorter = (0..ops.len()).map(|index| match ops.len() {
            1 => route(ops[index].clone()),
            _ => with(index, None),
        });
        let plainer = ops.iter().enumerate().flat_map(|(index, op)| {
            op.simpler()
                .into_iter()
                .map(move |op| with(index, Some(op)))
        });
        shorter.chain(plainer).collect()
    }
}

impl Words<'_> {
    /// What follows `verb`, which is one of the kinds of [`Routing`].
    pub(super) fn routing(&mut self, verb: &str) -> Parsed<Routing> {
        Ok(match verb {
            "npp" => Routing::Npp((!self.at_end()).then(|| self.gpu()).transpose()?),
            "route" => Routing::Route(Box::new(self.op()?)),
            "supply" => {
                let stream = self.name()?;
                self.one_of(&["to"])?;
                let ring = self.ring()?;
                Routing::Supply { stream, ring }
            }
            "wait" => {
                let waiter = self.name()?;
                self.one_of(&["for"])?;
                let other = self.name()?;
                Routing::Wait { waiter, other }
            }
            _ => {
                let mut ops = vec![self.op()?];
                while self.take("then") {
                    if ops.len() == MOST_OPS {
                        return Err(self.error(format!("a plan has at most {MOST_OPS} operations")));
                    }
                    ops.push(self.op()?);
                }
                Routing::Plan(ops)
            }
        })
    }

    fn ring(&mut self) -> Parsed<u32> {
        self.one_of(&["ring"])?;
        self.number("a communicator's number", 0..=1_000)
    }

    fn op(&mut self) -> Parsed<Op> {
        let kind = match self.one_of(&["compute", "h2d", "d2h", "all-reduce"])? {
            "compute" => OpKind::Compute,
            "h2d" => OpKind::HostToDevice,
            "d2h" => OpKind::DeviceToHost,
            _ => OpKind::AllReduce {
                ring: self.ring()?,
                in_place: self.take("in-place"),
                on_compute_stream: self.take("compute-stream"),
            },
        };
        self.one_of(&["on"])?;
        let mut op = Op::new(kind, (!self.take("host")).then(|| self.gpu()).transpose()?);
        while !self.at_end() && !self.is("then") {
            match self.one_of(&[
                "reads", "writes", "records", "awaits", "stream", "order", "then",
            ])? {
                "order" => op.scheduling_priority = self.number("a priority", -100..=100)?,
                "stream" => {
                    op.stream = Some(self.name()?);
                    let priority = self
                        .take("priority")
                        .then(|| self.number("a priority", -100..=100));
                    op.stream_priority = priority.transpose()?;
                }
                _ if op.uses.len() == MOST_OPS => {
                    let cause = format!("an operation names at most {MOST_OPS} buffers and events");
                    return Err(self.error(cause));
                }
                word => {
                    let verb = Verb::ALL.into_iter().find(|verb| verb.word() == word);
                    op.uses.extend(verb.zip(Some(self.name()?)));
                }
            }
        }
        Ok(op)
    }
}

impl Display for Routing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind())?;
        match self {
            Self::Npp(gpu) => gpu.iter().try_for_each(|gpu| write!(f, " {gpu}")),
            Self::Supply { stream, ring } => write!(f, " {stream} to ring {ring}"),
            Self::Wait { waiter, other } => write!(f, " {waiter} for {other}"),
            Self::Route(_) | Self::Plan(_) => {
                let ops: Vec<_> = self.ops().iter().map(Op::to_string).collect();
                write!(f, " {}", ops.join(" then "))
            }
        }
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.kind {
            OpKind::Compute => f.write_str("compute")?,
            OpKind::HostToDevice => f.write_str("h2d")?,
            OpKind::DeviceToHost => f.write_str("d2h")?,
            OpKind::AllReduce {
                ring,
                in_place,
                on_compute_stream,
            } => {
                write!(f, "all-reduce ring {ring}")?;
                f.write_str(if in_place { " in-place" } else { "" })?;
                f.write_str(if on_compute_stream {
                    " compute-stream"
                } else {
                    ""
                })?;
            }
        }
        match self.gpu {
            Some(gpu) => write!(f, " on {gpu}")?,
            None => f.write_str(" on host")?,
        }
        if let Some(stream) = self.stream {
            write!(f, " stream {stream}")?;
        }
        if let Some(priority) = self.stream_priority {
            write!(f, " priority {priority}")?;
        }
        if self.scheduling_priority != 0 {
            write!(f, " order {}", self.scheduling_priority)?;
        }
        let mut uses = self.uses.iter();
        uses.try_for_each(|(verb, name)| write!(f, " {} {name}", verb.word()))
    }
}
