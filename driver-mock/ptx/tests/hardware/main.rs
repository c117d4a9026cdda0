//! Holds the interpreter to a GPU: generated kernels must give what the GPU gave for them.
//! `README.md` beside this file says how to add a kernel, and how to record again.

mod case;
mod gpu;
mod program;
mod recording;
mod replay;
#[path = "../support/mod.rs"]
mod support;
mod table;
mod values;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Mutex;

use rayon::prelude::*;

use case::Case;
use recording::Answer;

const TABLES: [&str; 13] = [
    include_str!("forms/integer.txt"),
    include_str!("forms/bits.txt"),
    include_str!("forms/float.txt"),
    include_str!("forms/approximate.txt"),
    include_str!("forms/compare.txt"),
    include_str!("forms/convert.txt"),
    include_str!("forms/video.txt"),
    include_str!("forms/memory.txt"),
    include_str!("forms/atomic.txt"),
    include_str!("forms/warp.txt"),
    include_str!("forms/control.txt"),
    include_str!("forms/barrier.txt"),
    include_str!("forms/tensor.txt"),
];

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(format!("HARDWARE_{name}")).ok()?;
    let value = text.parse().ok();
    Some(value.unwrap_or_else(|| panic!("HARDWARE_{name} cannot be `{text}`")))
}

fn seed() -> u64 {
    setting("SEED").unwrap_or(1)
}

fn recording_path() -> PathBuf {
    let committed = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hardware/recording.gz");
    setting("RECORDING").unwrap_or(committed.into())
}

fn forms() -> impl Iterator<Item = String> {
    TABLES.into_iter().flat_map(table::expand)
}

fn programs() -> impl Iterator<Item = String> {
    (0..setting("PROGRAMS").unwrap_or(500)).map(|index| program::generate(seed(), index))
}

fn refused() -> Vec<String> {
    table::expand(include_str!("forms/refused.txt"))
}

/// Gives what `check` makes of each template's case, and a report for each that fails.
fn run_all<T: Send>(
    templates: impl IntoIterator<Item = String>,
    check: impl Fn(&Case) -> Result<T, String> + Sync,
) -> (Vec<T>, Vec<String>) {
    let filter: String = setting("FILTER").unwrap_or_default();
    let chosen: Vec<_> = templates
        .into_iter()
        .filter(|it| it.contains(&filter))
        .collect();
    chosen.into_par_iter().partition_map(|template| {
        let case = Case::new(&template, seed());
        check(&case).map_or_else(
            |error| rayon::iter::Either::Right(format!("{}\n{error}", case.title())),
            rayon::iter::Either::Left,
        )
    })
}

fn assert_all_pass<T>((passed, failures): (Vec<T>, Vec<String>)) {
    let total = passed.len() + failures.len();
    println!("{} of {total} kernels pass", passed.len());
    assert!(
        total > 0 && failures.is_empty(),
        "\n{}",
        failures.join("\n\n")
    );
}

fn assert_replays(templates: impl Iterator<Item = String>) {
    let answers = recording::read(&recording_path());
    assert_all_pass(run_all(templates, |case| {
        let result = replay::run(case)?;
        let answer = answers.get(&case.key()).ok_or("is not in the recording")?;
        replay::compare(case, &result, answer)
    }));
}

fn assert_refused(templates: impl IntoIterator<Item = String>) {
    assert_all_pass(run_all(templates, |case| match replay::run(case) {
        Err(error) if error.contains("Unsupported") => Ok(()),
        Err(error) => Err(error),
        Ok(_) => Err("ran".into()),
    }));
}

#[test]
fn each_form_gives_what_the_gpu_gave() {
    assert_replays(forms());
}

#[test]
fn random_programs_give_what_the_gpu_gave() {
    assert_replays(programs());
}

#[test]
fn what_is_not_implemented_is_refused() {
    assert_refused(refused());
}

/// The opcodes of a template, with their modifiers.
fn opcodes(template: &str) -> impl Iterator<Item = &str> {
    let statements = template.split([';', '\n']);
    statements.filter_map(|it| {
        it.split(' ')
            .find(|word| !word.is_empty() && !word.starts_with('@'))
    })
}

fn name(opcode: &str) -> &str {
    opcode.split('.').next().unwrap_or_default()
}

/// The names in the arms of the interpreter's `match`.
fn implemented() -> HashSet<&'static str> {
    let source = include_str!("../../src/instructions/mod.rs");
    let arms = source
        .lines()
        .filter(|line| line.trim_start().starts_with(['"', '|']));
    let patterns = arms.filter_map(|line| line.split("=>").next());
    let names = patterns.flat_map(|pattern| pattern.split('"').skip(1).step_by(2));
    let names: HashSet<_> = names.filter(|name| !name.is_empty()).collect();
    assert!(names.len() > 100 && names.contains("wgmma"), "{names:?}");
    names
}

#[test]
fn each_implemented_opcode_is_in_a_recorded_kernel() {
    let mut missing = implemented();
    for template in forms() {
        for opcode in opcodes(&template) {
            missing.remove(name(opcode));
        }
    }
    assert!(missing.is_empty(), "no table has {missing:?}");
}

#[test]
fn each_opcode_refuses_an_unknown_modifier() {
    // No recorded thread reaches these two, and an instruction is refused only when one does.
    let mut untried = &implemented() - &["trap", "brkpt"].into();
    let mut templates = Vec::new();
    for template in forms() {
        for opcode in opcodes(&template).filter(|opcode| untried.remove(name(opcode))) {
            let unknown = |end| format!("{opcode}.unknown{end}");
            let changed = template.replace(&format!("{opcode} "), &unknown(' '));
            templates.push(changed.replace(&format!("{opcode};"), &unknown(';')));
        }
    }
    assert_refused(templates);
}

#[test]
#[ignore = "needs ptxas"]
fn ptxas_accepts_every_kernel() {
    let templates = forms().chain(refused()).chain(programs());
    assert_all_pass(run_all(templates, |case| gpu::assemble(case).map(drop)));
}

#[test]
#[ignore = "needs ptxas and a GPU of compute capability 9.0"]
fn record() {
    let context = Mutex::new(gpu::open().expect("a GPU"));
    let keeps_results = setting("RESULTS").unwrap_or(false);
    let (answers, failures) = run_all(forms().chain(refused()).chain(programs()), |case| {
        let cubin = gpu::assemble(case)?;
        let result = gpu::run(&context.lock().unwrap(), case, &cubin);
        let mut result = result.map_err(|error| error.to_string())?;
        let digest = recording::digest(&result);
        if case.tolerance.is_none() && !keeps_results {
            result = Vec::new();
        }
        Ok((case.key(), Answer { digest, result }))
    });
    recording::write(&recording_path(), &answers);
    assert_all_pass((answers, failures));
}
