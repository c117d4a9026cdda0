use quick_xml::events::Event;

use super::{Format, Report, Verdict};
use crate::finding::{Finding, Kind};

const HOSTILE: &str = "]]></failure><b a=\"'&\u{1b}[2J\u{0}";

fn hostile_report() -> Report {
    let mut finding = Finding::new(Kind::UnexpectedError, HOSTILE);
    finding.add(HOSTILE, HOSTILE);
    let mut report = Report::new("check", HOSTILE);
    report.count(HOSTILE, HOSTILE, 1);
    report.unchecked = Some(HOSTILE.into());
    report.findings.push(finding);
    report
}

#[test]
fn users_text_stays_text_in_every_format() {
    let report = hostile_report();
    let is_unprintable = |c: char| c.is_control() && c != '\n';
    assert!(!report.render(Format::Text).contains(is_unprintable));

    let json: serde_json::Value = serde_json::from_str(&report.render(Format::Json)).unwrap();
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
}

#[test]
fn an_error_comes_before_unchecked_and_a_note_fails_nothing() {
    let mut report = hostile_report();
    assert_eq!(report.verdict(), Verdict::Failed);
    report.findings = vec![Finding::new(Kind::Leak, "a stream")];
    assert_eq!(report.verdict(), Verdict::Unchecked);
    report.unchecked = None;
    assert_eq!(report.verdict(), Verdict::Passed);
}
