//! Captured graphs, and launching them.

use std::sync::Arc;

use super::queue::{After, Work};
use super::stream::{Lane, LaneKind};
use super::{Graph, GraphExec, Model, Result, Status, Stream, ThreadId};
use crate::check::{Source, What};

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
}

impl Model {
    fn graph(&self, graph: Graph) -> Result<&Arc<GraphBody>> {
        self.ready()?;
        self.graphs.get(graph).ok_or(Status::INVALID_VALUE)
    }

    /// The count that `cuGraphGetNodes` gives.
    pub fn graph_node_count(&self, graph: Graph) -> Result<usize> {
        Ok(self.graph(graph)?.nodes.len())
    }

    /// `cuGraphInstantiate`.
    pub fn graph_instantiate(&mut self, thread: ThreadId, graph: Graph) -> Result<GraphExec> {
        let body = Arc::clone(self.graph(graph)?);
        self.context_in_use(thread)?;
        Ok(self.executables.insert(body))
    }

    /// `cuGraphDestroy`.
    pub fn graph_destroy(&mut self, thread: ThreadId, graph: Graph) -> Result<()> {
        self.ready()?;
        let body = self.graphs.remove(graph);
        self.let_go(thread, body)
    }

    /// `cuGraphExecDestroy`.
    pub fn graph_exec_destroy(&mut self, thread: ThreadId, executable: GraphExec) -> Result<()> {
        self.ready()?;
        let body = self.executables.remove(executable);
        self.checker.forget_mark(executable.0);
        self.let_go(thread, body)
    }

    /// Memory that a graph both allocates and frees keeps its address from launch to launch, so
    /// it stays until the last copy of the graph goes.
    fn let_go(&mut self, _thread: ThreadId, body: Option<Arc<GraphBody>>) -> Result<()> {
        let last = Arc::into_inner(body.ok_or(Status::INVALID_VALUE)?);
        for node in last.iter().flat_map(|body| &body.nodes) {
            if let Work::Free(address) = node.work {
                self.release(address);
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
        self.lane(thread, stream)?;
        let known = self.executables.get(executable);
        known.map(drop).ok_or(Status::INVALID_VALUE)
    }

    /// `cuGraphLaunch`. The graph is one piece of the stream's work, and its branches are unordered.
    pub fn graph_launch(
        &mut self,
        thread: ThreadId,
        executable: GraphExec,
        stream: Stream,
    ) -> Result<()> {
        let lane = self.lane(thread, stream)?;
        let body = self.executables.get(executable).cloned();
        let body = body.ok_or(Status::INVALID_VALUE)?;
        self.refuse_if_capturing(lane)?;
        self.enqueue(thread, lane, Work::Marker, None)?;
        // Docs: each launch follows the earlier launches of the same executable.
        self.checker
            .wait(lane.0, [Source::Mark(executable.0)].into_iter());

        // A node takes over a lane from a node that nothing else has yet to follow.
        let single_root = body.nodes.iter().filter(|n| n.after.is_empty()).count() == 1;
        let mut placed: Vec<Lane> = Vec::with_capacity(body.nodes.len());
        let mut branches = Vec::new();
        for (index, node) in body.nodes.iter().enumerate() {
            let mut after: Vec<_> = node.after.iter().map(|n| After::Lane(placed[*n])).collect();
            let inherited = node
                .after
                .iter()
                .find(|n| body.last_follower[**n] == Some(index));
            let own = match inherited {
                Some(earlier) => placed[*earlier],
                None if index == 0 && single_root => lane,
                None => {
                    if after.is_empty() {
                        after.push(After::Lane(lane));
                    }
                    let branch = self.new_lane(self.lanes[lane].context, LaneKind::NonBlocking);
                    self.name_lane(branch, What::GraphBranch);
                    branches.push(branch);
                    branch
                }
            };
            let work = match &node.work {
                Work::Allocate(_) | Work::Free(_) => Work::Marker,
                work => work.clone(),
            };
            self.schedule(thread, own, work, &after);
            placed.push(own);
        }
        let ends: Vec<_> = branches.iter().copied().map(After::Lane).collect();
        self.schedule(thread, lane, Work::Marker, &ends);
        self.checker.save(executable.0, lane.0);
        for branch in branches {
            self.remove_lane(branch);
        }
        Ok(())
    }
}
