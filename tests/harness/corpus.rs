//! Generated programs, with the answers that the model and a GPU must both give.

use std::path::{Path, PathBuf};

use ctxcheck::finding::Kind;
use ctxcheck::program::Program;
use ctxcheck::report::{Report, Verdict};
use ctxcheck::{Backend, Check};

/// Relative, so that a test binary can be taken to a machine with a GPU.
const CORPUS: &str = "tests/corpus";

fn programs(folder: &str) -> Vec<(PathBuf, String)> {
    let entries = std::fs::read_dir(Path::new(CORPUS).join(folder)).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let read = |file: PathBuf| (file.clone(), std::fs::read_to_string(file).unwrap());
    files.into_iter().map(read).collect()
}

fn replay(text: &str, backend: Backend) -> Report {
    let subject = text.lines().find_map(|line| line.strip_prefix("subject "));
    let check = Check::named(subject.unwrap_or("ambient")).unwrap();
    let program: Program = text.parse().unwrap();
    check.backend(backend).replay(&program).unwrap()
}

/// A line for each program: its first finding, or the steps and faults that it got through.
fn answers(backend: Backend) -> String {
    let mut answers = String::new();
    for (folder, verdict) in [("passing", Verdict::Passed), ("failing", Verdict::Failed)] {
        for (file, text) in programs(folder) {
            // One GPU that stands in for several has one set of attributes.
            let needs_the_model = text.contains("# needs devices that differ");
            let report = replay(
                &text,
                if needs_the_model {
                    Backend::Model
                } else {
                    backend
                },
            );
            assert_eq!(report.verdict(), verdict, "{file:?}\n{report}");
            let faults = report.counts.get("faults").into_iter().flatten();
            let answer = match report
                .findings
                .iter()
                .find(|it| it.kind != Kind::Incomplete)
            {
                Some(finding) => format!("{}: {}", finding.kind, finding.message),
                None => faults.fold(report.summary.clone(), |line, (call, count)| {
                    format!("{line}, {count} failed {call}")
                }),
            };
            answers += &format!(
                "{}: {answer}\n",
                file.strip_prefix(CORPUS).unwrap().display()
            );
        }
    }
    answers
}

fn assert_as_recorded(backend: Backend) {
    let recorded = std::fs::read_to_string(Path::new(CORPUS).join("answers.txt")).unwrap();
    let recorded = recorded.lines().filter(|line| !line.starts_with('#'));
    let answers = answers(backend);
    assert!(
        answers.lines().eq(recorded),
        "the answers are now:\n{answers}"
    );
}

#[test]
fn the_model_answers_as_recorded() {
    assert_as_recorded(Backend::Model);
}

#[test]
#[ignore = "needs a GPU"]
fn this_gpu_answers_as_recorded() {
    assert_as_recorded(Backend::Cuda);
}

#[test]
#[ignore = "needs a GPU"]
fn this_gpu_confirms_the_specimens_races_with_wrong_bytes() {
    let races = programs("failing").into_iter();
    let races: Vec<_> = races.filter(|(_, text)| text.contains("# races")).collect();
    assert!(!races.is_empty());
    for (file, text) in races {
        let report = replay(&text, Backend::Cuda);
        let mut details = report.findings.iter().flat_map(|finding| &finding.details);
        assert!(
            details.any(|detail| detail.label == "confirmed"),
            "{file:?}\n{report}"
        );
        println!("{report}");
    }
}
