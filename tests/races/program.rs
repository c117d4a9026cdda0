//! Small programs of raw driver calls, and what they would do if each call finished at once.

use std::ops::Range;

pub const BUFFER_SIZE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    Legacy,
    PerThread,
    Blocking,
    NonBlocking,
}

#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub kind: StreamKind,
    pub device: usize,
}

/// A buffer, and an offset into it. Buffer 0 is pinned host memory.
#[derive(Clone, Copy, Debug)]
pub struct At(pub usize, pub usize);

pub const PINNED: usize = 0;

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Fill {
        to: At,
        width: usize,
        rows: usize,
        value: u8,
    },
    Copy {
        to: At,
        from: At,
        size: usize,
    },
    /// A kernel that copies.
    Kernel {
        to: At,
        from: At,
        size: usize,
    },
}

/// The rows of a fill are this far apart.
pub const PITCH: usize = 16;

/// Streams and events are indices. An event is recorded only on streams of its own device.
#[derive(Clone, Debug)]
pub enum Op {
    Queue(usize, Work),
    Record {
        event: usize,
        stream: usize,
    },
    Wait {
        stream: usize,
        event: usize,
    },
    SyncStream(usize),
    SyncEvent(usize),
    SyncDevice(usize),
    HostWrite {
        bytes: Range<usize>,
        value: u8,
    },
    /// Destroys a created stream and makes another like it.
    Renew(usize),
    /// Frees a buffer in the order of one stream, and allocates a new one in another's.
    Reallocate {
        buffer: usize,
        free_on: usize,
        allocate_on: usize,
    },
    /// Launches a graph of these parallel branches.
    Graph(usize, Vec<Vec<Work>>),
}

#[derive(Clone, Debug)]
pub struct Program {
    pub devices: usize,
    pub streams: Vec<Stream>,
    pub buffers: usize,
    pub timed_events: bool,
    pub ops: Vec<Op>,
}

impl Program {
    pub fn event_flags(&self) -> u32 {
        match self.timed_events {
            true => 0,
            false => driver_mock::Event::DISABLE_TIMING,
        }
    }
}

/// Event `n` belongs to device `n % devices`.
pub const EVENTS: usize = 6;

pub struct MemoryAccess {
    pub buffer: usize,
    pub bytes: Range<usize>,
    pub writes: bool,
}

impl Work {
    pub fn accesses(self) -> Vec<MemoryAccess> {
        let touched = |At(buffer, start), size, writes| MemoryAccess {
            buffer,
            bytes: start..start + size,
            writes,
        };
        match self {
            Work::Fill {
                to, width, rows, ..
            } => (0..rows)
                .map(|row| touched(At(to.0, to.1 + row * PITCH), width, true))
                .collect(),
            Work::Copy { to, from, size } | Work::Kernel { to, from, size } => {
                vec![touched(from, size, false), touched(to, size, true)]
            }
        }
    }
}
