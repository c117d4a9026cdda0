use ctxcheck_ptx::{FaultKind, Module};

use crate::support::{TestDevice, words};
use crate::{kernel, launch};

fn bytes(text: &str) -> String {
    let bytes: Vec<_> = text.bytes().map(|it| it.to_string()).collect();
    format!("{{{}, 0}}", bytes.join(", "))
}

#[test]
fn initial_values_may_be_nested_short_or_addresses() {
    let module = Module::parse(
        ".global .s16 grid[2][3] = {{-1}, {010, 2 * (3 + 4)}}; .const .f32 open[] = {1.5e+0, 0f00000001};
        .global .u64 pointer = generic(open)+4; .global .u8 packed[2] = {0xFF(open), 0xFF00(open+256)};
        .global .u8 long[1] = {1, 2};"
            .into(),
    );
    let value = |index| module.initial_value(index, &[0, 0x1234]);
    assert_eq!(value(0).unwrap(), [255, 255, 0, 0, 0, 0, 8, 0, 14, 0]);
    assert_eq!(value(1).unwrap(), [0, 0, 0xc0, 0x3f, 1, 0, 0, 0]);
    assert_eq!(module.variables()[1].size, 8);
    assert_eq!(value(2).unwrap(), 0x1238_u64.to_le_bytes());
    assert_eq!(value(3).unwrap(), [0x34, 0x13]);
    assert!(value(4).unwrap_err().to_string().contains("long"));
}

#[test]
fn a_register_with_a_dot_in_its_name_is_refused() {
    let device = TestDevice::new();
    let a = device.allocate(8);
    let text = kernel(".reg .b32 %tid.x; mov.u32 %r0, %tid.x; st.u32 [%ai], %r0;");
    let fault = device.run(&text, launch(1, 2, &[&a, &a])).unwrap_err();
    assert!(matches!(fault.kind, FaultKind::Unsupported(_)));
}

#[test]
fn units_share_visible_names_and_keep_their_own() {
    let function =
        |linkage, name, value| format!("{linkage} .func (.reg .b32 %r) {name}() {{ {value} }}");
    let text = [
        ".version 8.0 .extern .global .u32 shared; .global .u32 own = 1;".into(),
        function(".weak", "get", "mov.u32 %r, 0;"),
        kernel(
            "ld.global.u32 %r0, [shared]; ld.global.u32 %r1, [own]; call (%r2), get;
            ld.global.u64 %rd0, [table]; call (%r3), %rd0, (), prototype;
            st.v4.u32 [%a], {%r0, %r1, %r2, %r3};",
        ),
        ".version 8.0 .visible .global .u32 shared = 2; .global .u32 own = 3;".into(),
        function(".visible", "get", "ld.global.u32 %r, [own];"),
        function("", "hidden", "mov.u32 %r, 4;"),
        ".visible .global .u64 table[1] = {hidden};".into(),
    ];
    let device = TestDevice::new();
    let a = device.allocate(16);
    device
        .run(&text.join("\n"), launch(1, 1, &[&a, &a]))
        .unwrap();
    assert_eq!(words(&a), [2, 1, 3, 4]);
}

#[test]
fn printf_formats_as_c_does_in_the_order_of_threads() {
    let format = bytes("%2d|%-*s|%llx|%+.2f|%c%%%n\n");
    let body = ".local .align 8 .b8 list[40]; st.local.v2.u32 [list], {%i, 4}; st.local.u64 [list+8], word;
        st.local.u64 [list+16], 0x123456789; st.local.f64 [list+24], 0.125; st.local.u32 [list+32], 65;
        cvta.local.u64 %rd0, list; call (%r0), vprintf, (format, %rd0); st.u32 [%ai], %r0;";
    let text = format!(
        ".global .b8 format[] = {format}, word[] = {};{}",
        bytes("hi"),
        kernel(body)
    );
    let device = TestDevice::new();
    let a = device.allocate(8);
    device.run(&text, launch(2, 1, &[&a, &a])).unwrap();
    let printed = String::from_utf8(device.printed.lock().unwrap().clone()).unwrap();
    assert_eq!(
        printed,
        " 0|hi  |123456789|+0.12|A%%n\n 1|hi  |123456789|+0.12|A%%n\n"
    );
    assert_eq!(words(&a), [6, 6]);
}

#[test]
fn a_failed_assert_has_its_texts() {
    let texts = ["i < 3", "a.cu", "f"].map(bytes);
    let body = "setp.ge.u32 %p0, %i, 3; @%p0 call __assertfail, (x, y, 12, z, 1);";
    let text = format!(
        ".global .b8 x[] = {}, y[] = {}, z[] = {};{}",
        texts[0],
        texts[1],
        texts[2],
        kernel(body)
    );
    let found = TestDevice::new().run(&text, launch(1, 8, &[])).unwrap_err();
    let (message, file, function) = ("i < 3".into(), "a.cu".into(), "f".into());
    assert_eq!(
        found.kind,
        FaultKind::Assert {
            message,
            file,
            line: 12,
            function
        }
    );
    assert_eq!(found.thread, [3, 0, 0]);
}

#[test]
fn alloca_lies_below_later_frames_and_is_freed_by_a_return() {
    let callee =
        ".func f() { .local .u32 own[8]; .reg .b64 %p; st.local.v4.u32 [own], {9, 9, 9, 9};
        alloca.u64 %p, 4096; st.local.u32 [%p], 9; }";
    let body = "mad.wide.u32 %rd0, %i, 8, 4; alloca.u64 %rd1, %rd0, 16; st.local.u32 [%rd1], %i; mov.u32 %r0, 0;
        L: call f; stacksave.u64 %rd2; alloca.u64 %rd3, 4096; stackrestore.u64 %rd2;
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 1000; @%p0 bra L;
        ld.local.u32 %r1, [%rd1]; st.u32 [%ai], %r1;";
    let device = TestDevice::new();
    let a = device.allocate(12);
    device
        .run(
            &format!("{callee}{}", kernel(body)),
            launch(1, 3, &[&a, &a]),
        )
        .unwrap();
    assert_eq!(words(&a), [0, 1, 2]);
}
