use super::evidence::{Frame, Site};
use super::*;

fn finding(kind: Kind, test: &str, line: u64) -> Finding {
    let frame = Frame {
        function: Some("c10::(anonymous namespace)::copy(void (*)(), int)".into()),
        library: Some("/opt/my libs/libc10_cuda.so".into()),
        line: Some(line),
        ..Frame::default()
    };
    let mut finding = Finding::new(kind, "wrong");
    finding.operation = Some("end".into());
    finding.sites = vec![Site {
        role: "call",
        call: "cuMemFree".into(),
        thread: 1,
        stack: vec![frame],
    }];
    finding.tests = vec![test.into()];
    finding
}

fn covers(rule: &str) -> bool {
    let rules: Suppressions = rule.parse().unwrap();
    rules
        .line_covering(
            &finding(Kind::Leak, "tests/test_a.py::test_copy[2-x]", 1),
            "specimen:use-lost",
        )
        .is_some()
}

#[test]
fn a_rule_covers_a_finding_when_all_its_conditions_hold() {
    for rule in [
        "leak",
        "* subject=use-lost operation=end",
        "leak call=cuMem*",
        "leak function=copy",
        "leak function=c10::*",
        "leak function='c10::(anonymous namespace)::copy(void (*)(), int)'",
        "leak library=libc10*.so",
        "leak library = \"my libs/*\"",
        "leak test=test_copy",
        "leak test=test_a.py::test_copy[2-x]",
    ] {
        assert!(covers(rule), "{rule}");
    }
    for rule in [
        "race",
        "leak call=cuMem",
        "leak call=Free",
        "leak function=opy",
        "leak test=test_copy[2]",
        "leak call=cuMemFree test=other",
        "leak call=cuMemFree*Free",
    ] {
        assert!(!covers(rule), "{rule}");
    }
}

/// Frozen: every release reads version 1 whole, and a kind's name never changes.
const VERSION_1: &str = include_str!("../../tests/formats/suppressions-v1.txt");

#[test]
fn the_frozen_file_covers_what_it_did_however_it_is_saved() {
    let test = "tests/test_a.py::test_copy[2-x]";
    for text in [
        VERSION_1.to_owned(),
        format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")),
        VERSION_1.replace("  ", "\t").replace('\n', " # why\n\t"),
        VERSION_1.trim_end().to_uppercase(),
    ] {
        let rules: Suppressions = text.parse().unwrap();
        let line = |finding| rules.line_covering(&finding, "specimen:use-lost");
        assert_eq!(line(finding(Kind::Leak, test, 1)), Some(4));
        assert_eq!(line(finding(Kind::Race, test, 1)), Some(5));
        assert_eq!(line(Finding::new(Kind::ContextNotRestored, "")), Some(8));
    }
}

#[test]
fn a_file_of_another_sort_gets_a_short_refusal() {
    let long = "x".repeat(10_000);
    for text in [long.clone(), format!("leak {long}=a")] {
        let error = text.parse::<Suppressions>().unwrap_err();
        assert!(error.cause.len() < 200, "{} bytes", error.cause.len());
    }
}

#[test]
fn typed_forms_of_version_1_read_alike() {
    let clean: Suppressions = "ctxcheck suppressions 1\nleak library=libx* test=\"a b\"\n"
        .parse()
        .unwrap();
    for text in [
        "\u{feff}CTXCHECK\tSuppressions 1\r\n  LEAK\tLibrary = LibX*  test=“a b” # why\r\n",
        "# no version\nleak library=libx* test='a b'",
    ] {
        assert_eq!(text.parse().as_ref(), Ok(&clean), "{text}");
    }
}

#[test]
fn a_bad_rule_gets_its_place_and_cause() {
    for (text, expected) in [
        (
            "\n  raec",
            "2:3: `raec` is not a kind of finding; did you mean `race`?",
        ),
        (
            "leak libary=x",
            "1:6: `libary` is none of subject, operation, call, function, library, test; did you mean `library`?",
        ),
        (
            "library=x",
            "1:1: a rule starts with a kind of finding, or `*` for any",
        ),
        ("leak test x", "1:11: expected `=` after `test`"),
        ("leak test=", "1:11: expected a name after `test=`"),
        ("leak test=\"a", "1:11: this quote is never closed"),
        (
            "*",
            "1:1: `*` alone would hide every finding; add a condition such as `library=NAME`",
        ),
        ("ctxcheck 1", "1:1: expected `ctxcheck suppressions 1`"),
        (
            "ctxcheck suppressions 2",
            "1:1: format version 2 is newer than this ctxcheck, which reads up to 1: upgrade it",
        ),
    ] {
        assert_eq!(
            text.parse::<Suppressions>().unwrap_err().to_string(),
            expected
        );
    }
}

#[test]
fn a_policy_moves_kinds_and_counts_what_it_hides() {
    let mut policy = Policy::default();
    policy.set(Kind::Leak, Severity::Error);
    policy.suppress("known.txt", "leak test=a\nrace".parse().unwrap());
    assert_eq!(policy.judge(finding(Kind::Leak, "a", 1), ""), None);
    assert!(
        policy
            .judge(finding(Kind::Leak, "b", 1), "")
            .unwrap()
            .is_error()
    );
    assert_eq!(
        policy.summary().unwrap().text,
        "1 by known.txt:1\nnothing by known.txt:2"
    );
}

#[test]
fn repeats_from_one_line_fold_and_errors_come_first() {
    let all = [
        (Kind::Leak, "b", 1),
        (Kind::Leak, "a", 2),
        (Kind::Leak, "a", 1),
        (Kind::DoubleFree, "a", 1),
    ];
    let folded = fold(all.map(|(kind, test, line)| finding(kind, test, line)));
    let seen: Vec<_> = folded
        .iter()
        .map(|one| (one.kind, one.count, one.details[0].text.as_str()))
        .collect();
    assert_eq!(
        seen,
        [
            (Kind::DoubleFree, 1, "a"),
            (Kind::Leak, 2, "a\nb"),
            (Kind::Leak, 1, "a")
        ]
    );
}
