//! The program's thread may round another way or flush denormals, as `-ffast-math` makes it.

#![allow(unsafe_code)]

use std::arch::asm;

/// IEEE's default mode, until it is dropped.
pub(super) struct Default(u64);

impl Default {
    pub fn enter() -> Self {
        Self(replace(if cfg!(target_arch = "x86_64") {
            0x1f80
        } else {
            0
        }))
    }
}

impl Drop for Default {
    fn drop(&mut self) {
        replace(self.0);
    }
}

fn replace(new: u64) -> u64 {
    let mut old = 0;
    // SAFETY: it sets the mode that Rust expects, or the one that the caller came with.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new, options(nostack));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) new, options(nostack));
    }
    old
}
