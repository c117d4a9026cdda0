//! Taking the steps for NPP contexts, routing and ordering.

use super::perform::{World, attempt};
use super::slab::Slab;
use crate::driver::{Attribute, Device, Driver, DriverError, Status};
use crate::program::{Gpu, Op, Routing};
use crate::runner::timeline::{Call, Launch, Launches};
use crate::runner::{Outcome, Routed};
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

impl World {
    pub(super) fn take_routing(&self, step: &Routing, seen: &mut Option<Routed>) -> Outcome {
        let mut broken = None;
        let outcome = attempt(|| {
            let subject = self.subject()?;
            let router = subject.router().ok_or(Error::Unsupported)?;
            match step {
                Routing::Npp(gpu) => *seen = Some(self.npp(router, *gpu)?),
                Routing::Route(op) => {
                    let lane = router
                        .route(op)?
                        .map(|stream| self.recorder.lane(stream, false));
                    *seen = Some(Routed::To(lane));
                }
                Routing::Supply { stream, ring } => {
                    router.supply(*ring, self.held(*stream)?.stream()?)?
                }
                Routing::Wait { waiter, other } => {
                    let (waiter, other) = (self.held(*waiter)?, self.held(*other)?);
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
            lane: self.recorder.lane(given.stream, false),
        })
    }

    fn wait(
        &self,
        router: &dyn Router,
        waiter: &subject::Stream,
        other: &subject::Stream,
    ) -> subject::Result<Routed> {
        let suppose_work = |op, stream: &subject::Stream| {
            let lane = Some(self.recorder.lane(stream.handle(), false));
            self.recorder
                .note(|| Call::Launch(Launch { run: 0, op, lane }));
        };
        self.recorder.begin_timeline();
        suppose_work(0, other);
        router.wait_for(waiter, other)?;
        suppose_work(1, waiter);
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
        let mut slab =
            Slab::new(&self.foreign, ops, Routing::RUNS).inspect_err(&mut note_broken)?;
        self.recorder.begin_timeline();
        let (mut outcome, mut launches) = (Ok(()), 0);
        for run in 0..Routing::RUNS {
            let mut launch = |op, stream: Option<_>| {
                launches += 1;
                if op >= ops.len() || launches >= Launches::BITS {
                    return Err(DriverError::new("cuLaunchKernel", Status::INVALID_VALUE));
                }
                let lane = stream.map(|stream| self.recorder.lane(stream, true));
                self.recorder
                    .note(|| Call::Launch(Launch { run, op, lane }));
                slab.launch(run, op, lane)
            };
            outcome = outcome.and(plan.run(Launcher(&mut launch)));
        }
        let outcome = outcome.and(plan.synchronize());
        let calls = self.recorder.end_timeline();
        let whole = outcome.is_ok();
        let wrong_bytes = whole && !slab.holds_the_right_bytes().inspect_err(note_broken)?;
        *seen = Some(Routed::Ran {
            calls,
            whole,
            wrong_bytes,
        });
        outcome
    }
}
