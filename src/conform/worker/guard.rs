//! Decides whether a step is defined, and its answer the same on every run. When in doubt, it is
//! not. This is a list of what not to try; it knows nothing of what a call should answer.

use super::arguments::Operand;
use super::gate;
use super::resources::{Queue, Resource};
use super::session::{PAGE, Session, Trap};
use crate::conform::calls::{BUFFER, Group, Object, Param, Side, Space};
use crate::conform::step::Step;

/// Allocators hand out at least this much, so a wrong call that succeeds harms no neighbour.
const GRANULE: u64 = 512;

/// The width, the pitch and the number of the rows of a copy or fill.
fn shape(operands: &[Operand]) -> (u64, u64, u64) {
    let find = |param| operands.iter().find(|o| o.param == param).map(|o| o.value);
    let width = operands.iter().find_map(|operand| match operand.param {
        Param::Count(size) => Some(operand.value.saturating_mul(size)),
        _ => None,
    });
    (
        width.unwrap_or(BUFFER),
        find(Param::Pitch).unwrap_or(0),
        find(Param::Rows).unwrap_or(1),
    )
}

/// How many bytes a copy or fill spans from each of its addresses, at the pitch that it gives.
pub(super) fn span(operands: &[Operand]) -> u64 {
    let (width, pitch, rows) = shape(operands);
    rows.saturating_sub(1)
        .saturating_mul(pitch)
        .saturating_add(width)
}

/// A driver may take a pitch of 0 to mean packed rows, and cannot tell where pageable memory ends.
fn fits_if_packed(operands: &[Operand]) -> bool {
    let (width, _, rows) = shape(operands);
    width.saturating_mul(rows) <= PAGE as u64 - GRANULE
}

impl Session {
    pub(super) fn allows(&self, step: &Step, operands: &[Operand], queue: Option<Queue>) -> bool {
        let each = operands.iter().all(|operand| match operand.resource {
            Some(index) => self.allows_resource(step, operand, index, span(operands), queue),
            None => allows_unnamed(step, operand),
        });
        each && self.allows_call(step, operands, queue)
            && self.allows_near_trap(step, operands, queue)
            && (!step.call.is_runtimes() || self.allows_runtime_call(step, operands, queue))
    }

    fn allows_near_trap(&self, step: &Step, operands: &[Operand], queue: Option<Queue>) -> bool {
        let is_launch = step.call.group == Group::Launch;
        match self.trap {
            Trap::Never => true,
            Trap::Launched(thread, on) => {
                let waits = step.call.like == "cuCtxSynchronize"
                    || step.call.like == "cuStreamSynchronize" && queue == Some(on);
                waits && step.thread == thread
            }
            Trap::ToCome if step.names_trap() => {
                let here = queue.is_some_and(|it| it.context == self.cuda.current());
                is_launch
                    && here
                    && self.own_process
                    && self.captures.is_empty()
                    && !gate::is_closed()
            }
            // The mock executes this program's kernels, so none is large or runs in clusters.
            Trap::ToCome => !is_launch || operands[1].value <= 2 && operands.len() == 6,
            // The host may no longer reach what the driver mapped for it.
            Trap::Reported => !matches!(step.call.name, "poke" | "look"),
        }
    }

    fn allows_runtime_call(&self, step: &Step, operands: &[Operand], queue: Option<Queue>) -> bool {
        let named = || {
            operands
                .iter()
                .filter_map(|it| Some((it.param, &self.resources.all[it.resource?])))
        };
        let names_shared = || named().any(|(_, resource)| resource.is_shared);
        // Until a context is bound, nothing tells whether its per-thread stream is capturing.
        let unbound = queue.is_some_and(|it| it.context == 0 && it.thread.is_some());
        if unbound && !self.captures.is_empty() {
            return false;
        }
        match step.call.name {
            // Later programs would find these changed.
            "cudaMemPoolSetAttribute" | "cudaFuncSetAttribute" => !names_shared(),
            // How much of a pool is in use depends on earlier programs, and on what has finished.
            "cudaMemPoolGetAttribute" if (5..=8).contains(&operands[1].value) => {
                !names_shared() && !gate::is_closed()
            }
            // These are not held to the variable's size.
            "cudaMemcpyToSymbolAsync" | "cudaMemcpyFromSymbolAsync"
                if operands[2].value > 0
                    && operands[2].value.saturating_add(operands[3].value) > BUFFER =>
            {
                false
            }
            // Some machines take pageable memory here.
            _ if step.call.group == Group::Managed => {
                let is_valid = step.call.name != "cudaStreamAttachMemAsync"
                    || matches!(operands[3].value, 1 | 2 | 4);
                is_valid && named().all(|(_, it)| it.space() != Some(Space::Pageable))
            }
            _ if step.call.like.starts_with("cuMemcpyPeer") => named().all(|(_, it)| {
                it.space()
                    .is_none_or(|space| space == Space::Device && Some(it.context) == self.primary)
            }),
            // A direction that does not match its addresses is undefined.
            _ if step.call.params.contains(&Param::Direction) => named().all(|(param, it)| {
                let on_device = matches!(
                    param,
                    Param::Reads(Side::Device) | Param::Writes(Side::Device)
                );
                !on_device || it.space() != Some(Space::Pageable)
            }),
            _ => true,
        }
    }

    fn allows_call(&self, step: &Step, operands: &[Operand], queue: Option<Queue>) -> bool {
        let resources = || self.resources.all.iter().filter(|resource| resource.alive);
        let captured = queue.is_some_and(|queue| queue.capture.is_some());
        match step.call.like {
            _ if step.call.group == Group::Process && !self.own_process => false,
            // Its lists name device 0, which must be the one that the user chose.
            "visible_devices" => {
                let is_first = std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|it| it == "0");
                self.own_process && !self.has_called && is_first
            }
            // Nothing that outlives a context may still be using what goes with it.
            "cuCtxDestroy_v2" | "cuDevicePrimaryCtxRelease_v2" | "cuDevicePrimaryCtxReset_v2" => {
                let used_elsewhere = |resource: &Resource| {
                    resource.busy.iter().any(|q| q.context != resource.context)
                };
                !gate::is_closed() && self.captures.is_empty() && !resources().any(used_elsewhere)
            }
            // Programs that end contexts keep clear of graphs: the driver's never capture, and the
            // runtime's end none once they have.
            "cuStreamBeginCapture_v2" if !step.call.is_runtimes() => {
                !self.own_process || queue.is_none_or(|q| q.stream == Self::LEGACY)
            }
            "cuStreamDestroy_v2" => !captured,
            // The driver crashes on this one.
            "cuCtxSetFlags" => {
                self.cuda.current() == 0 || self.cuda.get("cuMemGetInfo_v2", &[]).is_ok()
            }
            // Whether these wait for blocked streams depends on how code is loaded, and on free memory.
            "cuModuleLoadData" | "cuLibraryLoadData" => !gate::is_closed(),
            "cuMemAlloc_v2" => operands[1].value <= BUFFER || !gate::is_closed(),
            "cuModuleUnload" | "cuLibraryUnload" => self.captures.is_empty(),
            "cuGraphLaunch" => resources().all(|resource| {
                let unordered =
                    resource.space() == Some(Space::Pooled) && !resource.is_only_busy_in(queue);
                resource.captured_in.is_empty() || resource.only_in.is_some() || !unordered
            }),
            // The two ends of a copy must not overlap.
            name if name.starts_with("cuMemcpy") => {
                let from = operands.iter().find(|o| matches!(o.param, Param::Reads(_)));
                let distinct = from.is_some_and(|from| {
                    from.resource.is_none() || from.resource != operands[0].resource
                });
                // A peer copy names the owner of each end.
                let mut pairs = operands
                    .windows(2)
                    .filter(|pair| pair[1].param == Param::Uses(Object::Context));
                distinct
                    && fits_if_packed(operands)
                    && pairs.all(|pair| {
                        pair[0].resource.is_none_or(|index| {
                            let buffer = &self.resources.all[index];
                            buffer.space() == Some(Space::Device)
                                && (buffer.context == pair[1].value || pair[1].value == 0)
                        })
                    })
            }
            _ => true,
        }
    }

    fn allows_resource(
        &self,
        step: &Step,
        operand: &Operand,
        index: usize,
        span: u64,
        queue: Option<Queue>,
    ) -> bool {
        let resource = &self.resources.all[index];
        let offset = operand.value - resource.value;
        let Some(space) = resource.space() else {
            let fits = match operand.param {
                Param::Uses(object) => resource.object == object,
                Param::Ends(object) => {
                    resource.object == object && !(resource.is_shared && resource.name == "spare")
                }
                Param::Launchable if step.call.is_runtimes() => {
                    matches!(resource.object, Object::RegisteredKernel | Object::Kernel)
                }
                Param::Launchable => matches!(resource.object, Object::Function | Object::Kernel),
                Param::Reads(Side::Symbol) | Param::Writes(Side::Symbol) => {
                    resource.object == Object::Variable
                }
                _ => false,
            };
            return fits && offset == 0 && (resource.alive || self.outlives_itself(step, resource));
        };
        if !resource.alive {
            // The driver looks device addresses up, so one that nothing has reused is just wrong.
            let looked_up = matches!(
                operand.param,
                Param::Frees(Space::Device)
                    | Param::Reads(Side::Device)
                    | Param::Writes(Side::Device)
            ) || step.call.group == Group::Pointer;
            return looked_up && space == Space::Device && self.resources.just_freed == Some(index);
        }
        if let Some(home) = resource.only_in {
            let in_capture = matches!(
                operand.param,
                Param::Reads(Side::Device) | Param::Writes(Side::Device) | Param::Frees(_)
            );
            return in_capture && queue == Some(home) && offset.saturating_add(span) <= BUFFER;
        }
        let idle = resource.busy.is_empty();
        let in_graph = !resource.captured_in.is_empty();
        match operand.param {
            Param::Reads(_) | Param::Writes(_) if step.call.api().is_none() => {
                let known = step.call.like != "look" || self.resources.has_known_bytes(index);
                space.is_on_host() && offset == 0 && idle && known
            }
            Param::Reads(side) | Param::Writes(side) => {
                offset.saturating_add(span) <= GRANULE
                    && side != Side::Symbol
                    && (side != Side::Host || space.is_on_host())
                    // Past its end, an address of no stated side is taken for the host's.
                    && (side == Side::Device || space == Space::Pageable || offset < BUFFER)
                    && (space != Space::Pooled || resource.is_only_busy_in(queue))
            }
            // The driver refuses this, and then hangs in a later call that maps or unmaps a pool.
            Param::Frees(_)
                if queue.is_some()
                    && space.is_on_host()
                    && space != Space::Managed
                    && self.cuda.has_runtime() =>
            {
                false
            }
            Param::Frees(_) if queue.is_some_and(|queue| queue.capture.is_some()) => {
                idle && !in_graph
            }
            Param::Frees(_) if step.call.like == "cuMemFreeAsync" => {
                resource.is_only_busy_in(queue) && !in_graph
            }
            Param::Frees(_) => {
                let here = |other: &Queue| {
                    other.context == resource.context && other.context == self.cuda.current()
                };
                !in_graph && (idle || space != Space::Pooled && resource.busy.iter().all(here))
            }
            Param::About if step.call.group == Group::Allocation => {
                idle && !in_graph
                    && (offset == 0 || step.call.like == "cuMemHostUnregister" && offset < BUFFER)
            }
            Param::About => offset < BUFFER,
            _ => false,
        }
    }

    /// A released primary context keeps its handle, and a destroyed one can be bound again while
    /// it is current.
    fn outlives_itself(&self, step: &Step, resource: &Resource) -> bool {
        // A later context may have been given its handle, on one driver and not on the other.
        let mut newest_first = self.resources.all.iter().rev();
        let owner =
            newest_first.find(|it| it.object == Object::Context && it.value == resource.value);
        let still_current = step.call.group == Group::Stack
            && self.cuda.current() == resource.value
            && owner.is_some_and(|owner| owner.name == resource.name);
        resource.object == Object::Context
            && step.call.group != Group::Move
            && (Some(resource.value) == self.primary || still_current)
    }
}

fn allows_unnamed(step: &Step, operand: &Operand) -> bool {
    match operand.param {
        // The host would follow a null address itself.
        Param::Reads(side) | Param::Writes(side) => matches!(side, Side::Device | Side::Symbol),
        Param::Makes(_) => step.call.api().is_some() || operand.value != 0,
        Param::Size => {
            matches!(operand.value, 0 | BUFFER)
                || step.call.like == "cuMemAlloc_v2" && operand.value >= 1 << 50
        }
        Param::Number(usual, unusual) if step.call.like == "cuMemHostRegister_v2" => usual
            .iter()
            .chain(unusual)
            .any(|value| *value as u64 == operand.value),
        _ => true,
    }
}
