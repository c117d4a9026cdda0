//! The order in which the host dispatches a plan's operations.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::hazards::{Dependencies, Hazards};
use crate::ambient::Operation;

/// Always takes, of the operations that follow nothing still to come, the one with the lowest
/// scheduling priority, and of those the first in the list.
pub(super) fn order(operations: &[Operation], dependencies: &Dependencies) -> Vec<usize> {
    if operations.is_sorted_by_key(|operation| operation.scheduling_priority) {
        return (0..operations.len()).collect();
    }
    let mut followers = vec![Vec::new(); operations.len()];
    let mut blockers = Vec::with_capacity(operations.len());
    let (mut hazards, mut earlier) = (Hazards::new(dependencies), Vec::new());
    let mut last_on_ring = HashMap::new();
    for (index, operation) in operations.iter().enumerate() {
        hazards.visit(index, index, &mut earlier);
        earlier.extend(dependencies.manual.get(index));
        // Ranks that issue a communicator's collectives in different orders deadlock.
        if let Some((ring, _)) = operation.kind.collective() {
            earlier.extend(last_on_ring.insert(ring, index));
        }
        blockers.push(earlier.len());
        for &blocker in &earlier {
            followers[blocker].push(index as u32);
        }
    }

    let priorities: Vec<_> = operations.iter().map(|it| it.scheduling_priority).collect();
    let rank = |index: usize| Reverse((priorities[index], index as u32));
    let unblocked = (0..operations.len()).filter(|&index| blockers[index] == 0);
    let mut ready: BinaryHeap<_> = unblocked.map(rank).collect();
    let mut order = Vec::with_capacity(operations.len());
    while let Some(Reverse((_, index))) = ready.pop() {
        order.push(index as usize);
        for follower in followers[index as usize].iter().map(|&it| it as usize) {
            blockers[follower] -= 1;
            if blockers[follower] == 0 {
                ready.push(rank(follower));
            }
        }
    }
    order
}
