//! The mock's library reports its coverage to the fuzzer that loads it.

fn main() {
    println!("cargo::rustc-link-arg-bin=calls=-rdynamic");
}
