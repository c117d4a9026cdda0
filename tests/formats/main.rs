//! What release 0.1.0 wrote, offered and accepted, held against the current binary. Needs `cc`, `nm`
//! and `python3`.

#![cfg(all(feature = "cli", target_os = "linux", target_env = "gnu"))]

mod shape;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::Value;

use shape::shape;

const CTXCHECK: &str = env!("CARGO_BIN_EXE_ctxcheck");

fn formats(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/formats")
        .join(path)
}

/// The outputs of the release.
static OLD: LazyLock<PathBuf> = LazyLock::new(|| formats("0.1.0/outputs"));

/// The outputs of this build, left in place to be looked at after a failure.
static NEW: LazyLock<PathBuf> = LazyLock::new(|| {
    // nextest gives each test a process.
    let test = std::env::var("NEXTEST_TEST_NAME").unwrap_or_default();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("formats{test}"));
    let _ = fs::remove_dir_all(&folder);
    let mut record = Command::new(formats("0.1.0/record"));
    let output = record.arg(CTXCHECK).arg(&folder).output().unwrap();
    assert!(output.status.success(), "{}", printed(&output));
    folder
});

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

fn read(path: PathBuf) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The release's files in one folder, relative to its outputs.
fn stored(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(OLD.join(folder)).unwrap();
    let files: Vec<_> = entries
        .map(|entry| Path::new(folder).join(entry.unwrap().file_name()))
        .collect();
    assert!(!files.is_empty());
    files
}

/// Asserts that each file still has all the items that it had in the release.
#[track_caller]
fn assert_nothing_lost(
    files: impl IntoIterator<Item = impl AsRef<Path>>,
    items: fn(&str) -> BTreeSet<String>,
) {
    let mut lost = Vec::new();
    for file in files {
        let [old, new] = [&OLD, &NEW].map(|outputs| items(&read(outputs.join(&file))));
        assert!(!old.is_empty());
        let file = file.as_ref().display();
        lost.extend(old.difference(&new).map(|item| format!("{file}: {item}")));
    }
    let (lost, new) = (lost.join("\n"), NEW.display());
    assert!(lost.is_empty(), "missing from {new}:\n{lost}");
}

fn lines(text: &str) -> BTreeSet<String> {
    text.lines().map(String::from).collect()
}

/// The reports include those of replaying the release's saved failures and recording, and of its
/// adapters and suppression files.
#[test]
fn reports_keep_their_keys_labels_and_findings() {
    assert_nothing_lost(stored("reports"), |text| {
        let mut report: Value = serde_json::from_str(text).unwrap();
        if report["command"] == "check" {
            // The other tables depend on which programs were generated.
            let counts = report["counts"].as_object_mut().unwrap();
            counts.retain(|table, _| table == "total" || table == "rules");
        }
        shape(&report)
    });
}

#[test]
fn commands_keep_their_exit_codes() {
    assert_nothing_lost(["exit-codes.txt"], lines);
}

#[test]
fn libraries_keep_their_symbols() {
    assert_nothing_lost(stored("symbols"), lines);
}

#[test]
fn subjects_and_kinds_keep_their_names() {
    assert_nothing_lost(["list.txt"], lines);
}

#[test]
fn adapters_can_import_what_they_could() {
    assert_nothing_lost(["importable.txt"], lines);
}

#[test]
fn the_protocol_keeps_its_verbs_and_fields() {
    assert_nothing_lost(["conversation.txt", "race-conversation.txt"], |text| {
        let messages = text.lines().map(|line| line.split_at(2));
        let shapes = messages.flat_map(|(direction, message)| {
            let paths = shape(&serde_json::from_str(message).unwrap()).into_iter();
            paths.map(move |path| format!("{direction}{path}"))
        });
        shapes.collect()
    });
}

#[test]
fn an_adapter_process_of_the_release_is_understood() {
    let folder = tempfile::tempdir().unwrap();
    let conversation = OLD.join("conversation.txt");
    let output = Command::new(CTXCHECK)
        .args(["replay", "--format=json", "--scripts=scripts"])
        .arg(formats("0.1.0/inputs/programs"))
        .arg("--subject")
        .arg(formats("0.1.0/inputs/bugs.py"))
        .arg("--python")
        .arg(formats("playback.py"))
        .env("CONVERSATION", &conversation)
        .current_dir(&folder)
        .output()
        .unwrap();

    let requests = read(conversation).matches("\n> ").count();
    let log = read(folder.path().join("playback.log"));
    assert_eq!(log.lines().find(|line| *line != "ok"), None);
    assert_eq!(log.lines().count(), requests, "{}", printed(&output));

    let kinds = |report: &[u8]| {
        let report: Value = serde_json::from_slice(report).unwrap();
        let findings = report["findings"].as_array().unwrap().iter();
        let kinds = findings.map(|finding| finding["kind"].clone());
        // The release passed over a skipped step in silence.
        Vec::from_iter(kinds.filter(|kind| kind != "incomplete"))
    };
    let old = read(OLD.join("reports/adapter-bugs.json"));
    assert_eq!(kinds(&output.stdout), kinds(old.as_bytes()));
}

#[test]
fn saved_scripts_still_show_their_bugs() {
    for script in stored("scripts") {
        let symptom = match script.file_stem().unwrap().to_str().unwrap() {
            "crash" => "the command exited with 3",
            "fail" => "RuntimeError: no luck",
            "race" => "error[race]",
            _ => "AssertionError: expected",
        };
        let output = Command::new(CTXCHECK)
            .args(["run", "--", "python3", "-B"])
            .arg(OLD.join(&script))
            .env("PYTHONPATH", formats("0.1.0/inputs"))
            .env_remove("CUDA_VISIBLE_DEVICES")
            .output()
            .unwrap();
        let printed = printed(&output);
        assert!(printed.contains(symptom), "{script:?}\n{printed}");
    }
}

/// This asks the parser and not today's help, so an old name may live on as a hidden alias.
#[test]
fn flags_and_their_values_are_still_accepted() {
    let mut flags = 0;
    for file in stored("help") {
        let command = file.file_stem().unwrap().to_str().unwrap();
        // Parsing stops at `--help`, so nothing is run.
        let parse = |words: &[&str]| {
            let mut ctxcheck = Command::new(CTXCHECK);
            let output = ctxcheck.arg(command).args(words).arg("--help").output();
            printed(&output.unwrap())
        };
        let assert_accepted = |words: &[&str]| {
            let said = parse(words);
            assert!(!said.starts_with("error"), "{command} {words:?}: {said}");
        };
        assert_accepted(&[]);
        for line in read(OLD.join(&file)).lines().map(str::trim) {
            let [flag, next, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            if !flag.starts_with("--") {
                continue;
            }
            flags += 1;
            if next.starts_with('<') {
                let said = parse(&[flag]);
                assert!(said.contains("a value is required"), "{command}: {said}");
            } else {
                assert_accepted(&[flag]);
            }
            if let Some((_, values)) = line.split_once("[possible values: ") {
                let values = values.trim_end_matches(']').split(", ");
                values.for_each(|value| assert_accepted(&[flag, value]));
            }
        }
    }
    assert_eq!(flags, 52);
}
