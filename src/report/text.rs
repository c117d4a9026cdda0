//! The text format, which a maintainer can paste into a bug report as it is.

use anstyle::{AnsiColor, Style};

use super::{Report, Verdict, printable, summary};
use crate::finding::{Detail, Finding, Kind, Severity, Trace};

/// Tables of counts wrap here.
const WIDTH: usize = 84;
/// A longer step sticks out of its column, so that it does not pad every row of a long program.
const WIDEST_COLUMN: usize = 400;

fn paint(text: &str, hue: AnsiColor, colour: bool) -> String {
    let style = if colour {
        hue.on_default().bold()
    } else {
        Style::new()
    };
    format!("{style}{text}{style:#}")
}

#[derive(Clone, Copy, Default)]
pub(crate) struct TextStyle {
    pub(crate) colour: bool,
    pub(crate) verbose: bool,
    /// In a terminal, what comes last is what stays in sight.
    pub(crate) errors_last: bool,
}

pub(super) fn report(report: &Report, style: TextStyle) -> String {
    let mut findings = match style.verbose {
        true => report.findings.clone(),
        false => summary::with_notes_folded(&report.findings),
    };
    if style.errors_last {
        findings.sort_by_key(Finding::is_error);
    }
    let mut out: String = findings
        .iter()
        .map(|it| finding(it, style.colour) + "\n")
        .collect();
    let (word, hue) = verdict(report);
    let verdict = paint(word, hue, style.colour);
    let headline = printable(&format!("{}: {}", report.subject, report.summary));
    out += &format!("{verdict}: {headline}\n");
    out + &match summary::of_search(report).filter(|_| !style.verbose) {
        Some(lines) => details(&lines),
        None => coverage(report),
    }
}

pub(super) fn verdict(report: &Report) -> (&'static str, AnsiColor) {
    let is_incomplete = report.findings.iter().any(|it| it.kind == Kind::Incomplete);
    match report.verdict() {
        Verdict::Passed if is_incomplete => ("incomplete", AnsiColor::Yellow),
        Verdict::Passed => ("ok", AnsiColor::Green),
        Verdict::Failed => ("failed", AnsiColor::Red),
        Verdict::Unchecked => ("not checked", AnsiColor::Yellow),
    }
}

/// What stands under the verdict.
pub(super) fn coverage(report: &Report) -> String {
    let why = report.unchecked.iter().map(|why| Detail::new("why", why));
    let tables = report.counts.iter().filter(|(_, table)| !table.is_empty());
    let tables = tables.map(|(label, table)| {
        let entries = table.iter().map(|(name, count)| format!("{name} {count}"));
        Detail::new(label, wrap(entries))
    });
    let lines: Vec<_> = why.chain(tables).chain(report.details.clone()).collect();
    details(&lines)
}

fn wrap(entries: impl Iterator<Item = String>) -> String {
    let mut lines: Vec<String> = Vec::new();
    for entry in entries {
        match lines.last_mut() {
            Some(line) if line.len() + entry.len() + 3 <= WIDTH => *line += &format!(", {entry}"),
            _ => lines.push(entry),
        }
    }
    lines.join(",\n")
}

pub(super) fn finding(finding: &Finding, colour: bool) -> String {
    let hue = match finding.severity {
        Severity::Error => AnsiColor::Red,
        Severity::Note => AnsiColor::Cyan,
    };
    let title = format!("{}[{}]", finding.severity, finding.kind);
    let title = paint(&title, hue, colour);
    format!("{title}: {}\n{}", headline(finding), evidence(finding))
}

pub(super) fn headline(finding: &Finding) -> String {
    let message = printable(&finding.message).replace('\n', "\n    ");
    match finding.count {
        0 | 1 => message,
        count => format!("{message} ({count} times)"),
    }
}

pub(super) fn evidence(finding: &Finding) -> String {
    let mut out = String::new();
    let table = finding.trace.as_ref().map(trace).unwrap_or_default();
    for part in [table, details(&finding.details)] {
        if !part.is_empty() {
            out += &format!("\n{part}");
        }
    }
    out
}

/// Advice is labelled as rustc labels it. JSON keeps the label that programs already match on.
fn shown_label(detail: &Detail) -> &str {
    match detail.label.as_str() {
        "mend" => "help",
        label => label,
    }
}

fn details(details: &[Detail]) -> String {
    let labels = details.iter().map(|it| shown_label(it).chars().count());
    let width = labels.max().unwrap_or(0);
    let mut out = String::new();
    for detail in details {
        let mut label = shown_label(detail);
        for line in detail.text.lines() {
            out += printable(&format!("  {label:width$}  {line}")).trim_end();
            out.push('\n');
            label = "";
        }
    }
    out
}

/// The program with a column for each thread, and one for the state that went wrong.
fn trace(trace: &Trace) -> String {
    let mut out = String::new();
    let steps = trace.program.steps();
    let margin = steps.len().to_string().len();
    for declaration in &trace.program.declarations {
        out += &format!("  {:margin$}  {declaration}\n", "");
    }
    if steps.is_empty() {
        return out;
    }
    let mut threads: Vec<_> = steps.iter().map(|step| step.thread).collect();
    threads.sort_unstable();
    threads.dedup();

    let mut heading = vec![String::new()];
    heading.extend(threads.iter().map(ToString::to_string));
    heading.push(trace.heading.clone());
    let mut rows = vec![heading];
    for (index, step) in steps.iter().enumerate() {
        let mut row = vec![format!("{:>margin$}", index + 1)];
        let own = |thread| (thread == step.thread).then(|| step.body());
        row.extend(
            threads
                .iter()
                .map(|&thread| own(thread).unwrap_or_default()),
        );
        let mut value = trace.values.get(index).cloned().unwrap_or_default();
        if trace.step == Some(index) {
            value = format!("{value}  <- {}", trace.remark)
                .trim_start()
                .to_owned();
        }
        row.push(value);
        rows.push(row);
    }

    let width = |column: usize| {
        let lengths = rows.iter().map(|row| row[column].len());
        lengths
            .filter(|&length| length <= WIDEST_COLUMN)
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..=threads.len()).map(width).chain([0]).collect();
    if !out.is_empty() {
        out.push('\n');
    }
    for row in &rows {
        let cells = row.iter().zip(&widths);
        let line: String = cells
            .map(|(cell, &width)| format!("  {cell:width$}"))
            .collect();
        out += printable(&line).trim_end();
        out.push('\n');
    }
    out
}
