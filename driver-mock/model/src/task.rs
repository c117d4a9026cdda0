//! Execution: the part of a piece of work that runs outside the model, and so outside its lock.

use std::sync::Arc;

use crate::buffer::{PIECE, pieces};
use crate::execution::KernelTask;
use crate::memory::DEVICE_ADDRESSES;
use crate::stream_memory::ValueTask;
use crate::{Buffer, Machine, Pattern};

const TRIVIAL_FILL: u64 = 1024;

/// A function to run in stream order. A graph may run it many times.
#[derive(Clone)]
pub struct HostFunction {
    function: Arc<dyn Fn() + Send + Sync>,
    /// Whether it is called even after a kernel has failed.
    pub(crate) is_callback: bool,
    /// The C function that it calls and its argument, for a program that reads a node back.
    pub origin: [usize; 2],
}

impl HostFunction {
    /// Wraps a closure.
    pub fn new(function: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            function: Arc::new(function),
            is_callback: false,
            origin: [0; 2],
        }
    }
}

/// Rows of bytes, `pitch` apart, in slices that are `slice_pitch` apart.
#[derive(Clone)]
pub(crate) struct Rows {
    pub bytes: Arc<dyn Buffer>,
    pub address: u64,
    pub pitch: u64,
    pub slice_pitch: u64,
}

impl Rows {
    fn address_of(&self, row: u64, slice: u64) -> u64 {
        self.address + row * self.pitch + slice * self.slice_pitch
    }
}

pub(crate) enum TaskKind {
    Fill {
        to: Rows,
        pattern: Pattern,
        width: u64,
        height: u64,
    },
    Copy {
        to: Rows,
        from: Rows,
        size: [u64; 3],
    },
    /// Zeroes each place for that many bytes.
    Clear(Vec<(Rows, u64)>),
    Kernel(Box<KernelTask>),
    Value(Box<ValueTask>),
    HostFunction(HostFunction),
    /// Computes an operator's values. Unlike a host function, it may make calls.
    Operator(HostFunction),
    /// A user object's.
    Destructor(HostFunction),
}

/// Work whose turn has come. It holds its buffers, so a free meanwhile cannot harm it.
pub struct Task(pub(crate) TaskKind);

impl Task {
    pub(crate) fn is_host_function(&self) -> bool {
        matches!(self.0, TaskKind::HostFunction(_))
    }

    /// Whether it takes less time than releasing the lock would, and reaches none of the program's
    /// own memory or code. The model then runs it on the spot.
    pub(crate) fn is_trivial(&self) -> bool {
        matches!(
            &self.0,
            TaskKind::Fill { to, width: ..=TRIVIAL_FILL, height: 1, .. }
                if DEVICE_ADDRESSES.contains(&to.address)
        )
    }

    /// Does the work, or gives the task back if it waits for someone else.
    pub(crate) fn run_on(mut self, machine: &Machine) -> Option<Self> {
        let has_ended = match &mut self.0 {
            TaskKind::Kernel(kernel) => kernel.resume(machine),
            TaskKind::Value(value) => value.resume(machine),
            _ => {
                self.run();
                return None;
            }
        };
        (!has_ended).then_some(self)
    }

    /// Does the work. Hold no lock on the model meanwhile.
    pub fn run(self) {
        match self.0 {
            TaskKind::Fill {
                to,
                pattern,
                width,
                height,
            } => {
                (0..height).for_each(|row| to.bytes.fill(to.address_of(row, 0), width, pattern));
            }
            TaskKind::Copy {
                to,
                from,
                size: [width, height, depth],
            } => {
                let mut piece = vec![0; width.min(PIECE) as usize];
                for (row, slice) in (0..height * depth).map(|it| (it % height, it / height)) {
                    for (start, len) in pieces(width) {
                        if from
                            .bytes
                            .read(from.address_of(row, slice) + start, &mut piece[..len])
                        {
                            to.bytes
                                .write(to.address_of(row, slice) + start, &piece[..len]);
                        }
                    }
                }
            }
            TaskKind::Clear(places) => {
                for (to, size) in places {
                    to.bytes.fill(to.address, size, [0; 4]);
                }
            }
            TaskKind::HostFunction(function)
            | TaskKind::Operator(function)
            | TaskKind::Destructor(function) => (function.function)(),
            TaskKind::Kernel(_) | TaskKind::Value(_) => {
                unreachable!("only a machine runs work that can wait")
            }
        }
    }
}
