//! Executable graphs, and launching them.

use std::sync::Arc;

use super::NodeWork;
use super::plan::{Plan, Step};
use crate::check::ObjectKind;
use crate::queue::{After, OpId, Work};
use crate::stream::{StreamIndex, StreamKind};
use crate::user_object::Owner;
use crate::{
    Allocation, Graph, GraphExec, InCapture, Map, Model, Node, Result, Status, Stream, ThreadId,
    require,
};

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;
const DEVICE_LAUNCH: u64 = 4;
const NODE_PRIORITY: u64 = 8;

pub(crate) struct Executable {
    graph: Graph,
    flags: u64,
    pub(super) steps: Vec<Step>,
    /// The step of each node.
    pub(super) places: Map<Node, usize>,
    plan: Arc<Plan>,
    allocations: Vec<Allocation>,
    /// Each with its id. They last from launch to launch, as launches follow each other.
    branches: Vec<(StreamIndex, u64)>,
    pub latest_launch: OpId,
}

impl Model {
    pub(super) fn executable(&self, executable: GraphExec) -> Result<&Executable> {
        let known = self.executables.get(executable);
        known.ok_or_else(|| self.unknown_handle(executable.0, Status::INVALID_VALUE))
    }

    pub(super) fn is_instantiated(&self, graph: Graph) -> bool {
        self.executables.iter().any(|(_, it)| it.graph == graph)
    }

    /// Whether that is why it cannot be instantiated. This is no call.
    pub fn graph_has_cycle(&self, graph: Graph) -> bool {
        self.graphs.get(graph).is_some() && Plan::of(&self.steps_of(graph)).is_none()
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
        let state = self.graph(graph)?;
        // Measured: a graph that is launched from the device has a node, and cannot free on launch.
        let suits_device = flags & clash != clash && !state.nodes.is_empty();
        require(
            flags & DEVICE_LAUNCH == 0 || suits_device,
            Status::INVALID_VALUE,
        )?;
        let is_taken = state.has_memory_nodes() && self.is_instantiated(graph);
        let steps = self.steps_of(graph);
        for step in &steps {
            match &step.work {
                NodeWork::Queued(Work::Allocate(_) | Work::Free(_)) => {
                    require(!is_taken, Status::NOT_SUPPORTED)?
                }
                NodeWork::Queued(Work::Fill(fill)) => self.locate_for_node(fill.to, fill.size())?,
                _ => {}
            }
        }
        let executable = Executable {
            graph,
            flags,
            plan: Arc::new(Plan::of(&steps).ok_or(Status::INVALID_VALUE)?),
            places: steps
                .iter()
                .enumerate()
                .map(|(index, it)| (it.node, index))
                .collect(),
            steps,
            allocations: state.allocations.values().copied().collect(),
            branches: Vec::new(),
            latest_launch: OpId::NONE,
        };
        let executable = self.executables.insert(executable);
        self.keep_user_objects(executable, graph);
        Ok(executable)
    }

    pub(super) fn keep_user_objects(&mut self, executable: GraphExec, graph: Graph) {
        self.inherit_user_objects(Owner::Executable(executable), graph);
        let children =
            self.graphs[graph]
                .nodes
                .iter()
                .filter_map(|it| match self.nodes[*it].work {
                    NodeWork::Child(child) => Some(child),
                    _ => None,
                });
        for child in Vec::from_iter(children) {
            self.keep_user_objects(executable, child);
        }
    }

    /// `cuGraphExecGetFlags`. Measured: it leaves out that of priorities.
    pub fn graph_exec_flags(&self, executable: GraphExec) -> Result<u64> {
        Ok(self.executable(executable)?.flags & !NODE_PRIORITY)
    }

    /// `cuGraphExecDestroy`.
    pub fn graph_exec_destroy(&mut self, thread: ThreadId, executable: GraphExec) -> Result<()> {
        self.refuse_unsafe_call(thread)?;
        self.executable(executable)?;
        self.remove_branches(executable);
        let state = self
            .executables
            .remove(executable)
            .expect("it was just checked");
        self.checker.forget_saved(executable.0);
        self.release_user_objects(Owner::Executable(executable));
        self.release_graph_memory(state.graph, state.allocations.into_iter());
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

    /// Measured: a graph cannot allocate again what is still allocated from its last launch.
    fn allocate_for_launch(&mut self, executable: GraphExec) -> Result<()> {
        let state = self.executable(executable)?;
        let may_overlap =
            state.flags & AUTO_FREE_ON_LAUNCH != 0 || state.latest_launch == OpId::NONE;
        let is_live = |it: &Allocation| self.allocation_at(it.base).is_some();
        require(
            may_overlap || !state.allocations.iter().any(is_live),
            Status::INVALID_VALUE,
        )?;
        for allocation in state.allocations.clone() {
            self.reallocate(allocation);
        }
        Ok(())
    }

    fn remove_branches(&mut self, executable: GraphExec) {
        for (branch, id) in std::mem::take(&mut self.executables[executable].branches) {
            if self.streams.has(branch, id) {
                self.remove_stream(branch);
            }
        }
    }

    /// `stream` first, and then the branches, which are in its context.
    fn streams_for_launch(
        &mut self,
        executable: GraphExec,
        stream: StreamIndex,
    ) -> Vec<StreamIndex> {
        let (scope, state) = (self.streams[stream].scope, &self.executables[executable]);
        let count = state.plan.branches;
        let suits =
            |&(branch, id): &_| self.streams.has(branch, id) && self.streams[branch].scope == scope;
        if !state.branches.first().is_some_and(suits) {
            self.remove_branches(executable);
            for _ in 0..count {
                let branch = self.new_stream(scope, StreamKind::NonBlocking);
                self.name_stream(branch, ObjectKind::GraphBranch);
                self.executables[executable]
                    .branches
                    .push((branch, self.streams[branch].id));
            }
        }
        let branches = self.executables[executable].branches.iter();
        [stream]
            .into_iter()
            .chain(branches.map(|it| it.0))
            .collect()
    }

    /// `cuGraphLaunch`. The graph is one piece of the stream's work, and its branches are unordered.
    pub fn graph_launch(
        &mut self,
        thread: ThreadId,
        executable: GraphExec,
        stream: Stream,
    ) -> Result<()> {
        let stream = self.resolve_stream(thread, stream, InCapture::Refused)?;
        self.allocate_for_launch(executable)?;
        // Measured: each launch follows the earlier launches of the same executable.
        self.enqueue(
            thread,
            stream,
            Work::Marker,
            Some(After::Launch(executable)),
        )?;

        let streams = self.streams_for_launch(executable, stream);
        let plan = Arc::clone(&self.executables[executable].plan);
        let mut places = Map::default();
        for &index in &plan.order {
            let (step, own) = (
                &self.executables[executable].steps[index],
                plan.streams[index],
            );
            let others = step.after.iter().filter(|it| plan.streams[**it] != own);
            let mut after = Vec::from_iter(others.map(|it| After::Saved(places[it])));
            after.extend((step.after.is_empty() && own != 0).then_some(After::Stream(stream)));
            let work = match step.is_enabled {
                true => step.work.clone(),
                false => NodeWork::Queued(Work::Marker),
            };
            self.checker.node = step.added_by.clone();
            self.schedule_node(streams[own], work, &after);
            self.checker.node = None;
            if plan.is_awaited[index] {
                places.insert(index, self.save_place(streams[own]));
            }
        }
        places.into_values().for_each(|it| self.forget_place(it));
        let ends = Vec::from_iter(streams[1..].iter().copied().map(After::Stream));
        self.executables[executable].latest_launch = self.schedule(stream, Work::Marker, &ends);
        self.checker.save(executable.0, stream.0);
        Ok(())
    }

    fn schedule_node(&mut self, stream: StreamIndex, work: NodeWork, after: &[After]) {
        match work {
            NodeWork::Queued(Work::Free(address)) => self.schedule_free(stream, address, after),
            // A record alone would not put its stream after anything.
            NodeWork::Queued(record @ Work::Record(_)) => {
                self.schedule(stream, Work::Marker, after);
                self.schedule(stream, record, &[]);
            }
            NodeWork::Queued(work) => _ = self.schedule(stream, work, after),
            NodeWork::Child(_) => _ = self.schedule(stream, Work::Marker, after),
            // Measured: it waits for the event's latest record before the launch.
            NodeWork::WaitEvent(event) => {
                let all = [after, self.awaiting(event).as_slice()].concat();
                self.schedule(stream, Work::Marker, &all);
            }
            NodeWork::MemOps(all) => {
                self.schedule(stream, Work::Marker, after);
                all.iter().for_each(|it| self.schedule_mem_op(stream, *it));
                // The step's place must not be that of a write, which stays saved for longer.
                self.schedule(stream, Work::Marker, &[]);
            }
        }
    }
}
