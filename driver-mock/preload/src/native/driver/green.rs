//! Green contexts, and the multiprocessors that they are made of.

use model::{Context, Device, ResourceDescription, SmResource, Status, Stream};

use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};

/// `CUdevResource`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Resource {
    kind: u32,
    internal: [u32; 23],
    count: u32,
    smallest_part: u32,
    alignment: u32,
    rest: [u32; 9],
}

impl Resource {
    /// One of no multiprocessors is of no kind.
    fn of(SmResource { count, alignment }: SmResource) -> Self {
        Self {
            kind: (count > 0).into(),
            internal: [0; _],
            count,
            smallest_part: alignment,
            alignment,
            rest: [0; _],
        }
    }

    fn decode(self) -> Result<SmResource> {
        let Self {
            count, alignment, ..
        } = self;
        (self.kind == 1)
            .then_some(SmResource { count, alignment })
            .ok_or(Status::INVALID_RESOURCE_TYPE)
    }
}

pub fn device_resource(call: &Call, device: Device, out: Out<Resource>, kind: u32) -> Result {
    out.fill(|| {
        call.model(|m, _| m.device_resource(device, kind))
            .map(Resource::of)
    })
}

pub fn context_resource(call: &Call, context: Context, out: Out<Resource>, kind: u32) -> Result {
    out.fill(|| {
        call.model(|m, _| m.context_resource(context, kind))
            .map(Resource::of)
    })
}

/// With no list it counts the parts.
pub fn split(
    _: &Call,
    parts: Out<Resource>,
    count: Out<u32>,
    whole: In<Resource>,
    rest: Out<Resource>,
    flags: u32,
    least: u32,
) -> Result {
    valid(!count.is_null())?;
    let room = if parts.is_null() {
        u32::MAX
    } else {
        count.get()?
    };
    let (part, made, left) = whole.get()?.decode()?.split(least, flags, room)?;
    if !parts.is_null() {
        parts.set_all(&vec![Resource::of(part); made as usize])?;
    }
    rest.offer(Resource::of(left));
    count.set(made)
}

pub fn describe(
    call: &Call,
    out: Out<ResourceDescription>,
    parts: In<Resource>,
    count: u32,
) -> Result {
    let parts = parts.decode_all(count as usize, Resource::decode)?;
    out.fill(|| call.model(|m, _| m.describe_resources(&parts)))
}

pub fn create(
    call: &Call,
    out: Out<Context>,
    resources: ResourceDescription,
    device: Device,
    flags: u32,
) -> Result {
    out.fill(|| call.model(|m, _| m.green_create(resources, device, flags)))
}

pub fn destroy(call: &Call, green: Context) -> Result {
    call.wait(|m, _| m.green_destroy(green))
}

pub fn as_context(call: &Call, out: Out<Context>, green: Context) -> Result {
    out.fill(|| call.model(|m, _| m.green_context(green)))
}

pub fn create_stream(
    call: &Call,
    out: Out<Stream>,
    green: Context,
    flags: u32,
    priority: i32,
) -> Result {
    out.fill(|| call.model(|m, _| m.green_stream_create(green, flags, priority)))
}

pub fn of_stream(call: &Call, stream: Stream, out: Out<Context>) -> Result {
    out.fill(|| call.model(|m, t| Ok(m.stream_contexts(t, stream)?.1)))
}
