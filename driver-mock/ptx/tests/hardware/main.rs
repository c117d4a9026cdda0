//! Holds the interpreter to a GPU: generated kernels must give what an H100 gave for them.
//! `forms/README.md` says how to add a kernel, and how to record again.

mod case;
mod gpu;
mod program;
mod recording;
mod replay;
#[path = "../support/mod.rs"]
mod support;
mod table;
mod values;

use std::path::PathBuf;
use std::sync::Mutex;

use rayon::prelude::*;

use case::Case;
use recording::Answer;

const TABLES: [(&str, &str); 13] = [
    ("integer", include_str!("forms/integer.txt")),
    ("bits", include_str!("forms/bits.txt")),
    ("float", include_str!("forms/float.txt")),
    ("approximate", include_str!("forms/approximate.txt")),
    ("compare", include_str!("forms/compare.txt")),
    ("convert", include_str!("forms/convert.txt")),
    ("video", include_str!("forms/video.txt")),
    ("memory", include_str!("forms/memory.txt")),
    ("atomic", include_str!("forms/atomic.txt")),
    ("warp", include_str!("forms/warp.txt")),
    ("control", include_str!("forms/control.txt")),
    ("barrier", include_str!("forms/barrier.txt")),
    ("tensor", include_str!("forms/tensor.txt")),
];

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(format!("HARDWARE_{name}")).ok()?;
    let value = text.parse().ok();
    Some(value.unwrap_or_else(|| panic!("HARDWARE_{name} cannot be `{text}`")))
}

fn recording_path() -> PathBuf {
    let committed = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hardware/recording.gz");
    setting("RECORDING").unwrap_or(committed.into())
}

fn templates() -> Vec<String> {
    let seed = setting("SEED").unwrap_or(1);
    let programs = (0..setting("PROGRAMS").unwrap_or(300)).map(|i| program::generate(seed, i));
    let filter: String = setting("FILTER").unwrap_or_default();
    let tables = TABLES.map(|(name, text)| (name, table::expand(text)));
    let mut chosen = Vec::new();
    for (name, mut templates) in tables.into_iter().chain([("programs", programs.collect())]) {
        templates.retain(|template| filter == format!("{name}.txt") || template.contains(&filter));
        chosen.append(&mut templates);
    }
    chosen
}

fn cases() -> impl IndexedParallelIterator<Item = Case> {
    let seed = setting("SEED").unwrap_or(1);
    templates()
        .into_par_iter()
        .map(move |template| Case::new(&template, seed))
}

fn assert_none(failures: &[String], total: usize) {
    println!("{} of {total} kernels pass", total - failures.len());
    assert!(
        total > 0 && failures.is_empty(),
        "\n{}",
        failures.join("\n\n")
    );
}

#[test]
fn the_interpreter_gives_what_the_gpu_gave() {
    let answers = recording::read(&recording_path());
    let check = |case: &Case| {
        let answer = answers.get(&case.key()).ok_or("is not in the recording")?;
        replay::compare(case, &replay::run(case)?, answer)
    };
    let cases = cases();
    let total = cases.len();
    let failure = |case: Case| Some(format!("{}\n{}", case.title(), check(&case).err()?));
    assert_none(&cases.filter_map(failure).collect::<Vec<_>>(), total);
}

#[test]
#[ignore = "needs ptxas"]
fn ptxas_accepts_every_kernel() {
    let cases = cases();
    let total = cases.len();
    let failure = |case: Case| {
        Some(format!(
            "{}\n{}",
            case.template,
            gpu::assemble(&case).err()?
        ))
    };
    assert_none(&cases.filter_map(failure).collect::<Vec<_>>(), total);
}

#[test]
#[ignore = "needs ptxas and a GPU of compute capability 9.0"]
fn record() {
    let context = Mutex::new(gpu::open().expect("a GPU"));
    let keeps_results = setting("RESULTS").unwrap_or(false);
    let record = |case: &Case| -> Result<(u64, Answer), String> {
        let cubin = gpu::assemble(case)?;
        let result = gpu::run(&context.lock().unwrap(), case, &cubin);
        let mut result = result.map_err(|error| error.to_string())?;
        let digest = recording::digest(&result);
        if case.tolerance.is_none() && !keeps_results {
            result = Vec::new();
        }
        Ok((case.key(), Answer { digest, result }))
    };
    let (answers, failures): (Vec<_>, Vec<_>) = cases().partition_map(|case| match record(&case) {
        Ok(answer) => rayon::iter::Either::Left(answer),
        Err(error) => rayon::iter::Either::Right(format!("{}\n{error}", case.template)),
    });
    recording::write(&recording_path(), &answers);
    assert_none(&failures, answers.len() + failures.len());
}
