//! The contract's answers, against values worked out from its description.

use super::{Contract, Options, Taken};
use crate::program::{Program, Thread};

const OBJECTS: &str = "ctxcheck 1
stream a on gpu0
stream b on gpu0
stream c on gpu1
context p on gpu1
foreign context f on gpu0
foreign stream g in f
";

/// Steps are separated by `;`, and are on t0 unless they say otherwise.
fn program(steps: &str) -> Program {
    let line = |step: &str| {
        let thread = if step.contains(':') { "" } else { "t0: " };
        format!("{thread}{step}\n")
    };
    let steps: String = steps.split(';').map(line).collect();
    format!("{OBJECTS}{steps}").parse().unwrap()
}

/// t0's stack and stream after the steps. A step with a fault is taken to have failed.
fn state_after(steps: &str) -> String {
    let program = program(steps);
    let mut contract = Contract::default();
    for made in &program.declarations {
        contract.declare(made, None);
    }
    for (index, step) in program.steps().iter().enumerate() {
        contract.admit(step).unwrap();
        let taken = step.fault.map_or(Taken::Done, |_| Taken::Failed);
        contract.apply(index, step, taken);
    }
    let state = contract.thread(Thread(0));
    let mut words: Vec<_> = state.stack.iter().map(ToString::to_string).collect();
    words.extend(state.stream().map(|chosen| chosen.stream.to_string()));
    words.join(" ")
}

#[test]
fn steps_lead_to_the_promised_state() {
    let cases = [
        ("use a; with b; end", "primary(gpu0) a"),
        ("use gpu0; with a; use b; end", "primary(gpu0) default"),
        ("with a; use b; with c; end", "primary(gpu0) b"),
        ("with a; end by panic", ""),
        ("use c; with a; use legacy on gpu1; end", "primary(gpu1) c"),
        ("use a; use gpu1; use gpu0", "primary(gpu0) a"),
        ("use c; use p", "p default"),
        ("foreign set f; with gpu0; end", "f default"),
        ("foreign set f; use gpu0", "primary(gpu0) default"),
        ("use a; with b; push c; push g; end", "primary(gpu0) a"),
        ("push a; with c; pop", "primary(gpu1) c"),
        ("use a; pop", "primary(gpu0) a"),
        ("use a; foreign push f", "primary(gpu0) f default"),
        (
            "use a; foreign push f; use c; foreign pop",
            "primary(gpu0) a",
        ),
        ("use a; t1: use b", "primary(gpu0) a"),
        ("use a; exit; look", ""),
        ("use a; with c, call 1 fails; use b; end", "primary(gpu0) b"),
        ("use a; push b; pop, call 1 fails", "primary(gpu0) a"),
        ("init gpu1; make stream s on gpu1; work on s; drop s", ""),
    ];
    for (steps, expected) in cases {
        assert_eq!(state_after(steps), expected, "{steps}");
    }
}

#[test]
fn programs_that_no_library_could_survive_are_refused() {
    let cases = [
        "end",
        "use x",
        "drop a; use a",
        "make stream a on gpu0",
        "make stream s in a",
        "work",
        "work on p",
        "call copy a",
        "t1: look; start t1",
        "foreign pop",
        "foreign push f; with a; foreign pop",
        "with a; foreign push f; end",
        "push a; foreign push f; pop",
        "foreign set p",
        "drop f",
        "drop g; t1: foreign set f; t1: with a; drop f",
        "use g; use gpu1; drop g",
        "foreign release gpu1",
        "foreign set gpu1; foreign release gpu1",
        "use a, preempted before call 1",
        "use a, preempted before call 1; use b",
        "use a, preempted before call 1; t1: drop a",
        "use a, preempted before call 1; t1: foreign set f",
        "use a, preempted before call 1; t1: use b, call 1 fails",
        "call new as x; call one x, preempted before call 1; t1: call other x",
        "route compute on gpu0 stream s priority -1, preempted before call 1; t1: route compute on gpu0 stream s priority -2",
        "drop a, capturing a",
        "use a; work, capturing a",
        "t1: collect t0",
        "with a; t1: collect t0; end",
        "foreign visible 2 devices",
    ];
    let refusals = cases.map(|steps| {
        let (_, invalid) = Contract::validate(&program(steps), Options::default()).unwrap_err();
        format!("{steps}\n    {}\n", invalid.cause)
    });
    insta::assert_snapshot!(refusals.concat());
}
