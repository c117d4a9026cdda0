//! What a run covered.

use std::collections::BTreeMap;

use super::profile::Profile;
use crate::contract::Rule;
use crate::program::Name;
use crate::report::Report;

#[derive(Clone, Debug, Default)]
pub(crate) struct Coverage {
    pub(crate) programs: u64,
    /// Those of them that were skipped, as they need more devices than the machine has.
    pub(crate) too_large: u64,
    /// Steps that ran, by kind.
    pub(crate) steps: BTreeMap<&'static str, u64>,
    pub(crate) skipped: BTreeMap<&'static str, u64>,
    /// The index of each step of one program that the subject could not take.
    pub(crate) unsupported: Vec<usize>,
    /// The same for each whose `call N fails` never struck.
    pub(crate) unstruck: Vec<usize>,
    /// The same for each with a preemption that never took place.
    pub(crate) unpreempted: Vec<usize>,
    /// Pairs of steps in which the first gave way to the second.
    pub(crate) overlaps: u64,
    /// Steps that were taken during a graph capture.
    pub(crate) captures: u64,
    /// Injected failures that the subject met, by driver call.
    pub(crate) faults: BTreeMap<&'static str, u64>,
    pub(crate) rules: BTreeMap<Rule, u64>,
    /// The subject's own operations that ran.
    pub(crate) operations: BTreeMap<Name, u64>,
    /// What a subject in another process was asked to do, and whether it ever did.
    pub(crate) asked: BTreeMap<String, bool>,
    /// Steps in which the subject did something, and the result was compared.
    pub(crate) checked: u64,
    /// Steps that chose a stream.
    pub(crate) stream_choices: u64,
    /// Times that a getter or a route showed the current stream.
    pub(crate) stream_observations: u64,
}

pub(super) fn bump<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K) {
    *counts.entry(key).or_default() += 1;
}

fn merge<K: Ord>(into: &mut BTreeMap<K, u64>, from: BTreeMap<K, u64>) {
    for (key, count) in from {
        *into.entry(key).or_default() += count;
    }
}

impl Coverage {
    pub(crate) fn add(&mut self, other: Self) {
        self.programs += other.programs;
        self.too_large += other.too_large;
        self.overlaps += other.overlaps;
        self.captures += other.captures;
        self.checked += other.checked;
        self.stream_choices += other.stream_choices;
        self.stream_observations += other.stream_observations;
        merge(&mut self.steps, other.steps);
        merge(&mut self.skipped, other.skipped);
        merge(&mut self.faults, other.faults);
        merge(&mut self.rules, other.rules);
        merge(&mut self.operations, other.operations);
        for (step, did) in other.asked {
            *self.asked.entry(step).or_default() |= did;
        }
    }

    /// Names what the subject offers and a search never got it to do.
    pub(crate) fn describe_unused(&self, profile: &Profile, report: &mut Report) {
        let names = profile.operations.iter().map(|(name, _)| name);
        let unused = names.filter(|name| !self.operations.contains_key(name));
        let declined = self.asked.iter().filter(|(_, did)| !**did);
        let unused = unused
            .map(Name::as_str)
            .chain(declined.map(|(step, _)| step.as_str()));
        let unused: Vec<_> = unused.map(|name| format!("`{name}`")).collect();
        if !unused.is_empty() {
            report.add("not checked", format!("{}: never ran", unused.join(", ")));
        }
    }

    /// Says what was covered and what was not.
    pub(crate) fn describe(&self, report: &mut Report) {
        let (programs, steps) = (self.programs, self.steps.values().sum::<u64>());
        report.summary = match programs {
            0 | 1 => format!("{}, {}", plural(programs, "program"), plural(steps, "step")),
            _ => {
                let average = steps as f64 / programs as f64;
                format!("{programs} programs, {steps} steps ({average:.1} each)")
            }
        };
        report.count("total", "programs", programs);
        report.count("total", "steps", steps);
        for (name, count) in [("overlaps", self.overlaps), ("captures", self.captures)] {
            if count > 0 {
                report.count("total", name, count);
            }
        }
        let tables = [
            ("steps", &self.steps),
            ("skipped", &self.skipped),
            ("faults", &self.faults),
        ];
        for (table, counts) in tables {
            for (name, &count) in counts {
                report.count(table, name, count);
            }
        }
        for (name, &count) in &self.operations {
            report.count("operations", name.as_str(), count);
        }
        for &rule in Rule::ALL {
            report.count(
                "rules",
                rule.name(),
                self.rules.get(&rule).copied().unwrap_or(0),
            );
        }
        if self.stream_choices > 0 && self.stream_observations == 0 {
            report.add(
                "not checked",
                "the current stream: no getter or work ever showed it",
            );
        }
        if self.too_large > 0 {
            let programs = plural(self.too_large, "program");
            report.add(
                "not checked",
                format!("{programs}, for want of more devices"),
            );
        }
        if self.checked == 0 {
            report.unchecked = Some("the subject took none of the steps".into());
        }
    }
}

pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
