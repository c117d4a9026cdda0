use super::{ParseError, Program, text};

/// Frozen: every release reads version 1 whole.
const EVERY_FORM: &str = include_str!("../../tests/formats/program-v1.ctx");
const ADDED_FORMS: &str = include_str!("../../tests/formats/program-v1-threads.ctx");

#[test]
fn every_form_prints_as_it_was_read() {
    let program: Program = EVERY_FORM.parse().unwrap();
    assert_eq!(program.to_string(), EVERY_FORM);
    let program: Program = ADDED_FORMS.to_uppercase().parse().unwrap();
    assert_eq!(
        (program.to_string().as_str(), program.overlaps()),
        (ADDED_FORMS, vec![5])
    );
}

#[test]
fn typed_and_pasted_text_gives_the_clean_program() {
    let clean: Program = EVERY_FORM.parse().unwrap();
    let (header, body) = EVERY_FORM.split_at(EVERY_FORM.find("devices").unwrap());
    let variants = [
        EVERY_FORM.replace('\n', "\r\n"),
        EVERY_FORM.replace('\n', "\r"),
        format!("\u{feff}{EVERY_FORM}"),
        EVERY_FORM.replace(' ', "\t"),
        EVERY_FORM.replace(' ', "\u{a0}"),
        EVERY_FORM.replace('\n', "  # why\n\n    "),
        EVERY_FORM.replace(": ", " :"),
        EVERY_FORM.trim_end().to_owned(),
        format!("```text\n{EVERY_FORM}```\n"),
        format!("{header}{}", body.to_uppercase()),
        format!("{header}{}", body.replace('\n', "#why\n")),
    ];
    for variant in variants {
        assert_eq!(variant.parse().as_ref(), Ok(&clean), "{variant:?}");
    }
}

#[test]
fn errors_give_line_column_and_cause() {
    let error = |text: &str| text.parse::<Program>().unwrap_err().to_string();
    let bodies = [
        "t0: wiht a",
        "t0 use a",
        "use a",
        "t0: use",
        "t0: use é",
        "t0: end by mistake",
        "t0: pop a",
        "t64: pop",
        "t0: use gpu99999999999",
        "t0: exit, call 1 fails",
        "t0: pop, call 0 fails",
        "t0: pop, preempted at call 1",
        "t0: pop, preempted after call 2, preempted before call 2",
        "t0: pop, call 1 fails, call 2 fails",
        "strem a on gpu0",
        "stream a on cpu",
        "stream gpu1 on gpu0",
        "stream a on gpu0 priority high",
        "devices 2\ndevices 3",
    ];
    let files = ["", "t0: pop", "ctxcheck 2"].map(String::from).into_iter();
    let files = files.chain(bodies.map(|body| format!("ctxcheck 1\n{body}")));
    let errors: Vec<_> = files.map(|file| error(&file)).collect();
    insta::assert_snapshot!(errors.join("\n"));
}

fn with_header(body: &str) -> Result<Program, ParseError> {
    format!("ctxcheck 1\n{body}").parse()
}

#[test]
fn a_program_is_read_at_each_limit_and_refused_past_it() {
    type Body = fn(usize) -> String;
    let cases: [(usize, Body); 6] = [
        (64, |count| format!("devices {count}")),
        (63, |last| format!("t0: use gpu{last}")),
        (63, |last| format!("t{last}: look")),
        (100_000, |count| "t0: look\n".repeat(count)),
        (31, |more| {
            format!("t0: plan h2d on host{}", " then d2h on host".repeat(more))
        }),
        (32, |count| {
            format!("t0: route h2d on host{} order 1", " reads x".repeat(count))
        }),
    ];
    let wrong: Vec<_> = cases
        .into_iter()
        .filter(|(most, body)| {
            with_header(&body(*most)).is_err() || with_header(&body(most + 1)).is_ok()
        })
        .map(|(_, body)| body(1))
        .collect();
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn an_error_quotes_a_word_short_and_visible() {
    let cause = |body: &str| with_header(body).unwrap_err().cause;
    let long = "é".repeat(10_000);
    for body in [format!("t0: {long}"), format!("t0: use {long}")] {
        assert!(cause(&body).len() < 200);
    }
    assert!(cause("t0: use a\u{200b}").starts_with("`a\\u{200b}` is not a name"));
}

#[test]
fn a_suggestion_is_near_to_what_was_typed() {
    let hint = |word| text::suggestion(word, ["ambient", "specimen:use-lost"]);
    for near in ["use-lots", "Specimen:uselost", "specimne:use-lost"] {
        assert_eq!(hint(near), "; did you mean `specimen:use-lost`?");
    }
    assert_eq!(hint("cutlass"), "");
}

#[test]
fn a_subject_that_would_not_read_back_is_left_out() {
    for name in ["", ":a", " a", "a #b", "a\nb"] {
        let subject = Some(name.into());
        let program = Program {
            subject,
            ..Program::default()
        };
        assert_eq!(program.to_string(), "ctxcheck 1\n", "{name:?}");
    }
}
