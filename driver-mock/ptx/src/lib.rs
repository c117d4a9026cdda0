//! Works out from PTX which of a kernel's pointer parameters it may read and may write.

pub mod fatbin;
mod flow;
mod lexer;
mod syntax;

use std::ops::Range;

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

/// The kernels of a module. Any text is accepted: what is not PTX holds no kernels.
pub fn kernels(text: &str) -> Vec<Kernel> {
    let tokens = lexer::tokens(text);
    let functions = syntax::functions(&tokens);
    let flow = Flow::of(&functions);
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
