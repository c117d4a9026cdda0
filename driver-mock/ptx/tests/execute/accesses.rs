use std::collections::BTreeSet;
use std::ops::Range;

use ctxcheck_ptx::AccessKind::{self, Atomic, Fetch, Poll, Read, Write};
use ctxcheck_ptx::ByteSet;
use proptest::prelude::*;

use crate::support::TestDevice;
use crate::{kernel, launch};

/// What four threads touch of `%a`.
fn touched(body: &str) -> Vec<(AccessKind, Vec<(u64, u64)>)> {
    let device = TestDevice::new();
    let a = device.allocate(256);
    let accesses = device.run(&kernel(body), launch(1, 4, &[&a, &a])).unwrap();
    let offsets = |it: Range<u64>| (it.start - a.span().start, it.end - a.span().start);
    let each = accesses.iter();
    each.map(|it| (it.kind, it.bytes.runs().map(offsets).collect()))
        .collect()
}

#[test]
fn each_kind_of_access_has_its_own_bytes() {
    let word = || vec![(0, 4)];
    for (body, expected) in [
        (
            "ld.u32 %r0, [%ai+8]; st.u16 [%a], 1;",
            vec![(Read, vec![(8, 24)]), (Write, vec![(0, 2)])],
        ),
        (
            "setp.eq.u32 %p0, %i, 2; @!%p0 st.u32 [%ai], 1;",
            vec![(Write, vec![(0, 8), (12, 16)])],
        ),
        ("ld.volatile.u32 %r0, [%a];", vec![(Poll, word())]),
        ("st.release.gpu.u32 [%a], 1;", vec![(Atomic, word())]),
        ("atom.add.u32 %r0, [%a], 1;", vec![(Atomic, word())]),
        (
            "atom.add.u32 %r0, [%a], 0; mov.u32 %r1, %r0;",
            vec![(Poll, word())],
        ),
        (
            "atom.add.u32 %r0, [%a], 1; mov.u32 %r1, %r0;",
            vec![(Atomic, word()), (Fetch, word())],
        ),
        (
            "atom.cas.b32 %r0, [%a], 0, 0x100; mov.u32 %r1, %r0;",
            vec![(Atomic, vec![(1, 2)]), (Poll, word())],
        ),
        (
            ".shared .align 16 .b8 s[16]; cp.async.ca.shared.global [s], [%a], 16, 4;",
            vec![(Read, word())],
        ),
        (
            "ld.v4.u32 {%r0, %r1, %r2, %r3}, [%a]; add.u32 %r4, %r0, %r2;",
            vec![(Read, vec![(0, 4), (8, 12)])],
        ),
        ("prefetch.global.L2 [%a+4096];", vec![]),
    ] {
        assert_eq!(touched(body), expected, "{body}");
    }
}

#[test]
fn an_atomic_on_the_last_byte_may_take_the_word_around_it() {
    let run = |new: u32| {
        let device = TestDevice::new();
        let a = device.upload(&[5]);
        let body = format!("ld.relaxed.gpu.u32 %r0, [%a]; atom.cas.b32 %r1, [%a], %r0, {new};");
        let outcome = device.run(&kernel(&body), launch(1, 1, &[&a, &a]));
        outcome.ok().map(|_| a.read())
    };
    assert_eq!((run(7), run(0x107)), (Some(vec![7]), None));
}

fn bytes(set: &ByteSet) -> BTreeSet<u64> {
    set.runs().flatten().collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The larger grids run on all cores.
    #[test]
    fn gathers_and_scatters_touch_exactly_their_bytes(
        blocks in prop_oneof![1..8_u32, Just(1000)],
        threads in 1..700_u32,
        steps in [prop_oneof![0..4_u32, any::<u32>()], prop_oneof![0..4_u32, any::<u32>()]],
        elements in 1..9000_u32,
    ) {
        let device = TestDevice::new();
        let a = device.allocate(4 * elements as usize + 4);
        let address = |step| format!("mul.lo.u32 %r0, %i, {step}; rem.u32 %r0, %r0, {elements}; mad.wide.u32 %rd0, %r0, 4, %a;");
        let body = format!("{} ld.u32 %r1, [%rd0]; {} st.u8 [%rd0+5], 0;", address(steps[0]), address(steps[1]));
        let accesses = device.run(&kernel(&body), launch(blocks, threads, &[&a, &a])).unwrap();
        let starts = |step: u32| -> BTreeSet<_> {
            (0..blocks * threads).map(|it| a.span().start + 4 * u64::from(it.wrapping_mul(step) % elements)).collect()
        };
        let read: BTreeSet<_> = starts(steps[0]).into_iter().flat_map(|it| it..it + 4).collect();
        let written: BTreeSet<_> = starts(steps[1]).into_iter().map(|it| it + 5).collect();
        prop_assert_eq!(&bytes(&accesses[0].bytes), &read);
        prop_assert_eq!(&bytes(&accesses[1].bytes), &written);
        let first = read.intersection(&written).next().map(|it| *it..it + 1);
        prop_assert_eq!(accesses[0].bytes.overlap(&accesses[1].bytes), first);
    }
}
