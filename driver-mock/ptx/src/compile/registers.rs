//! Gives each register and constant its rows. A row holds 32 bits for each thread of a warp.
//!
//! Compilers name a new register for each value. Those that live within one basic block share rows,
//! so that a warp's registers stay in the processor's cache.

use std::collections::HashMap;

use super::scopes::{Block, Line, Meaning, Scopes};
use super::{Signature, Slot};
use crate::execute::Special;
use crate::syntax::{Declaration, Function, Type};

/// A value that no instruction changes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    Literal(u64),
    /// What the kernel's parameters hold at an offset.
    Parameter(usize, Type),
    /// The address of a module's variable, plus an offset.
    Variable(usize, i64),
    Special(Special),
}

#[derive(Default)]
pub(crate) struct Rows {
    pub count: u32,
    /// Each has two rows, for the halves of 64 bits.
    pub constants: HashMap<Constant, u32>,
    /// By how many rows lie together.
    free: HashMap<u32, Vec<u32>>,
}

impl Rows {
    fn add(&mut self, words: u32) -> u32 {
        self.count += words;
        self.count - words
    }

    pub fn constant(&mut self, constant: Constant) -> u32 {
        *self.constants.entry(constant).or_insert_with(|| {
            self.count += 2;
            self.count - 2
        })
    }

    pub fn take(&mut self, words: u32) -> u32 {
        let free = self.free.entry(words).or_default().pop();
        free.unwrap_or_else(|| self.add(words))
    }

    pub fn release(&mut self, row: u32, words: u32) {
        self.free.entry(words).or_default().push(row);
    }
}

pub(super) struct Register {
    row: Option<u32>,
    /// Rows for each component.
    pub words: u32,
    pub components: u32,
    /// The block that it lives within, if it does.
    block: Option<usize>,
    is_set_on_entry: bool,
    last_line: usize,
    writes: usize,
    pub is_read: bool,
    pub is_constant: bool,
}

/// A register's scope and name.
pub(super) type Key<'a> = (usize, &'a str);

pub(super) struct Registers<'a> {
    all: HashMap<Key<'a>, Register>,
    pub persistent: Vec<u32>,
    /// Those of them that some path may read before it writes them.
    pub undefined: Vec<u32>,
    carry: Option<u32>,
}

impl<'a> Registers<'a> {
    pub fn of(scopes: &Scopes<'a>, blocks: &[Block<'a>], function: &'a Function) -> Self {
        let mut registers = Self {
            all: HashMap::new(),
            persistent: Vec::new(),
            undefined: Vec::new(),
            carry: None,
        };
        for parameter in function.parameters.iter().chain(&function.results) {
            let mut register = Register::new(parameter, None);
            (register.writes, register.is_read) = (2, true);
            registers.all.insert((0, &parameter.name), register);
        }
        for line in blocks.iter().flatten() {
            let instruction = line.instruction;
            let (first, rest) = match &instruction.operands[..] {
                [first, rest @ ..] if !first.is_address() => (Some(first), rest),
                all => (None, all),
            };
            for source in rest.iter().chain(&instruction.guard) {
                source.names(&mut |name| registers.note(scopes, line, name, false));
            }
            // These read their first operand, or may.
            if matches!(
                instruction.name(),
                "wgmma" | "brx" | "call" | "bar" | "barrier" | "nanosleep" | "stackrestore"
            ) {
                (first.iter())
                    .for_each(|it| it.names(&mut |it| registers.note(scopes, line, it, false)));
            }
            (first.iter())
                .for_each(|it| it.names(&mut |it| registers.note(scopes, line, it, true)));
        }
        registers
    }

    fn note(&mut self, scopes: &Scopes<'a>, line: &Line<'a>, name: &'a str, writes: bool) {
        let Some((scope, Meaning::Register(declaration))) = scopes.find(line.scope, name) else {
            return;
        };
        let is_whole = writes && line.instruction.guard.is_none() && declaration.components == 1;
        let new = || Register::new(declaration, is_whole.then_some(line.block));
        let register = self.all.entry((scope, name)).or_insert_with(new);
        register.block.take_if(|block| *block != line.block);
        register.last_line = line.index;
        register.writes += usize::from(writes);
        register.is_read |= !writes;
    }

    pub fn get(&self, key: Key<'a>) -> &Register {
        &self.all[&key]
    }

    pub fn row(&mut self, key: Key<'a>, rows: &mut Rows) -> u32 {
        let register = self.all.get_mut(&key).expect("each use was noted");
        let words = register.words * register.components;
        *register.row.get_or_insert_with(|| match register.block {
            Some(_) => rows.take(words),
            None => {
                let row = rows.add(words);
                self.persistent.extend(row..row + words);
                if !register.is_set_on_entry {
                    self.undefined.extend(row..row + words);
                }
                row
            }
        })
    }

    /// Lets a register that is written only here stand for a constant's rows, if it has none yet.
    pub fn alias(&mut self, key: Key<'a>, row: u32) -> bool {
        let register = self.all.get_mut(&key).expect("each use was noted");
        let is_scalar = register.components == 1 && register.words <= 2;
        let can = register.writes == 1 && register.row.is_none() && is_scalar;
        if can {
            (register.row, register.block, register.is_constant) = (Some(row), None, true);
        }
        can
    }

    pub fn release_if_dead(&mut self, key: Key<'a>, line: &Line<'a>, rows: &mut Rows) {
        let register = self.all.get_mut(&key).expect("each use was noted");
        if register.block.is_some()
            && register.last_line == line.index
            && let Some(row) = register.row.take()
        {
            rows.release(row, register.words);
        }
    }

    pub fn carry(&mut self, rows: &mut Rows) -> u32 {
        *self.carry.get_or_insert_with(|| {
            self.persistent.push(rows.count);
            self.undefined.push(rows.count);
            rows.add(1)
        })
    }

    pub fn signature(
        &mut self,
        scopes: &Scopes<'a>,
        function: &'a Function,
        rows: &mut Rows,
    ) -> Signature {
        let mut slot = |parameter: &'a Declaration| {
            let key = (0, &*parameter.name);
            match scopes.find(0, &parameter.name)?.1 {
                Meaning::Frame(bytes) => Some(Slot::in_frame(bytes)),
                Meaning::Register(_) => Some(Slot {
                    in_frame: false,
                    first: self.row(key, rows),
                    words: self.get(key).words * self.get(key).components,
                }),
                _ => None,
            }
        };
        Signature {
            arguments: function.parameters.iter().filter_map(&mut slot).collect(),
            results: function.results.iter().filter_map(&mut slot).collect(),
        }
    }
}

impl Register {
    fn new(declaration: &Declaration, block: Option<usize>) -> Self {
        Self {
            row: None,
            words: declaration.ty.bits().div_ceil(32),
            components: declaration.components,
            block,
            is_set_on_entry: block == Some(0),
            last_line: 0,
            writes: 0,
            is_read: false,
            is_constant: false,
        }
    }
}

impl Slot {
    pub(super) fn in_frame(bytes: &std::ops::Range<u64>) -> Self {
        Self {
            in_frame: true,
            first: (bytes.start / 4) as u32,
            words: (bytes.end - bytes.start).div_ceil(4) as u32,
        }
    }
}
