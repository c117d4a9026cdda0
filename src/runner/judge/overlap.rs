//! Judging two steps that overlapped.
//!
//! Each thread's state is compared as after any step. What was made and destroyed cannot be put
//! down to one step, so it is compared with the state after both.

use super::state::{Judge, Order, Role};
use crate::contract::{ContextId, StreamId};
use crate::program::{Action, Gpu, Name, Step};
use crate::runner::observation::{Effect, Observation, Outcome};

enum Destroyed {
    Stream(Name),
    Context(ContextId),
}

impl Judge {
    /// The next step, if the one with this index can overlap it as the program says.
    pub(super) fn overlapped_by(&self, index: usize, step: &Step) -> Option<Step> {
        let is_wanted =
            self.profile.capabilities.overlaps && self.overlaps.binary_search(&index).is_ok();
        let next = self.program.steps.get(index + 1).filter(|_| is_wanted)?;
        let is_supported = |step: &Step| self.profile.supports(&step.action, &self.contract);
        let can_overlap = is_supported(step)
            && is_supported(next)
            && self.can_run(next)
            && self.contract.admit_overlap([step, next]).is_ok();
        can_overlap.then(|| next.clone())
    }

    /// Compares what came of an [`Order::Overlap`]. Both were seen once both steps had ended.
    pub(crate) fn observe_overlap(&mut self, mut seen: [Observation; 2]) {
        let (Order::Overlap(steps), Role::Written(first)) = self.current.clone() else {
            return;
        };
        let shared = take_shared_effects(&mut seen);
        // A handle that one step destroyed may be that of something which the other made.
        let destroyed = self.note_lifetimes(&shared);
        self.run.coverage.overlaps += u64::from(seen[0].preemptions > 0);
        for (index, (step, seen)) in (first..).zip(steps.iter().zip(seen)) {
            (self.current, self.error) = ((Order::Step(step.clone()), Role::Written(index)), None);
            self.observe(seen);
        }
        let asks = |step: &Step| {
            matches!(
                step.action,
                Action::Look | Action::Call { .. } | Action::Make(_)
            )
        };
        let may_start_default = self.profile.options.default_device && steps.iter().any(asks);
        self.current = (Order::Overlap(steps), Role::Written(first));
        let is_stray = |effect: &Effect| matches!(effect, Effect::ContextCreated(it) if it.gpu != Gpu(0) || !may_start_default);
        self.compare_effects(Some(shared.into_iter().filter(is_stray).collect()));
        for object in destroyed {
            match object {
                Destroyed::Stream(name) => self.compare_destroyed_stream(name),
                Destroyed::Context(context) => self.compare_destroyed_context(context),
            }
        }
    }

    fn note_lifetimes(&mut self, effects: &[Effect]) -> Vec<Destroyed> {
        let mut destroyed = Vec::new();
        for effect in effects {
            match *effect {
                Effect::StreamCreated(handle, owner) => self.handles.stream_created(handle, owner),
                Effect::StreamDestroyed(handle) => {
                    if let Some(StreamId::Named(name)) = self.handles.stream(handle) {
                        destroyed.push(Destroyed::Stream(name));
                    }
                    self.handles.stream_destroyed(handle);
                }
                Effect::ContextDestroyed(seen) => {
                    destroyed.push(Destroyed::Context(self.handles.context(seen)));
                    self.handles.context_destroyed(seen);
                }
                // One step may rightly end a device's context before the other starts it again.
                Effect::ContextCreated(seen) => destroyed.retain(|it| {
                    !matches!(it, Destroyed::Context(ContextId::Primary(gpu) | ContextId::Own(gpu)) if *gpu == seen.gpu)
                }),
                _ => {}
            }
        }
        destroyed
    }
}

/// Leaves each step with the work that it queued. Misuse goes to a step that failed, if one did.
fn take_shared_effects(seen: &mut [Observation; 2]) -> Vec<Effect> {
    let is_queued = |effect: &mut Effect| matches!(effect, Effect::Queued(..));
    let mut shared = Vec::new();
    for effects in seen.iter_mut().filter_map(|it| it.effects.as_mut()) {
        shared.extend(effects.extract_if(.., |effect| !is_queued(effect)));
    }
    let has_unknown_work = shared.iter().any(|it| matches!(it, Effect::QueuedByHelper));
    let blamed = usize::from(seen[0].outcome == Outcome::Done);
    if let Some(effects) = &mut seen[blamed].effects {
        effects.extend(shared.extract_if(.., |it| matches!(it, Effect::Violation(_))));
    }
    for seen in seen.iter_mut().filter(|_| has_unknown_work) {
        seen.effects
            .iter_mut()
            .for_each(|it| it.push(Effect::QueuedByHelper));
    }
    shared
}
