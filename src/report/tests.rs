use quick_xml::events::Event;
use serde_json::Value;

use super::{Format, Report, Verdict};
use crate::finding::{Access, Finding, Frame, Kind, Race, Site, TimelineEntry, Trace};

const HOSTILE: &str = "]]></failure><b a=\"'&\u{1b}[2J\u{0}";

/// A report with every field filled, and with `text` wherever a user's can stand.
fn full_report(text: &str) -> Report {
    let mut finding = Finding::new(Kind::Race, text);
    finding.operation = Some(text.into());
    finding.tests = vec![text.into()];
    finding.add(text, text);
    finding.trace = Some(Trace {
        program: "ctxcheck 1\nt0: look".parse().unwrap(),
        step: Some(0),
        heading: text.into(),
        values: vec![text.into()],
        remark: text.into(),
    });
    let frame = Frame {
        function: Some(text.into()),
        file: Some(text.into()),
        line: Some(7),
        library: Some(text.into()),
        address: Some(16),
    };
    finding.sites = vec![Site {
        role: "first",
        call: text.into(),
        thread: 1,
        stack: vec![frame],
    }];
    let access = |timeline_index| Access {
        action: "writes",
        stream: text.into(),
        kernel: Some(text.into()),
        operator: None,
        dtype: None,
        shape: None,
        timeline_index,
    };
    let entry = |waits_for: Option<usize>| TimelineEntry {
        stream: text.into(),
        call: text.into(),
        waits: waits_for.is_some(),
        waits_for,
        after_gap: false,
    };
    finding.race = Some(Box::new(Race {
        accesses: [0, 2].map(access),
        allocation: text.into(),
        bytes: 0..4,
        timeline: [None, Some(0), None].map(entry).into(),
    }));

    let mut report = Report::new("check", text);
    report.summary = text.into();
    report.unchecked = Some(text.into());
    report.findings.push(finding);
    report.add(text, text);
    report.count(text, text, 1);
    report
}

/// `new` without the fields that `old` lacks.
fn as_in(old: &Value, new: &Value) -> Value {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let kept = old
                .iter()
                .filter_map(|(key, old)| Some((key, as_in(old, new.get(key)?))));
            kept.collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => old
            .iter()
            .zip(new)
            .map(|(old, new)| as_in(old, new))
            .collect(),
        _ => new.clone(),
    }
}

#[test]
fn json_has_every_field_of_the_frozen_report() {
    let frozen = include_str!("../../tests/formats/report-v1.json");
    let frozen: Value = serde_json::from_str(frozen).unwrap();
    let now = serde_json::from_str(&full_report("text").render(Format::Json)).unwrap();
    assert_eq!(as_in(&frozen, &now), frozen);
}

#[test]
fn users_text_stays_text_in_every_format() {
    let report = full_report(HOSTILE);
    let is_unprintable = |c: char| c.is_control() && c != '\n';
    assert!(!report.render(Format::Text).contains(is_unprintable));

    let json: Value = serde_json::from_str(&report.render(Format::Json)).unwrap();
    assert_eq!(json["findings"][0]["message"], HOSTILE);

    let xml = report.render(Format::Junit);
    assert!(!xml.contains(is_unprintable));
    let mut reader = quick_xml::Reader::from_str(&xml);
    let mut elements = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => elements.push(format!("{:?}", tag.name())),
            Event::Eof => break,
            _ => {}
        }
    }
    assert_eq!(elements.len(), 7, "{elements:?}");

    let markup = |report: &Report| {
        let page = report.render(Format::Html);
        assert!(!page.contains(is_unprintable));
        ['<', '>', '"', '\''].map(|mark| page.matches(mark).count())
    };
    assert_eq!(markup(&report), markup(&full_report("text")));
}

#[test]
fn advice_is_help_to_people_and_mend_to_programs() {
    let mut report = full_report("text");
    report.findings[0].add("mend", "wait first");
    for format in [Format::Text, Format::Junit, Format::Html] {
        assert!(report.render(format).contains("help  wait first"));
    }
    assert!(report.render(Format::Json).contains(r#""label": "mend""#));
}

#[test]
fn one_very_long_step_does_not_widen_the_others() {
    let long = format!("ctxcheck 1\nt0: call sum{}\nt1: look", " x".repeat(40_000));
    let mut report = full_report("text");
    report.findings[0].trace.as_mut().unwrap().program = long.parse().unwrap();
    assert!(report.to_string().len() < long.len() + 1_000);
}

#[test]
fn an_error_comes_before_unchecked_and_a_note_fails_nothing() {
    let mut report = full_report(HOSTILE);
    assert_eq!(report.verdict(), Verdict::Failed);
    report.findings = vec![Finding::new(Kind::Leak, "a stream")];
    assert_eq!(report.verdict(), Verdict::Unchecked);
    report.unchecked = None;
    assert_eq!(report.verdict(), Verdict::Passed);
}

#[test]
fn equal_messages_get_distinct_junit_names() {
    let mut report = full_report("text");
    let mut elsewhere = report.findings[0].clone();
    elsewhere.sites[0].stack[0].line = Some(8);
    report.findings.extend([elsewhere.clone(), elsewhere]);
    let xml = report.render(Format::Junit);
    for name in ["7)", "8)", "8) (2)"] {
        assert!(
            xml.contains(&format!("name=\"race: text, from text (text:{name}\"")),
            "{xml}"
        );
    }
}

#[test]
fn notes_of_a_kind_are_folded_and_a_terminal_gets_errors_last() {
    let mut report = full_report("text");
    let leak = |number| Finding::new(Kind::Leak, format!("stream {number}"));
    report.findings.extend((1..=6).map(leak));
    let short = report.to_string();
    assert_eq!(short.matches("note[leak]").count(), 1, "{short}");
    assert!(
        short.contains("stream 4\n        and 2 more") && !short.contains("stream 5"),
        "{short}"
    );
    assert_eq!(format!("{report:#}").matches("note[leak]").count(), 6);

    let style = super::TextStyle {
        errors_last: true,
        ..Default::default()
    };
    assert!(short.starts_with("error[race]"));
    assert!(
        report
            .render_styled(Format::Text, style)
            .starts_with("note[leak]")
    );
}
