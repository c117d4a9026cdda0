use std::convert::Infallible;

use super::calls::Api;
use super::difference::Difference;
use super::generate;
use super::recording::Recording;
use super::step::{Program, Step, needs_own_process};

const FROZEN: &str = include_str!("../../tests/formats/recording-v1.txt");

fn steps(lines: &[&str]) -> Program {
    lines.iter().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn the_first_format_is_read_and_written_unchanged() {
    assert_eq!(Recording::parse(FROZEN).unwrap().to_string(), FROZEN);
}

#[test]
fn the_second_format_is_read_and_written_unchanged() {
    let frozen = include_str!("../../tests/formats/recording-v2.txt");
    assert_eq!(Recording::parse(frozen).unwrap().to_string(), frozen);
}

#[test]
fn a_recording_survives_an_editor() {
    let edited = FROZEN
        .replace(' ', "\t ")
        .replace("t0:", "  T0:")
        .replace("cuCtx", "CUCTX");
    let edited = format!(
        "\u{feff}# Saved on Windows\r\n{}",
        edited.replace('\n', "\r\n")
    );
    let steps_of = |text| Recording::parse(text).unwrap().programs.remove(0).1;
    assert_eq!(steps_of(&edited), steps_of(FROZEN));
}

#[test]
fn a_bad_recording_gets_its_line_and_cause() {
    let cause = |text: &str| Recording::parse(text).unwrap_err();
    let of_step = |step| cause(&format!("ctxcheck-recording 1\nprogram p\n{step}"));
    assert!(
        cause("ctxcheck-recording 3")
            .1
            .contains("needs a newer ctxcheck")
    );
    assert!(cause("").1.contains("not a recording"));
    let of_release_11 = cause("ctxcheck-recording 2\nruntime 11080");
    assert!(of_release_11.1.contains("release 12 or 13"));
    for (step, expected) in [
        (
            "t0: cudaGetLastError -> ok",
            "a runtime call needs a `runtime` line before the first program",
        ),
        (
            "t0: cuStreamQuery 4096 -> ok",
            "expected a name, found `4096`",
        ),
        (
            "t0: cuStreamQuery -> ok",
            "`cuStreamQuery` takes 1 arguments, not 0",
        ),
        (
            "t7: cuInit 0 -> ok",
            "expected a thread from t0 to t2, found `t7`",
        ),
        ("t0: cuInit 0", "the step has no `-> ANSWER`"),
    ] {
        assert_eq!(of_step(step), (3, expected.into()));
    }
}

#[test]
fn a_program_depends_only_on_its_seed_and_index_and_can_be_read_back() {
    for (api, index) in (0..80).flat_map(|index| [(Api::Driver, index), (Api::Runtime, index)]) {
        let program = generate::program(api, 7, index);
        assert_eq!(program, generate::program(api, 7, index));
        assert_ne!(program, generate::program(api, 8, index));
        assert_eq!(
            needs_own_process(&program),
            generate::has_own_process(api, index)
        );
        for step in program {
            assert_eq!(step.to_string().parse(), Ok(step));
        }
    }
}

#[test]
fn a_difference_shrinks_to_the_steps_that_cause_it() {
    let cause = steps(&[
        "t1: cuInit 0 -> ok",
        "t2: cuInit 0 -> ok",
        "t0: cuInit 1 -> INVALID_VALUE",
    ]);
    let noise = steps(&["t0: cuCtxSynchronize -> ok"; 9]);
    let program: Program = cause
        .iter()
        .flat_map(|step| noise.iter().chain([step]))
        .cloned()
        .collect();
    let compare = |gpu: &[Step]| {
        let mut model = gpu.to_vec();
        if cause.iter().all(|step| gpu.contains(step)) {
            model.last_mut().unwrap().answer = "ok".into();
        }
        Ok::<_, Infallible>(Difference::between(gpu, &model))
    };
    let found = compare(&program).unwrap().unwrap();
    assert_eq!(found.shrink(compare, 300).unwrap().program, cause);
}

#[test]
fn thinning_keeps_each_outcome_often_enough() {
    let (usual, rare) = (
        steps(&["t0: cuInit 0 -> ok"]),
        steps(&["t0: cuInit 1 -> INVALID_VALUE"]),
    );
    let programs =
        [&rare, &usual, &usual, &usual, &usual].map(|program| (String::new(), program.clone()));
    let mut recording = Recording {
        programs: programs.into(),
        ..Recording::default()
    };
    recording.thin(2);
    assert_eq!(
        recording.outcomes().into_values().collect::<Vec<_>>(),
        [1, 2]
    );
}
