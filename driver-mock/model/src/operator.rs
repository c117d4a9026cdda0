//! The operators of a tensor library, as its hook describes them. One takes a launch's place.

use std::sync::Arc;

use serde::Deserialize;

use crate::check::{Action, CallSite, Dimension, MemoryAccess, Operand, Operator};
use crate::checking::Launched;
use crate::execution::{Grid, KernelLaunch};
use crate::queue::{After, OpId, Wait, Work};
use crate::task::{Rows, TaskKind};
use crate::{HostFunction, InCapture, Model, Place, Result, Status, Stream, ThreadId};

/// An operator with its arguments and results.
#[derive(Deserialize)]
pub struct OperatorCall {
    /// Which it is, and who called it.
    pub operator: Arc<Operator>,
    tensors: Vec<Tensor>,
}

#[derive(Deserialize)]
struct Tensor {
    usage: Usage,
    address: u64,
    /// Tells a tensor from an earlier one that had its memory.
    storage: u64,
    dtype: String,
    element_size: u64,
    shape: Vec<u64>,
    /// In elements.
    strides: Vec<u64>,
    /// None if all elements are used.
    #[serde(default)]
    selection: Option<Selection>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Usage {
    Read,
    Write,
    /// A write whose values are not computed. It leaves zeros, rather than an earlier tensor.
    Clear,
    /// Atomic additions.
    Accumulate,
}

/// The elements that an operator picks by their indices.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Selection {
    /// At least one.
    Unknown,
    /// The whole of these dimensions, from each of these offsets in elements.
    Slices {
        dimensions: Vec<usize>,
        offsets: Vec<u64>,
    },
}

/// What a launch or an operator does when its turn comes.
#[derive(Clone)]
pub(crate) enum Effect {
    Nothing,
    /// Zeroes each address for that many bytes.
    Clear(Vec<(u64, u64)>),
    Compute(HostFunction),
    /// Runs a kernel, for the call that queued it.
    Execute(Arc<KernelLaunch>, CallSite),
}

/// When work that is queued on a stream would run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// At once, so its caller may compute it.
    Now,
    /// After work that is deferred.
    Later,
    /// Whenever the graph that is being captured is launched.
    Captured,
}

impl Tensor {
    fn access(self, operator: &Arc<Operator>) -> Option<MemoryAccess> {
        let action = match self.usage {
            Usage::Read => Action::Read,
            Usage::Write | Usage::Clear => Action::Write,
            Usage::Accumulate => Action::Atomic,
        };
        let (address, size) = (self.address, self.element_size);
        let dimension = |index: usize| {
            let (count, stride) = (*self.shape.get(index)?, self.strides.get(index)? * size);
            Some(Dimension { count, stride })
        };
        let certain = !matches!(self.selection, Some(Selection::Unknown));
        let (start, dimensions, offsets) = match self.selection {
            _ if self.shape.contains(&0) => return None,
            Some(Selection::Slices {
                ref dimensions,
                mut offsets,
            }) => {
                offsets.sort_unstable();
                offsets.dedup();
                let first = *offsets.first()?;
                offsets.iter_mut().for_each(|it| *it = (*it - first) * size);
                (address + first * size, dimensions.clone(), offsets)
            }
            _ => (address, Vec::from_iter(0..self.shape.len()), vec![0]),
        };
        let dimensions = dimensions.into_iter().filter_map(dimension);
        let mut access = MemoryAccess::new(action, start, size).repeated(dimensions, offsets);
        access.certain = certain;
        access.operand = Some(Arc::new(Operand {
            operator: Arc::clone(operator),
            dtype: self.dtype,
            shape: self.shape,
            storage: self.storage,
            span: access.span(),
        }));
        Some(access)
    }
}

impl OperatorCall {
    fn accesses(self) -> impl Iterator<Item = MemoryAccess> {
        let Self { operator, tensors } = self;
        (tensors.into_iter()).filter_map(move |tensor| tensor.access(&operator))
    }
}

impl Model {
    fn predecessors(&mut self, thread: ThreadId, stream: Stream) -> Result<Option<Vec<After>>> {
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        if self.streams[stream].capture.is_some() {
            return Ok(None);
        }
        let mut after = self.implied_by(stream);
        after.push(After::Stream(stream));
        Ok(Some(after))
    }

    /// When new work on `stream` would run, and the unfinished work before it. Waiting for that
    /// orders nothing.
    pub fn readiness(&mut self, thread: ThreadId, stream: Stream) -> Result<(Readiness, Wait)> {
        let Some(after) = self.predecessors(thread, stream)? else {
            return Ok((Readiness::Captured, Wait::NONE));
        };
        self.note_new_work();
        let wait = self.stall(&after);
        Ok(match wait.0.iter().any(|op| self.is_deferred(*op)) {
            true => (Readiness::Later, wait),
            false => (Readiness::Now, wait),
        })
    }

    /// Queues an operator. A worker calls `compute` in stream order, which orders nothing else.
    pub fn launch_operator(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        call: OperatorCall,
        compute: Option<HostFunction>,
    ) -> Result<()> {
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        let (mut accesses, mut cleared) = (Vec::new(), Vec::new());
        for tensor in call.tensors {
            let usage = tensor.usage;
            let Some(access) = tensor.access(&call.operator) else {
                continue;
            };
            if usage == Usage::Clear && access.gaps.is_none() {
                let addresses = &access.addresses;
                cleared.push((addresses.start, addresses.end - addresses.start));
            }
            accesses.push(access);
        }
        let effect = match compute {
            Some(compute) => Effect::Compute(compute),
            None if cleared.is_empty() => Effect::Nothing,
            None => Effect::Clear(cleared),
        };
        self.note_computed();
        let launched = Launched::of_operator(accesses, effect);
        self.enqueue(thread, stream, Work::Launch(launched), None)
            .map(drop)
    }

    pub(crate) fn effect_task(&self, op: OpId, effect: &Effect) -> Option<TaskKind> {
        match effect {
            Effect::Nothing => None,
            Effect::Execute(kernel, call) => {
                let (kernel, call) = (Arc::clone(kernel), call.clone());
                Some(TaskKind::Kernel(self.kernel_task(Grid {
                    op,
                    kernel,
                    call,
                })))
            }
            Effect::Compute(compute) => Some(TaskKind::Operator(compute.clone())),
            Effect::Clear(ranges) => {
                let found = |&(address, size): &(u64, u64)| -> Option<(Rows, u64)> {
                    Some((self.rows_at(Place::device(address), [size, 1, 1])?, size))
                };
                Some(TaskKind::Clear(ranges.iter().filter_map(found).collect()))
            }
        }
    }

    /// Declares that the host runs an operator now. Only pinned and managed memory can race.
    pub fn declare_host_operator(&mut self, call: OperatorCall) {
        call.accesses().for_each(|it| self.declare_host(&it));
    }

    /// Says that the copies which `thread` makes from now on are this operator's, or nobody's.
    pub fn declare_copy_operator(&mut self, thread: ThreadId, call: Option<OperatorCall>) {
        let mut operands = [None, None];
        for access in call.into_iter().flat_map(OperatorCall::accesses) {
            operands[usize::from(access.action == Action::Write)] = access.operand;
        }
        self.thread_mut(thread).copy_operands = operands;
    }

    /// Whether `address` is in memory that both the host and a device can reach.
    pub fn is_shared_with_host(&self, address: u64) -> bool {
        let block = self.memory.block(address);
        block.is_some_and(|it| it.allocation.kind.is_on_host())
    }

    /// Gives a function that maps these bytes for the host, and gives their address there. Call it
    /// outside the lock. The address holds until [`releases`](Self::releases) changes.
    pub fn mapper(&self, address: u64, size: u64) -> Result<impl FnOnce() -> Result<u64> + use<>> {
        let block = self.memory.block(address).ok_or(Status::INVALID_VALUE)?;
        let end = block.allocation.base + block.allocation.size;
        crate::require(size <= end - address, Status::INVALID_VALUE)?;
        let bytes = Arc::clone(&block.bytes);
        let is_on_host = block.allocation.kind.is_on_host();
        Ok(move || match is_on_host {
            true => Ok(address),
            false => bytes.map(address, size).ok_or(Status::OUT_OF_MEMORY),
        })
    }

    /// How many allocations have given back their bytes.
    pub fn releases(&self) -> u64 {
        self.memory.releases
    }
}
