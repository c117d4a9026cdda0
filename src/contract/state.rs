//! The state of one thread, and the names of what it holds.

use std::fmt;

use super::Options;
use super::options::DEFAULT_CONTEXT;
use crate::program::{Gpu, Name, Target, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ContextId {
    Primary(Gpu),
    /// The subject's own private context on a device.
    Own(Gpu),
    Named(Name, Gpu),
    /// One that the program has no name for, with a number that tells it from others.
    Unknown(usize, Gpu),
}

impl ContextId {
    pub(crate) fn gpu(self) -> Gpu {
        let (Self::Primary(gpu) | Self::Own(gpu) | Self::Named(_, gpu) | Self::Unknown(_, gpu)) =
            self;
        gpu
    }
}

impl fmt::Display for ContextId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Primary(gpu) => write!(f, "primary({gpu})"),
            Self::Own(gpu) => write!(f, "own({gpu})"),
            Self::Named(name, _) => write!(f, "{name}"),
            Self::Unknown(_, gpu) => write!(f, "private({gpu})"),
        }
    }
}

/// A stream within a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamId {
    Legacy,
    PerThread,
    Named(Name),
}

impl StreamId {
    pub(crate) fn name(self) -> Option<Name> {
        match self {
            Self::Named(name) => Some(name),
            Self::Legacy | Self::PerThread => None,
        }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Legacy => f.write_str("default"),
            Self::PerThread => f.write_str("per-thread"),
            Self::Named(name) => write!(f, "{name}"),
        }
    }
}

/// A context's current stream on some thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CurrentStream {
    pub(crate) context: ContextId,
    pub(crate) stream: StreamId,
    /// The step that chose it, if one did.
    pub(crate) step: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ObjectKind {
    Stream(ContextId),
    Context(Gpu),
    Scope(Target),
    /// The result of this operation of the subject's.
    MadeBy(Name),
}

/// A named object.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) kind: ObjectKind,
    pub(crate) foreign: bool,
    pub(super) green: bool,
    pub(super) made_by: Option<Thread>,
}

impl Entry {
    pub(super) fn new(kind: ObjectKind, foreign: bool, made_by: Option<Thread>) -> Self {
        Self {
            kind,
            foreign,
            green: false,
            made_by,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScopeKind {
    With,
    Push,
    /// A `with` that failed or was skipped. It only takes up its `end`.
    Refused,
    /// A foreign push. It saves nothing, but must pair up with its pop like a scope.
    Foreign,
}

#[derive(Clone, Debug)]
pub(super) struct Scope {
    pub(super) kind: ScopeKind,
    pub(super) opened_at: usize,
    /// What was entered, if the scope saves anything.
    pub(super) entered: Option<(ContextId, Option<StreamId>)>,
    /// Whether the program holds it as a scope object.
    pub(super) is_object: bool,
    pub(super) saved_stack: Vec<ContextId>,
    pub(super) saved_streams: Vec<CurrentStream>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ThreadState {
    /// What a lazy return has left on the driver's stack, in place of no context.
    pub(crate) leftover: Option<ContextId>,
    pub(super) options: Options,
    /// Bottom first.
    pub(super) stack: Vec<ContextId>,
    /// At most one for each context. The others are on their legacy stream.
    pub(super) streams: Vec<CurrentStream>,
    /// Outermost first.
    pub(super) scopes: Vec<Scope>,
    /// A failed restore may have left entries below the top that nobody can count.
    depth_unknown: bool,
}

impl ThreadState {
    pub(super) fn new(options: Options) -> Self {
        Self {
            options,
            ..Self::default()
        }
    }

    pub(crate) fn top(&self) -> Option<ContextId> {
        self.stack.last().copied()
    }

    /// The context that the library's getters speak of.
    pub(crate) fn current(&self) -> Option<ContextId> {
        self.top()
            .or(self.options.default_device.then_some(DEFAULT_CONTEXT))
    }

    /// How many entries at the bottom of the driver's stack stand for no context at all.
    pub(crate) fn leftovers(&self, mut seen: impl ExactSizeIterator<Item = ContextId>) -> usize {
        usize::from(
            self.options.lazy_return
                && self.stack.is_empty()
                && seen.len() == 1
                && (self.options.by_device || matches!(seen.next(), Some(ContextId::Primary(_)))),
        )
    }

    /// The steps that opened them.
    pub(crate) fn open_scopes(&self) -> impl Iterator<Item = usize> {
        let open = self.scopes.iter().filter(|scope| scope.entered.is_some());
        open.map(|scope| scope.opened_at)
    }

    /// The context under which a context's current stream is kept.
    fn stream_key(&self, context: ContextId) -> ContextId {
        match self.options.by_device {
            true => ContextId::Primary(context.gpu()),
            false => context,
        }
    }

    /// The whole stack, where it must match. Inside a scope a subject may push or set.
    pub(crate) fn whole_stack(&self) -> Option<&[ContextId]> {
        (!self.in_scope() && !self.depth_unknown).then_some(&self.stack)
    }

    pub(crate) fn in_scope(&self) -> bool {
        let mut kinds = self.scope_kinds();
        kinds.any(|kind| matches!(kind, ScopeKind::With | ScopeKind::Push))
    }

    pub(crate) fn is_depth_unknown(&self) -> bool {
        self.depth_unknown
    }

    /// The current stream of the current context.
    pub(crate) fn stream(&self) -> Option<CurrentStream> {
        self.current().map(|context| self.stream_in(context))
    }

    pub(crate) fn stream_in(&self, context: ContextId) -> CurrentStream {
        let context = self.stream_key(context);
        let chosen = self.streams.iter().find(|one| one.context == context);
        chosen.copied().unwrap_or(CurrentStream {
            context,
            stream: StreamId::Legacy,
            step: None,
        })
    }

    /// Innermost first.
    pub(super) fn scope_kinds(&self) -> impl Iterator<Item = ScopeKind> {
        self.scopes.iter().rev().map(|scope| scope.kind)
    }

    /// The innermost scope that is really open.
    pub(super) fn innermost(&self) -> Option<ScopeKind> {
        self.scope_kinds().find(|&kind| kind != ScopeKind::Refused)
    }

    fn position_of(&self, kinds: &[ScopeKind]) -> Option<usize> {
        let mut scopes = self.scopes.iter();
        scopes.rposition(|scope| kinds.contains(&scope.kind))
    }

    /// The scope that an `end` would close, with those inside it.
    pub(super) fn ending(&self) -> &[Scope] {
        let start = self.position_of(&[ScopeKind::With, ScopeKind::Refused]);
        start.map_or(&[], |start| &self.scopes[start..])
    }

    /// The scope that a `pop` would close, with those inside it.
    pub(super) fn popping(&self) -> &[Scope] {
        let start = self.position_of(&[ScopeKind::With, ScopeKind::Push]);
        let start = start.filter(|&start| self.scopes[start].kind == ScopeKind::Push);
        start.map_or(&[], |start| &self.scopes[start..])
    }

    /// Whether an `end` has nothing to run, as its `with` was refused.
    pub(crate) fn ends_refused(&self) -> bool {
        let ending = self.ending().first();
        ending.is_some_and(|scope| scope.kind == ScopeKind::Refused)
    }

    /// The step that opened the scope that an `end`, or else a `pop`, would close.
    pub(crate) fn opened_at(&self, by_end: bool) -> Option<usize> {
        let closing = if by_end {
            self.ending()
        } else {
            self.popping()
        };
        closing.first().map(|scope| scope.opened_at)
    }

    pub(super) fn replace_top(&mut self, context: ContextId) {
        self.stack.pop();
        self.stack.push(context);
    }

    pub(crate) fn set_stream(&mut self, mut chosen: CurrentStream) {
        chosen.context = self.stream_key(chosen.context);
        self.streams.retain(|one| one.context != chosen.context);
        self.streams.push(chosen);
    }

    pub(super) fn open(
        &mut self,
        kind: ScopeKind,
        opened_at: usize,
        entered: Option<(ContextId, Option<StreamId>)>,
    ) -> &mut Scope {
        let saved_stack = entered.map_or_else(Vec::new, |_| self.stack.clone());
        let mut scope = Scope {
            kind,
            opened_at,
            entered,
            is_object: false,
            saved_stack,
            saved_streams: Vec::new(),
        };
        let streams = self.streams.iter().copied();
        scope.saved_streams = streams
            .filter(|chosen| self.restores(&scope, chosen))
            .collect();
        let index = self.scopes.len();
        self.scopes.push(scope);
        &mut self.scopes[index]
    }

    /// Whether a scope puts back the stream of that choice's context.
    fn restores(&self, scope: &Scope, chosen: &CurrentStream) -> bool {
        match scope.entered {
            None => false,
            Some(_) if !self.options.separate_scopes => true,
            Some((_, None)) => false,
            Some((entered, Some(_))) => {
                let found = scope.saved_stack.last().map_or(DEFAULT_CONTEXT, |&top| top);
                [entered, found]
                    .map(|context| self.stream_key(context))
                    .contains(&chosen.context)
            }
        }
    }

    pub(super) fn end(&mut self) {
        self.close(self.position_of(&[ScopeKind::With, ScopeKind::Refused]));
    }

    pub(super) fn pop(&mut self) {
        self.close(self.position_of(&[ScopeKind::Push]));
    }

    fn close(&mut self, position: Option<usize>) {
        let Some(position) = position else { return };
        let scope = self.scopes.remove(position);
        if scope.kind == ScopeKind::With {
            self.scopes.truncate(position);
        }
        let Some((_, stream)) = scope.entered else {
            return;
        };
        let mut streams = std::mem::take(&mut self.streams);
        streams.retain(|chosen| !self.restores(&scope, chosen));
        streams.extend(scope.saved_streams);
        self.streams = streams;
        if stream.is_none() || !self.options.streams_need_their_device {
            self.stack = scope.saved_stack;
        }
    }

    pub(super) fn foreign_push(&mut self, context: ContextId, step: usize) {
        self.open(ScopeKind::Foreign, step, None);
        self.stack.push(context);
    }

    pub(super) fn foreign_pop(&mut self) {
        self.close(self.position_of(&[ScopeKind::Foreign]));
        self.stack.pop();
    }

    /// Takes the driver's word for the whole stack.
    pub(crate) fn adopt_stack(&mut self, stack: Vec<ContextId>) {
        self.depth_unknown = self.in_scope();
        self.stack = stack;
    }

    /// Takes the driver's word for the top, where no more can be seen.
    pub(crate) fn adopt_top(&mut self, top: Option<ContextId>) {
        self.depth_unknown = true;
        match top {
            Some(top) => self.replace_top(top),
            None => self.stack.clear(),
        }
    }
}
