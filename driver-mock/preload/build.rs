//! Turns the tables under `symbols/` into Rust tables, and into the sources of the jump stubs that
//! `driver-mock`'s build script links as libcuda, each libcudart, NVML and a part of libc.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A library of stubs: the rows of `table` that carry `release`, or all of them.
struct Stubs {
    file: &'static str,
    table: &'static str,
    release: Option<&'static str>,
}

#[rustfmt::skip]
const STUBS: [Stubs; 5] = [
    Stubs { file: "libcuda.so.1", table: "Driver", release: None },
    Stubs { file: "libcuda.so", table: "Driver", release: None },
    Stubs { file: "libcudart.so.12", table: "Runtime", release: Some("12") },
    Stubs { file: "libcudart.so.13", table: "Runtime", release: Some("13") },
    Stubs { file: "libnvidia-ml.so.1", table: "Nvml", release: None },
];

const LIBC_STUBS: &str = "libctxcheck_libc.so";

/// One exported symbol. See `symbols/README.md` for the tables' columns.
#[derive(Clone)]
struct Row {
    table: &'static str,
    name: String,
    versions: String,
    per_thread: bool,
    body: Option<String>,
}

fn main() {
    println!("cargo::rerun-if-changed=symbols");
    let out = PathBuf::from(var("OUT_DIR"));
    let rows: Vec<Row> = ["Driver", "Runtime", "Nvml"]
        .into_iter()
        .flat_map(read_table)
        .collect();
    write(&out.join("symbols.rs"), &symbols(&rows));
    write(&out.join("shims.rs"), &shims(&rows));

    println!("cargo::rustc-check-cfg=cfg(native)");
    let native = var("CARGO_CFG_TARGET_OS") == "linux"
        && var("CARGO_CFG_TARGET_ENV") == "gnu"
        && ["x86_64", "aarch64"].contains(&var("CARGO_CFG_TARGET_ARCH").as_str());
    if native {
        println!("cargo::rustc-cfg=native");
        STUBS.iter().for_each(|it| write_stubs(it, &rows, &out));
        write_libc_stubs(&out);
        let files = STUBS.map(|stubs| stubs.file).join(" ");
        println!("cargo::metadata=libraries={LIBC_STUBS} {files}");
        println!("cargo::metadata=stubs={}", out.display());
        println!("cargo::metadata=dir={}", var("CARGO_MANIFEST_DIR"));
    }
}

fn read_table(table: &'static str) -> Vec<Row> {
    let path = format!("symbols/{}.txt", table.to_lowercase());
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    let mut rows = Vec::new();
    for line in text.lines() {
        let (name, versions, body) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, versions] => (name, versions, None),
            [name, versions, body] => (name, versions, Some(body)),
            _ => panic!("{path}: cannot read the row `{line}`"),
        };
        let (plain, suffix) = name.split_once('+').unzip();
        let name = plain.unwrap_or(name);
        let row = Row {
            table,
            name: name.into(),
            versions: versions.into(),
            per_thread: false,
            body: body.map(String::from),
        };
        rows.push(row.clone());
        rows.extend(suffix.map(|suffix| Row {
            name: format!("{name}_{suffix}"),
            per_thread: true,
            ..row
        }));
    }
    rows
}

/// A symbol without the suffixes that NVIDIA's headers add to it.
fn call_of(name: &str) -> &str {
    let name = name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
    let unnumbered = name.trim_end_matches(|c: char| c.is_ascii_digit());
    unnumbered.strip_suffix("_v").unwrap_or(name)
}

/// Whether a later finding can point back at the call, so that its stack is worth taking.
fn is_evidence(name: &str) -> bool {
    const NEVER: [&str; 8] = [
        "Get",
        "Query",
        "Synchronize",
        "EventRecord",
        "WaitEvent",
        "CallConfiguration",
        "__cudaRegister",
        "nvml",
    ];
    !NEVER.iter().any(|part| name.contains(part))
}

fn symbols(rows: &[Row]) -> String {
    let mut text = String::from("&[\n");
    for row in rows {
        let since = match row.table {
            "Driver" => &row.versions,
            _ => "0",
        };
        let release = match (row.table, row.versions.rsplit(',').next()) {
            ("Runtime", Some(newest)) => format!("Some(Release::V{newest})"),
            _ => "None".into(),
        };
        let _ = writeln!(
            text,
            "Symbol {{ name: {:?}, call: {:?}, api: Api::{}, modelled: {}, since: {since}, per_thread: {}, is_evidence: {}, release: {release} }},",
            row.name,
            call_of(&row.name),
            row.table,
            row.body.is_some(),
            row.per_thread,
            is_evidence(&row.name),
        );
    }
    text + "]"
}

fn shims(rows: &[Row]) -> String {
    let mut text = String::from("[\n");
    for row in rows {
        let _ = match &row.body {
            Some(body) => writeln!(text, "Shim::of(&super::{body}),"),
            None => writeln!(text, "NOT_MODELLED,"),
        };
    }
    text + "]"
}

/// Each stub jumps to its shim with the arguments untouched. The caller's return address and the
/// symbol's index ride along in two floating-point registers, which is why no body may take a float.
fn assembly(table: &str, exports: &[(usize, &str)]) -> String {
    let (load_index, jump, enter) = match var("CARGO_CFG_TARGET_ARCH").as_str() {
        "x86_64" => (
            "mov $INDEX, %r11d",
            "jmp",
            "movq (%rsp), %xmm0
             movq %r11, %xmm1
             mov TABLE@GOTPCREL(%rip), %rax
             jmp *(%rax,%r11,8)",
        ),
        _ => (
            "mov x16, #INDEX",
            "b",
            "fmov d0, x30
             fmov d1, x16
             adrp x17, :got:TABLE
             ldr x17, [x17, :got_lo12:TABLE]
             ldr x17, [x17, x16, lsl #3]
             br x17",
        ),
    };
    let enter = enter.replace("TABLE", table);
    let mut text = format!(".section .note.GNU-stack,\"\",%progbits\n.text\n.Lenter:\n{enter}\n");
    for (index, name) in exports {
        let load = load_index.replace("INDEX", &index.to_string());
        let _ = writeln!(text, ".globl {name}\n.type {name}, %function\n{name}:");
        let _ = writeln!(text, "{load}\n{jump} .Lenter\n.size {name}, .-{name}");
    }
    text
}

/// Writes `FILE.s`, and `FILE.map` if its symbols have versions.
fn write_stubs(stubs: &Stubs, rows: &[Row], out: &Path) {
    let in_release = |row: &Row| stubs.release.is_none_or(|it| row.versions.contains(it));
    let exports: Vec<_> = (rows.iter().enumerate())
        .filter(|(_, row)| row.table == stubs.table && in_release(row))
        .map(|(index, row)| (index, row.name.as_str()))
        .collect();
    let file = stubs.file;
    write(
        &out.join(format!("{file}.s")),
        &assembly("ctxcheck_mock_shims", &exports),
    );
    // Without versions, one libcudart would capture the other's callers, whose structs differ.
    if stubs.release.is_some() {
        let versions = format!("{file} {{ global: *; }};");
        write(&out.join(format!("{file}.map")), &versions);
    }
}

/// These are a library apart, so that loading libcuda alone never replaces a function of libc's.
fn write_libc_stubs(out: &Path) {
    let text = fs::read_to_string("symbols/libc.txt").expect("it ships with the crate");
    let rows = Vec::from_iter(text.lines().filter_map(|line| line.split_once(' ')));
    let exports = Vec::from_iter(rows.iter().map(|(name, _)| *name).enumerate());
    let stubs = assembly("ctxcheck_libc_shims", &exports);
    write(&out.join(format!("{LIBC_STUBS}.s")), &stubs);
    let entry = |(name, body): &(&str, &str)| format!("(c{name:?}, {body}),\n");
    let entries: String = rows.iter().map(entry).collect();
    write(&out.join("libc_calls.rs"), &format!("&[{entries}]"));
}

fn var(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn write(path: &Path, text: &str) {
    fs::write(path, text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
}
