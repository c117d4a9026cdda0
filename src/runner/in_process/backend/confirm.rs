//! Making a race that the model found show on hardware.
//!
//! A missing wait rarely gives wrong bytes by itself. So the program runs once with a sync after
//! every fill and copy, which gives the right bytes, and again with a stream held up just before
//! the first of the two accesses. Any difference in what its memory ends up holding confirms it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::tracked::Resource;
use crate::driver::{Address, ContextHandle, Driver, DriverError, StreamHandle, StreamOptions};
use crate::runner::error::Error;

const DELAY: Duration = Duration::from_millis(50);
/// A step may queue many transfers, and each try takes a run.
const MOST_TRIES: usize = 32;
const MOST_BYTES: usize = 1 << 20;

/// How a run's fills and copies are timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    OneAtATime,
    /// Holds up the stream of the transfer with this index.
    Delayed(usize),
}

struct Watched {
    number: usize,
    context: ContextHandle,
    bytes: usize,
}

/// One run's timing, and what its memory came to hold.
pub(crate) struct Experiment {
    timing: Timing,
    /// The number of the step that is being taken, from 1, or 0 outside the steps.
    pub(super) step: u64,
    /// The step of each transfer so far.
    transfers: Vec<u64>,
    live: BTreeMap<Address, Watched>,
    /// In the order of allocation.
    contents: Vec<Vec<u8>>,
}

type Result<T = ()> = std::result::Result<T, DriverError>;

/// Runs `call` with a stream of its own, which nothing holds up, and waits for it.
fn on_own_stream(
    driver: &dyn Driver,
    context: ContextHandle,
    call: impl FnOnce(StreamHandle) -> Result,
) -> Result {
    driver.push_context(context)?;
    let done = driver
        .create_stream(StreamOptions::default())
        .and_then(|stream| {
            let done = call(stream).and_then(|()| driver.synchronize_stream(stream));
            driver.destroy_stream(stream).and(done)
        });
    driver.pop_context().and(done)
}

impl Experiment {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            step: 0,
            transfers: Vec::new(),
            live: BTreeMap::new(),
            contents: Vec::new(),
        }
    }

    /// Zeroes new memory, so that bytes which nothing writes are the same in each run.
    pub(super) fn allocated(
        &mut self,
        driver: &dyn Driver,
        context: ContextHandle,
        memory: Address,
        bytes: usize,
    ) -> Result {
        let (number, bytes) = (self.contents.len(), bytes.min(MOST_BYTES));
        self.contents.push(Vec::new());
        let watched = Watched {
            number,
            context,
            bytes,
        };
        self.live.insert(memory, watched);
        on_own_stream(driver, context, |stream| {
            driver.fill(memory, 0, bytes, stream)
        })
    }

    /// Reads memory that is about to be freed.
    pub(super) fn freeing(&mut self, driver: &dyn Driver, resource: Resource) -> Result {
        let (Resource::Memory(memory) | Resource::Pinned(memory)) = resource else {
            return Ok(());
        };
        let Some(watched) = self.live.remove(&memory) else {
            return Ok(());
        };
        let mut bytes = vec![0; watched.bytes];
        on_own_stream(driver, watched.context, |stream| {
            // The free would wait for this too.
            driver.synchronize_context()?;
            let into = Address(bytes.as_mut_ptr() as u64);
            // SAFETY: the vector is as long as the copy, which `on_own_stream` waits for.
            unsafe { driver.copy(into, memory, watched.bytes, stream) }
        })?;
        self.contents[watched.number] = bytes;
        Ok(())
    }

    pub(super) fn transfer(
        &mut self,
        driver: &dyn Driver,
        stream: StreamHandle,
        queue: impl FnOnce() -> Result,
    ) -> Result {
        if self.timing == Timing::Delayed(self.transfers.len()) {
            driver.launch_host_function(stream, Box::new(|| std::thread::sleep(DELAY)))?;
        }
        self.transfers.push(self.step);
        queue()?;
        match self.timing {
            Timing::OneAtATime => driver.synchronize_stream(stream),
            Timing::Delayed(_) => Ok(()),
        }
    }

    fn difference(&self, right: &Self) -> Option<String> {
        let mut pairs = (1..).zip(self.contents.iter().zip(&right.contents));
        pairs.find_map(|(number, (seen, right))| {
            let bytes = seen.iter().zip(right).enumerate();
            let mut wrong = bytes.filter(|(_, (seen, right))| seen != right);
            let (offset, (wrong_byte, right_byte)) = wrong.next()?;
            Some(format!(
                "{} of the {} bytes of allocation {number} are wrong:\n\
                 byte {offset} is {wrong_byte:#04x}, not {right_byte:#04x}",
                wrong.count() + 1,
                right.len(),
            ))
        })
    }
}

/// Says how the bytes went wrong, if they do. The first access is one of `step`'s transfers.
pub(crate) fn confirm(
    step: u64,
    run: impl Fn(Timing) -> std::result::Result<Experiment, Error>,
) -> std::result::Result<Option<String>, Error> {
    let right = run(Timing::OneAtATime)?;
    // Bytes that differ with no stream held up would prove nothing.
    if run(Timing::OneAtATime)?.difference(&right).is_some() {
        return Ok(None);
    }
    let suspects = (0..right.transfers.len()).filter(|&index| right.transfers[index] == step);
    for index in suspects.take(MOST_TRIES) {
        if let Some(difference) = run(Timing::Delayed(index))?.difference(&right) {
            let delay = DELAY.as_millis();
            return Ok(Some(format!(
                "with a stream held up for {delay} ms, {difference}"
            )));
        }
    }
    Ok(None)
}
