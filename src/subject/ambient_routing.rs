//! `ambient`'s NPP contexts, routes and plans, for the harness.

use super::ambient::AmbientSubject;
use super::{Launcher, Plan, Result, Router, Stream};
use crate::ambient::{self, Ambient, Buffer, Kind, NppStreamContext, Operation, Place, Ring};
use crate::driver::{Device, StreamHandle};
use crate::program::{Name, Op, OpKind, Verb};

/// `names` gives each buffer a number: that of its first place there.
fn describe(op: &Op, names: &mut Vec<Name>) -> Operation {
    let kind = match op.kind {
        OpKind::Compute => Kind::Compute,
        OpKind::HostToDevice => Kind::HostToDevice,
        OpKind::DeviceToHost => Kind::DeviceToHost,
        OpKind::AllReduce {
            ring,
            in_place,
            on_compute_stream,
        } => {
            let ring = Ring(ring);
            match in_place {
                true => Kind::AllReduceInPlace {
                    ring,
                    on_compute_stream,
                },
                false => Kind::AllReduce {
                    ring,
                    on_compute_stream,
                },
            }
        }
    };
    let place = op.gpu.map_or(Place::Host, |gpu| Device(gpu.0).into());
    let mut operation = Operation::new(kind, place).scheduling_priority(op.scheduling_priority);
    if let Some(name) = op.stream {
        operation = operation.on_stream(name.as_str());
    }
    if let Some(priority) = op.stream_priority {
        operation = operation.stream_priority(priority);
    }
    op.uses.iter().fold(operation, |operation, &(verb, name)| {
        names.push(name);
        let buffer = Buffer(names.iter().take_while(|&&known| known != name).count() as u64);
        match verb {
            Verb::Reads => operation.reads(buffer),
            Verb::Writes => operation.writes(buffer),
            Verb::Records => operation.records(name.as_str()),
            Verb::Awaits => operation.waits_for(name.as_str()),
        }
    })
}

impl Router for AmbientSubject {
    fn npp_context(&self, device: Option<Device>) -> Result<NppStreamContext> {
        Ok(match device {
            Some(device) => self.ambient.npp_context_on(device),
            None => self.ambient.npp_context(),
        }?)
    }

    fn route(&self, op: &Op) -> Result<Option<StreamHandle>> {
        let routed = self.ambient.route(&describe(op, &mut Vec::new()))?;
        Ok(routed.stream().map(ambient::Stream::handle))
    }

    fn supply(&self, ring: u32, stream: &Stream) -> Result {
        Ok(self
            .ambient
            .supply_communicator(Ring(ring), stream.get()?)?)
    }

    fn wait_for(&self, waiter: &Stream, other: &Stream) -> Result {
        Ok(self.ambient.wait_for(waiter.get()?, other.get()?)?)
    }

    fn plan(&self, ops: &[Op]) -> Result<Box<dyn Plan + '_>> {
        let mut names = Vec::new();
        let operations: Vec<_> = ops.iter().map(|op| describe(op, &mut names)).collect();
        Ok(Box::new(AmbientPlan(
            &self.ambient,
            self.ambient.plan(&operations)?,
        )))
    }
}

struct AmbientPlan<'a>(&'a Ambient, ambient::Plan);

impl Plan for AmbientPlan<'_> {
    fn run(&mut self, mut launcher: Launcher<'_>) -> Result {
        self.0.run_plan(&mut self.1, |index, launch| {
            launcher.launch(index, launch.stream().map(ambient::Stream::handle))
        })
    }

    fn synchronize(&mut self) -> Result {
        Ok(self.0.synchronize_plan(&self.1)?)
    }
}
