//! Writes generated programs to a folder, using the public proptest strategy. The passing half of
//! `tests/corpus` comes from `cargo run --example write_programs tests/corpus/passing 40`.

use std::error::Error;
use std::path::Path;

use ctxcheck::Check;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, count] = &arguments[..] else {
        return Err("usage: write_programs FOLDER COUNT".into());
    };
    std::fs::create_dir_all(folder)?;
    let programs = Check::named("ambient")?.programs()?;
    let mut runner = TestRunner::deterministic();
    for index in 0..count.parse::<u32>()? {
        let tree = programs
            .new_tree(&mut runner)
            .map_err(|why| why.to_string())?;
        let file = Path::new(folder).join(format!("{index:02}.ctx"));
        std::fs::write(file, tree.current().to_string())?;
    }
    Ok(())
}
