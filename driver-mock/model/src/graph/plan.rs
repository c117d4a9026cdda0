//! Lays a graph out for launching: as steps, each on one of a few streams.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::NodeWork;
use crate::check::CallSite;
use crate::queue::Work;
use crate::{Graph, Map, Model, Node};

/// A node, as it was when its graph was instantiated. A child graph is a step for its start, then
/// its own steps, then one for its end.
pub(super) struct Step {
    pub node: Node,
    pub work: NodeWork,
    /// The steps that it follows.
    pub after: Vec<usize>,
    /// How many of the next steps are its child graph's own.
    pub inner: usize,
    pub is_enabled: bool,
    pub added_by: Option<Arc<CallSite>>,
}

impl Step {
    fn new(node: Node, work: NodeWork, after: Vec<usize>) -> Self {
        Self {
            node,
            work,
            after,
            inner: 0,
            is_enabled: true,
            added_by: None,
        }
    }
}

pub(super) struct Plan {
    /// The steps, each after those that it follows.
    pub order: Vec<usize>,
    /// For each step, its stream. The one that launches the graph is 0, and the rest are branches.
    pub streams: Vec<usize>,
    /// For each step, whether one on another stream follows it.
    pub is_awaited: Vec<bool>,
    pub branches: usize,
}

impl Model {
    pub(super) fn steps_of(&self, graph: Graph) -> Vec<Step> {
        let (mut steps, mut ends) = (Vec::new(), Map::default());
        for &node in &self.graphs[graph].nodes {
            let (work, start) = (&self.nodes[node].work, steps.len());
            steps.push(Step::new(node, work.clone(), Vec::new()));
            steps[start].added_by = self.nodes[node].added_by.clone();
            if let NodeWork::Child(child) = *work {
                let mut is_last = vec![true];
                let inner = self.steps_of(child);
                is_last.resize(1 + inner.len(), true);
                steps[start].inner = inner.len();
                for mut step in inner {
                    step.after.iter_mut().for_each(|it| *it += start + 1);
                    step.after.extend(step.after.is_empty().then_some(start));
                    step.after.iter().for_each(|it| is_last[it - start] = false);
                    steps.push(step);
                }
                let last = (start..steps.len())
                    .filter(|it| is_last[it - start])
                    .collect();
                steps.push(Step::new(Node::NULL, NodeWork::Queued(Work::Marker), last));
            }
            ends.insert(node, (start, steps.len() - 1));
        }
        for (node, (start, _)) in &ends {
            let dependencies = self.nodes[*node].dependencies.iter();
            steps[*start].after = dependencies.map(|it| ends[it].1).collect();
        }
        steps
    }
}

/// The earliest step that is free goes first. None if there is a cycle.
fn order_of(steps: &[Step]) -> Option<Vec<usize>> {
    let mut followers = vec![Vec::new(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        step.after.iter().for_each(|it| followers[*it].push(index));
    }
    let mut blockers = Vec::from_iter(steps.iter().map(|it| it.after.len()));
    let mut free = BinaryHeap::from_iter(
        (0..steps.len())
            .filter(|it| blockers[*it] == 0)
            .map(Reverse),
    );
    let mut order = Vec::new();
    while let Some(Reverse(index)) = free.pop() {
        order.push(index);
        for &follower in &followers[index] {
            blockers[follower] -= 1;
            free.extend((blockers[follower] == 0).then_some(Reverse(follower)));
        }
    }
    (order.len() == steps.len()).then_some(order)
}

impl Plan {
    /// A step takes a stream only if it follows all that is on it, so streams add no order of their own.
    pub fn of(steps: &[Step]) -> Option<Self> {
        let order = order_of(steps)?;
        let has_one_root = steps.iter().filter(|it| it.after.is_empty()).count() == 1;
        let (mut streams, mut is_awaited) = (vec![0; steps.len()], vec![false; steps.len()]);
        let mut turns = vec![0; steps.len()];
        // For each stream, its latest step, and the steps of other streams that it has joined, with when.
        let (mut tails, mut joined) = (vec![usize::MAX], vec![Vec::<(usize, usize)>::new()]);
        for (turn, &index) in order.iter().enumerate() {
            let after = &steps[index].after;
            let is_tail = |step: usize| tails[streams[step]] == step;
            let direct = after.iter().copied().find(|it| is_tail(*it));
            let earlier = direct.or_else(|| {
                after.iter().find_map(|&via| {
                    let spare = &mut joined[streams[via]];
                    let mut known =
                        std::iter::from_fn(|| spare.pop_if(|(_, when)| *when <= turns[via]));
                    known.find(|(step, _)| is_tail(*step)).map(|it| it.0)
                })
            });
            let stream = match earlier {
                Some(earlier) => streams[earlier],
                None if after.is_empty() && has_one_root => 0,
                None => {
                    tails.push(index);
                    joined.push(Vec::new());
                    tails.len() - 1
                }
            };
            (streams[index], turns[index], tails[stream]) = (stream, turn, index);
            for &other in after.iter().filter(|it| streams[**it] != stream) {
                is_awaited[other] = true;
                joined[stream].push((other, turn));
            }
        }
        Some(Self {
            order,
            streams,
            is_awaited,
            branches: tails.len() - 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(edges: impl IntoIterator<Item = Vec<usize>>) -> Plan {
        let step = |after| Step::new(Node::NULL, NodeWork::Queued(Work::Marker), after);
        Plan::of(&Vec::from_iter(edges.into_iter().map(step))).unwrap()
    }

    #[test]
    fn forks_that_follow_each_other_share_their_branches() {
        let diamond = |it: usize| [vec![3 * it], vec![3 * it], vec![3 * it + 1, 3 * it + 2]];
        assert_eq!(
            plan([vec![]].into_iter().chain((0..100).flat_map(diamond))).branches,
            1
        );
        let rung = |it: usize| vec![it / 2 * 2, it / 2 * 2 + 1];
        assert_eq!(
            plan([vec![], vec![]].into_iter().chain((0..100).map(rung))).branches,
            2
        );
    }

    #[test]
    fn steps_on_one_stream_are_ordered_by_the_graph() {
        const STEPS: usize = 6;
        for bits in 0..1_u32 << (STEPS * (STEPS - 1) / 2) {
            let has_edge = |from: usize, to: usize| bits >> (to * (to - 1) / 2 + from) & 1 == 1;
            let after = |to| Vec::from_iter((0..to).filter(|from| has_edge(*from, to)));
            let (streams, mut ancestors) = (plan((0..STEPS).map(after)).streams, [0_u32; STEPS]);
            for to in 0..STEPS {
                ancestors[to] = after(to)
                    .iter()
                    .fold(0, |all, it| all | ancestors[*it] | 1 << it);
                let mut beside = (0..to).filter(|from| ancestors[to] >> from & 1 == 0);
                assert!(beside.all(|from| streams[from] != streams[to]), "{bits:b}");
            }
        }
    }
}
