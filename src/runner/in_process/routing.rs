//! Taking the steps for NPP contexts, routing and ordering.

use super::objects::Objects;
use super::plan_memory::PlanMemory;
use super::recorder::Recorder;
use super::unwind::attempt;
use crate::driver::{Attribute, Device, Driver, DriverError, Status};
use crate::program::{Gpu, Op, Routing};
use crate::runner::observation::{Outcome, Routed};
use crate::runner::timeline::{Launch, Launches, OrderingCall};
use crate::subject::{self, Error, Launcher, Router};

/// The attributes behind an NPP context's device fields, in their order there.
const NPP_ATTRIBUTES: [Attribute; 6] = [
    Attribute::MultiprocessorCount,
    Attribute::MaxThreadsPerMultiprocessor,
    Attribute::MaxThreadsPerBlock,
    Attribute::MaxSharedMemoryPerBlock,
    Attribute::ComputeCapabilityMajor,
    Attribute::ComputeCapabilityMinor,
];

pub(super) struct RoutingSteps<'a> {
    pub(super) objects: &'a Objects,
    pub(super) recorder: &'a Recorder,
    pub(super) foreign: &'a Recorder,
}

impl RoutingSteps<'_> {
    pub(super) fn take(&self, step: &Routing, seen: &mut Option<Routed>) -> Outcome {
        let mut broken = None;
        let outcome = attempt(|| {
            let subject = self.objects.subject()?;
            let router = subject.router().ok_or(Error::Unsupported)?;
            match step {
                Routing::Npp(gpu) => *seen = Some(self.npp(router, *gpu)?),
                Routing::Route(op) => {
                    let stream = router
                        .route(op)?
                        .map(|stream| self.recorder.see_stream(stream, false));
                    *seen = Some(Routed::To(stream));
                }
                Routing::Supply { stream, ring } => {
                    router.supply(*ring, self.objects.held(*stream)?.stream()?)?
                }
                Routing::Wait { waiter, other } => {
                    let (waiter, other) = (self.objects.held(*waiter)?, self.objects.held(*other)?);
                    *seen = Some(self.wait(router, waiter.stream()?, other.stream()?)?);
                }
                Routing::Plan(ops) => self.plan(router, ops, seen, &mut broken)?,
            }
            Ok(())
        });
        self.recorder.end_timeline();
        broken.map_or(outcome, |error| {
            Outcome::Broken(format!("a plan's memory failed: {error}"))
        })
    }

    fn npp(&self, router: &dyn Router, gpu: Option<Gpu>) -> subject::Result<Routed> {
        let given = router.npp_context(gpu.map(|gpu| Device(gpu.0)))?;
        let read = |attribute| {
            self.foreign
                .device_attribute(Device(given.device as u32), attribute)
        };
        Ok(Routed::Npp {
            given,
            attributes: NPP_ATTRIBUTES.map(|attribute| read(attribute).ok()),
            stream: self.recorder.see_stream(given.stream, false),
        })
    }

    fn wait(
        &self,
        router: &dyn Router,
        waiter: &subject::Stream,
        other: &subject::Stream,
    ) -> subject::Result<Routed> {
        let note_placeholder = |op, stream: &subject::Stream| {
            let stream = Some(self.recorder.see_stream(stream.handle(), false));
            self.recorder
                .note(|| OrderingCall::Launch(Launch { run: 0, op, stream }));
        };
        self.recorder.begin_timeline();
        note_placeholder(0, other);
        router.wait_for(waiter, other)?;
        note_placeholder(1, waiter);
        Ok(Routed::Waited(self.recorder.end_timeline()))
    }

    fn plan(
        &self,
        router: &dyn Router,
        ops: &[Op],
        seen: &mut Option<Routed>,
        broken: &mut Option<DriverError>,
    ) -> subject::Result {
        let mut plan = router.plan(ops)?;
        let mut note_broken = |error: &DriverError| *broken = Some(*error);
        let mut memory =
            PlanMemory::new(self.foreign, ops, Routing::RUNS).inspect_err(&mut note_broken)?;
        self.recorder.begin_timeline();
        let (mut outcome, mut launches) = (Ok(()), 0);
        for run in 0..Routing::RUNS {
            let mut launch = |op, stream: Option<_>| {
                launches += 1;
                if op >= ops.len() || launches >= Launches::BITS {
                    return Err(DriverError::new("cuLaunchKernel", Status::INVALID_VALUE));
                }
                let stream = stream.map(|stream| self.recorder.see_stream(stream, true));
                self.recorder
                    .note(|| OrderingCall::Launch(Launch { run, op, stream }));
                memory.launch(run, op, stream)
            };
            outcome = outcome.and(plan.run(Launcher(&mut launch)));
        }
        let outcome = outcome.and(plan.synchronize());
        let calls = self.recorder.end_timeline();
        let whole = outcome.is_ok();
        let wrong_bytes = whole && !memory.holds_the_right_bytes().inspect_err(note_broken)?;
        *seen = Some(Routed::Ran {
            calls,
            whole,
            wrong_bytes,
        });
        outcome
    }
}
