//! A future that keeps its stream across `await`, although each poll is on a new thread.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;

use ctxcheck::ambient::{Ambient, Error};
use ctxcheck::driver::{Device, Model};

async fn task(ambient: &Ambient) -> Result<(), Error> {
    let show = || {
        let thread = thread::current().id();
        ambient
            .current_stream()
            .map(|it| println!("{thread:?}: {it:?}"))
    };
    show()?;
    ambient.use_(&ambient.make_stream(Device(1), Default::default())?)?;
    show()?;
    let mut polls = [Poll::Pending, Poll::Ready(())].into_iter();
    poll_fn(|_| polls.next().unwrap_or(Poll::Ready(()))).await;
    show()
}

fn main() -> Result<(), Error> {
    let ambient = Ambient::new(Model::new(2))?;
    let first = ambient.make_stream(Device(0), Default::default())?;
    let mut future = pin!(ambient.carry(&first, task(&ambient))?);
    loop {
        let poll = || {
            future
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
        };
        let polled = thread::scope(|threads| threads.spawn(poll).join());
        if let Poll::Ready(output) = polled.expect("the task does not panic") {
            return output?;
        }
    }
}
