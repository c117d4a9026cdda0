//! Builds the drop-in libraries, which the crate then carries as bytes, since `cargo install`
//! installs only binaries.
//!
//! One shared library holds all state. libcuda, each libcudart and NVML are jump stubs into it,
//! linked by `cc` because rustc's own link drops symbol versions.

mod cdylib;

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const CORE: &str = "libctxcheck_mock.so";

fn main() {
    if let Err(error) = build() {
        eprintln!("could not build the drop-in libraries: {error}");
        std::process::exit(1);
    }
}

fn build() -> Result {
    println!("cargo::rerun-if-changed=build");
    let out = PathBuf::from(var("OUT_DIR"));
    // It names none without the feature, or on a platform that has no drop-in libraries.
    let stubs = var("DEP_CTXCHECK_PRELOAD_LIBRARIES");
    // Clippy, in build folders of its own, and rustdoc run nothing, so need not wait for libraries.
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    let linting = var("RUSTC_WORKSPACE_WRAPPER").contains("clippy") || !var("DOCS_RS").is_empty();
    let (mut carried, mut hasher) = (String::new(), DefaultHasher::new());
    if !stubs.is_empty() && !linting {
        fs::copy(cdylib::build(&out)?, out.join(CORE))?;
        stubs.split(' ').try_for_each(|file| link(file, &out))?;
        for file in stubs.split(' ').chain([CORE]) {
            let bytes = format!("include_bytes!(concat!(env!(\"OUT_DIR\"), \"/{file}\"))");
            carried += &format!("({file:?}, {bytes}),\n");
            hasher.write(&fs::read(out.join(file))?);
        }
    }
    fs::write(out.join("hash.rs"), hasher.finish().to_string())?;
    Ok(fs::write(
        out.join("libraries.rs"),
        format!("&[{carried}]"),
    )?)
}

fn link(file: &str, out: &Path) -> Result {
    let source = |extension| {
        Path::new(&var("DEP_CTXCHECK_PRELOAD_STUBS")).join(format!("{file}.{extension}"))
    };
    let mut cc = Command::new(env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into()));
    cc.current_dir(out)
        .args(["-shared", "-nostdlib", "-s"])
        .arg(source("s"))
        .args([CORE, "-o", file])
        .arg(format!("-Wl,-soname,{file},-rpath,$ORIGIN"));
    if source("map").exists() {
        cc.args(["-Xlinker", "--version-script", "-Xlinker"]);
        cc.arg(source("map"));
    }
    run(&mut cc)
}

fn run(command: &mut Command) -> Result {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .map_err(|error| format!("cannot run `{program}`: {error}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(format!("`{program}` failed ({}):\n{stderr}", output.status).into());
    }
    Ok(())
}

fn var(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
