//! Tells `driver-mock`'s build script where this crate lies.

fn main() {
    let dir = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets it");
    println!("cargo::metadata=dir={dir}");
    println!("cargo::rerun-if-changed=build.rs");
}
