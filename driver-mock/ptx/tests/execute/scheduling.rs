use ctxcheck_ptx::{Launch, Progress};

use crate::support::{TestDevice, words};
use crate::{kernel, launch};

/// Gives `%a`, which has a word for each thread. `%b` has as many.
fn run(blocks: u32, threads: u32, body: &str) -> Vec<u32> {
    let device = TestDevice::new();
    let [a, b] = [(); 2].map(|()| device.allocate(4 * (blocks * threads) as usize));
    device
        .run(&kernel(body), launch(blocks, threads, &[&a, &b]))
        .unwrap();
    words(&a)
}

#[test]
fn atomics_of_a_large_grid_come_in_the_order_of_its_blocks() {
    let body = "mov.u32 %r0, 0; L: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 300; @%p0 bra L;
        atom.add.u32 %r1, [%b], 1; st.u32 [%ai], %r1;";
    assert!(run(2000, 40, body).into_iter().eq(0..80_000));
}

#[test]
fn blocks_that_race_with_their_neighbours_run_in_order() {
    let body = "mov.u32 %r0, 0; L: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 300; @%p0 bra L;
        ld.u32 %r1, [%b]; st.u32 [%ai], %r1; add.u32 %r1, %r1, 1; st.u32 [%b], %r1;";
    assert!(run(20_000, 1, body).into_iter().eq(0..20_000));
}

#[test]
fn a_block_may_wait_for_an_earlier_or_a_later_one() {
    for (end, neighbour, expected) in [(0, "-4", [1, 100]), (99, "4", [100, 1])] {
        let body = format!(
            "mov.u32 %r0, 0; setp.eq.u32 %p0, %i, {end}; @%p0 bra DONE;
            L: ld.volatile.u32 %r0, [%ai+{neighbour}]; setp.eq.u32 %p0, %r0, 0; @%p0 bra L;
            DONE: add.u32 %r0, %r0, 1; st.volatile.u32 [%ai], %r0;"
        );
        for (blocks, threads) in [(100, 1), (1, 100)] {
            let found = run(blocks, threads, &body);
            assert_eq!([found[0], found[99]], expected);
        }
    }
}

#[test]
fn threads_of_one_warp_take_a_lock_in_turn() {
    let body = "L: atom.cas.b32 %r0, [%b], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra L;
        ld.u32 %r1, [%a]; add.u32 %r1, %r1, 1; st.u32 [%a], %r1; membar.gl; atom.exch.b32 %r0, [%b], 0;";
    assert_eq!(run(3, 70, body)[0], 210);
}

#[test]
fn a_kernel_waits_for_a_flag_and_goes_on_when_it_is_set() {
    for poll in [
        "ld.volatile.u32 %r0, [%b];",
        "atom.or.b32 %r0, [%b], 0; nanosleep.u32 100;",
        "membar.sys; ld.u32 %r0, [%b];",
        "ld.acquire.sys.u32 %r0, [%b]; bar.sync 0;",
        "ld.volatile.u32 %r0, [%b]; red.add.u32 [%b+4], 1;",
    ] {
        let device = TestDevice::new();
        let [a, flag] = [512, 8].map(|size| device.allocate(size));
        let body = format!("L: {poll} setp.eq.u32 %p0, %r0, 0; @%p0 bra L; st.u32 [%ai], %r0;");
        let mut execution = device.start(&kernel(&body), launch(2, 64, &[&a, &flag]));
        assert_eq!(execution.run(None), Ok(Progress::Waiting), "{poll}");
        flag.write(0, &[5]);
        assert_eq!(execution.run(None), Ok(Progress::Finished));
        assert_eq!(words(&a), [5; 128]);
    }
}

#[test]
fn the_device_runtimes_grid_barrier_is_replaced_by_ours() {
    let sync = "{ .param .b64 h; .param .b32 s; call (h), cudaCGGetIntrinsicHandle, (1);
        call (s), cudaCGSynchronize, (h, 0); }";
    let body = format!("red.add.u32 [%b], 1; {sync} ld.u32 %r0, [%b]; {sync} st.u32 [%ai], %r0;");
    let theirs = ".visible .func (.param .b64 h) cudaCGGetIntrinsicHandle(.param .b32 s) { trap; }";
    let device = TestDevice::new();
    let (a, b) = (device.allocate(4 * 200), device.allocate(4));
    let launch = Launch {
        is_cooperative: true,
        ..launch(5, 40, &[&a, &b])
    };
    let text = format!(".version 8.0 {theirs} {}", kernel(&body.repeat(2)));
    device.run(&text, launch).unwrap();
    assert_eq!(words(&a), [400; 200]);
}

#[test]
fn a_grid_barrier_needs_all_blocks_to_be_resident() {
    let body =
        "red.add.u32 [%a], 1; L: ld.volatile.u32 %r0, [%a]; setp.lt.u32 %p0, %r0, 9; @%p0 bra L;";
    for (resident_blocks, expected) in [(9, Progress::Finished), (8, Progress::Waiting)] {
        let device = TestDevice::new();
        let a = device.allocate(4);
        let launch = Launch {
            resident_blocks,
            ..launch(9, 1, &[&a, &a])
        };
        assert_eq!(device.start(&kernel(body), launch).run(None), Ok(expected));
    }
}

#[test]
fn a_wait_for_ten_seconds_of_the_clock_is_short() {
    let body = "mov.u64 %rd0, %clock64; mov.u32 %r0, 0;
        L: add.u32 %r0, %r0, 1; sub.u64 %rd1, %clock64, %rd0; setp.lt.u64 %p0, %rd1, 10000000000; @%p0 bra L;
        st.u32 [%a], %r0;";
    assert!((2..20_000).contains(&run(1, 1, body)[0]));
}

#[test]
fn threads_meet_again_after_code_that_lies_past_the_end() {
    let body = "mov.u32 %r0, 0;
        LOOP: activemask.b32 %r1; add.u32 %r0, %r0, 1; setp.gt.u32 %p0, %r0, 3; @%p0 bra DONE;
        setp.lt.u32 %p0, %i, 8; @%p0 bra LOOP; setp.lt.u32 %p0, %i, 16; @%p0 bra COLD; bra LOOP;
        DONE: st.u32 [%ai], %r1; ret;
        COLD: mov.u32 %r2, %i; bra LOOP;";
    assert_eq!(run(1, 32, body), [u32::MAX; 32]);
}

#[cfg(target_arch = "x86_64")]
#[test]
#[allow(deprecated, reason = "it stands for a program built with -ffast-math")]
fn the_callers_float_mode_is_neither_used_nor_changed() {
    use std::arch::x86_64::{_mm_getcsr, _mm_setcsr};
    const FLUSH: u32 = 0x8040;
    // SAFETY: this thread does no arithmetic of its own on floats.
    unsafe { _mm_setcsr(_mm_getcsr() | FLUSH) };
    let found = run(
        1,
        1,
        "add.f32 %r0, 0f00000001, 0f00000002; st.u32 [%a], %r0;",
    );
    // SAFETY: it only reads.
    assert_eq!((found[0], unsafe { _mm_getcsr() } & FLUSH), (3, FLUSH));
}
