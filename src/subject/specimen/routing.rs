//! Mistakes with NPP contexts, as torchcodec made or nearly made them, and Paddle's with routing.
//! Each is a buggy layer over `ambient`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::ambient::NppStreamContext;
use crate::contract::Options;
use crate::driver::{Device, Driver, StreamHandle};
use crate::program::{Op, OpKind};
use crate::subject::ambient::{AmbientSubject, Variant};
use crate::subject::{Body, Launcher, Plan, Result, Router, Stream, Subject, Target};
use crate::sync::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::subject) enum Bug {
    /// The first device's fields are cached for all.
    NppSharedAcrossDevices,
    /// The stream is cached along with its device's fields.
    NppStaleStream,
    /// The stream's flags are asked for each time, which invalidates a capture.
    NppBreaksCapture,
    /// Copies are not recognised, and stay on the compute stream.
    CopyNotRouted,
    /// Nor is the in-place form of all-reduce.
    InPlaceAllReduceNotRouted,
    /// Events follow the routed stream, but a routed operation keeps the default one.
    LaunchBeforeRouting,
}

struct Layer {
    below: AmbientSubject,
    bug: Bug,
    npp_cache: Mutex<HashMap<i32, NppStreamContext>>,
}

impl Bug {
    pub(in crate::subject) fn start(self, driver: Arc<dyn Driver>) -> Result<Box<dyn Subject>> {
        Ok(Box::new(Layer {
            below: AmbientSubject::start(driver, Variant::Plain)?,
            bug: self,
            npp_cache: Mutex::default(),
        }))
    }

    fn as_understood(self, op: &Op) -> Op {
        let mut op = op.clone();
        match (self, &mut op.kind) {
            (Self::CopyNotRouted, OpKind::HostToDevice | OpKind::DeviceToHost) => {
                op.kind = OpKind::Compute
            }
            (
                Self::InPlaceAllReduceNotRouted,
                OpKind::AllReduce {
                    in_place: true,
                    on_compute_stream,
                    ..
                },
            ) => {
                *on_compute_stream = true;
            }
            _ => {}
        }
        op
    }
}

impl Subject for Layer {
    fn contract(&self) -> Options {
        Options {
            capture_safe: self.bug == Bug::NppBreaksCapture,
            ..Options::default()
        }
    }

    fn make_stream(&self, device: Device) -> Result<Stream> {
        self.below.make_stream(device)
    }

    fn use_(&self, target: Target<'_>) -> Result {
        self.below.use_(target)
    }

    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        self.below.with(target, body)
    }

    fn router(&self) -> Option<&dyn Router> {
        Some(self)
    }

    fn take_reported_error(&self) -> Option<String> {
        self.below.take_reported_error()
    }
}

impl Router for Layer {
    fn npp_context(&self, device: Option<Device>) -> Result<NppStreamContext> {
        let fresh = self.below.npp_context(device)?;
        let cached = |key| *lock(&self.npp_cache).entry(key).or_insert(fresh);
        Ok(match self.bug {
            Bug::NppSharedAcrossDevices => NppStreamContext {
                stream: fresh.stream,
                stream_flags: fresh.stream_flags,
                device: fresh.device,
                ..cached(0)
            },
            Bug::NppStaleStream => cached(fresh.device),
            Bug::NppBreaksCapture if !fresh.stream.is_default() => NppStreamContext {
                stream_flags: self.below.driver.stream_flags(fresh.stream)?,
                ..fresh
            },
            _ => fresh,
        })
    }

    fn route(&self, op: &Op) -> Result<Option<StreamHandle>> {
        self.below.route(&self.bug.as_understood(op))
    }

    fn supply(&self, ring: u32, stream: &Stream) -> Result {
        self.below.supply(ring, stream)
    }

    fn plan(&self, ops: &[Op]) -> Result<Box<dyn Plan + '_>> {
        let ops: Vec<_> = ops.iter().map(|op| self.bug.as_understood(op)).collect();
        let plan = self.below.plan(&ops)?;
        if self.bug != Bug::LaunchBeforeRouting {
            return Ok(plan);
        }
        let is_routed = ops
            .iter()
            .map(|op| op.stream.is_some() || op.kind != OpKind::Compute);
        Ok(Box::new(EarlyLaunches(plan, is_routed.collect())))
    }
}

/// A plan, and for each operation whether it is launched on the default stream regardless.
struct EarlyLaunches<'a>(Box<dyn Plan + 'a>, Vec<bool>);

impl Plan for EarlyLaunches<'_> {
    fn run(&mut self, launcher: Launcher<'_>) -> Result {
        self.0.run(Launcher(&mut |index, routed| {
            let early = routed
                .filter(|_| self.1[index])
                .map(|_| StreamHandle::LEGACY);
            (launcher.0)(index, early.or(routed))
        }))
    }

    fn synchronize(&mut self) -> Result {
        self.0.synchronize()
    }
}
