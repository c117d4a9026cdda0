//! Captured graphs, and launching them.

use std::sync::Arc;

use super::queue::{After, OpId, Work};
use super::stream::{StreamIndex, StreamKind};
use super::{
    Allocation, Graph, GraphExec, InCapture, Model, Result, Status, Stream, ThreadId, require,
};
use crate::check::ObjectKind;
use crate::user_object::Owner;

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;
const DEVICE_LAUNCH: u64 = 4;
const NODE_PRIORITY: u64 = 8;

pub(super) struct Node {
    pub work: Work,
    /// Earlier nodes.
    pub after: Vec<usize>,
}

pub(super) struct GraphBody {
    nodes: Vec<Node>,
    /// For each node, the last node that follows it directly.
    last_follower: Vec<Option<usize>>,
}

pub(super) struct Executable {
    body: Arc<GraphBody>,
    pub latest_launch: OpId,
    /// Whether it may be launched again while the memory that it allocated is not freed.
    frees_on_launch: bool,
}

impl GraphBody {
    pub fn new(nodes: Vec<Node>) -> Arc<Self> {
        let mut last_follower = vec![None; nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            for earlier in &node.after {
                last_follower[*earlier] = Some(index);
            }
        }
        Arc::new(Self {
            nodes,
            last_follower,
        })
    }

    fn allocations(&self) -> impl Iterator<Item = Allocation> {
        self.nodes.iter().filter_map(|node| node.work.allocates())
    }

    fn frees(&self, address: u64) -> bool {
        self.nodes
            .iter()
            .any(|node| node.work.frees() == Some(address))
    }
}

impl Model {
    pub(crate) fn graph(&self, graph: Graph) -> Result<&Arc<GraphBody>> {
        self.ready()?;
        let known = self.graphs.get(graph);
        known.ok_or_else(|| self.unknown_handle(graph.0, Status::INVALID_VALUE))
    }

    fn executable(&self, executable: GraphExec) -> Result<&Executable> {
        let known = self.executables.get(executable);
        known.ok_or_else(|| self.unknown_handle(executable.0, Status::INVALID_VALUE))
    }

    /// The allocation at `address` that a graph makes at each launch, and leaves for others to free.
    pub(super) fn left_by_a_graph(&self, address: u64) -> Option<Allocation> {
        let instantiated = self.executables.iter().map(|(_, it)| &it.body);
        let mut bodies = self.graphs.iter().map(|(_, it)| it).chain(instantiated);
        bodies.find_map(|body| {
            let found = body
                .allocations()
                .find(|it| address.wrapping_sub(it.base) < it.size);
            found.filter(|it| !body.frees(it.base))
        })
    }

    /// The count that `cuGraphGetNodes` gives.
    pub fn graph_node_count(&self, graph: Graph) -> Result<usize> {
        Ok(self.graph(graph)?.nodes.len())
    }

    /// `cuGraphInstantiate`.
    pub fn graph_instantiate(&mut self, thread: ThreadId, graph: Graph) -> Result<GraphExec> {
        self.graph_instantiate_with_flags(thread, graph, 0)
    }

    /// `cuGraphInstantiateWithParams`. Docs: it alone may upload too, which does nothing here.
    pub fn graph_instantiate_with_params(
        &mut self,
        thread: ThreadId,
        graph: Graph,
        flags: u64,
    ) -> Result<GraphExec> {
        self.graph_instantiate_with_flags(thread, graph, flags & !UPLOAD)
    }

    /// `cuGraphInstantiateWithFlags`. Measured: captured fills are checked only now, and a graph that
    /// allocates or frees has one executable at a time.
    pub fn graph_instantiate_with_flags(
        &mut self,
        thread: ThreadId,
        graph: Graph,
        flags: u64,
    ) -> Result<GraphExec> {
        let clash = AUTO_FREE_ON_LAUNCH | DEVICE_LAUNCH;
        require(flags & !(clash | NODE_PRIORITY) == 0, Status::INVALID_VALUE)?;
        self.context_in_use(thread)?;
        self.refuse_unsafe_call(thread)?;
        let body = Arc::clone(self.graph(graph)?);
        // Measured: a graph that is launched from the device has a node, and cannot free on launch.
        let suits_device = flags & clash != clash && !body.nodes.is_empty();
        require(
            flags & DEVICE_LAUNCH == 0 || suits_device,
            Status::INVALID_VALUE,
        )?;
        let taken = self
            .executables
            .iter()
            .any(|(_, other)| Arc::ptr_eq(&other.body, &body));
        for node in &body.nodes {
            match &node.work {
                Work::Allocate(_) | Work::Free(_) => require(!taken, Status::NOT_SUPPORTED)?,
                Work::Fill(fill) => self.check_captured_fill(fill)?,
                _ => {}
            }
        }
        let executable = self.executables.insert(Executable {
            body,
            latest_launch: OpId::NONE,
            frees_on_launch: flags & AUTO_FREE_ON_LAUNCH != 0,
        });
        self.inherit_user_objects(executable, graph);
        Ok(executable)
    }

    /// Measured: a graph cannot allocate again what is still allocated from its last launch.
    fn allocate_for_launch(&mut self, executable: GraphExec) -> Result<Arc<GraphBody>> {
        let state = self.executable(executable)?;
        let (body, may_overlap) = (
            Arc::clone(&state.body),
            state.frees_on_launch || state.latest_launch == OpId::NONE,
        );
        let is_live = |it: Allocation| self.allocation_at(it.base).is_some();
        require(
            may_overlap || !body.allocations().any(is_live),
            Status::INVALID_VALUE,
        )?;
        body.allocations()
            .for_each(|allocation| self.reallocate(allocation));
        Ok(body)
    }

    /// `cuGraphDestroy`.
    pub fn graph_destroy(&mut self, graph: Graph) -> Result<()> {
        self.graph(graph)?;
        let body = self.remove_graph(graph);
        self.release_graph(body)
    }

    pub(crate) fn remove_graph(&mut self, graph: Graph) -> Option<Arc<GraphBody>> {
        self.release_user_objects(Owner::Graph(graph));
        self.graphs.remove(graph)
    }

    /// `cuGraphExecDestroy`.
    pub fn graph_exec_destroy(&mut self, thread: ThreadId, executable: GraphExec) -> Result<()> {
        self.refuse_unsafe_call(thread)?;
        self.executable(executable)?;
        let body = self.executables.remove(executable).map(|it| it.body);
        self.checker.forget_saved(executable.0);
        self.release_user_objects(Owner::Executable(executable));
        self.release_graph(body)
    }

    /// Memory that a graph both allocates and frees keeps its address from launch to launch, so
    /// it stays until the last copy of the graph goes.
    fn release_graph(&mut self, body: Option<Arc<GraphBody>>) -> Result<()> {
        let last = Arc::into_inner(body.ok_or(Status::INVALID_VALUE)?);
        for Allocation { base, .. } in last.iter().flat_map(GraphBody::allocations) {
            if self.memory.block(base).is_some_and(|block| block.temporary) {
                self.release(base);
            }
        }
        Ok(())
    }

    /// `cuGraphUpload`. There is nothing to upload, so the handles are only checked.
    pub fn graph_upload(
        &mut self,
        thread: ThreadId,
        executable: GraphExec,
        stream: Stream,
    ) -> Result<()> {
        self.resolve_stream(thread, stream, InCapture::Refused)?;
        self.executable(executable).map(drop)
    }

    /// Puts a node that frees after its stream and `after`.
    fn schedule_free(&mut self, stream: StreamIndex, address: u64, after: &[After]) {
        let block = self.memory.block(address);
        let is_temporary = block.is_some_and(|block| block.temporary);
        if !is_temporary && self.allocation_at(address).is_none() {
            self.checker.ledger.stale_free(address);
            self.schedule(stream, Work::Marker, after);
            return;
        }
        self.schedule(stream, Work::Free(address), after);
        if !is_temporary {
            self.note_freed(address);
            self.mark_freed(address);
        }
    }

    /// `cuGraphLaunch`. The graph is one piece of the stream's work, and its branches are unordered.
    pub fn graph_launch(
        &mut self,
        thread: ThreadId,
        executable: GraphExec,
        stream: Stream,
    ) -> Result<()> {
        let stream = self.resolve_stream(thread, stream, InCapture::Refused)?;
        let body = self.allocate_for_launch(executable)?;
        // Measured: each launch follows the earlier launches of the same executable.
        self.enqueue(
            thread,
            stream,
            Work::Marker,
            Some(After::Launch(executable)),
        )?;

        // A node takes over a stream from a node that nothing else has yet to follow.
        let single_root = body.nodes.iter().filter(|n| n.after.is_empty()).count() == 1;
        let mut placed: Vec<StreamIndex> = Vec::with_capacity(body.nodes.len());
        let mut branches = Vec::new();
        for (index, node) in body.nodes.iter().enumerate() {
            let mut after: Vec<_> = node
                .after
                .iter()
                .map(|n| After::Stream(placed[*n]))
                .collect();
            let inherited = node
                .after
                .iter()
                .find(|n| body.last_follower[**n] == Some(index));
            let own = match inherited {
                Some(earlier) => placed[*earlier],
                None if index == 0 && single_root => stream,
                None => {
                    if after.is_empty() {
                        after.push(After::Stream(stream));
                    }
                    let branch =
                        self.new_stream(self.streams[stream].context, StreamKind::NonBlocking);
                    self.name_stream(branch, ObjectKind::GraphBranch);
                    branches.push(branch);
                    branch
                }
            };
            match node.work.frees() {
                Some(address) => self.schedule_free(own, address, &after),
                None => _ = self.schedule(own, node.work.clone(), &after),
            }
            placed.push(own);
        }
        let ends: Vec<_> = branches.iter().copied().map(After::Stream).collect();
        self.executables[executable].latest_launch = self.schedule(stream, Work::Marker, &ends);
        self.checker.save(executable.0, stream.0);
        for branch in branches {
            self.remove_stream(branch);
        }
        Ok(())
    }
}
