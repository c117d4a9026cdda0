//! Batches of copies. The runtime's structs have the same layouts.

use model::{Place, SourceOrder, Status, Stream, Transfer, Volume};

use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};

/// `CUmemcpyAttributes`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Attributes {
    order: u32,
    hints: [u32; 5],
}

/// `CUmemcpy3DOperand`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Operand {
    kind: u32,
    address: u64,
    pitch: u64,
    height: u64,
    hint: u64,
}

/// `CUDA_MEMCPY3D_BATCH_OP`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operation {
    from: Operand,
    to: Operand,
    size: [u64; 3],
    order: u32,
    flags: u32,
}

impl Operand {
    fn volume(self, call: &Call) -> Result<Volume> {
        let start = Place::any(self.address).with_pitch(self.pitch);
        match self.kind {
            1 => Ok(Volume {
                start,
                height: self.height,
                origin: [0; _],
            }),
            2 => Err(call.not_supported()),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}

fn run(
    call: &Call,
    count: usize,
    failed: Out<usize>,
    stream: Stream,
    each: impl Fn(usize) -> Result<(Transfer, SourceOrder)>,
) -> Result {
    failed.offer(usize::MAX);
    valid(count > 0)?;
    (0..count).try_for_each(|index| {
        let make = |(copy, order)| {
            call.wait(call.queueing(stream, |m, t, s| m.copy_in_batch(t, copy, order, s)))
        };
        each(index)
            .and_then(make)
            .inspect_err(|_| failed.offer(index))
    })
}

/// Each of `attributes` holds from the copy that `starts` names.
pub fn runs_v1(
    call: &Call,
    to: In<u64>,
    from: In<u64>,
    sizes: In<u64>,
    count: usize,
    attributes: In<Attributes>,
    starts: In<usize>,
    attribute_count: usize,
    failed: Out<usize>,
    stream: Stream,
) -> Result {
    valid((1..=count).contains(&attribute_count))?;
    let orders = attributes.decode_all(attribute_count, |it| it.order.try_into())?;
    let starts = starts.decode_all(attribute_count, Ok)?;
    valid(starts[0] == 0 && starts.is_sorted())?;
    run(call, count, failed, stream, |index| {
        let copy = Transfer::new(
            Place::any(to.at(index)?),
            Place::any(from.at(index)?),
            sizes.at(index)?,
        );
        Ok((copy, orders[starts.partition_point(|it| *it <= index) - 1]))
    })
}

pub fn runs(
    call: &Call,
    to: In<u64>,
    from: In<u64>,
    sizes: In<u64>,
    count: usize,
    attributes: In<Attributes>,
    starts: In<usize>,
    attribute_count: usize,
    stream: Stream,
) -> Result {
    runs_v1(
        call,
        to,
        from,
        sizes,
        count,
        attributes,
        starts,
        attribute_count,
        Out::NULL,
        stream,
    )
}

pub fn volumes_v1(
    call: &Call,
    count: usize,
    all: In<Operation>,
    failed: Out<usize>,
    flags: u64,
    stream: Stream,
) -> Result {
    valid(flags == 0)?;
    run(call, count, failed, stream, |index| {
        let Operation {
            from,
            to,
            size,
            order,
            ..
        } = all.at(index)?;
        Ok((
            Transfer::of_volumes(to.volume(call)?, from.volume(call)?, size)?,
            order.try_into()?,
        ))
    })
}

pub fn volumes(
    call: &Call,
    count: usize,
    all: In<Operation>,
    flags: u64,
    stream: Stream,
) -> Result {
    volumes_v1(call, count, all, Out::NULL, flags, stream)
}
