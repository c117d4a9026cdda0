use super::Program;

/// Frozen: every release reads version 1 whole.
const EVERY_FORM: &str = include_str!("../../tests/formats/program-v1.ctx");

#[test]
fn every_form_prints_as_it_was_read() {
    let program: Program = EVERY_FORM.parse().unwrap();
    assert_eq!(program.to_string(), EVERY_FORM);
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
