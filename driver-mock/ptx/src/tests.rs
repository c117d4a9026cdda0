use std::sync::Arc;

use proptest::prelude::*;

use super::*;

/// The kernels that could be read, in the order of the text.
fn kernels(text: &str) -> Vec<Arc<Kernel>> {
    let module = Module::parse(text.into());
    let names = module.kernel_names();
    names.filter_map(|it| module.kernel(it).ok()).collect()
}

/// What the module's last kernel may do through each pointer, as in "r0 w8".
fn uses(text: &str) -> String {
    uses_of(&kernels(text).pop().expect("a kernel"))
}

fn uses_of(kernel: &Kernel) -> String {
    let describe = |pointer: &Pointer| {
        format!(
            "{}{}",
            if pointer.may_write { 'w' } else { 'r' },
            pointer.offset
        )
    };
    kernel
        .pointers
        .iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join(" ")
}

/// A kernel with `%a` and `%b` loaded from its two parameters.
fn with_two_pointers(body: &str) -> String {
    format!(
        ".visible .entry k(.param .u64 a, .param .u64 b) .maxntid 256, 1, 1 {{
            .reg .b64 %a, %b, %rd<9>;
            ld.param.u64 %a, [a]; ld.param.u64 %b, [b];
            {body}
            ret;
        }}"
    )
}

#[test]
fn follows_pointers_to_loads_and_stores() {
    for (body, expected) in [
        ("", ""),
        (
            "ld.global.u32 %r1, [%a]; st.global.u32 [%b+4], %r1;",
            "r0 w8",
        ),
        (
            "cvta.to.global.u64 %rd1, %b; add.s64 %rd2, %rd1, 8; ld.global.nc.f32 %f1, [%rd2];",
            "r8",
        ),
        ("ld.global.L1::evict_last.v2.u32 {%r1, %r2}, [%a];", "r0"),
        (
            "atom.global.add.u32 %r1, [%a], 1; red.add.u32 [%b], 1;",
            "w0 w8",
        ),
        ("selp.b64 %rd1, %a, %b, %p; @!%p st.u8 [%rd1], 0;", "w0 w8"),
        ("L1: st.u8 [%rd1], 0; mov.u64 %rd1, %a; bra L1;", "w0"),
        (
            "mov.b64 {%r1, %r2}, %a; mov.b64 %rd1, {%r1, %r2}; st.u8 [%rd1], 0;",
            "w0",
        ),
        (
            "st.local.u64 [%SP], %a; ld.local.u64 %rd1, [%SP]; st.u8 [%rd1], 0;",
            "w0",
        ),
        (
            "ld.global.u64 %rd1, [%a]; add.s64 %rd2, %b, %rd1; st.u8 [%rd2], 0;",
            "r0 w8",
        ),
        (
            "setp.eq.u64 %p, %a, 0; selp.b64 %rd1, %b, 0, %p; st.u8 [%rd1], 0;",
            "w8",
        ),
        ("cp.async.ca.shared.global [%r1], [%a], 16;", "r0"),
        ("not.yet.invented [%b];", "w8"),
        (
            "// st.u8 [%a], 0;\n /* st.u8 [%a], 0; */ .loc 1 2 3\n ld.u8 %r1, [%b];",
            "r8",
        ),
        (
            "{ .param .b64 p0; st.param.b64 [p0], %b; call.uni elsewhere, (p0); }",
            "w8",
        ),
    ] {
        assert_eq!(uses(&with_two_pointers(body)), expected, "{body}");
    }
}

#[test]
fn follows_pointers_through_calls() {
    let callee = ".func (.param .b64 out) next(.param .b64 from, .param .b64 same) {
        ld.param.u64 %rd1, [from]; ld.f32 %f1, [%rd1];
        ld.param.u64 %rd2, [same]; st.param.b64 [out+0], %rd2; ret; }";
    let caller = with_two_pointers(
        "{ st.param.b64 [p0+0], %a; st.param.b64 [p1+0], %b; call.uni (r0), next, (p0, p1);
           ld.param.b64 %rd1, [r0+0]; } st.f32 [%rd1], %f1;",
    );
    assert_eq!(uses(&format!("{callee}{caller}")), "r0 w8");
}

#[test]
fn a_constant_argument_keeps_its_place() {
    let callee = ".func set(.reg .u32 %value, .reg .u64 %to) { st.u32 [%to], %value; ret; }";
    let caller = with_two_pointers("call set, (7, %b);");
    assert_eq!(uses(&format!("{callee}{caller}")), "w8");
}

#[test]
fn tells_the_fields_of_a_struct_apart() {
    let kernel = |body| format!(".entry k(.param .u32 n, .param .align 8 .b8 s[24]) {{ {body} }}");
    let direct = kernel("ld.param.v2.u64 {%a, %b}, [s+8]; ld.f32 %f, [%a]; st.f32 [%b], %f;");
    assert_eq!(kernels(&direct)[0].parameters, [0..4, 8..32]);
    assert_eq!(uses(&direct), "r16 w24");
    let by_address =
        kernel("mov.u64 %p, s; cvta.param.u64 %q, %p; ld.u64 %a, [%q+8]; st.f32 [%a], %f;");
    assert_eq!(uses(&by_address), "w8 w16 w24");
}

#[test]
fn the_alignment_of_what_is_pointed_to_does_not_move_the_parameter() {
    let text = ".entry k(.param .u8 c, .param .u64 .ptr .global .align 1 p) { ret; }";
    assert_eq!(kernels(text)[0].parameters, [0..1, 8..16]);
}

#[test]
fn a_kernel_with_absurd_parameters_has_only_its_name() {
    for parameter in [
        ".b64 p[18446744073709551615]",
        ".align 99999999999 .b8 p[8]",
        ".b8 p[99999]",
    ] {
        let text = format!("// .entry no() {{}}\n.entry k(.param {parameter}) {{ ret; }}");
        let module = Module::parse(text);
        assert_eq!(module.kernel_names().collect::<Vec<_>>(), ["k"]);
        assert!(module.kernel("k").is_err());
    }
}

#[test]
fn tells_which_variables_may_be_read_and_written() {
    let text = ".global .u32 unused, read, written; .const .u32 table[4];
        .func set() { mov.u64 %a, written; st.u32 [%a], 1; }
        .entry k() { ld.global.u32 %r, [read]; ld.const.u32 %r, [table+4]; call set; }";
    let kernel = &kernels(text)[0];
    let uses = kernel.variables.iter().map(|it| (it.index, it.may_write));
    assert_eq!(
        uses.collect::<Vec<_>>(),
        [(1, false), (2, true), (3, false)]
    );
}

#[test]
fn variables_have_their_declared_sizes() {
    let module = Module::parse(
        ".global .u32 word;\n.visible .const .align 4 .f64 grid[2][3];
        .global .u32 set = 1; .global .v2 .u32 pair; .extern .global .b8 open[];
        .global .u16 one[2] = {1, 2},\n two; // .global .u32 comment;
        .entry k(.param .u64 .ptr .global p) { ld.global.u32 %r1, [other]; }"
            .into(),
    );
    let found = module.variables().iter();
    let mut found: Vec<_> = found
        .map(|it| (&*it.name, it.size, it.has_initializer))
        .collect();
    found.sort_unstable();
    assert_eq!(
        found,
        [
            ("grid", 48, false),
            ("one", 4, true),
            ("open", 0, false),
            ("pair", 8, false),
            ("set", 4, true),
            ("two", 2, false),
            ("word", 4, false)
        ]
    );
}

#[test]
fn an_image_is_ptx_or_a_binary() {
    assert_eq!(
        image::text(b"//\n.version 7.0"),
        Ok(Some("//\n.version 7.0".into()))
    );
    assert_eq!(image::text(b"\x7fELF"), Ok(None));
    assert_eq!(image::text(b"// .version"), Err(image::NotAnImage));
}

#[test]
fn compressed_text_past_the_limit_is_not_expanded() {
    for sample in [LZ4, ZSTD] {
        let mut image = sample.to_vec();
        image[16 + 56..][..8].copy_from_slice(&(1_u64 << 40).to_le_bytes());
        assert_eq!(fatbin::text(&image), None);
    }
}

#[test]
fn a_long_word_is_not_read_again_for_each_of_its_uses() {
    const USES: usize = 20_000;
    let (long, start) = ("x".repeat(200_000), std::time::Instant::now());
    for text in [
        format!(".entry k(.param .b8 {long}[32000]) {{}}"),
        format!(".entry k() {{ {long} {}; }}", "[%a],".repeat(USES)),
        format!(
            ".entry k() {{ mov {{{long}{}}}, %b; st [%a], 0; }}",
            ",%a".repeat(USES)
        ),
        format!(
            ".func (.reg .b64 {long}) f(.reg .b64 {long}) {{}} .entry k() {{ {} }}",
            "call (%r), f, (%a);".repeat(USES)
        ),
    ] {
        assert_eq!(kernels(&text).len(), 1);
        assert!(start.elapsed().as_secs() < 20);
    }
}

/// A fat binary that holds each text, uncompressed, for its architecture.
fn fat_binary(texts: &[(u32, &str)]) -> Vec<u8> {
    let sample = include_bytes!("samples/none.fatbin");
    let mut entries = Vec::new();
    for (architecture, text) in texts {
        let mut header = sample[16..96].to_vec();
        header[8..16].copy_from_slice(&(text.len() as u64).to_le_bytes());
        header[28..32].copy_from_slice(&architecture.to_le_bytes());
        entries.extend([&header, text.as_bytes()].concat());
    }
    [
        &sample[..8],
        &(entries.len() as u64).to_le_bytes(),
        &entries,
    ]
    .concat()
}

#[test]
fn a_fat_binary_gives_all_the_ptx_that_an_h100_would_run() {
    let text = |texts| fatbin::text(&fat_binary(texts)).unwrap();
    let mixed = [
        (52, ".version a"),
        (80, ".version b\0"),
        (100, ".version c"),
        (80, ".version d"),
    ];
    assert_eq!(text(&mixed), ".version b\n.version d");
    assert_eq!(
        text(&[(120, ".version a"), (100, ".version b")]),
        ".version b"
    );
}

const ZSTD: &[u8] = include_bytes!("samples/zstd.fatbin");
const LZ4: &[u8] = include_bytes!("samples/lz4.fatbin");

#[test]
fn reads_what_nvcc_writes() {
    let all_uses = |image| {
        kernels(&fatbin::text(image).unwrap())
            .iter()
            .map(|it| uses_of(it))
            .collect::<Vec<_>>()
    };
    let expected = ["r16 w24", "r0 w16", "r0 r8 w16 w24"];
    assert_eq!(all_uses(include_bytes!("samples/none.fatbin")), expected);
    assert_eq!(all_uses(LZ4), expected);
    assert_eq!(all_uses(ZSTD), expected);
}

#[test]
fn a_fat_binary_that_is_cut_short_has_no_text() {
    assert!((0..LZ4.len()).all(|end| fatbin::text(&LZ4[..end]).is_none()));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_text_gives_pointers_within_the_parameters(cut in 0..200_usize, length in 0..40_usize, noise in "\\PC{0,8}") {
        let mut text = with_two_pointers("{ call (r), f, (a); } st.global.u32 [%b+4], %r1; /* end */");
        text.replace_range(cut..(cut + length).min(text.len()), &noise);
        for kernel in kernels(&text) {
            let end = kernel.parameters.last().map_or(0, |last| last.end);
            prop_assert!(kernel.pointers.iter().all(|pointer| pointer.offset + 8 <= end));
        }
    }
}
