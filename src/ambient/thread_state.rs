//! What one thread, or one future, has made current.
//!
//! It is a stack of entries. A scope is its first entry and all above it, so the usual scope is one
//! push and one pop. Nothing here calls the driver or destroys an object.

use super::instance::InstanceId;
use super::keep_alive::{KeepAlive, LeaseId, Leases};
use super::{Context, Error, Stream};
use crate::driver::{ContextHandle, Device, StreamHandle};

/// Names one scope of one thread, for ever. Odd ones come from `push`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ScopeId(u64);

impl ScopeId {
    const NONE: Self = Self(0);

    #[inline]
    fn is_push(self) -> bool {
        self.0 & 1 == ClosedBy::Pop as u64
    }
}

/// What closes a scope.
#[derive(Clone, Copy)]
pub(super) enum ClosedBy {
    Guard = 0,
    Pop = 1,
}

/// As `==`, which compiles to two comparisons.
#[inline(always)]
pub(super) fn same(a: Option<ContextHandle>, b: Option<ContextHandle>) -> bool {
    a.map_or(0, ContextHandle::raw) == b.map_or(0, ContextHandle::raw)
}

/// A stream or a context that is to be made current.
#[derive(Clone, Copy)]
pub(super) struct Binding<'a> {
    pub(super) context: ContextHandle,
    pub(super) stream: Option<StreamHandle>,
    pub(super) device: Device,
    pub(super) is_non_blocking: bool,
    pub(super) keep_alive: Option<&'a KeepAlive>,
    /// The instance keeps its own contexts alive, so one that is already current needs no lease.
    pub(super) is_own_context: bool,
}

/// What one scope has made current in one context.
struct StackEntry {
    /// The scope that starts here, if one does.
    scope: ScopeId,
    /// The context that the scope's start found.
    found: Option<ContextHandle>,
    /// `None` only for a scope that has bound nothing.
    context: Option<ContextHandle>,
    stream: Option<StreamHandle>,
    device: Device,
    is_non_blocking: bool,
    /// How often the scope has put the context on the driver's stack. Foreign pushes can bury it.
    bound: u32,
    /// On the stream if there is one, as that keeps its context alive too.
    lease: LeaseId,
}

impl StackEntry {
    const NOTHING: Self = Self {
        scope: ScopeId::NONE,
        found: None,
        context: None,
        stream: None,
        device: Device(0),
        is_non_blocking: false,
        bound: 0,
        lease: LeaseId::NONE,
    };
}

/// An open scope, by its place in the stack.
#[derive(Clone, Copy)]
pub(super) struct OpenScope {
    start: usize,
    pub(super) found: Option<ContextHandle>,
}

pub(super) struct ThreadState {
    stack: Vec<StackEntry>,
    newest: ScopeId,
    pub(super) leases: Leases,
}

impl ThreadState {
    pub(super) const NEW: Self = Self {
        stack: Vec::new(),
        newest: ScopeId::NONE,
        leases: Leases::NEW,
    };

    #[inline]
    fn with_stream(&self, context: ContextHandle) -> Option<&StackEntry> {
        let mut newest_first = self.stack.iter().rev();
        newest_first.find(|entry| same(entry.context, Some(context)) && entry.stream.is_some())
    }

    #[inline]
    pub(super) fn stream_handle(&self, context: ContextHandle) -> Option<StreamHandle> {
        self.with_stream(context)?.stream
    }

    /// Also says whether it is non-blocking.
    #[inline]
    pub(super) fn stream_with_flag(&self, context: ContextHandle) -> Option<(StreamHandle, bool)> {
        let entry = self.with_stream(context)?;
        Some((entry.stream?, entry.is_non_blocking))
    }

    #[inline]
    pub(super) fn stream(&mut self, instance: InstanceId, top: ContextHandle) -> Option<Stream> {
        let entry = self.with_stream(top)?;
        let (handle, device, lease) = (entry.stream?, entry.device, entry.lease);
        let is_non_blocking = entry.is_non_blocking;
        let is_borrowed = lease == LeaseId::NONE && handle.is_default();
        Some(Stream {
            instance: if is_borrowed {
                instance.borrowed()
            } else {
                instance
            },
            handle,
            context: top,
            device,
            is_non_blocking,
            keep_alive: self.leases.share(lease),
        })
    }

    pub(super) fn has_stream_on(&self, device: Device) -> bool {
        self.stack
            .iter()
            .any(|entry| entry.device == device && entry.stream.is_some())
    }

    /// The context, if an entry keeps it alive.
    pub(super) fn retained_context(
        &mut self,
        instance: InstanceId,
        handle: ContextHandle,
    ) -> Option<Context> {
        let mut stack = self.stack.iter();
        let entry =
            stack.find(|entry| entry.context == Some(handle) && entry.lease != LeaseId::NONE)?;
        let (device, lease) = (entry.device, entry.lease);
        Some(Context {
            instance,
            handle,
            device,
            keep_alive: Some(self.leases.share_context(lease)?),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stack.is_empty()
    }

    /// Opens a scope, whose context has taken the place of `found`.
    #[inline(always)]
    pub(super) fn open(
        &mut self,
        closed_by: ClosedBy,
        binding: Binding<'_>,
        found: Option<ContextHandle>,
    ) -> ScopeId {
        let switched = !same(found, Some(binding.context));
        let keep_alive = binding
            .keep_alive
            .filter(|_| switched || !binding.is_own_context);
        let lease = self.leases.acquire(keep_alive);
        let scope = self.next_scope(closed_by);
        self.stack.push(StackEntry {
            scope,
            found,
            context: Some(binding.context),
            stream: binding.stream,
            device: binding.device,
            is_non_blocking: binding.is_non_blocking,
            bound: switched.into(),
            lease,
        });
        scope
    }

    /// Opens a scope that binds nothing.
    pub(super) fn open_empty(&mut self, found: Option<ContextHandle>) -> ScopeId {
        let scope = self.next_scope(ClosedBy::Guard);
        self.stack.push(StackEntry {
            scope,
            found,
            ..StackEntry::NOTHING
        });
        scope
    }

    #[inline]
    fn next_scope(&mut self, closed_by: ClosedBy) -> ScopeId {
        self.newest.0 += 2;
        ScopeId(self.newest.0 | closed_by as u64)
    }

    /// Notes a `use`, whose context has taken the place of `found`.
    #[inline(always)]
    pub(super) fn choose(&mut self, binding: Binding<'_>, found: Option<ContextHandle>) {
        let switched = !same(found, Some(binding.context));
        if switched || !binding.is_own_context {
            self.add(binding, switched.into());
        }
        if let Some(index) = found.filter(|_| switched).and_then(|it| self.in_scope(it)) {
            let replaced = &mut self.stack[index];
            replaced.bound = replaced.bound.saturating_sub(1);
            let will_be_restored = same(replaced.found, replaced.context);
            if replaced.bound == 0 && replaced.stream.is_none() && !will_be_restored {
                self.leases
                    .release(std::mem::replace(&mut replaced.lease, LeaseId::NONE));
                if replaced.scope == ScopeId::NONE {
                    self.stack.swap_remove(index);
                }
            }
        }
    }

    /// Adds to the innermost scope's entry for a context.
    #[inline(always)]
    fn add(&mut self, binding: Binding<'_>, bound: u32) {
        let index = self.in_scope(binding.context).unwrap_or_else(|| {
            self.stack.push(StackEntry {
                context: Some(binding.context),
                ..StackEntry::NOTHING
            });
            self.stack.len() - 1
        });
        let entry = &mut self.stack[index];
        entry.bound += bound;
        // The handle may have been that of a context which has since been destroyed.
        entry.device = binding.device;
        if binding.stream.is_some() {
            entry.is_non_blocking = binding.is_non_blocking;
        }
        if binding.stream.is_some() || entry.lease == LeaseId::NONE {
            let lease = self.leases.acquire(binding.keep_alive);
            entry.stream = binding.stream.or(entry.stream);
            self.leases
                .release(std::mem::replace(&mut entry.lease, lease));
        }
    }

    #[inline]
    fn in_scope(&self, context: ContextHandle) -> Option<usize> {
        let mut stack = self.stack.iter();
        let index =
            stack.rposition(|it| same(it.context, Some(context)) || it.scope != ScopeId::NONE)?;
        same(self.stack[index].context, Some(context)).then_some(index)
    }

    #[inline]
    fn open_at(&self, start: usize) -> OpenScope {
        let found = self.stack[start].found;
        OpenScope { start, found }
    }

    /// The scope, unless an outer one has closed it.
    #[inline]
    pub(super) fn find(&self, scope: ScopeId) -> Option<OpenScope> {
        match self.stack.last() {
            Some(last) if last.scope == scope => Some(self.open_at(self.stack.len() - 1)),
            _ => self.find_below(scope).map(|start| self.open_at(start)),
        }
    }

    #[cold]
    fn find_below(&self, scope: ScopeId) -> Option<usize> {
        self.stack.iter().rposition(|entry| entry.scope == scope)
    }

    #[inline]
    pub(super) fn innermost_push(&self) -> Result<OpenScope, Box<Error>> {
        match self.stack.iter().rposition(|it| it.scope != ScopeId::NONE) {
            Some(start) if self.stack[start].scope.is_push() => Ok(self.open_at(start)),
            Some(_) => Err(Error::PopAcrossScope.boxed()),
            None => Err(Error::NothingToPop.boxed()),
        }
    }

    pub(super) fn outermost(&self) -> Option<OpenScope> {
        let start = self.stack.iter().position(|it| it.scope != ScopeId::NONE)?;
        Some(self.open_at(start))
    }

    /// Closes a scope whose context has been restored, and all inside it.
    #[inline(always)]
    pub(super) fn close(&mut self, scope: OpenScope) {
        if self.stack.len() > scope.start + 1 {
            self.close_above(scope.start);
        }
        if let Some(entry) = self.stack.pop() {
            self.leases.release(entry.lease);
        }
    }

    #[cold]
    fn close_above(&mut self, start: usize) {
        for entry in self.stack.drain(start + 1..) {
            self.leases.release(entry.lease);
        }
    }

    /// Closes a scope whose context is still bound: the enclosing scope then keeps it alive.
    #[cold]
    pub(super) fn close_unrestored(&mut self, scope: OpenScope) {
        for entry in self.stack.split_off(scope.start) {
            if let Some(context) = entry.context.filter(|_| entry.bound > 0) {
                let keep_alive = self.leases.share_context(entry.lease);
                let binding = Binding {
                    context,
                    stream: None,
                    device: entry.device,
                    is_non_blocking: false,
                    keep_alive: keep_alive.as_ref(),
                    is_own_context: false,
                };
                self.add(binding, entry.bound);
            }
            self.leases.release(entry.lease);
        }
    }

    /// Lets go of all but the contexts that are still bound.
    pub(super) fn forget_streams(&mut self) {
        self.close_unrestored(OpenScope {
            start: 0,
            found: None,
        });
    }

    /// Trades places with a future's state. Scopes opened later get names that neither has used.
    pub(super) fn swap(&mut self, other: &mut Self) {
        let newest = self.newest.max(other.newest);
        (self.newest, other.newest) = (newest, newest);
        std::mem::swap(self, other);
    }
}
