//! What a program is made of.

use super::{Name, Routing};

/// A thread's number, shown as `t0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Thread(pub(crate) u32);

/// A device's number, shown as `gpu0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gpu(pub u32);

/// A context: the usual one of a device, or a named one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// `on gpu0`: the subject's own context there, or the primary one for foreign code.
    Device(Gpu),
    /// `in c`.
    Context(Name),
}

/// What `use`, `with` and `push` make current.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    /// `gpu0`.
    Device(Gpu),
    /// A stream, a context, or for `with` a scope object.
    Named(Name),
    /// `legacy on gpu0`.
    Legacy(Place),
    /// `per-thread on gpu0`.
    PerThread(Place),
}

/// A stream, a context or a scope object to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Object {
    /// `stream a on gpu0`, perhaps with `priority -1` and `blocking`.
    Stream {
        /// Its context.
        place: Place,
        /// Lower is more urgent.
        priority: i32,
        /// Whether it is ordered with the legacy stream.
        blocking: bool,
    },
    /// `context c on gpu0`: a private context.
    Context(Gpu),
    /// `scope s for a`: one object that `with s` enters, any number of times and on any thread.
    Scope(Target),
}

/// A named object, and who makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Declaration {
    /// Its name.
    pub(crate) name: Name,
    /// Whether raw code makes it and the subject adopts it.
    pub(crate) foreign: bool,
    /// Whether it is a green context, which only foreign code makes.
    pub(crate) green: bool,
    /// What it is.
    pub(crate) object: Object,
}

/// How a scope is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Exit {
    /// `end`.
    Normal,
    /// `end by error`.
    Error,
    /// `end by panic`.
    Panic,
}

/// Other code calling the driver, behind the subject's back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Foreign {
    /// `foreign set gpu0`. Foreign code retains a primary context when it first names it.
    Set(Place),
    /// `foreign push gpu0`.
    Push(Place),
    /// `foreign pop`.
    Pop,
    /// `foreign release gpu0`: gives up that retain.
    Release(Gpu),
    /// `foreign visible 2 devices`: sets `CUDA_VISIBLE_DEVICES` to that many, from the first.
    Visible(u32),
}

/// What a step does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// `init gpu0`: the subject's start-up on a device.
    Init(Gpu),
    /// `use a`.
    Use(Target),
    /// `with a`: opens a scope.
    With(Target),
    /// `end`: leaves the innermost `with`.
    End(Exit),
    /// `push a`.
    Push(Target),
    /// `pop`.
    Pop,
    /// `make stream a on gpu0`.
    Make(Declaration),
    /// `drop a`.
    Drop(Name),
    /// `start t1`: spawns that thread from this one. A thread also starts at its first step.
    Start(Thread),
    /// `exit`: this thread ends.
    Exit,
    /// `work`, on the current stream, or `work on a`.
    Work(Option<Name>),
    /// `look`: asks the subject's getters.
    Look,
    /// `count devices`: asks the subject how many there are.
    Count,
    /// `collect t0`: that thread never leaves its open scopes, and this one drops them.
    Collect(Thread),
    /// `call copy x y as z`: one of the subject's own operations.
    Call {
        /// The operation.
        operation: Name,
        /// Objects that earlier calls made.
        arguments: Vec<Name>,
        /// The name for the object that it makes.
        result: Option<Name>,
    },
    /// A raw driver call.
    Foreign(Foreign),
    /// `npp`, `route`, `supply`, `wait` or `plan`.
    Routing(Routing),
}

/// One line of a program. `Display` gives its text, such as `t0: with a`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// The thread that takes it.
    pub(crate) thread: Thread,
    /// What it does.
    pub(crate) action: Action,
    /// `, call 2 fails`: which of the subject's driver calls in this step fails, counted from 1.
    pub(crate) fault: Option<u32>,
    /// `, preempted before call 2`: where it gives way to the step that it overlaps, in rising order.
    pub(crate) preemptions: Vec<Preemption>,
    /// `, capturing a`: the stream that is being captured into a graph during the step.
    pub(crate) capturing: Option<Name>,
}

/// A point in a step, at one of its driver calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Preemption(pub(crate) u32);

impl Preemption {
    pub(crate) fn new(call: u32, is_after: bool) -> Self {
        Self(2 * call - u32::from(!is_after))
    }

    /// Counted from 1.
    pub(crate) fn call(self) -> u32 {
        self.0.div_ceil(2)
    }

    pub(crate) fn is_after(self) -> bool {
        self.0.is_multiple_of(2)
    }
}

/// A place in a program that names a thread, a device or an object.
pub(crate) enum Mention<'a> {
    Thread(&'a mut Thread),
    Gpu(&'a mut Gpu),
    Name(&'a mut Name),
}

impl Action {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Init(_) => "init",
            Self::Use(_) => "use",
            Self::With(_) => "with",
            Self::End(Exit::Normal) => "end",
            Self::End(Exit::Error) => "end by error",
            Self::End(Exit::Panic) => "end by panic",
            Self::Push(_) => "push",
            Self::Pop => "pop",
            Self::Make(made) => match (made.foreign, made.object) {
                (false, Object::Stream { .. }) => "make stream",
                (false, Object::Context(_)) => "make context",
                (true, Object::Stream { .. }) => "make foreign stream",
                (true, Object::Context(_)) if made.green => "make green context",
                (true, Object::Context(_)) => "make foreign context",
                (_, Object::Scope(_)) => "make scope",
            },
            Self::Drop(_) => "drop",
            Self::Start(_) => "start",
            Self::Exit => "exit",
            Self::Work(_) => "work",
            Self::Look => "look",
            Self::Count => "count",
            Self::Collect(_) => "collect",
            Self::Call { .. } => "call",
            Self::Routing(step) => step.kind(),
            Self::Foreign(Foreign::Set(_)) => "foreign set",
            Self::Foreign(Foreign::Push(_)) => "foreign push",
            Self::Foreign(Foreign::Pop) => "foreign pop",
            Self::Foreign(Foreign::Release(_)) => "foreign release",
            Self::Foreign(Foreign::Visible(_)) => "foreign visible",
        }
    }

    /// Whether the step runs the subject's code, in which a driver call can be made to fail.
    pub(crate) fn calls_subject(&self) -> bool {
        !matches!(self, Self::Start(_) | Self::Exit | Self::Foreign(_))
    }

    /// The name that the step brings into being.
    pub(crate) fn makes(&self) -> Option<Name> {
        match self {
            Self::Make(made) => Some(made.name),
            Self::Call { result, .. } => *result,
            _ => None,
        }
    }
}

impl Step {
    /// The kind of step, as reports count it: `use`, `end by panic`, `make stream` and so on.
    pub fn kind(&self) -> &'static str {
        self.action.kind()
    }

    pub(crate) fn new(thread: Thread, action: Action) -> Self {
        Self {
            thread,
            action,
            fault: None,
            preemptions: Vec::new(),
            capturing: None,
        }
    }

    pub(crate) fn visit(&mut self, visitor: &mut impl FnMut(Mention<'_>)) {
        visitor(Mention::Thread(&mut self.thread));
        match &mut self.action {
            Action::Init(gpu) | Action::Foreign(Foreign::Release(gpu)) => {
                visitor(Mention::Gpu(gpu));
            }
            Action::Use(target) | Action::With(target) | Action::Push(target) => {
                target.visit(visitor);
            }
            Action::Make(made) => made.visit(visitor),
            Action::Routing(step) => step.visit(visitor),
            Action::Drop(name) | Action::Work(Some(name)) => visitor(Mention::Name(name)),
            Action::Start(thread) | Action::Collect(thread) => visitor(Mention::Thread(thread)),
            Action::Call {
                arguments, result, ..
            } => {
                let names = arguments.iter_mut().chain(result);
                names.for_each(|name| visitor(Mention::Name(name)));
            }
            Action::Foreign(Foreign::Set(place) | Foreign::Push(place)) => place.visit(visitor),
            Action::End(_)
            | Action::Pop
            | Action::Exit
            | Action::Work(None)
            | Action::Look
            | Action::Count
            | Action::Foreign(Foreign::Pop | Foreign::Visible(_)) => {}
        }
        if let Some(stream) = &mut self.capturing {
            visitor(Mention::Name(stream));
        }
    }
}

impl Declaration {
    pub(crate) fn visit(&mut self, visitor: &mut impl FnMut(Mention<'_>)) {
        visitor(Mention::Name(&mut self.name));
        match &mut self.object {
            Object::Stream { place, .. } => place.visit(visitor),
            Object::Context(gpu) => visitor(Mention::Gpu(gpu)),
            Object::Scope(target) => target.visit(visitor),
        }
    }
}

impl Target {
    fn visit(&mut self, visitor: &mut impl FnMut(Mention<'_>)) {
        match self {
            Self::Device(gpu) => visitor(Mention::Gpu(gpu)),
            Self::Named(name) => visitor(Mention::Name(name)),
            Self::Legacy(place) | Self::PerThread(place) => place.visit(visitor),
        }
    }
}

impl Place {
    fn visit(&mut self, visitor: &mut impl FnMut(Mention<'_>)) {
        match self {
            Self::Device(gpu) => visitor(Mention::Gpu(gpu)),
            Self::Context(name) => visitor(Mention::Name(name)),
        }
    }
}
