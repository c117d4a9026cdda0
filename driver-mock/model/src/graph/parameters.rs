//! What a node does, as a program gives it and reads it back.

use super::NodeWork;
use crate::queue::Work;
use crate::{
    Context, Device, Event, Fill, Graph, HostFunction, Launch, MemOp, Model, Node, Result, Status,
    ThreadId, Transfer, require,
};

/// The parameters of a node of any kind.
#[derive(Clone)]
#[allow(missing_docs, reason = "each is named after its kind of node")]
pub enum NodeParams {
    /// With its context, or null for its function's or else the current one.
    Kernel(Launch, Context),
    Copy(Transfer),
    Fill(Fill),
    Host(HostFunction),
    Child(Graph),
    Empty,
    WaitEvent(Event),
    RecordEvent(Event),
    /// The address is only read back. `peers` are the other devices that may reach it.
    Allocate {
        device: Device,
        size: u64,
        address: u64,
        peers: Vec<Device>,
    },
    Free(u64),
    MemOps(Vec<MemOp>),
}

pub(crate) struct KernelNode {
    launch: Launch,
    context: Context,
    /// The address of each of the launch's parameters, if their places are known.
    arguments: Option<Vec<usize>>,
}

impl KernelNode {
    pub fn new(launch: Launch, context: Context, code: Option<&ptx::Kernel>) -> Self {
        let start = launch.parameters.as_ptr() as usize;
        let arguments =
            code.map(|code| code.parameters.iter().map(|it| start + it.start).collect());
        Self {
            launch,
            context,
            arguments,
        }
    }
}

impl Model {
    /// For the kinds whose parameters can be set anew. Unlike a stream's, they cannot be of no bytes.
    pub(super) fn node_work(
        &mut self,
        thread: ThreadId,
        parameters: NodeParams,
    ) -> Result<NodeWork> {
        let event = |event| {
            require(event != Event::NULL, Status::INVALID_VALUE).and_then(|()| self.event(event))
        };
        Ok(NodeWork::Queued(match parameters {
            NodeParams::Kernel(launch, named) => {
                let context = match (self.kernel(launch.function)?.context, named) {
                    (Some(own), _) => own,
                    (None, named) => self.primary_behind(self.live_or_current(thread, named)?),
                };
                let declared = self.take_declared(thread);
                Work::Launch(self.prepare_launch(context, launch, declared, true)?)
            }
            NodeParams::Copy(mut copy) => {
                require(copy.bytes() > 0, Status::INVALID_VALUE)?;
                copy.settle_pitches()?;
                self.locate_for_node(copy.to, copy.size())?;
                self.locate_for_node(copy.from, copy.size())?;
                Work::Copy(copy, None, Default::default())
            }
            NodeParams::Fill(fill) => {
                require(!fill.size().contains(&0), Status::INVALID_VALUE)?;
                fill.check_layout()?;
                self.locate_for_node(fill.to, fill.size())?;
                Work::Fill(fill)
            }
            NodeParams::Host(function) => Work::Host(function),
            NodeParams::Empty => Work::Marker,
            NodeParams::RecordEvent(it) => event(it).map(|_| Work::Record(it))?,
            NodeParams::WaitEvent(it) => return event(it).map(|_| NodeWork::WaitEvent(it)),
            NodeParams::MemOps(all) => {
                self.check_mem_ops(&all, true)?;
                return Ok(NodeWork::MemOps(all.into()));
            }
            NodeParams::Child(_) | NodeParams::Allocate { .. } | NodeParams::Free(_) => {
                return Err(Status::INVALID_VALUE);
            }
        }))
    }

    /// `cuGraphNodeSetParams` and the calls for each kind of node. No executable graph changes.
    pub fn node_set(&mut self, thread: ThreadId, node: Node, parameters: NodeParams) -> Result<()> {
        let (kind, work) = (self.node_kind(node)?, self.node_work(thread, parameters)?);
        require(work.kind() == kind, Status::INVALID_VALUE)?;
        self.nodes[node].work = work;
        Ok(())
    }

    /// `cuGraphKernelNodeGetParams` and its kin. An operator of PyTorch's has none.
    pub fn node_parameters(&self, node: Node) -> Result<NodeParams> {
        let work = match &self.node(node)?.work {
            NodeWork::Queued(work) => work,
            NodeWork::Child(graph) => return Ok(NodeParams::Child(*graph)),
            NodeWork::WaitEvent(event) => return Ok(NodeParams::WaitEvent(*event)),
            NodeWork::MemOps(all) => return Ok(NodeParams::MemOps(all.to_vec())),
        };
        Ok(match work {
            Work::Launch(launched) => {
                let kernel = launched.node.as_ref().ok_or(Status::NOT_SUPPORTED)?;
                NodeParams::Kernel(kernel.launch.clone(), kernel.context)
            }
            Work::Copy(copy, ..) => NodeParams::Copy(*copy),
            Work::Fill(fill) => NodeParams::Fill(*fill),
            Work::Host(function) => NodeParams::Host(function.clone()),
            Work::Record(event) => NodeParams::RecordEvent(*event),
            Work::Allocate(it) => NodeParams::Allocate {
                device: it.device,
                size: it.size,
                address: it.base,
                peers: Vec::new(),
            },
            Work::Free(address) => NodeParams::Free(*address),
            Work::Marker | Work::StagingCopy(..) | Work::Destructor(_) | Work::Value(..) => {
                NodeParams::Empty
            }
        })
    }

    /// The address of each argument of a kernel node, for as long as it keeps its parameters.
    pub fn node_arguments(&self, node: Node) -> Result<&[usize]> {
        let NodeWork::Queued(Work::Launch(launched)) = &self.node(node)?.work else {
            return Err(Status::INVALID_VALUE);
        };
        let arguments = launched
            .node
            .as_ref()
            .and_then(|it| it.arguments.as_deref());
        arguments.ok_or(Status::NOT_SUPPORTED)
    }
}
