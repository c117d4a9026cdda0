//! Changing an executable graph. Launches that are queued stay as they were. All measured.

use super::plan::Step;
use super::{NodeParams, NodeWork};
use crate::queue::Work;
use crate::{Graph, GraphExec, Model, Node, Result, Status, ThreadId, require};

// Each `CUgraphExecUpdateResult`.
const UNSPECIFIED: u32 = 1;
const TOPOLOGY_CHANGED: u32 = 2;
const NODE_TYPE_CHANGED: u32 = 3;
const PARAMETERS_CHANGED: u32 = 5;

/// Why a graph cannot stand in for the one that was instantiated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpdateError {
    /// A `CUgraphExecUpdateResult`.
    pub reason: u32,
    /// The node to blame, or null.
    pub node: Node,
}

/// The reason, if `new` cannot take the place of `old`. Only work of one row may change its size.
fn objection(old: &NodeWork, new: &NodeWork) -> Option<u32> {
    use Work::{Allocate, Copy, Fill, Free};
    if old.kind() != new.kind() {
        return Some(NODE_TYPE_CHANGED);
    }
    let (NodeWork::Queued(old), NodeWork::Queued(new)) = (old, new) else {
        return None;
    };
    let reshapes =
        |old: [u64; 3], new: [u64; 3]| old != new && [old, new].iter().any(|it| it[1..] != [1, 1]);
    match (old, new) {
        (Fill(old), Fill(new)) => reshapes(old.size(), new.size()).then_some(PARAMETERS_CHANGED),
        (Copy(old, ..), Copy(new, ..)) => {
            reshapes(old.size(), new.size()).then_some(PARAMETERS_CHANGED)
        }
        (Allocate(old), Allocate(new)) => (old != new).then_some(UNSPECIFIED),
        (Free(old), Free(new)) => (old != new).then_some(UNSPECIFIED),
        _ => None,
    }
}

/// Gives `old`, whose first step has the number `first`, the work of `new`. Nodes pair up in the
/// order in which they were made.
fn replace(old: &mut [Step], first: usize, new: Vec<Step>) -> std::result::Result<(), UpdateError> {
    if old.len() != new.len() {
        return Err(UpdateError {
            reason: TOPOLOGY_CHANGED,
            node: Node::NULL,
        });
    }
    for (old, step) in old.iter().zip(&new) {
        let mut before = Vec::from_iter(old.after.iter().filter_map(|it| it.checked_sub(first)));
        let mut now = step.after.clone();
        before.sort_unstable();
        now.sort_unstable();
        if before != now {
            let lost = before.iter().find(|it| now.binary_search(it).is_err());
            let node = lost.map_or(step.node, |it| new[*it].node);
            return Err(UpdateError {
                reason: TOPOLOGY_CHANGED,
                node,
            });
        }
        if let Some(reason) = objection(&old.work, &step.work) {
            return Err(UpdateError {
                reason,
                node: step.node,
            });
        }
    }
    old.iter_mut()
        .zip(new)
        .for_each(|(old, new)| old.work = new.work);
    Ok(())
}

impl Model {
    /// `cuGraphExecUpdate`. It gives why, if the graphs differ too much.
    pub fn graph_exec_update(
        &mut self,
        executable: GraphExec,
        graph: Graph,
    ) -> Result<Option<UpdateError>> {
        self.graph(graph)?;
        self.executable(executable)?;
        Ok(self.update_steps(executable, None, graph))
    }

    /// All the steps, or those within the child graph that starts at `child`.
    fn update_steps(
        &mut self,
        executable: GraphExec,
        child: Option<usize>,
        graph: Graph,
    ) -> Option<UpdateError> {
        let new = self.steps_of(graph);
        let steps = &mut self.executables[executable].steps;
        let range = child.map_or(0..steps.len(), |it| it + 1..it + 1 + steps[it].inner);
        let error = replace(&mut steps[range.clone()], range.start, new).err();
        if error.is_none() {
            self.keep_user_objects(executable, graph);
        }
        error
    }

    fn step_of(&self, executable: GraphExec, node: Node) -> Result<usize> {
        let place = self
            .executable(executable)?
            .places
            .get(&node)
            .filter(|_| node != Node::NULL);
        place.copied().ok_or(Status::INVALID_VALUE)
    }

    /// `cuGraphExecNodeSetParams` and the calls for each kind of node.
    pub fn graph_exec_set(
        &mut self,
        thread: ThreadId,
        executable: GraphExec,
        node: Node,
        parameters: NodeParams,
    ) -> Result<()> {
        let index = self.step_of(executable, node)?;
        if let (NodeParams::Child(graph), NodeWork::Child(_)) =
            (&parameters, &self.executables[executable].steps[index].work)
        {
            self.graph(*graph)?;
            let error = self.update_steps(executable, Some(index), *graph);
            return require(error.is_none(), Status::GRAPH_EXEC_UPDATE_FAILURE);
        }
        let work = self.node_work(thread, parameters)?;
        let step = &mut self.executables[executable].steps[index];
        require(
            objection(&step.work, &work).is_none(),
            Status::INVALID_VALUE,
        )?;
        step.work = work;
        Ok(())
    }

    /// For `cuGraphNodeGetEnabled` and `cuGraphNodeSetEnabled`, which take a kernel, a copy or a fill.
    pub fn node_is_enabled(&mut self, executable: GraphExec, node: Node) -> Result<&mut bool> {
        let index = self.step_of(executable, node)?;
        let step = &mut self.executables[executable].steps[index];
        let may_be_disabled = matches!(
            step.work,
            NodeWork::Queued(Work::Launch(_) | Work::Copy(..) | Work::Fill(_))
        );
        require(may_be_disabled, Status::INVALID_VALUE).map(|()| &mut step.is_enabled)
    }
}
