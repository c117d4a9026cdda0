//! The fewest waits that order every conflict, within a run and from one run to the next.
//!
//! A queue is a stream, or the host. The dispatch order is walked twice, as two runs, and each
//! operation gets a vector clock: how far into each queue its start is known to follow. A conflict
//! that the clock does not cover becomes a wait. No nearest conflict lies more than one run back,
//! so the waits of the second walk serve every run.

use super::Wait;
use super::hazards::{Dependencies, Hazards};

/// The queue of host operations. All that is dispatched after one follows it, with no event.
pub(super) const HOST: usize = 0;

/// The clocks of the last run's worth of positions.
struct Clocks {
    queues: usize,
    operations: usize,
    /// For each queue, how many positions from the start are known to be past.
    known: Vec<u32>,
}

impl Clocks {
    fn at(&mut self, position: usize) -> &mut [u32] {
        let start = position % self.operations * self.queues;
        &mut self.known[start..start + self.queues]
    }

    fn join_into(&mut self, clock: &mut [u32], position: usize) {
        for (ours, &theirs) in clock.iter_mut().zip(&*self.at(position)) {
            *ours = theirs.max(*ours);
        }
    }
}

/// The waits, in their waiters' dispatch order. `queue_of` goes by place in the list.
pub(super) fn plan(
    order: &[usize],
    queue_of: &[usize],
    queues: usize,
    dependencies: &Dependencies,
) -> Vec<Wait> {
    let operations = order.len();
    let mut position_of = vec![0; operations];
    for (position, &operation) in order.iter().enumerate() {
        position_of[operation] = position;
    }
    let mut clocks = Clocks {
        queues,
        operations,
        known: vec![0; operations * queues],
    };
    let mut last_in_queue = vec![None; queues];
    let (mut hazards, mut conflicts) = (Hazards::new(dependencies), Vec::new());
    let mut clock = vec![0; queues];
    let mut waits = Vec::new();

    for run_start in [0, operations] {
        waits.clear();
        for (position, &waiter) in (run_start..).zip(order) {
            let queue = queue_of[waiter];
            clock.fill(0);
            for before in [last_in_queue[queue], last_in_queue[HOST]]
                .into_iter()
                .flatten()
            {
                clocks.join_into(&mut clock, before);
            }
            for recorder in dependencies.manual.get(waiter) {
                if ![queue, HOST].contains(&queue_of[recorder]) {
                    clocks.join_into(&mut clock, run_start + position_of[recorder]);
                    waits.push(Wait {
                        waiter,
                        recorder,
                        previous_run: false,
                        manual: true,
                    });
                }
            }
            hazards.visit(waiter, position, &mut conflicts);
            // Latest first: waiting for a later operation can imply an earlier, never the reverse.
            conflicts.sort_unstable_by(|a, b| b.cmp(a));
            for &conflict in &conflicts {
                let recorder = order[conflict % operations];
                if clock[queue_of[recorder]] as usize <= conflict {
                    clocks.join_into(&mut clock, conflict);
                    waits.push(Wait {
                        waiter,
                        recorder,
                        previous_run: conflict < run_start,
                        manual: false,
                    });
                }
            }
            clock[queue] = position as u32 + 1;
            clocks.at(position).copy_from_slice(&clock);
            last_in_queue[queue] = Some(position);
        }
    }
    waits
}
