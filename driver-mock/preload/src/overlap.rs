//! Runs the steps of two threads one at a time, and switches between them at chosen driver calls.
//!
//! One thread is preferred. It runs whenever it can, and the other only while it is blocked, as on
//! a lock that the other holds. A preemption prefers the other thread. Whichever waits here watches
//! the one that runs, so no third thread is needed, which Python's lock could keep from running.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// A thread that is asleep on a lock at this many polls in a row is blocked.
const POLLS_ASLEEP: u32 = 5;
/// A thread that passes this many points in a row may be polling for the other, and gives way.
const LONGEST_TURN: u32 = 1_000;
/// A real driver takes a fifth of a second to make a context.
const LONGEST_CALL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Absent,
    Waiting,
    Running,
    InCall,
    Ended,
}

#[derive(Default)]
struct Side {
    phase: Phase,
    /// Call N has the points 2N - 1, before it, and 2N, after it.
    points_passed: u32,
    preemptions: VecDeque<u32>,
    preempted: u32,
    /// Calls within a call, as a runtime makes of the driver, are part of it.
    depth: u32,
    /// Whether it has been found blocked since its last point.
    was_blocked: bool,
}

#[derive(Default)]
struct State {
    sides: [Side; 2],
    preferred: usize,
    /// The points that the preferred thread has passed since it became that.
    turn_length: u32,
}

/// The schedule of two steps. Side 0 starts.
pub struct Overlap {
    state: Mutex<State>,
    changed: Condvar,
    /// Each thread's `stat` and `syscall` files, on a system that has them.
    files: [OnceLock<[Option<File>; 2]>; 2],
    spin_limit: Duration,
}

impl Overlap {
    /// A thread that runs for `spin_limit` without a driver call is taken to be waiting for the other.
    pub fn new(spin_limit: Duration) -> Self {
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            files: Default::default(),
            spin_limit,
        }
    }

    /// Returns when the calling thread may start its step. `points` are in rising order.
    pub fn begin(&self, side: usize, points: impl IntoIterator<Item = u32>) {
        let open = |name| File::open(format!("/proc/thread-self/{name}")).ok();
        self.files[side].get_or_init(|| ["stat", "syscall"].map(open));
        let mut state = self.state();
        state.sides[side].preemptions = points.into_iter().collect();
        self.take_turn(state, side, Phase::Running);
    }

    /// Returns when the call may be made.
    pub fn before_call(&self, side: usize) {
        let mut state = self.state();
        state.sides[side].depth += 1;
        if state.sides[side].depth == 1 {
            self.pass_point(state, side, Phase::InCall);
        }
    }

    /// Returns when the call may return.
    pub fn after_call(&self, side: usize) {
        let mut state = self.state();
        let depth = state.sides[side].depth;
        state.sides[side].depth = depth.saturating_sub(1);
        if depth == 1 {
            self.pass_point(state, side, Phase::Running);
        }
    }

    /// Returns once both steps have ended, with the number of times that this one was preempted.
    pub fn end(&self, side: usize) -> u32 {
        let mut state = self.state();
        state.sides[side].phase = Phase::Ended;
        self.changed.notify_all();
        let runs = |state: &mut State| state.sides[1 - side].phase != Phase::Ended;
        let state = self.changed.wait_while(state, runs);
        state.unwrap_or_else(PoisonError::into_inner).sides[side].preempted
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pass_point<'a>(&'a self, mut state: MutexGuard<'a, State>, side: usize, next: Phase) {
        let other_is_unfinished = state.sides[1 - side].phase != Phase::Ended;
        let own = &mut state.sides[side];
        own.points_passed += 1;
        if other_is_unfinished && own.preemptions.front() == Some(&own.points_passed) {
            own.preemptions.pop_front();
            own.preempted += 1;
            (state.preferred, state.turn_length) = (1 - side, 0);
        } else if state.preferred == side {
            state.turn_length += 1;
            if state.turn_length == LONGEST_TURN {
                (state.preferred, state.turn_length) = (1 - side, 0);
            }
        }
        self.take_turn(state, side, next);
    }

    fn take_turn<'a>(&'a self, mut state: MutexGuard<'a, State>, side: usize, next: Phase) {
        let other = 1 - side;
        (state.sides[side].phase, state.sides[side].was_blocked) = (Phase::Waiting, false);
        let progress = |state: &State| (state.sides[other].points_passed, state.sides[other].phase);
        let (mut last, mut since, mut polls_asleep) = (progress(&state), Instant::now(), 0);
        loop {
            if progress(&state) != last {
                (last, since, polls_asleep) = (progress(&state), Instant::now(), 0);
            }
            match state.sides[other].phase {
                Phase::Ended => break,
                Phase::Waiting if state.preferred == side => break,
                Phase::Waiting => self.changed.notify_all(),
                Phase::InCall if since.elapsed() > LONGEST_CALL => break,
                Phase::InCall | Phase::Absent => {}
                Phase::Running => {
                    // With our lock held, the other thread could be asleep on that.
                    drop(state);
                    let is_asleep = self.is_asleep(other);
                    state = self.state();
                    if progress(&state) != last {
                        continue;
                    }
                    polls_asleep = if is_asleep { polls_asleep + 1 } else { 0 };
                    // Unlocking wakes a thread at once, so one that still sleeps is still blocked.
                    let (polls, spin_limit) = match state.sides[other].was_blocked {
                        true => (1, self.spin_limit / 10),
                        false => (POLLS_ASLEEP, self.spin_limit),
                    };
                    if polls_asleep >= polls || since.elapsed() > spin_limit {
                        state.sides[other].was_blocked = true;
                        break;
                    }
                }
            }
            let waited = self.changed.wait_timeout(state, POLL_INTERVAL);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.sides[side].phase = next;
    }

    /// A plain sleep or a read does not count, as where it ended would depend on the clock.
    fn is_asleep(&self, side: usize) -> bool {
        let read = |file: &Option<File>| {
            let (mut file, mut line) = (file.as_ref()?, [0; 64]);
            let length = file.rewind().and_then(|()| file.read(&mut line)).ok()?;
            Some(String::from_utf8_lossy(&line[..length]).into_owned())
        };
        let Some([stat, syscall]) = self.files[side].get() else {
            return false;
        };
        // The state follows the thread's name, which is in brackets.
        let sleeps = |stat: String| {
            stat.rsplit_once(") ")
                .is_some_and(|(_, rest)| rest.starts_with('S'))
        };
        let is_futex = |call: String| call.starts_with(&format!("{FUTEX} "));
        read(stat).is_some_and(sleeps) && read(syscall).is_none_or(is_futex)
    }
}

#[cfg(target_os = "linux")]
const FUTEX: libc::c_long = libc::SYS_futex;
#[cfg(not(target_os = "linux"))]
const FUTEX: i32 = -1;

#[cfg(test)]
mod tests {
    use super::*;

    /// Each side makes three calls, under a lock if `locks`. Gives their order, as `a` and `b`.
    fn order(points: [&[u32]; 2], locks: bool) -> String {
        let overlap = Overlap::new(Duration::from_secs(1));
        let (order, library) = (Mutex::new(String::new()), Mutex::new(()));
        let step = |side: usize| {
            overlap.begin(side, points[side].iter().copied());
            let held = locks.then(|| library.lock().unwrap());
            for _ in 0..3 {
                overlap.before_call(side);
                order.lock().unwrap().push(['a', 'b'][side]);
                overlap.after_call(side);
            }
            drop(held);
            overlap.end(side);
        };
        std::thread::scope(|threads| {
            threads.spawn(|| step(1));
            step(0);
        });
        order.into_inner().unwrap()
    }

    #[test]
    fn calls_come_in_the_order_of_the_schedule() {
        assert_eq!(order([&[], &[]], false), "aaabbb");
        assert_eq!(order([&[1], &[]], false), "bbbaaa");
        assert_eq!(order([&[2], &[]], false), "abbbaa");
        assert_eq!(order([&[3, 5], &[3]], false), "ababba");
    }

    /// Side 0 is preempted at its first call. Gives what side 1 returns.
    fn while_preempted<T: Send>(held: &Mutex<()>, other: impl FnOnce(&Overlap) -> T + Send) -> T {
        let overlap = &Overlap::new(Duration::from_secs(20));
        std::thread::scope(|threads| {
            let other = threads.spawn(move || {
                overlap.begin(1, []);
                (other(overlap), overlap.end(1)).0
            });
            overlap.begin(0, [1]);
            let held = held.lock().unwrap();
            overlap.before_call(0);
            overlap.after_call(0);
            drop(held);
            overlap.end(0);
            other.join().unwrap()
        })
    }

    #[test]
    fn a_thread_that_polls_the_driver_gives_its_turn_back() {
        let held = Mutex::new(());
        let got_it = while_preempted(&held, |overlap| {
            (0..100_000).any(|_| {
                overlap.before_call(1);
                overlap.after_call(1);
                held.try_lock().is_ok()
            })
        });
        assert!(got_it);
    }

    #[test]
    fn one_that_only_sleeps_keeps_it() {
        let held = Mutex::new(());
        let is_still_held = while_preempted(&held, |_| {
            std::thread::sleep(Duration::from_millis(50));
            held.try_lock().is_err()
        });
        assert!(is_still_held || File::open("/proc/thread-self/syscall").is_err());
    }

    #[test]
    fn a_thread_that_is_blocked_gives_its_turn_back() {
        assert_eq!(order([&[3], &[]], true), "aaabbb");
    }
}
