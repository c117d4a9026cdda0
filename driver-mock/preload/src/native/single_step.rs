//! Lets one instruction through to a protected page. Only x86-64 lets a program step itself.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use model::HostUse;

use super::protection::Opened;

pub const IS_POSSIBLE: bool = cfg!(target_arch = "x86_64");

/// The code that a signal has interrupted.
pub struct Interrupted<'a>(pub &'a mut libc::ucontext_t);

#[cfg(target_arch = "x86_64")]
impl Interrupted<'_> {
    pub fn instruction(&self) -> u64 {
        self.0.uc_mcontext.gregs[libc::REG_RIP as usize] as u64
    }

    pub fn access(&self) -> HostUse {
        const WRITE: i64 = 2;
        match self.0.uc_mcontext.gregs[libc::REG_ERR as usize] & WRITE {
            0 => HostUse::Load,
            _ => HostUse::Store,
        }
    }

    /// Whether it has a `lock` prefix or is an `xchg`, as each step of a mutex or a semaphore is.
    pub fn is_atomic(&self) -> bool {
        let code = self.instruction() as *const u8;
        // SAFETY: the processor has fetched the instruction, and reading ends at its opcode.
        let mut bytes = (0..).map(|index| unsafe { code.add(index).read() });
        let first = bytes.find(|it| !matches!(it, 0x40..=0x4f | 0x66 | 0x67));
        matches!(first, Some(0xf0 | 0x86 | 0x87))
    }

    fn set_trap(&mut self, on: bool) {
        const TRAP_FLAG: i64 = 0x100;
        let flags = &mut self.0.uc_mcontext.gregs[libc::REG_EFL as usize];
        *flags = *flags & !TRAP_FLAG | if on { TRAP_FLAG } else { 0 };
    }
}

#[cfg(target_arch = "aarch64")]
impl Interrupted<'_> {
    pub fn instruction(&self) -> u64 {
        self.0.uc_mcontext.pc
    }

    /// A store counts as one too, which races just the same.
    pub fn access(&self) -> HostUse {
        HostUse::Load
    }

    /// No page is stepped over here, so it does not matter.
    pub fn is_atomic(&self) -> bool {
        false
    }

    fn set_trap(&mut self, _: bool) {}
}

struct Step {
    pages: Opened,
    trap_was_blocked: bool,
    afterwards: Option<Box<dyn FnOnce()>>,
}

thread_local! {
    static STEP: Cell<Option<ManuallyDrop<Step>>> = const { Cell::new(None) };
    static HAS_STEPPED: Cell<bool> = const { Cell::new(false) };
}

/// Opens the page of `address` until the interrupted instruction is done, and then calls
/// `afterwards`. One instruction can fault on several pages.
pub fn start(mut interrupted: Interrupted, address: u64, afterwards: Option<Box<dyn FnOnce()>>) {
    let mask = &mut interrupted.0.uc_sigmask;
    let mut step = STEP.take().unwrap_or_else(|| {
        ManuallyDrop::new(Step {
            pages: Opened::new(),
            // SAFETY: it is a valid set.
            trap_was_blocked: unsafe { libc::sigismember(mask, libc::SIGTRAP) == 1 },
            afterwards: None,
        })
    });
    // SAFETY: as above.
    unsafe { libc::sigdelset(mask, libc::SIGTRAP) };
    step.pages.add(address..address + 1);
    step.afterwards = step.afterwards.take().or(afterwards);
    STEP.set(Some(step));
    HAS_STEPPED.set(true);
    interrupted.set_trap(true);
}

/// Says whether the trap was ours. The step of a signal handler may have ended this one.
pub fn finish(mut interrupted: Interrupted) -> bool {
    if let Some(step) = STEP.take().map(ManuallyDrop::into_inner) {
        if step.trap_was_blocked {
            // SAFETY: it is a valid set.
            unsafe { libc::sigaddset(&mut interrupted.0.uc_sigmask, libc::SIGTRAP) };
        }
        step.afterwards.into_iter().for_each(|it| it());
    }
    if HAS_STEPPED.get() {
        interrupted.set_trap(false);
    }
    HAS_STEPPED.get()
}
