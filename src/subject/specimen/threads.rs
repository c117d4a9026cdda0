//! Mistakes that show only when another thread gets between two driver calls of one operation.

use std::sync::{Arc, Mutex};

use crate::driver::{Device, Driver, StreamHandle};
use crate::subject::ambient::{AmbientSubject, Variant};
use crate::subject::{Body, Error, Result, Stream, Subject, Target, Work};
use crate::sync::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::subject) enum ThreadBug {
    /// PyTorch: threads share a library handle, whose stream is set and then used.
    SharedHandle,
    /// A device's context is retained if it is not cached, by each thread that finds it missing.
    DoubleInit,
    /// Making a stream takes two locks, in an order that depends on its device.
    LockOrder,
}

struct Library {
    /// Scopes are not what is wrong here, so they are `ambient`'s.
    scopes: AmbientSubject,
    bug: ThreadBug,
    /// The fix for each is one lock around the whole operation.
    big_lock: Option<Mutex<()>>,
    handles_stream: Mutex<StreamHandle>,
    retained: Mutex<Vec<Device>>,
    pools: [Mutex<()>; 2],
}

impl ThreadBug {
    pub(in crate::subject) fn start(self, driver: Arc<dyn Driver>) -> Result<Box<dyn Subject>> {
        Ok(Box::new(self.library(driver, false)?))
    }

    fn library(self, driver: Arc<dyn Driver>, is_fixed: bool) -> Result<Library> {
        Ok(Library {
            scopes: AmbientSubject::start(driver, Variant::Plain)?,
            bug: self,
            big_lock: is_fixed.then(Mutex::default),
            handles_stream: Mutex::new(StreamHandle::LEGACY),
            retained: Mutex::default(),
            pools: Default::default(),
        })
    }
}

impl Subject for Library {
    fn init(&self, device: Device) -> Result {
        if self.bug != ThreadBug::DoubleInit {
            return Err(Error::Unsupported);
        }
        let _fix = self.big_lock.as_ref().map(lock);
        if !lock(&self.retained).contains(&device) {
            self.scopes.driver.retain_primary(device)?;
            let mut retained = lock(&self.retained);
            retained.retain(|&known| known != device);
            retained.push(device);
        }
        Ok(())
    }

    fn make_stream(&self, device: Device) -> Result<Stream> {
        if self.bug != ThreadBug::LockOrder {
            return self.scopes.make_stream(device);
        }
        let _fix = self.big_lock.as_ref().map(lock);
        let own = device.0 as usize % 2;
        let _own_pool = lock(&self.pools[own]);
        let stream = self.scopes.make_stream(device);
        let _peers_pool = lock(&self.pools[1 - own]);
        stream
    }

    fn use_(&self, target: Target<'_>) -> Result {
        self.scopes.use_(target)
    }

    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        self.scopes.with(target, body)
    }

    fn work(&self, work: Work<'_>) -> Result {
        if self.bug != ThreadBug::SharedHandle {
            return Err(Error::Unsupported);
        }
        let _fix = self.big_lock.as_ref().map(lock);
        let current = self.scopes.current_stream()?;
        *lock(&self.handles_stream) = current.unwrap_or(StreamHandle::LEGACY);
        // As cuBLAS does, to pick a kernel.
        self.scopes.driver.current_device()?;
        let stream = *lock(&self.handles_stream);
        work.launch(stream)
    }

    fn take_reported_error(&self) -> Option<String> {
        self.scopes.take_reported_error()
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        for &device in lock(&self.retained).iter() {
            let _ = self.scopes.driver.release_primary(device);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::ThreadBug::{self, *};
    use crate::Check;
    use crate::finding::Kind;
    use crate::report::Report;

    const BUGS: [(ThreadBug, Kind); 3] = [
        (SharedHandle, Kind::WrongRoute),
        (DoubleInit, Kind::ContextLeaked),
        (LockOrder, Kind::SubjectHung),
    ];

    fn check(bug: ThreadBug, is_fixed: bool) -> Check {
        let check = Check::new("specimen", move |driver| bug.library(driver, is_fixed));
        let seconds = if bug == LockOrder && !is_fixed { 1 } else { 20 };
        check
            .timeout(Duration::from_secs(seconds))
            .fail_fast(true)
            .jobs(2)
    }

    fn preemptions(report: &Report, kind: Kind) -> usize {
        let kinds: Vec<_> = report.findings.iter().map(|it| it.kind).collect();
        assert_eq!(kinds, [kind], "{report}");
        let steps = report.findings[0].trace.as_ref().unwrap().program.steps();
        assert!(steps.len() <= 4, "{report}");
        steps.iter().map(|step| step.preemptions.len()).sum()
    }

    /// `CTXCHECK_SEEDS=100` is the full measurement.
    #[test]
    fn each_is_found_and_shrunk_to_one_preemption() {
        let seeds = std::env::var("CTXCHECK_SEEDS").map_or(1, |count| count.parse().unwrap());
        let search = |(bug, kind), seed| {
            let report = check(bug, false).seed(seed).run().unwrap();
            assert_eq!(preemptions(&report, kind), 1, "{report}");
        };
        // A search for a deadlock mostly waits, so several seeds go at once.
        for chunk in Vec::from_iter(0..seeds).chunks(10) {
            std::thread::scope(|threads| {
                for &seed in chunk {
                    threads.spawn(move || BUGS.map(|bug| search(bug, seed)));
                }
            });
        }
    }

    #[test]
    fn none_shows_without_preemptions() {
        for (bug, _) in BUGS {
            let report = check(bug, false)
                .timeout(Duration::from_secs(20))
                .preemptions(0)
                .cases(300)
                .run();
            report.unwrap().assert_passed();
        }
    }

    #[test]
    fn a_lock_that_a_preempted_thread_holds_is_no_finding() {
        for (bug, _) in BUGS {
            let report = check(bug, true).cases(600).run().unwrap();
            report.assert_passed();
            assert!(report.counts["total"]["overlaps"] > 50, "{report}");
        }
    }

    #[test]
    fn an_exhaustive_search_tries_every_schedule() {
        let search = |is_fixed| {
            check(DoubleInit, is_fixed)
                .exhaustive(2)
                .devices(1)
                .preemptions(2)
                .run()
        };
        assert_eq!(preemptions(&search(false).unwrap(), Kind::ContextLeaked), 1);
        search(true).unwrap().assert_passed();
    }

    #[test]
    fn a_schedule_replays_the_same_way_every_time() {
        let verdict = |point: &str| {
            let text = format!(
                "ctxcheck 1\nstream a on gpu0\nt0: use gpu0\nt1: use a\nt0: work, preempted {point}\nt1: work"
            );
            let report = check(SharedHandle, false)
                .replay(&text.parse().unwrap())
                .unwrap();
            report.findings.first().map(|it| it.kind)
        };
        for _ in 0..50 {
            // The stream is set between calls 1 and 2, and read between call 2 and the launch.
            assert_eq!(verdict("after call 1"), None);
            assert_eq!(verdict("before call 2"), Some(Kind::WrongRoute));
            assert_eq!(verdict("after call 2"), Some(Kind::WrongRoute));
            assert_eq!(verdict("before call 3"), None);
            assert_eq!(verdict("before call 4"), Some(Kind::Incomplete));
        }
    }
}
