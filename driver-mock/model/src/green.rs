//! Green contexts. Measured: each has streams of its own, a legacy one too, and all else that is
//! made under it belongs to its device's primary context. It has one handle for both kinds of call.

use crate::attributes::MULTIPROCESSOR_COUNT;
use crate::context::{ContextState, MAP_HOST};
use crate::queue::Work;
use crate::stream::StreamKind;
use crate::{Context, Device, Model, ResourceDescription, Result, Status, Stream, Wait, require};

const SM_RESOURCE: u32 = 1;
const IGNORE_COSCHEDULING: u32 = 1;
const DEFAULT_STREAM: u32 = 1;

#[derive(Clone, Copy)]
pub(crate) struct Green {
    primary: Context,
    multiprocessors: u32,
}

/// Some of a device's multiprocessors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SmResource {
    /// How many.
    pub count: u32,
    /// What the sizes of its parts are multiples of. It is 0 for a part, which cannot be split.
    pub alignment: u32,
}

impl SmResource {
    fn whole(count: u32, kind: u32) -> Result<Self> {
        require(kind == SM_RESOURCE, Status::INVALID_RESOURCE_TYPE)?;
        Ok(Self {
            count,
            alignment: 8,
        })
    }

    /// `cuDevSmResourceSplitByCount`: each part, how many there are up to `most`, and the rest.
    /// Measured, but a real chip's layout may leave room for one part fewer.
    pub fn split(self, least: u32, flags: u32, most: u32) -> Result<(Self, u32, Self)> {
        require(most > 0, Status::INVALID_VALUE)?;
        let fits = self.alignment > 0 && least.max(1) <= self.count;
        require(fits, Status::INVALID_RESOURCE_CONFIGURATION)?;
        let step = if flags & IGNORE_COSCHEDULING == 0 {
            self.alignment
        } else {
            2
        };
        let size = least.max(1).next_multiple_of(step).min(self.count);
        let parts = most.min(self.count / size);
        let part = |count| Self {
            count,
            alignment: 0,
        };
        Ok((part(size), parts, part(self.count - parts * size)))
    }
}

impl Model {
    pub(crate) fn primary_behind(&self, context: Context) -> Context {
        let green = self.contexts.get(context).and_then(|it| it.green);
        green.map_or(context, |it| it.primary)
    }

    /// `cuDeviceGetDevResource`.
    pub fn device_resource(&self, device: Device, kind: u32) -> Result<SmResource> {
        SmResource::whole(
            self.device_attribute(device, MULTIPROCESSOR_COUNT)? as u32,
            kind,
        )
    }

    /// `cuCtxGetDevResource`.
    pub fn context_resource(&self, context: Context, kind: u32) -> Result<SmResource> {
        self.live(context)?;
        match self.contexts[context].green {
            Some(green) => SmResource::whole(green.multiprocessors, kind),
            None => self.device_resource(self.contexts[context].device, kind),
        }
    }

    /// `cuDevResourceGenerateDesc`.
    pub fn describe_resources(&mut self, parts: &[SmResource]) -> Result<ResourceDescription> {
        self.ready()?;
        let count = parts.iter().map(|it| it.count).fold(0, u32::saturating_add);
        require(count > 0, Status::INVALID_VALUE)?;
        Ok(self.resource_descriptions.insert(count))
    }

    /// `cuGreenCtxCreate`. Measured: it retains the primary context, and leaves the stack alone.
    pub fn green_create(
        &mut self,
        resources: ResourceDescription,
        device: Device,
        flags: u32,
    ) -> Result<Context> {
        self.device(device)?;
        require(flags == DEFAULT_STREAM, Status::INVALID_VALUE)?;
        let multiprocessors = *self
            .resource_descriptions
            .get(resources)
            .ok_or(Status::INVALID_VALUE)?;
        let primary = self.primary_retain(device)?;
        let context = self.contexts.insert(ContextState {
            device,
            primary: false,
            green: Some(Green {
                primary,
                multiprocessors,
            }),
            live: None,
        });
        self.start_context(context, MAP_HOST);
        self.live_mut(primary).greens.push(context);
        Ok(context)
    }

    /// `cuCtxFromGreenCtx`, and the check that each call on a green context starts with.
    pub fn green_context(&self, green: Context) -> Result<Context> {
        require(
            self.context(green)?.green.is_some(),
            Status::INVALID_CONTEXT,
        )?;
        self.live(green).map(|_| green)
    }

    /// `cuGreenCtxStreamCreate`. Measured: the stream must be non-blocking.
    pub fn green_stream_create(
        &mut self,
        green: Context,
        flags: u32,
        priority: i32,
    ) -> Result<Stream> {
        self.green_context(green)?;
        require(flags == Stream::NON_BLOCKING, Status::INVALID_VALUE)?;
        Ok(self.create_stream_in(green, StreamKind::NonBlocking, priority))
    }

    /// `cuGreenCtxDestroy`. Measured: it pops nothing, and does not wait for its work.
    pub fn green_destroy(&mut self, green: Context) -> Result<Wait> {
        let device = self.contexts[self.green_context(green)?].device;
        self.end_green(green);
        self.primary_release(device)
    }

    pub(crate) fn end_green(&mut self, green: Context) {
        let primary = self.live_mut(self.primary_behind(green));
        primary.greens.retain(|it| *it != green);
        let successor = primary.streams.retired;
        self.abandon_captures(green);
        self.schedule(successor, Work::Marker, &self.all_work_of(green));
        self.checker.context_ended(green.0);
        self.remove_streams_of(green);
        self.contexts[green].live = None;
        self.forget_if_unreachable(green);
    }
}
