//! A vector clock that shares its parts with the clocks that it was copied or joined from.
//!
//! A flat vector would make each of N busy streams pay for all N.

use std::borrow::Cow;
use std::sync::Arc;

const LEAF_WIDTH: usize = 64;
const BRANCH_WIDTH: usize = 8;

/// One operation on one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Epoch {
    /// Operations in one slot are ordered.
    pub slot: usize,
    pub count: u64,
}

/// For each slot, how many of its operations are known to come earlier.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    root: Tree,
    /// The levels of branches.
    height: u32,
}

#[derive(Clone, Debug, Default)]
enum Tree {
    #[default]
    Zeros,
    /// Any counts past its end are zeros.
    Leaf(Arc<[u64]>),
    Branch(Arc<[Tree; BRANCH_WIDTH]>),
}

fn slots_in(height: u32) -> usize {
    LEAF_WIDTH << (height * BRANCH_WIDTH.ilog2())
}

fn is_at_most(a: &[u64], b: &[u64]) -> bool {
    a.len() <= b.len() && a.iter().zip(b).all(|(a, b)| a <= b)
}

fn widened(counts: &mut Arc<[u64]>, width: usize) -> &mut [u64] {
    if counts.len() < width {
        let count = |slot: usize| counts.get(slot).copied().unwrap_or(0);
        *counts = (0..width).map(count).collect();
    }
    Arc::make_mut(counts)
}

impl Tree {
    fn is(&self, other: &Tree) -> bool {
        match (self, other) {
            (Tree::Zeros, Tree::Zeros) => true,
            (Tree::Leaf(a), Tree::Leaf(b)) => Arc::ptr_eq(a, b),
            (Tree::Branch(a), Tree::Branch(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    fn child(&self, index: usize) -> &Tree {
        match self {
            Tree::Branch(children) => &children[index],
            _ => &Tree::Zeros,
        }
    }

    fn count(&self, slot: usize) -> u64 {
        match self {
            Tree::Leaf(counts) => counts.get(slot).copied().unwrap_or(0),
            _ => 0,
        }
    }

    fn include(&mut self, height: u32, slot: usize, count: u64) {
        if let Tree::Zeros = self {
            *self = match height {
                0 => Tree::Leaf(std::iter::repeat_n(0, slot + 1).collect()),
                _ => Tree::Branch(Arc::default()),
            };
        }
        match self {
            Tree::Branch(children) => {
                let each = slots_in(height - 1);
                Arc::make_mut(children)[slot / each].include(height - 1, slot % each, count);
            }
            Tree::Leaf(counts) => {
                let own = &mut widened(counts, slot + 1)[slot];
                *own = count.max(*own);
            }
            Tree::Zeros => {}
        }
    }

    fn join(&mut self, other: &Tree) {
        if self.is(other) {
            return;
        }
        let becomes_other = match (&mut *self, other) {
            (_, Tree::Zeros) => false,
            (Tree::Leaf(own), Tree::Leaf(theirs)) if !is_at_most(own, theirs) => {
                if !is_at_most(theirs, own) {
                    for (own, theirs) in widened(own, theirs.len()).iter_mut().zip(&**theirs) {
                        *own = (*own).max(*theirs);
                    }
                }
                false
            }
            (Tree::Branch(own), Tree::Branch(theirs)) => {
                let pairs = Arc::make_mut(own).iter_mut().zip(&**theirs);
                pairs.fold(true, |are_same, (own, theirs)| {
                    own.join(theirs);
                    are_same && own.is(theirs)
                })
            }
            _ => true,
        };
        if becomes_other {
            self.clone_from(other);
        }
    }

    fn any_beyond(
        &self,
        known: &Tree,
        (height, first): (u32, usize),
        fits: &mut impl FnMut(Epoch) -> bool,
    ) -> bool {
        match self {
            _ if self.is(known) => false,
            Tree::Zeros => false,
            Tree::Leaf(counts) => counts.iter().enumerate().any(|(index, &count)| {
                let slot = first + index;
                count > known.count(index) && fits(Epoch { slot, count })
            }),
            Tree::Branch(children) => children.iter().enumerate().any(|(index, child)| {
                let place = (height - 1, first + index * slots_in(height - 1));
                child.any_beyond(known.child(index), place, fits)
            }),
        }
    }
}

impl Clock {
    pub fn count(&self, mut slot: usize) -> u64 {
        if slot >= slots_in(self.height) {
            return 0;
        }
        let mut tree = &self.root;
        for each in (0..self.height).rev().map(slots_in) {
            (tree, slot) = (tree.child(slot / each), slot % each);
        }
        tree.count(slot)
    }

    pub fn covers(&self, epoch: Epoch) -> bool {
        self.count(epoch.slot) >= epoch.count
    }

    pub fn include(&mut self, epoch: Epoch) {
        while epoch.slot >= slots_in(self.height) {
            self.grow_to(self.height + 1);
        }
        self.root.include(self.height, epoch.slot, epoch.count);
    }

    pub fn join(&mut self, other: &Clock) {
        self.grow_to(other.height);
        self.root.join(&other.at_height(self.height).root);
    }

    /// Whether the latest epoch of any slot `fits`, among those that `known` does not cover.
    pub fn any_beyond(&self, known: &Clock, mut fits: impl FnMut(Epoch) -> bool) -> bool {
        let height = self.height.max(known.height);
        let (own, known) = (self.at_height(height), known.at_height(height));
        own.root.any_beyond(&known.root, (height, 0), &mut fits)
    }

    fn grow_to(&mut self, height: u32) {
        while self.height < height {
            if !self.root.is(&Tree::Zeros) {
                let mut children = <[Tree; BRANCH_WIDTH]>::default();
                children[0] = std::mem::take(&mut self.root);
                self.root = Tree::Branch(Arc::new(children));
            }
            self.height += 1;
        }
    }

    fn at_height(&self, height: u32) -> Cow<'_, Clock> {
        let mut clock = Cow::Borrowed(self);
        if self.height < height {
            clock.to_mut().grow_to(height);
        }
        clock
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn clocks_agree_with_plain_maps_and_leave_their_copies_alone() {
        let mut pairs = vec![(Clock::default(), BTreeMap::new()); 6];
        let mut state = 1_u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        for _ in 0..2000 {
            let (other, other_map) = pairs[below(6)].clone();
            let (clock, map) = &mut pairs[below(6)];
            let width = [3, 70, 600, 40_000][below(4)];
            let (slot, count) = (below(width), below(50) as u64 + 1);
            let mut raise =
                |slot, count: u64| map.insert(slot, count.max(map.get(&slot).map_or(0, |it| *it)));
            match below(8) {
                0 => (*clock, *map) = Default::default(),
                1..4 => {
                    clock.join(&other);
                    other_map
                        .iter()
                        .for_each(|(slot, count)| _ = raise(*slot, *count));
                }
                _ => {
                    clock.include(Epoch { slot, count });
                    raise(slot, count);
                }
            }
            let mut beyond = Vec::new();
            clock.any_beyond(&other, |it| (beyond.push((it.slot, it.count)), false).1);
            let expected = map
                .iter()
                .filter(|(slot, count)| other_map.get(slot) < Some(count));
            assert_eq!(
                beyond,
                Vec::from_iter(expected.map(|(slot, count)| (*slot, *count)))
            );
            assert!(map.iter().all(|(slot, count)| clock.count(*slot) == *count));
        }
    }
}
