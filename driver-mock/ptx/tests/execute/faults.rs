use std::time::Instant;

use ctxcheck_ptx::{BadAccess, Fault, FaultKind, Space};

use crate::support::{TestDevice, words};
use crate::{kernel, launch};

const START: u64 = 0x4000_0000_0000;

/// Runs two blocks of 64 threads on 100 words.
fn fault(before: &str, body: &str) -> Fault {
    let device = TestDevice::new();
    let a = device.allocate(400);
    let text = format!("{before}\n{}", kernel(body));
    *device.run(&text, launch(2, 64, &[&a, &a])).expect_err(body)
}

fn illegal(address: u64, size: u32, writes: bool, space: Space) -> FaultKind {
    FaultKind::IllegalAddress(BadAccess {
        address,
        size,
        writes,
        space,
    })
}

#[test]
fn names_the_first_thread_past_the_end_and_its_line() {
    let files = ".file 1 \"mine.cu\"\n.file 2 \"/opt/cuda/include/atomic.h\"";
    let found = fault(
        files,
        ".loc 1 7 3\n.loc 2 90 1, function_name $f, inlined_at 1 7 3\nst.u32 [%ai], 1;",
    );
    assert_eq!(found.kind, illegal(START + 400, 4, true, Space::Global));
    assert_eq!((found.block, found.thread), ([1, 0, 0], [36, 0, 0]));
    let location = found.location.unwrap();
    assert_eq!((&*location.file, location.line), ("mine.cu", 7));
}

#[test]
fn every_space_has_bounds() {
    for (body, expected) in [
        (
            "ld.u32 %r0, [%a+-4];",
            illegal(START - 4, 4, false, Space::Global),
        ),
        ("ld.u32 %r0, [0];", illegal(0, 4, false, Space::Global)),
        (
            "ld.u32 %r0, [-4];",
            illegal(u64::MAX - 3, 4, false, Space::Global),
        ),
        (
            "red.add.u64 [%a+400], 1;",
            illegal(START + 400, 8, true, Space::Global),
        ),
        (
            ".shared .u32 s[2]; st.shared.u32 [s+8], 1;",
            illegal(8, 4, true, Space::Shared),
        ),
        (
            ".local .u32 l[2]; cvta.local.u64 %rd0, l; ld.u32 %r0, [%rd0+8];",
            illegal(8, 4, false, Space::Local),
        ),
        (
            "ld.param.u64 %rd0, [b+8];",
            illegal(16, 8, false, Space::Param),
        ),
        (
            "cvta.param.u64 %rd0, a; st.u8 [%rd0], 1;",
            illegal(0, 1, true, Space::Param),
        ),
    ] {
        assert_eq!(fault("", body).kind, expected, "{body}");
    }
}

#[test]
fn an_access_must_be_aligned_to_its_whole_size() {
    for (body, thread, size) in [
        ("ld.v2.u32 {%r0, %r1}, [%ai];", 1, 8),
        ("atom.inc.u32 %r0, [%a+2], 1;", 0, 4),
    ] {
        let found = fault("", body);
        assert!(
            matches!(found.kind, FaultKind::Misaligned(it) if it.size == size),
            "{found:?}"
        );
        assert_eq!(found.thread[0], thread);
    }
}

#[test]
fn freed_memory_may_not_be_touched_or_freed() {
    let start = "call (%rd0), malloc, (16); st.u8 [%rd0], 1; call free, (%rd0);";
    let used = fault("", &format!("{start} st.u8 [%rd0], 1;")).kind;
    assert_eq!(used, illegal(START + (1 << 32), 1, true, Space::Global));
    assert_eq!(
        fault("", &format!("{start} call free, (%rd0);")).kind,
        FaultKind::BadFree
    );
}

#[test]
fn control_that_goes_wrong_is_named() {
    for (before, body, expected) in [
        ("", "trap;", FaultKind::Trap),
        (".func f() { call f; }", "call f;", FaultKind::StackOverflow),
        ("", "call %a, ();", FaultKind::BadCall),
        (".func f(.reg .b32 %x) {}", "call f;", FaultKind::BadCall),
        (
            "",
            "t: .branchtargets L; brx.idx %i, t; L: ret;",
            FaultKind::BadCall,
        ),
        (
            "",
            "shr.u32 %r0, %tid.x, 5; bar.sync %r0;",
            FaultKind::Deadlock,
        ),
    ] {
        assert_eq!(fault(before, body).kind, expected, "{body}");
    }
}

#[test]
fn what_is_not_implemented_fails_only_a_thread_that_reaches_it() {
    for instruction in [
        "tex.1d.v4.u32.s32 {%r0, %r1, %r2, %r3}, [%a, {%i}]",
        "add.novel.u32 %r0, %i, 1",
        "add.u32 %r0, %i, 1, 2",
        "add.u64 %r0, %a, 1",
        "add.u32 %r0, %undeclared, 1",
        "call cudaLaunchDevice",
        "add.u32 %r0, ?",
    ] {
        let FaultKind::Unsupported(text) = fault("", &format!("{instruction};")).kind else {
            panic!("{instruction} ran");
        };
        assert!(text.contains(instruction), "{text}");
        let device = TestDevice::new();
        let a = device.allocate(4);
        let body = format!("bra L; {instruction}; L: st.u32 [%a], 7;");
        device.run(&kernel(&body), launch(1, 1, &[&a, &a])).unwrap();
        assert_eq!(words(&a), [7]);
    }
}

#[test]
fn a_kernel_that_never_ends_stops_at_the_deadline() {
    for (blocks, body) in [
        (1, "L: bra L;"),
        (1, "L: bar.sync 0; bra L;"),
        (u32::MAX, "ret;"),
    ] {
        let mut execution = TestDevice::new().start(&kernel(body), launch(blocks, 64, &[]));
        let found = execution.run(Some(Instant::now())).unwrap_err();
        assert_eq!(found.kind, FaultKind::Timeout);
        assert_eq!(execution.run(None), Err(found));
    }
}

#[test]
fn limits_refuse_a_kernel_at_once() {
    for (body, why) in [
        (format!("{}{}", "{".repeat(65), "}".repeat(65)), "64 deep"),
        (
            format!("mov.u32 %r0, {}1;", "-(".repeat(10_000)),
            "cannot be read",
        ),
        (".local .b8 l[524289];".into(), "512 KiB"),
        (
            ".shared .b8 s[999999]; st.shared.u8 [s], 0;".into(),
            "shared memory",
        ),
    ] {
        let found = fault("", &body).kind;
        assert!(
            matches!(&found, FaultKind::Unsupported(it) if it.contains(why)),
            "{found:?}"
        );
    }
}
