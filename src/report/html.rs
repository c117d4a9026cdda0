//! One self-contained page, with a picture of the streams around each race.

use super::{Report, escaped, text};
use crate::finding::{Finding, Race};

const STYLE: &str = include_str!("html.css");

const COLUMN: usize = 250;
const BOX: usize = 190;
const ROW: usize = 36;
const HALF_BOX_HEIGHT: usize = 13;
const TOP: usize = 56;
/// More characters than this do not fit in a box.
const LABEL: usize = 25;

pub(super) fn report(report: &Report) -> String {
    let (verdict, subject) = (text::verdict(report).0, escaped(&report.subject));
    let (summary, coverage) = (escaped(&report.summary), escaped(&text::coverage(report)));
    let findings: String = report.findings.iter().map(finding).collect();
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>ctxcheck: {verdict}</title>\n<style>\n{STYLE}</style>\n\
         <h1>ctxcheck {}: {verdict}</h1>\n<p><code>{subject}</code></p>\n<p>{summary}</p>\n<pre>{coverage}</pre>\n\
         {findings}</html>\n",
        escaped(&report.command),
    )
}

fn finding(finding: &Finding) -> String {
    let Finding { kind, severity, .. } = finding;
    let picture = finding.race.as_deref().map(picture).unwrap_or_default();
    let (headline, evidence) = (
        escaped(&text::headline(finding)),
        escaped(text::evidence(finding).trim_matches('\n')),
    );
    format!(
        "<section class=\"{severity}\">\n<h2><span>{severity}[{kind}]</span> {headline}</h2>\n\
         {picture}<pre>{evidence}</pre>\n</section>\n"
    )
}

/// Where each entry is drawn: a column for each stream, and time running down.
struct Layout<'a> {
    columns: Vec<&'a str>,
    points: Vec<(usize, usize)>,
}

impl<'a> Layout<'a> {
    /// The racing streams come first, side by side.
    fn of(race: &'a Race) -> Self {
        let mut columns: Vec<_> = race
            .accesses
            .iter()
            .map(|access| access.stream.as_str())
            .collect();
        columns.dedup();
        let (mut points, mut y) = (Vec::new(), TOP);
        for entry in &race.timeline {
            let column = columns
                .iter()
                .position(|column| *column == entry.stream)
                .unwrap_or_else(|| {
                    columns.push(entry.stream.as_str());
                    columns.len() - 1
                });
            y += ROW * usize::from(entry.after_gap);
            points.push((column * COLUMN + COLUMN / 2, y));
            y += ROW;
        }
        Self { columns, points }
    }

    /// A curve between the facing sides of two boxes, and its middle.
    fn curve(&self, from: usize, to: usize) -> Option<(String, (usize, usize))> {
        let (&(from_x, from_y), &(to_x, to_y)) = (self.points.get(from)?, self.points.get(to)?);
        let side = |x: usize, rightwards| if rightwards { x + BOX / 2 } else { x - BOX / 2 };
        let (start, end) = (side(from_x, from_x <= to_x), side(to_x, from_x >= to_x));
        let bend = if from_x == to_x {
            start + 28
        } else {
            start.midpoint(end)
        };
        let path = format!("M{start} {from_y} C{bend} {from_y} {bend} {to_y} {end} {to_y}");
        Some((path, (bend, from_y.midpoint(to_y))))
    }
}

fn picture(race: &Race) -> String {
    let layout = Layout::of(race);
    let (width, height) = (
        layout.columns.len() * COLUMN,
        layout.points.last().map_or(TOP, |(_, y)| y + ROW),
    );
    let (mut lines, mut boxes) = (String::new(), String::new());
    for (column, name) in layout.columns.iter().enumerate() {
        let (x, name) = (column * COLUMN + COLUMN / 2, escaped(name));
        lines += &format!(
            "<text class=\"column\" x=\"{x}\" y=\"16\">{name}</text><path class=\"column\" d=\"M{x} 30 V{height}\"/>\n"
        );
    }
    for (index, (entry, &(x, y))) in race.timeline.iter().zip(&layout.points).enumerate() {
        if entry.after_gap {
            lines += &format!(
                "<text class=\"gap\" x=\"{}\" y=\"{}\">⋯ more calls ⋯</text>\n",
                width / 2,
                y - ROW
            );
        }
        if let Some((path, _)) = entry
            .waits_for
            .and_then(|awaited| layout.curve(awaited, index))
        {
            lines += &format!("<path class=\"wait\" d=\"{path}\" marker-end=\"url(#head)\"/>\n");
        }
        let access = race
            .accesses
            .iter()
            .find(|access| access.timeline_index == index);
        let (class, label) = match access {
            Some(access) if access.stream == "the host" => ("racing", access.action.to_owned()),
            Some(access) => (
                "racing",
                access.kernel.clone().unwrap_or(entry.call.clone()),
            ),
            None if entry.waits => ("waiting", entry.call.clone()),
            None => ("work", entry.call.clone()),
        };
        let cut = label
            .char_indices()
            .nth(LABEL)
            .map_or(label.clone(), |(end, _)| format!("{}…", &label[..end]));
        boxes += &format!(
            "<g class=\"{class}\"><title>{}</title><rect x=\"{}\" y=\"{}\" width=\"{BOX}\" height=\"{}\" rx=\"5\"/>\
             <text x=\"{x}\" y=\"{y}\">{}</text></g>\n",
            escaped(&label),
            x - BOX / 2,
            y - HALF_BOX_HEIGHT,
            2 * HALF_BOX_HEIGHT,
            escaped(&cut),
        );
    }
    if let Some((path, (x, y))) = layout.curve(
        race.accesses[0].timeline_index,
        race.accesses[1].timeline_index,
    ) {
        boxes += &format!(
            "<path class=\"race\" d=\"{path}\"/><text class=\"race\" x=\"{x}\" y=\"{y}\">race</text>\n"
        );
    }
    format!(
        "<figure><svg role=\"img\" aria-label=\"The streams around the race\" width=\"{width}\" viewBox=\"0 0 {width} {height}\">\n\
         <marker id=\"head\" viewBox=\"0 0 8 8\" refX=\"8\" refY=\"4\" markerWidth=\"6\" markerHeight=\"6\" orient=\"auto\">\
         <path d=\"M0 0 8 4 0 8z\"/></marker>\n{lines}{boxes}</svg>\n\
         <figcaption>Calls run down the page. An arrow leads to a wait from what it waits for. \
         The dashed line is the wait that is missing.</figcaption></figure>\n"
    )
}
