//! What a thread keeps between scopes never keeps anything alive.

use std::sync::Barrier;
use std::thread;

use ctxcheck::ambient::{Error, Ring};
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

#[test]
fn a_context_that_was_already_current_lives_until_its_scope_ends() {
    for opens_on_it in [true, false] {
        let (model, ambient) = start();
        let context = ambient.make_context(GPU0).unwrap();
        let handle = context.handle();
        let lives = || model.synchronize_context().is_ok();
        let outer = ambient.enter(GPU1).unwrap();
        model.set_context(Some(handle)).unwrap();
        if opens_on_it {
            ambient.push(&context).unwrap();
            drop(context);
            ambient.use_(GPU1).unwrap();
            model.set_context(Some(handle)).unwrap();
        } else {
            ambient.use_(&context).unwrap();
            drop(context);
        }
        assert_eq!(model.stack(), [handle]);
        assert!(lives());
        outer.end().unwrap();
        assert!(model.push_context(handle).is_err() || !lives());
    }
}

#[test]
fn what_getters_borrow_from_a_foreign_context_is_good_only_while_that_is_current() {
    let (model, ambient) = start();
    let foreign = model.create_context(GPU0).unwrap();
    let (context, stream) = (
        ambient.current_context().unwrap().unwrap(),
        current(&ambient).unwrap(),
    );
    ambient.synchronize(&stream).unwrap();
    let chosen = ambient
        .with(&stream, || current(&ambient))
        .unwrap()
        .unwrap();
    let refused = Err(Error::Borrowed);
    assert_eq!(
        ambient
            .make_stream_in(&context, Default::default())
            .map(drop),
        refused
    );
    assert_eq!(ambient.supply_communicator(Ring(0), &stream), refused);
    assert_eq!(ambient.carry(&stream, async {}).map(drop), refused);

    model.destroy_context(foreign).unwrap();
    assert_eq!(ambient.use_(&context), refused);
    let own = super::stream(&ambient, GPU0);
    for stale in [stream, chosen, context.per_thread_stream()] {
        assert_eq!(ambient.push(&stale), refused);
        assert_eq!(ambient.synchronize(&stale), refused);
        assert_eq!(ambient.wait_for(&own, &stale), refused);
    }
}

#[test]
fn a_destroyed_contexts_handle_can_come_back_on_another_device() {
    let model = Model::varied(2);
    let ambient = Ambient::new(model.clone()).unwrap();
    let devices = || {
        (
            ambient.current_context().unwrap().unwrap().device(),
            current(&ambient).unwrap().device(),
        )
    };

    let first = ambient.make_context(GPU0).unwrap();
    let handle = first.handle();
    ambient.push(&{ first }).unwrap();
    ambient.use_(GPU0).unwrap();
    let second = ambient.make_context(GPU1).unwrap();
    assert_eq!(second.handle(), handle);
    ambient.use_(&second).unwrap();
    assert_eq!(devices(), (GPU1, GPU1));

    let foreign = model.create_context(GPU0).unwrap();
    model.pop_context().unwrap();
    // SAFETY: it is destroyed only once it is no longer current.
    ambient
        .use_(&unsafe { ambient.adopt_context(foreign) }.unwrap())
        .unwrap();
    model.set_context(Some(handle)).unwrap();
    model.destroy_context(foreign).unwrap();
    assert_eq!(model.create_context(GPU1), Ok(foreign));
    assert_eq!(devices(), (GPU1, GPU1));
}
