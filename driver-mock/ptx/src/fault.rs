//! What stops a kernel.

use crate::syntax::Space;

/// A line of the source that the PTX was compiled from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file, as the compiler named it.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

/// What stopped a kernel, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// The block's index.
    pub block: [u32; 3],
    /// The thread's index in its block.
    pub thread: [u32; 3],
    /// Known if the PTX has line information.
    pub location: Option<Location>,
    /// The kernel or device function that the thread was in.
    pub function: String,
}

/// The access that stopped a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadAccess {
    /// In global memory, the address. In another space, the offset from its start.
    pub address: u64,
    /// How many bytes the thread accessed.
    pub size: u32,
    /// Whether it was a store or an atomic.
    pub writes: bool,
    /// The state space that the address lies in.
    pub space: Space,
}

/// What can stop a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An access to bytes that the kernel may not touch.
    IllegalAddress(BadAccess),
    /// An access whose address is no multiple of its size.
    Misaligned(BadAccess),
    /// A failed `assert`.
    Assert {
        /// The condition's text.
        message: String,
        /// The `assert`'s file.
        file: String,
        /// Its line.
        line: u32,
        /// Its function.
        function: String,
    },
    /// `trap` or `brkpt`.
    Trap,
    /// Calls nested too deeply, or too much local memory.
    StackOverflow,
    /// A call or an indexed branch to what is no code, or to a function of another signature.
    BadCall,
    /// `free` of what `malloc` did not give.
    BadFree,
    /// Threads that wait for each other at different barriers.
    Deadlock,
    /// The deadline passed.
    Timeout,
    /// What the interpreter lacks, such as the text of an instruction.
    Unsupported(String),
}
