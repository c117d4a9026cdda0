//! Runs Cargo on a generated package that makes `preload` a shared library. Stable Cargo cannot
//! depend on a cdylib.
//!
//! This crate depends on `preload` as well, so the outer Cargo has downloaded all that it needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{CORE, Result, run, var};

const CRATES: [&str; 3] = ["model", "preload", "ptx"];

/// The crates take these from their workspace, unless `cargo package` has written them out.
const WORKSPACE: &str = concat!(
    "[workspace]\nresolver = \"3\"\nlints = {}\n\n[workspace.package]\nedition = \"2024\"",
    "\nversion = \"",
    env!("CARGO_PKG_VERSION"),
    "\"\nrust-version = \"",
    env!("CARGO_PKG_RUST_VERSION"),
    "\"\nlicense = \"",
    env!("CARGO_PKG_LICENSE"),
    "\"\n",
);

/// Panics must unwind, whatever the user's own profile says, so that a call can catch them.
const MANIFEST: &str = concat!(
    "[package]\nname = \"ctxcheck_mock\"\nversion = \"0.0.0\"\nedition = \"2024\"\n",
    "rust-version = \"",
    env!("CARGO_PKG_RUST_VERSION"),
    "\"\n",
    r#"
[workspace]

[lib]
path = "lib.rs"
crate-type = ["cdylib"]

[dependencies]
ctxcheck-preload = { path = "../crates/preload" }

[patch.crates-io]
ctxcheck-model = { path = "../crates/model" }
ctxcheck-ptx = { path = "../crates/ptx" }

[profile.mock]
inherits = "release"
debug = false
strip = "debuginfo"
panic = "unwind"
"#
);

/// Gives the path of the library.
pub fn build(out: &Path) -> Result<PathBuf> {
    link_crates(&out.join("crates"))?;
    let package = out.join("cdylib");
    fs::create_dir_all(&package)?;
    fs::write(package.join("Cargo.toml"), MANIFEST)?;
    fs::write(package.join("lib.rs"), "ctxcheck_preload::export!();\n")?;

    let mut build = resolve(&package)?.command("rustc");
    build
        .args(["--profile=mock", "--target-dir"])
        .arg(out.join("target"));
    let fuzzing = std::env::var_os("CARGO_CFG_FUZZING").is_some();
    let settings = match var("PROFILE").as_str() {
        _ if fuzzing => "opt-level=2".into(),
        "release" => "opt-level=3 codegen-units=1 lto=true".into(),
        _ => format!(
            "opt-level={} debug-assertions=true overflow-checks=true incremental=true",
            var("OPT_LEVEL")
        ),
    };
    for setting in settings.split(' ') {
        build.arg(format!("--config=profile.mock.{setting}"));
    }
    if !fuzzing {
        // Kernels would otherwise run a hundred times slower in tests.
        for setting in [
            "opt-level=3",
            "debug-assertions=false",
            "overflow-checks=false",
        ] {
            build.arg(format!(
                "--config=profile.mock.package.ctxcheck-ptx.{setting}"
            ));
        }
    }
    // A fuzzer is guided by what its calls reach in here. Any other flags, such as a sanitizer's,
    // are for the outer build, and would not suit a library that is loaded into every program.
    if !fuzzing {
        build.env("CARGO_ENCODED_RUSTFLAGS", "--cap-lints=allow");
    }
    if let Ok(linker) = std::env::var("RUSTC_LINKER") {
        let target = var("TARGET").to_uppercase().replace('-', "_");
        build.env(format!("CARGO_TARGET_{target}_LINKER"), linker);
    }
    // Thread-exit and fork handlers point into it, so it must never be unloaded.
    build.args(["--", &format!("-Clink-arg=-Wl,-soname,{CORE},-z,nodelete")]);
    run(&mut build)?;
    Ok(out
        .join("target")
        .join(var("TARGET"))
        .join("mock")
        .join(CORE))
}

/// Puts the crates side by side, as their manifests expect. In a `vendor` folder they are not.
fn link_crates(folder: &Path) -> Result {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("Cargo.toml"), WORKSPACE)?;
    for name in CRATES {
        let dir = var(&format!("DEP_CTXCHECK_{}_DIR", name.to_uppercase()));
        println!("cargo::rerun-if-changed={dir}");
        let _ = fs::remove_file(folder.join(name));
        #[cfg(unix)]
        std::os::unix::fs::symlink(dir, folder.join(name))?;
    }
    Ok(())
}

/// One way of running Cargo on the package.
struct Cargo<'a> {
    package: &'a Path,
    /// Where it starts looking for `.cargo/config.toml`, which may name vendored sources.
    config_from: &'a Path,
    offline: bool,
}

impl Cargo<'_> {
    fn command(&self, verb: &str) -> Command {
        let mut cargo = Command::new(var("CARGO"));
        cargo
            .current_dir(self.config_from)
            .args([verb, "--target", &var("TARGET"), "--manifest-path"])
            .arg(self.package.join("Cargo.toml"))
            .args(self.offline.then_some("--offline"))
            // The outer build holds the lock of its own folder.
            .env(
                "CARGO_BUILD_BUILD_DIR",
                self.package.with_file_name("target"),
            )
            .env_remove("RUSTC_WORKSPACE_WRAPPER");
        cargo
    }
}

/// Finds a way in which Cargo has every dependency, at the outer build's versions if it can.
///
/// A build script is told neither the outer lockfile nor the outer configuration. Each lies above
/// the build folder or above the sources.
fn resolve(package: &Path) -> Result<Cargo<'_>> {
    let places = [package, Path::new(env!("CARGO_MANIFEST_DIR"))];
    let lockfile = package.join("Cargo.lock");
    let outer_lockfiles = places.iter().filter_map(|place| {
        let candidates = place.ancestors().map(|it| it.join("Cargo.lock"));
        candidates
            .filter(|it| *it != lockfile)
            .find(|it| it.is_file())
    });
    let seeds: Vec<_> = outer_lockfiles.map(Some).chain([None]).collect();
    let mut failures = String::new();
    for offline in [true, false] {
        for (seed, config_from) in seeds.iter().flat_map(|seed| places.map(|it| (seed, it))) {
            let _ = fs::remove_file(&lockfile);
            if let Some(seed) = seed {
                fs::write(&lockfile, fs::read(seed)?)?;
            }
            let cargo = Cargo {
                package,
                config_from,
                offline,
            };
            match run(&mut cargo.command("fetch")) {
                Ok(()) => {
                    seed.iter()
                        .for_each(|it| println!("cargo::rerun-if-changed={}", it.display()));
                    return Ok(cargo);
                }
                Err(error) if failures.is_empty() => failures = error.to_string(),
                Err(_) => {}
            }
            // Without a network, each try takes long to fail.
            if !offline {
                break;
            }
        }
    }
    Err(format!(
        "{failures}\nIf the sources are vendored, say so in a `.cargo/config.toml` above the \
         build folder or the sources: `--config` does not reach build scripts."
    )
    .into())
}
