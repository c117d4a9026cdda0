//! What a kernel leaves for the host: its output, its failure, or the news that it could not run.

use std::collections::BTreeSet;
use std::sync::Arc;

use ptx::{BadAccess, Fault, FaultKind, Space};

use crate::check::{KernelSite, Misuse, MisuseKind, Object};
use crate::execution::{Denial, Grid};
use crate::memory::DEVICE_ADDRESSES;
use crate::{MemoryKind, Model, Result, Status, ThreadId};

/// How far from pinned or managed memory an address is still taken to have come from it.
const NEAR_ON_HOST: u64 = 4096;

/// Something for the program's user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// What kernels printed.
    Stdout(Vec<u8>),
    /// A failed assertion.
    Stderr(String),
    /// A kernel that could not be executed.
    Refusal(Refusal),
}

/// A kernel that could not be executed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Its name, as mangled.
    pub kernel: Arc<str>,
    /// Why not.
    pub reason: String,
}

#[derive(Default)]
pub(crate) struct Failures {
    /// The error of the first kernel that failed.
    sticky: Option<Status>,
    /// Whether a call has returned it.
    is_noticed: bool,
    /// The threads that have begun a call since.
    refused: BTreeSet<u64>,
    refusal: Option<Refusal>,
    /// The thread that launched that kernel, until a call has said that it could not run.
    untold: Option<u64>,
    printed: Vec<u8>,
    messages: Vec<Message>,
}

fn is_among(call: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| call.contains(part))
}

/// Measured: no call fails for a kernel's sake until one has looked at the device's progress.
fn looks_at_progress(call: &str) -> bool {
    is_among(call, &["Synchronize", "Query", "ElapsedTime"])
        || is_among(call, &["Memcpy", "Free"]) && !call.contains("Async")
}

impl Model {
    /// The error of the kernel that failed. No later work runs, in any context. Measured on one GPU;
    /// docs: the process must start again.
    pub fn failure(&self) -> Option<Status> {
        self.failures.sticky
    }

    /// No GPU does this. It lets the next test of a suite run. Gives the error that there was.
    pub fn clear_failure(&mut self, thread: ThreadId) -> Option<Status> {
        let sticky = self.failures.sticky.take()?;
        self.failures.is_noticed = false;
        self.failures.refused.clear();
        self.take_last_error(thread);
        Some(sticky)
    }

    /// Measured: once a call has returned that error, so does each use of a context, or of a
    /// stream, an event or code in one.
    pub fn permit_after_failure(&self) -> Result<()> {
        let noticed = self.failure().filter(|_| self.failures.is_noticed);
        noticed.map_or(Ok(()), Err)
    }

    /// The current call begins. If that check can refuse it, it is not failed again at its end.
    pub fn call_begins(&mut self) {
        if self.failures.is_noticed {
            self.failures
                .refused
                .insert(self.checker.ledger.call.thread);
        }
    }

    /// The error that the current call returns for a kernel's sake, once its own part is over.
    pub fn error_from_kernels(&mut self) -> Option<Status> {
        let (call, failures) = (&self.checker.ledger.call, &mut self.failures);
        let looks = looks_at_progress(&call.name);
        if looks && failures.sticky.is_some() && !failures.refused.contains(&call.thread) {
            failures.is_noticed = true;
            return failures.sticky;
        }
        // This one is not sticky, so that the other tests of a suite still run.
        let is_due =
            |launcher: &mut u64| looks || *launcher == call.thread && call.name.contains("Launch");
        failures
            .untold
            .take_if(is_due)
            .map(|_| Status::NO_BINARY_FOR_GPU)
    }

    /// What is to be written now. A kernel's output comes during a later call than its launch, as
    /// a GPU is slower than the lines after that call. `is_ending` says whether this one is over.
    /// Measured: what is left at exit is lost.
    pub fn take_messages(&mut self, is_ending: bool) -> Vec<Message> {
        let call = &self.checker.ledger.call.name;
        let is_later =
            !(is_among(call, &["Error", "exit"]) || is_ending && call.contains("Launch"));
        let Failures {
            printed, messages, ..
        } = &mut self.failures;
        if !printed.is_empty() && (is_later || !messages.is_empty()) {
            messages.insert(0, Message::Stdout(std::mem::take(printed)));
        }
        std::mem::take(messages)
    }

    /// Docs: when the buffer is full, the oldest output is lost.
    pub(crate) fn print(&mut self, text: &[u8], room: usize) {
        let printed = &mut self.failures.printed;
        printed.extend(text);
        if room > 0 && printed.len() / 2 > room {
            printed.drain(..printed.len() - room);
        }
    }

    /// The kernel for whose sake a call gave `status`, if it could not be executed.
    pub fn refused_kernel(&self, status: Status) -> Option<&Refusal> {
        let is_refusal = status == Status::NO_BINARY_FOR_GPU;
        self.failures.refusal.as_ref().filter(|_| is_refusal)
    }

    /// Gives the error of the launch.
    pub(crate) fn refuse_kernel(&mut self, kernel: &Arc<str>, reason: String) -> Status {
        let refusal = Refusal {
            kernel: Arc::clone(kernel),
            reason,
        };
        self.failures
            .messages
            .push(Message::Refusal(refusal.clone()));
        self.failures.refusal = Some(refusal);
        Status::NO_BINARY_FOR_GPU
    }

    /// For a kernel that has begun.
    pub(crate) fn refuse_grid(&mut self, grid: &Grid, reason: String) {
        self.refuse_kernel(&grid.kernel.name, reason);
        self.failures.untold = Some(grid.call.thread);
    }

    /// Measured for a trap and an assertion. The other errors are those that the docs name.
    pub(crate) fn kernel_faulted(&mut self, grid: &Grid, fault: Fault) {
        use MisuseKind::{IllegalAddress, KernelFailed, KernelHung};
        let mut object = None;
        let mut bad_access = |access: BadAccess, is_misaligned| {
            let BadAccess {
                address,
                size,
                writes,
                space,
            } = access;
            let place;
            (place, object) = match space {
                Space::Global => self.place_of(grid, address, size.into(), is_misaligned),
                _ => {
                    let why = if is_misaligned {
                        "misaligned"
                    } else {
                        "out of bounds"
                    };
                    let space = space_name(space);
                    (
                        format!("offset {address} of {space} memory, which is {why}"),
                        None,
                    )
                }
            };
            let verb = if writes { "writes" } else { "reads" };
            let plural = if size == 1 { "" } else { "s" };
            format!("{verb} {size} byte{plural} at {place}")
        };
        let (kind, status, summary) = match fault.kind {
            FaultKind::Unsupported(what) => return self.refuse_grid(grid, what),
            FaultKind::IllegalAddress(access) => (
                IllegalAddress,
                Status::ILLEGAL_ADDRESS,
                bad_access(access, false),
            ),
            FaultKind::Misaligned(access) => (
                IllegalAddress,
                Status::MISALIGNED_ADDRESS,
                bad_access(access, true),
            ),
            FaultKind::BadCall => (
                IllegalAddress,
                Status::INVALID_PC,
                "calls an address at which there is no such function".into(),
            ),
            FaultKind::BadFree => (
                IllegalAddress,
                Status::LAUNCH_FAILED,
                "frees an address that `malloc` did not give, or frees it twice".into(),
            ),
            FaultKind::Assert {
                message,
                file,
                line,
                function,
            } => {
                let [block, thread] =
                    [fault.block, fault.thread].map(|[x, y, z]| format!("[{x},{y},{z}]"));
                let text = format!(
                    "{file}:{line}: {function}: block: {block}, thread: {thread} Assertion `{message}` failed.\n"
                );
                self.failures.messages.push(Message::Stderr(text));
                (
                    KernelFailed,
                    Status::ASSERT,
                    format!("fails the assertion `{message}` at {file}:{line}"),
                )
            }
            FaultKind::Trap => (KernelFailed, Status::LAUNCH_FAILED, "traps".into()),
            FaultKind::StackOverflow => (
                KernelFailed,
                Status::ILLEGAL_ADDRESS,
                "runs out of stack".into(),
            ),
            FaultKind::Deadlock => (
                KernelHung,
                Status::LAUNCH_TIMEOUT,
                "cannot end, as its threads wait for each other at different barriers".into(),
            ),
            FaultKind::Timeout => {
                let seconds = self.kernel_timeout.unwrap_or_default().as_secs_f64();
                (
                    KernelHung,
                    Status::LAUNCH_TIMEOUT,
                    format!("has not ended after {seconds} s"),
                )
            }
        };
        self.failures.sticky.get_or_insert(status);
        self.ignore_leaks();
        let in_kernel = Some(KernelSite {
            function: fault.function,
            block: fault.block,
            thread: fault.thread,
            source: fault.location.map(|it| format!("{}:{}", it.file, it.line)),
        });
        self.checker.ledger.report(Misuse {
            kernel: Some(Arc::clone(&grid.kernel.name)),
            in_kernel,
            ..Misuse::new(kind, &grid.call, object.as_ref(), summary)
        });
    }

    /// What is wrong with an address in global memory, and the nearest allocation.
    fn place_of(
        &self,
        grid: &Grid,
        address: u64,
        size: u64,
        is_misaligned: bool,
    ) -> (String, Option<Object>) {
        let reach = if DEVICE_ADDRESSES.contains(&address) {
            u64::MAX
        } else {
            NEAR_ON_HOST
        };
        let Some(nearest) = self.checker.ledger.memory_near(address, reach) else {
            let what = match address {
                _ if is_misaligned => "which is misaligned",
                ..NEAR_ON_HOST => "through a null pointer",
                _ if reach == u64::MAX => "which is in no allocation",
                _ => "which is pageable host memory, or no memory at all",
            };
            return (format!("{address:#x}, {what}"), None);
        };
        let (name, offset) = (nearest.name, address.wrapping_sub(nearest.name.handle));
        let (block, own) = (self.memory.block(address), grid.kernel.device.0);
        let what = match block.and_then(|it| self.denial(grid, it, address)) {
            _ if address < name.handle => format!(
                "offset -{} of {name}, before its start",
                name.handle - address
            ),
            _ if offset.saturating_add(size) > nearest.bytes => {
                format!("offset {offset} of {name}, past its end")
            }
            _ if is_misaligned => format!("offset {offset} of {name}, which is misaligned"),
            Some(Denial::OutOfReach(lacks)) => {
                format!("offset {offset} of {name}, from gpu{own} without {lacks}")
            }
            None if block.is_some_and(|it| it.allocation.kind == MemoryKind::Registered) => {
                format!("offset {offset} of {name}, which the program has unmapped")
            }
            Some(Denial::Freed) | None => format!("offset {offset} of {name}, after it was freed"),
        };
        (what, Some(nearest.clone()))
    }
}

fn space_name(space: Space) -> &'static str {
    match space {
        Space::Shared => "shared",
        Space::Local => "local",
        Space::Const => "constant",
        Space::Param => "parameter",
        _ => "global",
    }
}
