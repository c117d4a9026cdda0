//! Finds the PTX in an image, parses it, and works out which of a kernel's pointer parameters it
//! may read and may write. It knows nothing of the model.

#![forbid(unsafe_code)]

pub mod fatbin;
pub mod float;
mod flow;
pub mod image;
mod lexer;
mod syntax;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use flow::{Flow, Node};

/// Kernels past this many bytes of parameters are left out: a few words can declare thousands.
const MAX_MODULE_PARAMETER_BYTES: usize = 32 << 20;

/// What the PTX says about one kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The name of its `.entry`.
    pub name: String,
    /// Where each parameter lies when all are packed into one buffer.
    pub parameters: Vec<Range<usize>>,
    /// The parameters, or fields of them, that may be used as an address.
    pub pointers: Vec<Pointer>,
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

/// A `.global` or `.const` variable of a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable {
    /// Its size in bytes, or 0 if the declaration does not say.
    pub size: u64,
    /// Whether it starts with values of its own.
    pub has_initializer: bool,
}

/// What one PTX text holds, by name.
#[derive(Debug)]
#[non_exhaustive]
pub struct Module {
    /// Every `.entry`, and what is known of it if it could be read.
    pub kernels: HashMap<String, Option<Arc<Kernel>>>,
    /// The variables outside any function.
    pub variables: HashMap<String, Variable>,
}

impl Module {
    /// Any text is accepted: what is not PTX holds nothing.
    pub fn parse(text: &str) -> Self {
        let tokens: Vec<_> = lexer::tokens(text).collect();
        let items = syntax::items(&tokens);
        let named = items.entries.iter().map(|&name| (name.to_owned(), None));
        let read = kernels(&items.functions).into_iter();
        let read = read.map(|kernel| (kernel.name.clone(), Some(Arc::new(kernel))));
        let variables = items
            .variables
            .iter()
            .map(|&(ref declared, has_initializer)| {
                let size = declared.size as u64;
                (
                    declared.name.to_owned(),
                    Variable {
                        size,
                        has_initializer,
                    },
                )
            });
        Self {
            kernels: named.chain(read).collect(),
            variables: variables.collect(),
        }
    }
}

fn kernels(functions: &[syntax::Function<'_>]) -> Vec<Kernel> {
    let flow = Flow::of(functions);
    let (read, written) = (flow.reaching(Node::Read), flow.reaching(Node::Write));
    let (mut kernels, mut room) = (Vec::new(), MAX_MODULE_PARAMETER_BYTES);
    for (index, function) in functions.iter().enumerate() {
        if !function.is_kernel || function.body.is_none() {
            continue;
        }
        let bytes = function.parameters.iter().map(|it| it.size).sum();
        let Some(left) = room.checked_sub(bytes) else {
            break;
        };
        room = left;
        let (mut parameters, mut pointers, mut end) = (Vec::new(), Vec::new(), 0_usize);
        for (position, parameter) in function.parameters.iter().enumerate() {
            let start = end.next_multiple_of(parameter.align);
            end = start + parameter.size;
            parameters.push(start..end);
            let whole = Node::Name(index, parameter.name);
            let (all_read, all_written) = (read.contains(&whole), written.contains(&whole));
            for word in 0..parameter.size / 8 {
                let node = Node::Word(index, position, word);
                let may_write = all_written || written.contains(&node);
                if may_write || all_read || read.contains(&node) {
                    pointers.push(Pointer {
                        offset: start + 8 * word,
                        may_write,
                    });
                }
            }
        }
        kernels.push(Kernel {
            name: function.name.to_owned(),
            parameters,
            pointers,
        });
    }
    kernels
}

#[cfg(test)]
mod tests;
