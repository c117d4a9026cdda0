//! Leaves the shared contexts as a program found them.

use super::library::{SUCCESS, out};
use super::session::{Session, SharedHandles};
use crate::conform::calls::{BUFFER, Object, Space};

impl Session {
    /// Ends the captures that the calling thread began.
    pub(super) fn end_captures(&mut self, thread: usize) {
        for (_, queue) in self.captures.iter().filter(|(owner, _)| *owner == thread) {
            let (stream, mut graph) = (&self.resources.all[queue.stream], 0_u64);
            // SAFETY: the context is shared, the stream is alive, and the graph is just made.
            unsafe {
                self.cuda.call("cuCtxSetCurrent", &[queue.context]);
                if stream.alive
                    && self
                        .cuda
                        .call("cuStreamEndCapture", &[stream.value, out(&mut graph)])
                        == SUCCESS
                {
                    self.cuda.call("cuGraphDestroy", &[graph]);
                }
            }
        }
    }

    /// Frees all that is left. Says whether the shared contexts can serve another program.
    pub(super) fn clean_up(&mut self, shared: SharedHandles) -> bool {
        // SAFETY: every handle is shared or alive, and all work has finished before any is destroyed.
        let call = |name, arguments: &[u64]| unsafe { self.cuda.call(name, arguments) } == SUCCESS;
        let settle = || {
            shared[..2]
                .iter()
                .all(|c| call("cuCtxSetCurrent", &[c.2]) && call("cuCtxSynchronize", &[]))
        };
        if !settle() {
            return false;
        }
        for resource in self
            .resources
            .all
            .iter()
            .rev()
            .filter(|resource| resource.alive && !resource.is_shared)
        {
            let name = match resource.object {
                Object::Context
                | Object::Function
                | Object::Kernel
                | Object::RegisteredKernel
                | Object::Variable => continue,
                Object::Stream => "cuStreamDestroy_v2",
                Object::Event => "cuEventDestroy_v2",
                Object::Module => "cuModuleUnload",
                Object::Library => "cuLibraryUnload",
                Object::Graph => "cuGraphDestroy",
                Object::Executable => "cuGraphExecDestroy",
                Object::Pool => "cuMemPoolDestroy",
                Object::Memory(Space::Pinned) => "cuMemFreeHost",
                Object::Memory(Space::Pageable) => "cuMemHostUnregister",
                Object::Memory(_) => "cuMemFree_v2",
            };
            if resource.context != 0 {
                call("cuCtxSetCurrent", &[resource.context]);
            }
            call(name, &[resource.value]);
        }
        let probe = self.cuda.get("cuMemAlloc_v2", &[BUFFER]);
        probe.is_ok_and(|address| call("cuMemFree_v2", &[address])) && settle()
    }
}
