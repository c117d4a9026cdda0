//! Which operations must follow which, by their buffers and their manual events.

use std::collections::HashMap;

use crate::ambient::{Error, Operation};

/// A list of numbers for each operation, stored end to end.
pub(super) struct Lists {
    starts: Vec<usize>,
    items: Vec<u32>,
}

impl Lists {
    pub(super) fn new() -> Self {
        Self {
            starts: vec![0],
            items: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, list: impl IntoIterator<Item = usize>) {
        self.items.extend(list.into_iter().map(|item| item as u32));
        self.starts.push(self.items.len());
    }

    pub(super) fn get(&self, index: usize) -> impl Iterator<Item = usize> {
        let items = &self.items[self.starts[index]..self.starts[index + 1]];
        items.iter().map(|&item| item as usize)
    }
}

/// What each operation accesses and waits for, with names turned into small numbers.
pub(super) struct Dependencies {
    reads: Lists,
    writes: Lists,
    buffers: usize,
    /// The recorders of its manual events.
    pub(super) manual: Lists,
}

impl Dependencies {
    pub(super) fn of(operations: &[Operation]) -> Result<Self, Error> {
        let (mut reads, mut writes, mut manual) = (Lists::new(), Lists::new(), Lists::new());
        let (mut buffers, mut recorders) = (HashMap::new(), HashMap::new());
        let mut number = |buffer| {
            let next = buffers.len() as u32;
            *buffers.entry(buffer).or_insert(next) as usize
        };
        for (operation, described) in operations.iter().enumerate() {
            reads.push(described.reads.iter().copied().map(&mut number));
            writes.push(described.writes.iter().copied().map(&mut number));
            let awaited = described.waits_for.iter().map(|name| {
                recorders.get(name).copied().ok_or_else(|| {
                    let name = name.clone();
                    Error::UnknownEvent { operation, name }
                })
            });
            let mut awaited = awaited.collect::<Result<Vec<usize>, _>>()?;
            awaited.sort_unstable();
            awaited.dedup();
            manual.push(awaited);
            for name in &described.records {
                if recorders.insert(name, operation).is_some() {
                    let name = name.clone();
                    return Err(Error::DuplicateEvent { operation, name });
                }
            }
        }
        Ok(Self {
            reads,
            writes,
            buffers: buffers.len(),
            manual,
        })
    }
}

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct LastAccess {
    write: u32,
    /// The newest read since that write, as a place in `Hazards::reads`.
    read: u32,
}

/// Follows a sequence of operations, and finds the earlier ones that each conflicts with.
pub(super) struct Hazards<'a> {
    dependencies: &'a Dependencies,
    buffers: Vec<LastAccess>,
    /// Each read's position, and the read of the same buffer before it.
    reads: Vec<(u32, u32)>,
}

impl<'a> Hazards<'a> {
    pub(super) fn new(dependencies: &'a Dependencies) -> Self {
        let untouched = LastAccess {
            write: NONE,
            read: NONE,
        };
        Self {
            dependencies,
            buffers: vec![untouched; dependencies.buffers],
            reads: Vec::new(),
        }
    }

    /// Puts `operation` at `position`, and leaves in `earlier` the positions of its nearest
    /// conflicts. Any other conflict comes before one of those, and conflicts with it.
    pub(super) fn visit(&mut self, operation: usize, position: usize, earlier: &mut Vec<usize>) {
        let position = position as u32;
        earlier.clear();
        let mut conflict = |with: u32| {
            if with != NONE && with != position {
                earlier.push(with as usize);
            }
        };
        for buffer in self.dependencies.reads.get(operation) {
            let last = &mut self.buffers[buffer];
            conflict(last.write);
            self.reads.push((position, last.read));
            last.read = self.reads.len() as u32 - 1;
        }
        for buffer in self.dependencies.writes.get(operation) {
            let last = &mut self.buffers[buffer];
            conflict(std::mem::replace(&mut last.write, position));
            while last.read != NONE {
                let (reader, before) = self.reads[last.read as usize];
                conflict(reader);
                last.read = before;
            }
        }
    }
}
