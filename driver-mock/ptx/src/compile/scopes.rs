//! What each name in a function means, and its basic blocks.

use std::collections::HashMap;
use std::ops::Range;

use super::Unsupported;
use crate::kernel::packed;
use crate::link::Body;
use crate::parse::MAX_DEPTH;
use crate::syntax::{Declaration, Instruction, Position, Space, Statement};

/// A thread has no more local memory than this, as on a GPU.
pub(crate) const MAX_LOCAL_BYTES: u64 = 512 << 10;

pub(super) enum Meaning<'a> {
    Register(&'a Declaration),
    /// Local memory, which also holds the parameters of device functions: bytes of the frame.
    Frame(Range<u64>),
    Shared(&'a Declaration),
    /// Bytes of the packed parameters.
    KernelParameter(Range<usize>),
    Label(usize),
    BranchTargets(&'a [&'a str]),
}

#[derive(Default)]
struct Scope<'a> {
    parent: Option<usize>,
    names: HashMap<&'a str, Meaning<'a>>,
    /// `%r<8>`, by its prefix.
    numbered: HashMap<&'a str, (u64, Meaning<'a>)>,
}

pub(super) struct Scopes<'a> {
    scopes: Vec<Scope<'a>>,
    pub frame_bytes: u64,
    pub frame_align: u64,
}

/// An instruction, and where it stands.
pub(super) struct Line<'a> {
    pub instruction: &'a Instruction<'a>,
    pub scope: usize,
    pub block: usize,
    /// Counted through the whole function.
    pub index: usize,
    pub position: Option<Position>,
}

pub(super) type Block<'a> = Vec<Line<'a>>;

impl<'a> Scopes<'a> {
    pub fn of(
        body: &'a Body<'a>,
        files: &HashMap<u32, String>,
    ) -> Result<(Self, Vec<Block<'a>>), Unsupported> {
        let mut scopes = Self {
            scopes: vec![Scope::default()],
            frame_bytes: 0,
            frame_align: 16,
        };
        let function = body.function;
        if function.is_kernel {
            let names = function.parameters.iter().map(|it| &*it.name);
            let places = packed(&function.parameters).into_iter();
            (scopes.scopes[0].names).extend(names.zip(places.map(Meaning::KernelParameter)));
        } else {
            for parameter in function.parameters.iter().chain(&function.results) {
                scopes.declare(0, parameter, None)?;
            }
        }
        let (mut blocks, mut open, mut scope) = (vec![Block::new()], 0, 0);
        let (mut position, mut inlined, mut arguments) = (None, HashMap::new(), Vec::new());
        for (index, statement) in body.statements.iter().enumerate() {
            let block = blocks.len() - 1;
            match statement {
                Statement::Open if open == MAX_DEPTH => {
                    return Err(Unsupported("blocks nested more than 64 deep"));
                }
                Statement::Open => {
                    let parent = Some(std::mem::replace(&mut scope, scopes.scopes.len()));
                    scopes.scopes.push(Scope {
                        parent,
                        ..Scope::default()
                    });
                    open += 1;
                }
                Statement::Close => {
                    scope = scopes.scopes[scope].parent.unwrap_or_default();
                    open = open.saturating_sub(1);
                }
                Statement::Label(name) => {
                    // `-G` labels every few instructions.
                    if !blocks[block].is_empty() || block == 0 {
                        blocks.push(Block::new());
                    }
                    let label = Meaning::Label(blocks.len() - 1);
                    scopes.scopes[scope].names.insert(name, label);
                }
                Statement::BranchTargets(name, targets) => {
                    let targets = Meaning::BranchTargets(targets);
                    scopes.scopes[scope].names.insert(name, targets);
                }
                Statement::Declare(it) if it.space == Space::Param && scope > 0 => {
                    arguments.push((scope, it))
                }
                Statement::Declare(it) => scopes.declare(scope, it, None)?,
                Statement::Location(own, caller) => {
                    // The user wants the line that called `atomicAdd`, not one inside it.
                    let is_header = files.get(&own[0]).is_some_and(|it| is_library(it));
                    let caller = caller.filter(|_| is_header);
                    let shown = caller.map_or(*own, |it| *inlined.get(&it).unwrap_or(&it));
                    inlined.insert(*own, shown);
                    position = Some(shown);
                }
                Statement::Instruction(instruction) => {
                    blocks[block].push(Line {
                        instruction,
                        scope,
                        block,
                        index,
                        position,
                    });
                    if matches!(instruction.name(), "bra" | "brx" | "call" | "ret" | "exit") {
                        blocks.push(Block::new());
                    }
                }
            }
        }
        // Each call has a scope of its own, and those that are side by side share their room.
        arguments.sort_by_key(|(scope, _)| *scope);
        let (start, mut ends) = (scopes.frame_bytes, HashMap::new());
        for (scope, argument) in arguments {
            let mut outer = std::iter::successors(Some(scope), |it| scopes.scopes[*it].parent);
            let mut end = outer.find_map(|it| ends.get(&it).copied()).unwrap_or(start);
            scopes.declare(scope, argument, Some(&mut end))?;
            ends.insert(scope, end);
        }
        Ok((scopes, blocks))
    }

    /// Frame memory is placed at `end`, or else at the frame's end.
    fn declare(
        &mut self,
        scope: usize,
        declaration: &'a Declaration,
        end: Option<&mut u64>,
    ) -> Result<(), Unsupported> {
        let meaning = match declaration.space {
            Space::Register => Meaning::Register(declaration),
            Space::Shared => Meaning::Shared(declaration),
            Space::Local | Space::Param => {
                let mut own = self.frame_bytes;
                let end = end.unwrap_or(&mut own);
                let start = end.next_multiple_of(declaration.align.max(4));
                *end = start + declaration.size.next_multiple_of(4);
                self.frame_bytes = self.frame_bytes.max(*end);
                self.frame_align = self.frame_align.max(declaration.align);
                if self.frame_bytes > MAX_LOCAL_BYTES {
                    return Err(Unsupported("more than 512 KiB of local memory"));
                }
                Meaning::Frame(start..start + declaration.size)
            }
            Space::Global | Space::Const => {
                return Err(Unsupported("a global variable inside its body"));
            }
        };
        let (scope, name) = (&mut self.scopes[scope], &*declaration.name);
        match declaration.count {
            Some(count) => _ = scope.numbered.insert(name, (count, meaning)),
            None => _ = scope.names.insert(name, meaning),
        }
        Ok(())
    }

    /// The meaning of a name, with the scope that declares it.
    pub fn find(&self, scope: usize, name: &str) -> Option<(usize, &Meaning<'a>)> {
        let prefix = name.trim_end_matches(|it: char| it.is_ascii_digit());
        let number: Option<u64> = name[prefix.len()..].parse().ok();
        std::iter::successors(Some(scope), |it| self.scopes[*it].parent).find_map(|index| {
            let scope = &self.scopes[index];
            let numbered = number.zip(scope.numbered.get(prefix));
            let numbered = numbered.filter(|(number, (count, _))| number < count);
            let numbered = numbered.map(|(_, (_, meaning))| meaning);
            Some((index, numbered.or_else(|| scope.names.get(name))?))
        })
    }

    /// The blocks that a `bra` or a `brx.idx` may go to.
    pub fn targets(&self, scope: usize, name: &str) -> Option<Vec<usize>> {
        let label = |name: &str| match self.find(scope, name)? {
            (_, Meaning::Label(block)) => Some(*block),
            _ => None,
        };
        match self.find(scope, name)? {
            (_, Meaning::BranchTargets(names)) => names.iter().map(|it| label(it)).collect(),
            _ => Some(vec![label(name)?]),
        }
    }
}

fn is_library(file: &str) -> bool {
    let is_toolkit = ["cuda", "nvidia"].iter().any(|it| file.contains(it));
    (is_toolkit && file.contains("/include/")) || file.contains("-packages/triton/")
}
