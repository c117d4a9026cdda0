//! Nodes that allocate and free. Such memory has the same address at every launch.

use super::NodeWork;
use crate::memory::Block;
use crate::queue::{After, Work};
use crate::stream::StreamIndex;
use crate::{Allocation, Device, Graph, Model, Result, Status, require};

impl Model {
    /// The allocation at `address` that a graph makes at each launch, and leaves for others to free.
    pub(crate) fn left_by_a_graph(&self, address: u64) -> Option<Allocation> {
        let (_, last) = self.left_by_graphs.range(..=address).next_back()?;
        Some(*last).filter(|it| it.range().contains(&address))
    }

    pub(super) fn allocation_node(
        &mut self,
        device: Device,
        size: u64,
        peers: &[Device],
    ) -> Result<Work> {
        require(size > 0, Status::INVALID_VALUE)?;
        let pool = self.pool_open_to(device, peers)?;
        self.allocate_from_pool(pool, size, true)
            .map(Work::Allocate)
    }

    /// Measured: a graph can free only what a graph allocated, and only once.
    pub(crate) fn check_free_node(&self, graph: Graph, address: u64) -> Result<()> {
        let state = &self.graphs[graph];
        // Another graph's need not be allocated until this one is launched.
        if self.left_by_graphs.contains_key(&address) && !state.allocations.contains_key(&address) {
            return require(!state.frees.contains(&address), Status::INVALID_VALUE);
        }
        self.starting_at(address)?;
        require(self.memory.blocks[&address].of_graph, Status::INVALID_VALUE)
    }

    pub(super) fn note_memory_node(&mut self, graph: Graph, work: &NodeWork) {
        let state = &mut self.graphs[graph];
        match *work {
            NodeWork::Queued(Work::Allocate(allocation)) => {
                state.allocations.insert(allocation.base, allocation);
                self.left_by_graphs.insert(allocation.base, allocation);
            }
            NodeWork::Queued(Work::Free(address)) => {
                state.frees.insert(address);
                if state.allocations.contains_key(&address) {
                    self.left_by_graphs.remove(&address);
                    self.memory
                        .block_mut(address)
                        .expect("it is live")
                        .temporary = true;
                    self.mark_freed(address);
                }
            }
            _ => {}
        }
    }

    /// What a graph both allocates and frees stays until it and its executable are both gone.
    pub(super) fn release_graph_memory(
        &mut self,
        graph: Graph,
        all: impl ExactSizeIterator<Item = Allocation>,
    ) {
        if all.len() == 0 || self.graphs.get(graph).is_some() || self.is_instantiated(graph) {
            return;
        }
        for Allocation { base, .. } in all {
            self.left_by_graphs.remove(&base);
            if self.memory.block(base).is_some_and(|block| block.temporary) {
                self.release(base);
            }
        }
    }

    /// Makes a graph's allocation for one launch. It may have been freed since an earlier one.
    pub(super) fn reallocate(&mut self, allocation: Allocation) {
        let revived_after = self.latest_op();
        let block = self.memory.block_mut(allocation.base);
        if let Some(block) = block.filter(|block| block.allocation == allocation) {
            // The free may still be held up, and with it work that needs the bytes.
            if block.freed && !block.temporary {
                (block.freed, block.revived_after) = (false, revived_after);
                self.note_allocated(allocation);
            } else if !block.freed {
                self.checker.ledger.set_must_free(allocation.base, true);
            }
            return;
        }
        if self
            .memory
            .overlap(allocation.base, allocation.size)
            .is_some()
        {
            return;
        }
        self.devices[allocation.device.0 as usize].memory_used += allocation.size;
        self.note_allocated(allocation);
        let bytes = self.backing.device(allocation.base, allocation.size);
        self.memory.blocks.insert(
            allocation.base,
            Block {
                of_graph: true,
                revived_after,
                ..Block::new(allocation, bytes)
            },
        );
    }

    /// Puts a node that frees after its stream and `after`.
    pub(super) fn schedule_free(&mut self, stream: StreamIndex, address: u64, after: &[After]) {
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
}
