//! The checks of order object to calls that no correct library makes.

use super::*;
use crate::driver::{StreamHandle, StreamOptions};
use crate::program::{Action, Program};

/// Calls as words: `0a` launches operation 0 on stream a, `a>1` records event 1, `b<1` waits for
/// it, `a!` synchronizes, and `|` starts the next run. `h` is the host, `l` the legacy stream,
/// and `k` a blocking stream.
fn calls(text: &str) -> Vec<OrderingCall> {
    let stream = |name: u8| SeenStream {
        handle: StreamHandle::from_raw(if name == b'l' { 1 } else { name.into() }),
        context: None,
        options: (name != b'l').then(|| StreamOptions::default().blocking(name == b'k')),
    };
    let place = |name| (name != b'h').then(|| stream(name));
    let runs = text.split('|').enumerate();
    let words = runs.flat_map(|(run, words)| words.split_whitespace().map(move |word| (run, word)));
    let call = |(run, word): (usize, &str)| match *word.as_bytes() {
        [on, b'!'] => OrderingCall::SynchronizeStream(stream(on)),
        [on, b'>', event] => OrderingCall::Record(stream(on), event.into()),
        [on, b'<', event] => OrderingCall::Wait(place(on), event.into()),
        [op, on] => OrderingCall::Launch(Launch {
            run,
            op: (op - b'0').into(),
            stream: place(on),
        }),
        _ => panic!("{word}"),
    };
    words.map(call).collect()
}

fn verdict(plan: &str, text: &str) -> Option<Kind> {
    let program: Program = format!("ctxcheck 1\nt0: plan {plan}").parse().unwrap();
    let Action::Routing(Routing::Plan(ops)) = &program.steps()[0].action else {
        panic!()
    };
    let calls = calls(text);
    let mismatch = wrong_dispatch(ops, &calls, true)
        .or_else(|| unordered(ops, &calls, true))
        .or_else(|| needless_wait(ops, &calls));
    mismatch.map(|(kind, _)| kind)
}

#[test]
fn a_conflict_needs_its_waits_and_no_more() {
    let plan = "h2d on gpu0 writes x then compute on gpu0 reads x";
    for (calls, expected) in [
        ("0a a>0 b<0 1b b>1 | a<1 0a a>0 b<0 1b b!", None),
        ("0a a>0 1b b>1 | a<1 0a a>0 b<0 1b b!", Some(Kind::Race)),
        ("0a a>0 b<0 1b b>1 | 0a a>0 b<0 1b b!", Some(Kind::Race)),
        ("a>0 0a b<0 1b b>1 | a<1 0a a>0 b<0 1b b!", Some(Kind::Race)),
        ("0a a>0 b<0 1b b>1 | a<1 0a a>0 b<0 1b a!", Some(Kind::Race)),
        (
            "0a a>0 b<0 b<0 1b b>1 | a<1 0a a>0 b<0 1b b!",
            Some(Kind::NeedlessWait),
        ),
        ("0a a>0 h<0 1h | 0a a>0 h<0 1h", None),
        ("0l 1k | 0l 1k k!", None),
        ("0l 1b | 0l 1b b! l!", Some(Kind::Race)),
        ("1a 0a | 0a 1a a!", Some(Kind::WrongDispatch)),
        ("0a 1a | 0a a!", Some(Kind::WrongDispatch)),
    ] {
        assert_eq!(verdict(plan, calls), expected, "{calls}");
    }
}

#[test]
fn a_manual_event_must_be_waited_for_and_is_never_needless() {
    let plan = "h2d on gpu0 records e then compute on gpu0 awaits e";
    assert_eq!(verdict(plan, "0a a>0 b<0 1b | 0a a>0 b<0 1b b!"), None);
    assert_eq!(
        verdict(plan, "0a a>0 b<0 1b | 0a 1b a! b!"),
        Some(Kind::MissingWait)
    );
}
