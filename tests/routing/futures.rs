//! A future keeps its own context and streams, and leaves each thread as it found it.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::thread;

use ctxcheck::ambient::Error;
use ctxcheck::driver::Driver;

use super::*;

async fn pause() {
    let mut polls = [Poll::Pending, Poll::Ready(())].into_iter();
    poll_fn(|_| polls.next().unwrap()).await;
}

fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn use_and_push_last_across_awaits_and_threads() {
    let (model, ambient) = start();
    let (a, b) = (stream(&ambient, GPU0), stream(&ambient, GPU1));
    let body = async {
        assert_eq!(current(&ambient), Some(a.clone()));
        ambient.use_(&b).unwrap();
        pause().await;
        assert_eq!(current(&ambient), Some(b.clone()));
        ambient.push(GPU0).unwrap();
        pause().await;
        assert_eq!(current(&ambient), Some(a.clone()));
        ambient.pop().unwrap();
        assert_eq!(ambient.pop(), Err(Error::NothingToPop));
        current(&ambient)
    };
    let mut future = ambient.carry(&a, body).unwrap();
    for expected in [
        Poll::Pending,
        Poll::Pending,
        Poll::Ready(Ok(Some(b.clone()))),
    ] {
        let visit = || {
            assert_eq!(poll(&mut future), expected);
            assert_eq!(model.current_context(), Ok(None));
        };
        thread::scope(|threads| threads.spawn(visit).join().unwrap());
    }
}

#[test]
fn a_threads_guard_that_a_future_drops_is_forgotten() {
    let (_, ambient) = start();
    let a = stream(&ambient, GPU0);
    let (outer, inner) = (ambient.enter(GPU1).unwrap(), ambient.enter(&a).unwrap());
    let mut future = ambient.carry(GPU1, async { drop(inner) }).unwrap();
    assert_eq!(poll(&mut future), Poll::Ready(Ok(())));
    assert_eq!(current(&ambient), Some(a));
    outer.end().unwrap();
    assert_eq!(current(&ambient), None);
}

#[test]
fn futures_and_their_thread_do_not_see_each_other() {
    let (_, ambient) = start();
    let [outer, a, b] = [GPU1, GPU0, GPU0].map(|device| stream(&ambient, device));
    let holds_a_guard = async |own: &Stream| {
        let scope = ambient.enter(GPU1).unwrap();
        pause().await;
        assert!(current(&ambient).unwrap().handle().is_default());
        drop(scope);
        assert_eq!(current(&ambient).as_ref(), Some(own));
    };
    let mut futures = [&a, &b].map(|own| ambient.carry(own, holds_a_guard(own)).unwrap());
    ambient.push(&outer).unwrap();
    for expected in [Poll::Pending, Poll::Ready(Ok(()))] {
        for future in &mut futures {
            assert_eq!(poll(future), expected);
            assert_eq!(current(&ambient), Some(outer.clone()));
        }
    }
    ambient.pop().unwrap();
    assert_eq!(current(&ambient), None);
}

#[test]
fn a_cancelled_future_is_dropped_on_its_stream_which_is_then_destroyed() {
    struct OnDrop<F: Fn()>(F);
    impl<F: Fn()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0();
        }
    }
    let (model, ambient) = start();
    let (a, seen) = (stream(&ambient, GPU0), Mutex::new(None));
    let body = async {
        let _look = OnDrop(|| *seen.lock().unwrap() = ambient.current_stream_handle().unwrap());
        pending::<()>().await;
    };
    let (handle, mut future) = (a.handle(), ambient.carry(&a, body).unwrap());
    drop(a);
    assert!(poll(&mut future).is_pending());
    assert!(model.stream_flags(handle).is_ok());
    drop(future);
    assert_eq!(*seen.lock().unwrap(), Some(handle));
    assert!(model.stream_flags(handle).is_err());
    assert_eq!(current(&ambient), None);
}

#[test]
fn a_panic_in_a_poll_restores_the_thread() {
    let (_, ambient) = start();
    let outer = stream(&ambient, GPU1);
    ambient.use_(&outer).unwrap();
    let mut future = ambient
        .carry(GPU0, async { resume_unwind(Box::new(())) })
        .unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| poll(&mut future))).is_err());
    assert_eq!(current(&ambient), Some(outer));
}
