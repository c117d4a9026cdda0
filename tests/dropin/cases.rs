//! Programs that take the name of a case, and `fixed` for its correct form.

use std::process::Output;

use super::{Program, run};

pub struct Cases {
    program: Program,
    options: &'static [&'static str],
}

impl Cases {
    pub fn new(name: &str, options: &'static [&'static str]) -> Self {
        let program = Program::build(name, 13);
        Self { program, options }
    }

    pub fn run_with(&self, options: &[&str], case: &str) -> Output {
        let mut command = run(options, self.program.path());
        command.args(case.split(' ')).output().unwrap()
    }

    pub fn run(&self, case: &str) -> Output {
        self.run_with(self.options, case)
    }

    /// The case passes its own checks, and has findings of just these kinds. Gives the report.
    #[track_caller]
    pub fn finds(&self, case: &str, kinds: &[&str]) -> String {
        let output = self.run(case);
        let report = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(kinds_in(&output), kinds, "{case}:\n{report}");
        assert!(!report.contains(" gave "), "{case}:\n{report}");
        let has_error = kinds.iter().any(|kind| kind.starts_with("error"));
        assert_eq!(
            output.status.code(),
            Some(has_error.into()),
            "{case}:\n{report}"
        );
        report
    }

    /// Only its buggy form has a finding, whose text has all that it `says`.
    #[track_caller]
    pub fn tells_apart(&self, case: &str, kind: &str, says: &[&str]) {
        let report = self.finds(case, &[kind]);
        assert!(
            says.iter().all(|it| report.contains(it)),
            "{case}:\n{report}"
        );
        self.finds(&format!("{case} fixed"), &[]);
    }
}

pub fn kinds_in(output: &Output) -> Vec<String> {
    let report = String::from_utf8_lossy(&output.stderr);
    let headings = report.lines().filter_map(|line| line.split_once("]: "));
    let mut kinds = Vec::from_iter(headings.map(|(kind, _)| kind.replace('[', " ")));
    kinds.dedup();
    kinds
}
