//! Turns a step's arguments into those of its C function.

use super::gate;
use super::library::out;
use super::resources::Resources;
use crate::conform::calls::{Constant, Object, Param, Side};
use crate::conform::step::{Argument, Step};

/// An argument, ready to be passed.
pub(super) struct Operand {
    pub param: Param,
    pub value: u64,
    pub resource: Option<usize>,
}

/// What the place for a new buffer's address holds before a runtime call.
pub(super) const UNTOUCHED: u64 = 0x5a5a;

/// Where a call puts its results.
pub(super) struct Results {
    /// One for each argument.
    pub slots: [u64; 11],
    /// Room for the largest struct, `cudaDeviceProp`.
    record: [u64; 160],
}

impl Results {
    pub(super) const EMPTY: Self = Self {
        slots: [0; _],
        record: [0; _],
    };

    pub(super) fn field(&self, offset: usize, size: usize) -> u64 {
        self.record[offset / 8] >> (offset % 8 * 8) & u64::MAX >> (64 - 8 * size)
    }
}

/// A `CUmemPoolProps` for pinned memory on device 0.
static POOL_PROPERTIES: [u32; 22] = {
    let mut words = [0; 22];
    (words[0], words[2]) = (1, 1);
    words
};

/// None if the step names something that was never made.
pub(super) fn operands(
    step: &Step,
    resources: &Resources,
    results: &mut Results,
) -> Option<Vec<Operand>> {
    let (to, from) = match step.pairs().find(|(param, _)| *param == Param::Direction) {
        Some((_, Argument::Number(0))) => (Side::Host, Side::Host),
        Some((_, Argument::Number(1))) => (Side::Device, Side::Host),
        Some((_, Argument::Number(2))) => (Side::Host, Side::Device),
        Some((_, Argument::Number(3))) => (Side::Device, Side::Device),
        _ => (Side::Either, Side::Either),
    };
    let record = out(&mut results.record);
    let resolve = |((param, argument), slot): ((Param, &Argument), &mut u64)| {
        let (value, resource) = match (param, argument) {
            (_, Argument::Null) => (0, None),
            (Param::Fields(_), _) => (record, None),
            (Param::Makes(Object::Memory(_)), _) if step.call.is_runtimes() => {
                *slot = UNTOUCHED;
                (out(slot), None)
            }
            (Param::Makes(_), _) | (_, Argument::Slot) => (out(slot), None),
            (Param::Swapped(..), Argument::Number(number)) => {
                *slot = *number as u32 as u64;
                (out(slot), None)
            }
            (_, Argument::Number(number)) => (*number as u64, None),
            (_, Argument::Text(text)) => (text.as_ptr() as u64, None),
            (_, Argument::Name(name, offset)) => {
                let index = resources.find(name)?;
                (resources.all[index].value + offset, Some(index))
            }
        };
        let param = match param {
            Param::Writes(Side::Either) => Param::Writes(to),
            Param::Reads(Side::Either) => Param::Reads(from),
            other => other,
        };
        Some(Operand {
            param,
            value,
            resource,
        })
    };
    step.pairs().zip(&mut results.slots).map(resolve).collect()
}

/// Two 32-bit fields of a struct.
fn pair(first: u64, second: u64) -> u64 {
    first & 0xffff_ffff | second << 32
}

/// The integer arguments of the C function. The structs that they point to are put in `packed`.
pub(super) fn for_c(step: &Step, operands: &[Operand], packed: &mut [u64; 32]) -> Vec<u64> {
    let mut written = operands.iter().map(|operand| operand.value);
    let value = |param: &Param| match param {
        Param::Implied(Constant::Value(value)) => *value,
        Param::Implied(Constant::Bytes(bytes)) => bytes.as_ptr() as u64,
        Param::Implied(Constant::PoolProperties) => POOL_PROPERTIES.as_ptr() as u64,
        Param::Implied(Constant::HostFunction) => gate::host_function as *const () as u64,
        Param::Implied(Constant::Callback) => gate::callback as *const () as u64,
        Param::Implied(Constant::GateTicket) => gate::ticket(),
        _ => written.next().expect("a step has all its arguments"),
    };
    let values: Vec<_> = step.call.params.iter().map(value).collect();
    // Gives the address of the words.
    let mut rest = &mut packed[..];
    let mut pack = |words: &[u64]| {
        let place = rest.split_off_mut(..words.len()).expect("there is room");
        place.copy_from_slice(words);
        place.as_mut_ptr() as u64
    };
    match (step.call.name, &values[..]) {
        // A `CUDA_MEMCPY2D` between unified addresses.
        (
            "cuMemcpy2D_v2" | "cuMemcpy2DAsync_v2",
            &[to, from, pitch, width, rows, ref stream @ ..],
        ) => {
            const UNIFIED: u64 = 4;
            let end = |address| [0, 0, UNIFIED, 0, address, 0, pitch];
            let copy = pack(&[&end(from)[..], &end(to), &[width, rows]].concat());
            [&[copy], stream].concat()
        }
        ("cudaMemcpy2D" | "cudaMemcpy2DAsync", &[to, from, pitch, ref others @ ..]) => {
            [&[to, pitch, from, pitch], others].concat()
        }
        // A list of one attribute, and a list of one place for it.
        ("cuPointerGetAttributes", &[slot, attribute, address]) => {
            let places = if slot == 0 { 0 } else { pack(&[slot]) };
            vec![1, pack(&[attribute]), places, address]
        }
        ("cudaMemAdvise", &[address, size, advice, kind, id]) => {
            vec![address, size, advice, pair(kind, id)]
        }
        ("cudaMemPrefetchAsync", &[address, size, kind, id, flags, stream]) => {
            vec![address, size, pair(kind, id), flags, stream]
        }
        // Pinned memory on a device. The zeros that follow are the rest of the struct.
        ("cudaMemPoolCreate", &[slot, handle_types, device]) => {
            vec![slot, pack(&[pair(1, handle_types), pair(1, device)])]
        }
        ("cudaMemPoolGetAccess", &[slot, pool, kind, id]) => {
            vec![slot, pool, pack(&[pair(kind, id)])]
        }
        ("cudaMemPoolSetAccess", &[pool, kind, id, flags]) => {
            vec![pool, pack(&[pair(kind, id), flags]), 1]
        }
        ("cudaLaunchKernelExC", &[kernel, grid, x, y, shared, stream, cluster, cooperative]) => {
            const COOPERATIVE: u64 = 2;
            const CLUSTER_SIZE: u64 = 4;
            let attributes = pack(&[COOPERATIVE, cooperative, 0, 0, 0, 0, 0, 0, 0]);
            pack(&[CLUSTER_SIZE, pair(1, cluster), 1, 0, 0, 0, 0, 0, 0]);
            let count = if cluster == 0 { 1 } else { 2 };
            let how = [
                pair(1, grid),
                pair(1, x),
                pair(y, 1),
                shared,
                stream,
                attributes,
                count,
            ];
            vec![pack(&how), kernel, 0]
        }
        // A `dim3` takes two registers.
        (
            "cudaLaunchKernel" | "cudaLaunchKernel_ptsz" | "cudaLaunchCooperativeKernel",
            &[kernel, grid, x, y, shared, stream],
        ) => vec![kernel, pair(1, grid), 1, pair(x, y), 1, 0, shared, stream],
        _ => values,
    }
}
