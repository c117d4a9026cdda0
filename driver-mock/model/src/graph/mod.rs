//! Graphs, their nodes and their edges. The rules are measured.

mod executable;
mod memory;
mod parameters;
mod plan;
mod update;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use executable::Executable;
pub(crate) use parameters::KernelNode;
pub use parameters::NodeParams;
pub use update::UpdateError;

use crate::check::CallSite;
use crate::queue::Work;
use crate::user_object::Owner;
use crate::{Allocation, Event, Graph, Map, MemOp, Model, Node, Result, Status, ThreadId, require};

#[derive(Default)]
pub(crate) struct GraphState {
    /// Oldest first.
    nodes: BTreeSet<Node>,
    /// Whether a node of another graph owns it.
    is_child: bool,
    /// For a clone, its node for each of the original's.
    copies: Map<Node, Node>,
    /// By their addresses.
    allocations: BTreeMap<u64, Allocation>,
    frees: BTreeSet<u64>,
}

pub(crate) struct NodeState {
    graph: Graph,
    work: NodeWork,
    dependencies: Vec<Node>,
    dependents: Vec<Node>,
    /// None if it was captured.
    added_by: Option<Arc<CallSite>>,
}

#[derive(Clone)]
pub(crate) enum NodeWork {
    /// A marker is an empty node.
    Queued(Work),
    Child(Graph),
    WaitEvent(Event),
    MemOps(Arc<[MemOp]>),
}

impl NodeWork {
    /// Its `CUgraphNodeType`.
    fn kind(&self) -> u32 {
        match self {
            Self::Queued(Work::Launch(_)) => 0,
            Self::Queued(Work::Copy(..) | Work::StagingCopy(..)) => 1,
            Self::Queued(Work::Fill(_)) => 2,
            Self::Queued(Work::Host(_) | Work::Destructor(_)) => 3,
            Self::Child(_) => 4,
            Self::Queued(Work::Marker) => 5,
            Self::WaitEvent(_) => 6,
            Self::Queued(Work::Record(_)) => 7,
            Self::Queued(Work::Allocate(_)) => 10,
            Self::Queued(Work::Free(_)) => 11,
            Self::MemOps(_) | Self::Queued(Work::Value(..)) => 12,
        }
    }
}

impl GraphState {
    fn has_memory_nodes(&self) -> bool {
        !self.allocations.is_empty() || !self.frees.is_empty()
    }
}

impl Model {
    pub(crate) fn graph(&self, graph: Graph) -> Result<&GraphState> {
        self.ready()?;
        let known = self.graphs.get(graph);
        known.ok_or_else(|| self.unknown_handle(graph.0, Status::INVALID_VALUE))
    }

    fn node(&self, node: Node) -> Result<&NodeState> {
        self.ready()?;
        let known = self.nodes.get(node);
        known.ok_or_else(|| self.unknown_handle(node.0, Status::INVALID_VALUE))
    }

    /// A graph that allocates or frees cannot be copied, and nothing can be taken out of it.
    fn refuse_memory_nodes(&self, graph: Graph) -> Result<()> {
        require(
            !self.graph(graph)?.has_memory_nodes(),
            Status::NOT_SUPPORTED,
        )
    }

    /// They must be nodes of the graph, each named once.
    pub(crate) fn check_nodes(&self, graph: Graph, nodes: &[Node]) -> Result<()> {
        self.graph(graph)?;
        let mut seen = BTreeSet::new();
        nodes.iter().try_for_each(|node| {
            require(
                self.node(*node)?.graph == graph && seen.insert(node),
                Status::INVALID_VALUE,
            )
        })
    }

    /// `cuGraphCreate`.
    pub fn graph_create(&mut self, flags: u32) -> Result<Graph> {
        self.ready()?;
        require(flags == 0, Status::INVALID_VALUE)?;
        Ok(self.graphs.insert(GraphState::default()))
    }

    /// `cuGraphDestroy`.
    pub fn graph_destroy(&mut self, graph: Graph) -> Result<()> {
        let is_owned = self.graph(graph)?.is_child || self.holds_a_capture(graph);
        require(!is_owned, Status::INVALID_VALUE)?;
        self.remove_graph(graph);
        Ok(())
    }

    /// Whether it, or a graph within it, is being captured into.
    fn holds_a_capture(&self, graph: Graph) -> bool {
        let mut nodes = self.graphs[graph].nodes.iter();
        self.is_being_captured(graph) || nodes.any(|it| self.node_holds_a_capture(*it))
    }

    fn node_holds_a_capture(&self, node: Node) -> bool {
        matches!(self.nodes[node].work, NodeWork::Child(child) if self.holds_a_capture(child))
    }

    pub(crate) fn remove_graph(&mut self, graph: Graph) {
        self.release_user_objects(Owner::Graph(graph));
        let state = self.graphs.remove(graph).expect("it is alive");
        state
            .nodes
            .iter()
            .for_each(|node| _ = self.remove_node(*node));
        self.release_graph_memory(graph, state.allocations.into_values());
    }

    fn remove_node(&mut self, node: Node) -> NodeState {
        let state = self.nodes.remove(node).expect("it is alive");
        if let NodeWork::Child(child) = state.work {
            self.remove_graph(child);
        }
        state
    }

    /// `cuGraphClone`.
    pub fn graph_clone(&mut self, original: Graph) -> Result<Graph> {
        self.refuse_memory_nodes(original)?;
        Ok(self.copy_graph(original, false))
    }

    fn copy_graph(&mut self, original: Graph, is_child: bool) -> Graph {
        let graph = self.graphs.insert(GraphState {
            is_child,
            ..GraphState::default()
        });
        let (nodes, mut copies) = (self.graphs[original].nodes.clone(), Map::default());
        for &node in &nodes {
            let work = match self.nodes[node].work {
                NodeWork::Child(child) => NodeWork::Child(self.copy_graph(child, true)),
                ref other => other.clone(),
            };
            let copy = self.add_node(graph, &[], work);
            self.nodes[copy].added_by = self.nodes[node].added_by.clone();
            copies.insert(node, copy);
        }
        for node in nodes {
            for earlier in self.nodes[node].dependencies.clone() {
                self.add_edge(copies[&earlier], copies[&node]);
            }
        }
        self.graphs[graph].copies = copies;
        self.inherit_user_objects(Owner::Graph(graph), original);
        graph
    }

    /// `cuGraphNodeFindInClone`.
    pub fn node_in_clone(&self, original: Node, clone: Graph) -> Result<Node> {
        let copy = self.graph(clone)?.copies.get(&original).copied();
        copy.filter(|it| self.nodes.get(*it).is_some())
            .ok_or(Status::INVALID_VALUE)
    }

    /// `cuGraphAddNode` and the calls for each kind of node.
    pub fn graph_add_node(
        &mut self,
        thread: ThreadId,
        graph: Graph,
        dependencies: &[Node],
        parameters: NodeParams,
    ) -> Result<Node> {
        self.check_nodes(graph, dependencies)?;
        let work = match parameters {
            NodeParams::Child(child) => {
                self.refuse_memory_nodes(child)?;
                NodeWork::Child(self.copy_graph(child, true))
            }
            NodeParams::Allocate { .. } | NodeParams::Free(_) if self.graphs[graph].is_child => {
                return Err(Status::NOT_SUPPORTED);
            }
            NodeParams::Allocate {
                device,
                size,
                peers,
                ..
            } => NodeWork::Queued(self.allocation_node(device, size, &peers)?),
            NodeParams::Free(address) => {
                self.check_free_node(graph, address)?;
                NodeWork::Queued(Work::Free(address))
            }
            other => self.node_work(thread, other)?,
        };
        let node = self.add_node(graph, dependencies, work);
        self.nodes[node].added_by = Some(Arc::new(self.checker.ledger.call.clone()));
        Ok(node)
    }

    pub(crate) fn add_node(&mut self, graph: Graph, dependencies: &[Node], work: NodeWork) -> Node {
        self.note_memory_node(graph, &work);
        let node = self.nodes.insert(NodeState {
            graph,
            work,
            dependencies: Vec::new(),
            dependents: Vec::new(),
            added_by: None,
        });
        self.graphs[graph].nodes.insert(node);
        dependencies
            .iter()
            .for_each(|earlier| self.add_edge(*earlier, node));
        node
    }

    fn add_edge(&mut self, from: Node, to: Node) {
        self.nodes[from].dependents.push(to);
        self.nodes[to].dependencies.push(from);
    }

    fn has_edge(&self, from: Node, to: Node) -> bool {
        let (after, before) = (&self.nodes[from].dependents, &self.nodes[to].dependencies);
        if after.len() < before.len() {
            after.contains(&to)
        } else {
            before.contains(&from)
        }
    }

    /// `cuGraphAddDependencies`, for one edge. A cycle is refused only by instantiating.
    pub fn graph_add_edge(&mut self, graph: Graph, from: Node, to: Node) -> Result<()> {
        self.check_nodes(graph, &[from, to])?;
        require(!self.has_edge(from, to), Status::INVALID_VALUE)?;
        self.add_edge(from, to);
        Ok(())
    }

    /// `cuGraphRemoveDependencies`, for one edge.
    pub fn graph_remove_edge(&mut self, graph: Graph, from: Node, to: Node) -> Result<()> {
        self.refuse_memory_nodes(graph)?;
        self.check_nodes(graph, &[from, to])?;
        require(self.has_edge(from, to), Status::INVALID_VALUE)?;
        self.nodes[from].dependents.retain(|it| *it != to);
        self.nodes[to].dependencies.retain(|it| *it != from);
        Ok(())
    }

    /// `cuGraphDestroyNode`.
    pub fn node_destroy(&mut self, node: Node) -> Result<()> {
        self.refuse_memory_nodes(self.node(node)?.graph)?;
        require(!self.node_holds_a_capture(node), Status::INVALID_VALUE)?;
        let NodeState {
            graph,
            dependencies,
            dependents,
            ..
        } = self.remove_node(node);
        self.graphs[graph].nodes.remove(&node);
        for earlier in dependencies {
            self.nodes[earlier].dependents.retain(|it| *it != node);
        }
        for later in dependents {
            self.nodes[later].dependencies.retain(|it| *it != node);
        }
        Ok(())
    }

    /// `cuGraphGetNodes`.
    pub fn graph_nodes(&self, graph: Graph) -> Result<Vec<Node>> {
        Ok(self.graph(graph)?.nodes.iter().copied().collect())
    }

    /// `cuGraphGetRootNodes`.
    pub fn graph_roots(&self, graph: Graph) -> Result<Vec<Node>> {
        let mut nodes = self.graph_nodes(graph)?;
        nodes.retain(|it| self.nodes[*it].dependencies.is_empty());
        Ok(nodes)
    }

    /// `cuGraphGetEdges`: where each starts, and where each ends.
    pub fn graph_edges(&self, graph: Graph) -> Result<(Vec<Node>, Vec<Node>)> {
        let nodes = self.graph(graph)?.nodes.iter();
        Ok(nodes
            .flat_map(|&from| {
                self.nodes[from]
                    .dependents
                    .iter()
                    .map(move |&to| (from, to))
            })
            .unzip())
    }

    /// `cuGraphNodeGetDependencies`.
    pub fn node_dependencies(&self, node: Node) -> Result<Vec<Node>> {
        Ok(self.node(node)?.dependencies.clone())
    }

    /// `cuGraphNodeGetDependentNodes`.
    pub fn node_dependents(&self, node: Node) -> Result<Vec<Node>> {
        Ok(self.node(node)?.dependents.clone())
    }

    /// `cuGraphNodeGetType`.
    pub fn node_kind(&self, node: Node) -> Result<u32> {
        Ok(self.node(node)?.work.kind())
    }

    /// Whether a node is alive, and nothing follows it.
    pub(crate) fn is_leaf(&self, node: Node) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|it| it.dependents.is_empty())
    }
}
