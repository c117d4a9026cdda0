//! Where libraries rightly differ, and what each difference allows.

use super::{ContextId, Contract, CurrentStream, StreamId};
use crate::program::{Action, Foreign, Gpu, Object, Step, text};

macro_rules! options {
    ($($(#[$doc:meta])* $field:ident $name:literal,)*) => {
        /// Where libraries rightly differ. Each loosens the default contract, but for the last two.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Options {
            $($(#[$doc])* pub $field: bool,)*
        }

        impl Options {
            /// The options that an adapter names.
            pub(crate) fn named(names: &[String]) -> Result<Self, String> {
                let mut options = Self::default();
                for name in names {
                    match name.as_str() {
                        $($name => options.$field = true,)*
                        _ => {
                            let hint = text::suggestion(name, [$($name),*]);
                            return Err(format!("`{name}` is not a contract option{hint}"));
                        }
                    }
                }
                Ok(options)
            }

            pub(crate) fn names(self) -> Vec<String> {
                let all = [$((self.$field, $name)),*].into_iter();
                all.filter(|(is_on, _)| *is_on).map(|(_, name)| name.into()).collect()
            }
        }
    };
}

options! {
    /// The library's own context on a device is a private one, not the primary.
    private_contexts "private-contexts",
    /// A thread with no context is on device 0, as in the runtime API. Any call may bind that
    /// device's primary context there, and choosing that device need not.
    default_device "default-device",
    /// A thread that had no context may be left in any primary one, so that none is started on
    /// device 0 just to go back to. The getters still say device 0.
    lazy_return "lazy-return",
    /// The library tells devices apart, but not the contexts of one device. It may keep a foreign
    /// context or put the primary in its place, and has one current stream for each device.
    by_device "by-device",
    /// A device scope restores no stream, and a stream scope only those of the stream's device and
    /// of the device that it found.
    separate_scopes "separate-scopes",
    /// Choosing another device's stream is an error, and a stream scope leaves the device alone.
    streams_need_their_device "streams-need-their-device",
    /// `use` pushes its context, rather than replacing the top.
    use_pushes "use-pushes",
    /// Any call may fail while a private context is current.
    refuses_private_contexts "refuses-private-contexts",
    /// Any call or drop may replace the top with a primary context, for good.
    calls_bind "calls-bind",
    /// A further promise: a dropped stream or context is destroyed in the step that ends its last
    /// use. A library that pools them does not make it.
    frees_promptly "frees-promptly",
    /// A further promise: choosing, making and asking about streams leaves a graph capture valid.
    capture_safe "capture-safe",
}

pub(super) const DEFAULT_CONTEXT: ContextId = ContextId::Primary(Gpu(0));

impl Contract {
    /// Whether the step chooses a stream that the options forbid on the current device.
    pub(super) fn chooses_distant_stream(&self, step: &Step) -> bool {
        let (Action::Use(target) | Action::With(target) | Action::Push(target)) = step.action
        else {
            return false;
        };
        self.options.streams_need_their_device && {
            let (context, stream) = self.resolve(target);
            let current = self.thread(step.thread).current().map(ContextId::gpu);
            matches!(stream, Some(StreamId::Named(_))) && current != Some(context.gpu())
        }
    }

    /// Whether the subject may refuse the step, though it need not.
    pub(crate) fn may_refuse(&self, step: &Step) -> bool {
        self.options.refuses_private_contexts && {
            let top = self.thread(step.thread).top();
            step.action.calls_subject() && !matches!(top, None | Some(ContextId::Primary(_)))
        }
    }

    /// Whether the options leave the state after the step unknown, so that it must be skipped.
    pub(crate) fn is_unspecified(&self, step: &Step) -> bool {
        let state = self.thread(step.thread);
        let in_private = || !matches!(state.top(), None | Some(ContextId::Primary(_)));
        match step.action {
            // After its pop, the runtime API would be on whichever device was last chosen.
            Action::Foreign(Foreign::Push(_)) => {
                self.options.default_device && state.top().is_none()
            }
            // CUDA does not let one context's streams and events mix with another's.
            Action::Make(made) => {
                let is_stream = matches!(made.object, Object::Stream { .. });
                self.options.by_device && is_stream && !made.foreign && in_private()
            }
            Action::Work(_) | Action::Call { .. } => {
                let is_named = |chosen: CurrentStream| matches!(chosen.stream, StreamId::Named(_));
                // A green context has no per-thread stream.
                let is_per_thread = |chosen: CurrentStream| chosen.stream == StreamId::PerThread;
                let in_green = matches!(state.top(), Some(ContextId::Named(name, _)) if self.object(name).is_some_and(|it| it.green));
                self.options.by_device && in_private() && state.stream().is_some_and(is_named)
                    || in_green && state.stream().is_some_and(is_per_thread)
            }
            _ => false,
        }
    }

    /// Whether the subject can be expected to tell two contexts apart.
    pub(crate) fn distinguishes(&self, one: ContextId, other: ContextId) -> bool {
        one != other && !(self.options.by_device && one.gpu() == other.gpu())
    }

    /// After a step is applied, follows the driver's top if the options leave the subject that
    /// choice. `before` is the top that the step found.
    pub(crate) fn follow(
        &mut self,
        step: &Step,
        before: Option<ContextId>,
        top: Option<ContextId>,
    ) {
        let (options, expected) = (self.options, self.thread(step.thread).top());
        if top == expected || !step.action.calls_subject() {
            return;
        }
        let chooses = matches!(
            step.action,
            Action::Use(_) | Action::With(_) | Action::Push(_)
        );
        let is_primary = matches!(top, Some(ContextId::Primary(_)));
        let chose_default = options.default_device
            && chooses
            && before.is_none()
            && expected == Some(DEFAULT_CONTEXT);
        if chose_default
            && (top.is_none() || options.lazy_return && (is_primary || options.by_device))
        {
            return self.thread_mut(step.thread).stack.clear();
        }
        let Some(top) = top else { return };
        let is_allowed = match self.thread(step.thread).current() {
            _ if options.calls_bind && is_primary && !chooses => true,
            None => false,
            Some(expected) => {
                let found = before.or(self.thread(step.thread).leftover);
                !self.distinguishes(expected, top) && (is_primary || found == Some(top))
            }
        };
        if is_allowed {
            self.thread_mut(step.thread).replace_top(top);
        }
    }
}
