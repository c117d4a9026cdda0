//! What the PTX says about one kernel.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::compile::{self, Program};
use crate::flow::{Flow, Node};
use crate::link::{Body, Linked, Symbol};
use crate::module::Error;
use crate::syntax::{Declaration, Space};

/// An `.entry`, with the device functions that it may call.
#[non_exhaustive]
pub struct Kernel {
    /// Its name.
    pub name: String,
    /// Where each parameter lies when all are packed into one buffer.
    pub parameters: Vec<Range<usize>>,
    /// The parameters, or fields of them, that may be used as an address.
    pub pointers: Vec<Pointer>,
    /// The module's variables that it may touch.
    pub variables: Vec<VariableUse>,
    /// The architecture of its PTX: 90 for `sm_90a`.
    pub target: u32,
    /// `.maxntid`
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`
    pub required_threads: Option<[u32; 3]>,
    /// `.reqnctapercluster`
    pub cluster: Option<[u32; 3]>,
    /// Its static shared memory.
    pub shared_bytes: u64,
    /// The local memory that it declares for each thread.
    pub local_bytes: u64,
    linked: Arc<Linked>,
    index: usize,
    program: OnceLock<Result<Program, Error>>,
}

/// Eight bytes of a kernel's parameters that may be used as an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pointer {
    /// Where they lie in the packed parameters.
    pub offset: usize,
    /// Whether the kernel may write there. If not, it may only read.
    pub may_write: bool,
}

/// A variable that a kernel may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VariableUse {
    /// Its place in [`Module::variables`](crate::Module::variables).
    pub index: usize,
    /// Whether the kernel may write it. If not, it may only read.
    pub may_write: bool,
}

impl fmt::Debug for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Kernel").field(&self.name).finish()
    }
}

impl Kernel {
    pub(crate) fn new(linked: Arc<Linked>, index: usize) -> Result<Self, Error> {
        let (unit, function) = &linked.functions[index];
        if !function.is_readable {
            let why = "its parameters cannot be read, or take more than 32,764 bytes";
            return Err(Error(why.into()));
        }
        let bodies = linked.reachable(index);
        let flow = Flow::of(&linked, &bodies);
        let (read, written) = (flow.reaching(Node::Read), flow.reaching(Node::Write));
        let (parameters, mut pointers) = (packed(&function.parameters), Vec::new());
        for (position, bytes) in parameters.iter().enumerate() {
            let whole = Node::Name(index, &function.parameters[position].name);
            let (all_read, all_written) = (read.contains(&whole), written.contains(&whole));
            for word in 0..bytes.len() / 8 {
                let node = Node::Word(position, word);
                let may_write = all_written || written.contains(&node);
                if may_write || all_read || read.contains(&node) {
                    let offset = bytes.start + 8 * word;
                    pointers.push(Pointer { offset, may_write });
                }
            }
        }
        let used = read.union(&written).filter_map(|node| match *node {
            Node::Variable(index) => Some(VariableUse {
                index,
                may_write: written.contains(node)
                    && linked.variables[index].1.space != Space::Const,
            }),
            _ => None,
        });
        let mut variables: Vec<_> = used.collect();
        variables.sort_unstable_by_key(|it| it.index);
        let locals = bodies[0].declarations();
        let locals = locals.filter(|it| it.space == Space::Local);
        let local_bytes = locals.fold(0, |sum, it| it.size.saturating_add(sum));
        let shared_bytes = SharedLayout::of(&linked, &bodies).static_bytes;
        Ok(Self {
            name: function.name.clone(),
            parameters,
            pointers,
            variables,
            target: linked.units[*unit].target,
            max_threads: function.max_threads,
            required_threads: function.required_threads,
            cluster: function.cluster,
            shared_bytes,
            local_bytes,
            linked: linked.clone(),
            index,
            program: OnceLock::new(),
        })
    }

    pub(crate) fn program(&self) -> Result<&Program, &Error> {
        let compile = || compile::program(&self.linked, self.index);
        self.program.get_or_init(compile).as_ref()
    }

    /// The text of each instruction that would fail if a thread reached it, and why.
    pub fn unsupported(&self) -> Vec<String> {
        match self.program() {
            Ok(program) => program.unsupported.clone(),
            Err(error) => vec![error.to_string()],
        }
    }
}

pub(crate) fn packed(parameters: &[Declaration]) -> Vec<Range<usize>> {
    let mut end = 0_usize;
    let place = |parameter: &Declaration| {
        let start = end.next_multiple_of(parameter.align as usize);
        end = start + parameter.size as usize;
        start..end
    };
    parameters.iter().map(place).collect()
}

/// Where a kernel's `.shared` variables lie, from the start of its shared memory.
pub(crate) struct SharedLayout {
    /// By the address of each declaration, since names repeat.
    offsets: HashMap<*const Declaration, u64>,
    pub static_bytes: u64,
    pub dynamic_start: u64,
}

impl SharedLayout {
    pub fn of(linked: &Linked, bodies: &[Body<'_>]) -> Self {
        let (mut named, mut used) = (Vec::new(), Vec::new());
        for body in bodies {
            used.extend(body.declarations().filter(|it| it.space == Space::Shared));
            for operand in body.instructions().flat_map(|it| &it.operands) {
                operand.names(&mut |name| {
                    if let Some(Symbol::Shared(index)) = linked.resolve(body.unit, name) {
                        named.push(index);
                    }
                });
            }
        }
        named.sort_unstable();
        named.dedup();
        used.extend(named.into_iter().map(|index| &linked.shared[index]));
        let (mut offsets, mut end, mut dynamic_align) = (HashMap::new(), 0_u64, 1);
        for variable in used {
            if variable.size == 0 {
                dynamic_align = variable.align.max(16).max(dynamic_align);
            } else {
                let start = end.next_multiple_of(variable.align);
                offsets.insert(std::ptr::from_ref(variable), start);
                // Far past what a launch accepts, and far from overflowing.
                end = (start + variable.size).min(1 << 48);
            }
        }
        Self {
            offsets,
            static_bytes: end,
            dynamic_start: end.next_multiple_of(dynamic_align),
        }
    }

    pub fn offset(&self, variable: &Declaration) -> u64 {
        let offset = self.offsets.get(&std::ptr::from_ref(variable));
        offset.copied().unwrap_or(self.dynamic_start)
    }
}
