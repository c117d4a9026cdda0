//! The order of a function's basic blocks.
//!
//! Of a warp's threads, those furthest back in the code run first, so threads that part meet again
//! if each block comes after all that lead to it. For that, a loop's blocks are kept together, and
//! all of its back edges go through one latch at its end.

use std::collections::HashMap;

use super::scopes::{Block, Scopes};
use crate::syntax::Operand;

/// Deeper loops are still right, but their threads may meet again later than they could.
const MAX_LOOP_DEPTH: usize = 32;

pub(super) enum Next {
    Adjacent,
    Jump(u32),
    Return,
}

pub(super) struct Layout {
    /// The blocks that can be reached. The latch of the loop at `header` is `blocks + header`.
    pub order: Vec<usize>,
    blocks: usize,
    first_label: u32,
    /// Each block's place in `order`.
    places: HashMap<usize, usize>,
    falls_through: Vec<bool>,
}

impl Layout {
    pub fn of(scopes: &Scopes<'_>, blocks: &[Block<'_>], first_label: u32) -> Self {
        let count = blocks.len();
        let falls_through: Vec<_> = blocks.iter().map(falls_through).collect();
        let successors = |(index, block): (usize, &Block<'_>)| {
            let mut successors = targets(scopes, block).unwrap_or_default();
            successors.extend((falls_through[index] && index + 1 < count).then_some(index + 1));
            successors
        };
        let successors: Vec<_> = blocks.iter().enumerate().map(successors).collect();
        let mut order = reverse_postorder(&successors);
        let (mut rank, mut predecessors) = (vec![0; count], vec![Vec::new(); count]);
        for (place, &block) in order.iter().enumerate() {
            rank[block] = place;
            (successors[block].iter()).for_each(|it| predecessors[*it].push(block));
        }
        // A block sorts by the headers of the loops around it, outermost first, and then by itself.
        let (mut keys, mut latches) = (vec![Vec::new(); 2 * count], Vec::new());
        for &header in &order {
            let in_loop = |block: &&usize| rank[**block] >= rank[header];
            let mut pending: Vec<_> = predecessors[header].iter().filter(in_loop).collect();
            if pending.is_empty() || keys[header].len() >= MAX_LOOP_DEPTH {
                continue;
            }
            keys[header].push(rank[header]);
            if pending.len() > 1 {
                keys[count + header] = [&keys[header][..], &[usize::MAX]].concat();
                latches.push(count + header);
            }
            while let Some(&block) = pending.pop() {
                let key = &mut keys[block];
                if key.last() != Some(&rank[header]) && key.len() < MAX_LOOP_DEPTH {
                    key.push(rank[header]);
                    pending.extend(predecessors[block].iter().filter(in_loop));
                }
            }
        }
        order.iter().for_each(|it| keys[*it].push(rank[*it]));
        order.extend(latches);
        order.sort_by_key(|it| &keys[*it]);
        Self {
            places: order.iter().copied().zip(0..).collect(),
            order,
            blocks: count,
            first_label,
            falls_through,
        }
    }

    pub fn labels(&self) -> usize {
        2 * self.blocks
    }

    pub fn label(&self, block: usize) -> u32 {
        self.first_label + block as u32
    }

    /// The label that an edge from one block to another jumps to.
    pub fn edge(&self, from: usize, to: usize) -> u32 {
        let place = |block| self.places.get(&block);
        let through_latch = place(to) <= place(from) && place(from) < place(self.blocks + to);
        self.label(if through_latch { self.blocks + to } else { to })
    }

    /// What follows the last instruction of the block at this place.
    pub fn next(&self, place: usize) -> Next {
        let block = self.order[place];
        let label = match block.checked_sub(self.blocks) {
            Some(header) => self.label(header),
            None if !self.falls_through[block] => return Next::Adjacent,
            None if block + 1 == self.blocks => return Next::Return,
            None => self.edge(block, block + 1),
        };
        match self.order.get(place + 1) {
            Some(next) if self.label(*next) == label => Next::Adjacent,
            _ => Next::Jump(label),
        }
    }
}

fn falls_through(block: &Block<'_>) -> bool {
    block.last().is_none_or(|line| {
        let leaves = matches!(line.instruction.name(), "bra" | "brx" | "ret" | "exit");
        !leaves || line.instruction.guard.is_some()
    })
}

fn targets(scopes: &Scopes<'_>, block: &Block<'_>) -> Option<Vec<usize>> {
    let line = block.last()?;
    match (line.instruction.name(), line.instruction.operands.last()?) {
        ("bra" | "brx", Operand::Name(name)) => scopes.targets(line.scope, name),
        _ => None,
    }
}

fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::new(), vec![false; successors.len()]);
    let mut path = vec![(0, successors[0].iter())];
    seen[0] = true;
    while let Some((block, rest)) = path.last_mut() {
        match rest.find(|it| !std::mem::replace(&mut seen[**it], true)) {
            Some(&next) => path.push((next, successors[next].iter())),
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
