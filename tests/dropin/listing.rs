//! Keeps docs/calls.md true. With `UPDATE_DOCS=1`, this rewrites its lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::{env, fs, io};

use driver_mock::abi::{Api, SYMBOLS};
use flate2::read::MultiGzDecoder;

const RECORDING: &str = "tests/conform/answers.txt.gz";
const RUNTIME_RECORDING: &str = "tests/conform/runtime.txt.gz";
const PAGE: &str = "docs/calls.md";
/// rules_errors.c asks these about every code, and prints only their answers.
const NAME_ERRORS: [&str; 4] = [
    "cuGetErrorName",
    "cuGetErrorString",
    "cudaGetErrorName",
    "cudaGetErrorString",
];
const MARK: &str =
    "<!-- The rest is written by: UPDATE_DOCS=1 cargo test --test dropin listing -->\n";

fn unpack(recording: &str) -> String {
    io::read_to_string(MultiGzDecoder::new(fs::File::open(recording).unwrap())).unwrap()
}

/// How often each call is named in a text, in any of its forms.
fn occurrences(text: &str) -> BTreeMap<&'static str, usize> {
    let calls: BTreeMap<_, _> = SYMBOLS.iter().map(|it| (it.name, it.call())).collect();
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let mut counts = BTreeMap::new();
    for call in words.filter_map(|word| calls.get(word)) {
        *counts.entry(*call).or_default() += 1;
    }
    counts
}

fn lists() -> String {
    let generated = occurrences(&[RECORDING, RUNTIME_RECORDING].map(unpack).concat());
    let probe =
        |topic| fs::read_to_string(format!("tests/dropin/programs/probes/{topic}.py")).unwrap();
    let probes: String = super::probes::TOPICS.iter().map(probe).collect();
    let mut chosen = occurrences(
        &[
            include_str!("programs/rules-13.txt"),
            include_str!("programs/rules_limits-13.txt"),
            include_str!("programs/kernel_rules.txt"),
            &probes,
        ]
        .concat(),
    );
    // The probes add nodes by their kind alone.
    chosen.extend(occurrences(&probes.replace('"', " cuGraphAdd")));
    let modelled = SYMBOLS.iter().filter(|symbol| symbol.modelled);
    let modelled: BTreeSet<_> = modelled.map(|symbol| symbol.call()).collect();
    let standing = |call: &str| match call {
        _ if !modelled.contains(call) => "Not modelled",
        _ if generated.get(call).is_some_and(|count| *count >= 20) => "Measured",
        _ if chosen.contains_key(call) || NAME_ERRORS.contains(&call) => "Spot-checked",
        _ => "From NVIDIA's docs",
    };

    let mut text = String::new();
    for heading in ["Measured", "Spot-checked", "From NVIDIA's docs"] {
        writeln!(text, "\n## {heading}").unwrap();
        for api in [Api::Driver, Api::Runtime, Api::Nvml] {
            let calls = SYMBOLS
                .iter()
                .filter(|it| it.api == api)
                .map(|it| it.call());
            let calls: BTreeSet<_> = calls.filter(|call| standing(call) == heading).collect();
            let name = if api == Api::Nvml {
                "NVML".into()
            } else {
                format!("{api:?}")
            };
            if !calls.is_empty() {
                writeln!(text, "\n**{name}** ({})\n", calls.len()).unwrap();
                for row in Vec::from_iter(calls).chunks(4) {
                    writeln!(text, "`{}`", row.join("` `")).unwrap();
                }
            }
        }
    }
    text
}

#[test]
fn the_page_lists_each_call_as_it_stands() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, listed) = page.split_once(MARK).unwrap();
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, [prose, MARK, &lists()].concat()).unwrap();
    }
    assert!(listed == lists(), "{PAGE} is out of date: {MARK}");
}

#[test]
fn each_measured_driver_call_gives_each_of_its_statuses_twenty_times() {
    let recording = unpack(RECORDING);
    let mut counts = BTreeMap::<_, usize>::new();
    for (asked, answer) in recording.lines().filter_map(|line| line.split_once(" -> ")) {
        let status = answer.trim_start_matches("blocked ").split(' ').next();
        *counts
            .entry((asked.split(' ').nth(1).unwrap(), status.unwrap()))
            .or_default() += 1;
    }
    assert!(counts.len() > 600, "only {} outcomes", counts.len());
    counts.retain(|_, count| *count < 20);
    // The GPU gave this one only twice.
    let rare: Vec<_> = counts.into_keys().collect();
    assert_eq!(rare, [("cuCtxGetApiVersion", "CONTEXT_IS_DESTROYED")]);
}
