//! Keeping threads that take turns on one core. Waking a thread on another costs more than a step.
//!
//! Threads that a subject starts would inherit this, so it is only for one that starts none.

/// Runs `spawn`, whose thread keeps to the caller's core with all that it starts. That core is about
/// to be idle, as the caller waits for them. If the kernel refuses, it only costs time.
#[cfg(target_os = "linux")]
pub(super) fn on_this_core<T>(spawn: impl FnOnce() -> T) -> T {
    const SIZE: usize = size_of::<libc::cpu_set_t>();
    // SAFETY: all zeros is an empty set.
    let [mut allowed, mut here]: [libc::cpu_set_t; 2] = unsafe { std::mem::zeroed() };
    // SAFETY: both sets have this size, and the core is checked to be within one.
    let is_confined = unsafe {
        let core = libc::sched_getcpu();
        (0..libc::CPU_SETSIZE).contains(&core)
            && libc::sched_getaffinity(0, SIZE, &mut allowed) == 0
            && {
                libc::CPU_SET(core as usize, &mut here);
                libc::sched_setaffinity(0, SIZE, &here) == 0
            }
    };
    let spawned = spawn();
    if is_confined {
        // SAFETY: as above.
        unsafe { libc::sched_setaffinity(0, SIZE, &allowed) };
    }
    spawned
}

/// Has the calling thread, and those that it starts, wait when woken until their waker has parked.
#[cfg(target_os = "linux")]
pub(super) fn never_preempt() {
    // SAFETY: all zeros is the priority that this policy needs.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}

#[cfg(not(target_os = "linux"))]
pub(super) fn on_this_core<T>(spawn: impl FnOnce() -> T) -> T {
    spawn()
}

#[cfg(not(target_os = "linux"))]
pub(super) fn never_preempt() {}
