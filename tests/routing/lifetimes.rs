//! What a thread keeps between scopes never keeps anything alive.

use std::sync::Barrier;
use std::thread;

use ctxcheck::driver::Driver;

use super::*;

#[test]
fn a_stream_dies_with_its_last_handle_or_its_last_scope_on_any_thread() {
    for handle_goes_first in [true, false] {
        let (model, ambient) = start();
        let shared = stream(&ambient, GPU0);
        let (handle, theirs, turn) = (shared.handle(), shared.clone(), Barrier::new(2));
        let lives = || model.stream_flags(handle).is_ok();
        let pause = || (turn.wait(), turn.wait());
        let seen = thread::scope(|threads| {
            threads.spawn(|| {
                let scope = ambient.enter(&{ theirs }).unwrap();
                pause();
                drop(scope);
                pause();
            });
            let mut shared = Some(shared);
            [handle_goes_first, true].map(|drops| {
                turn.wait();
                drop(shared.take_if(|_| drops));
                (lives(), turn.wait()).0
            })
        });
        assert_eq!(seen, [true, false]);
    }
}

#[test]
fn a_thread_lets_go_of_instances_that_were_dropped_elsewhere() {
    let (model, first) = start();
    first.with(&stream(&first, GPU0), || ()).unwrap();
    thread::spawn(|| drop(first)).join().unwrap();
    let (_, second) = start();
    second.with(&stream(&second, GPU0), || ()).unwrap();
    assert_eq!(Arc::strong_count(&model), 1);
}

#[test]
fn two_instances_on_one_thread_keep_their_own_streams() {
    let (model, first) = start();
    let second = Ambient::builder().build(model).unwrap();
    let (a, b) = (stream(&first, GPU0), stream(&second, GPU0));
    let outer = first.enter(&a).unwrap();
    second.push(&b).unwrap();
    assert_eq!((current(&first), current(&second)), (Some(a), Some(b)));
    assert!(first.pop().is_err());
    second.pop().unwrap();
    outer.end().unwrap();
    assert_eq!(current(&second), None);
}
