//! Tells the checker who is calling, and writes down what it finds as soon as the call is over.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use super::machine::{BesideModel, MACHINE};
use super::{environment, messages, recorder, settings, stacks};
use crate::records::{Record, ViolationRecord};
use crate::{BACKTRACE_VARIABLE, Symbol};
use model::Model;
use model::check::{Frame, MisuseKind, Violation};

/// Past this many distinct violations, stacks and tests no longer tell them apart.
const MAX_DISTINCT: usize = 10_000;

static BACKTRACE: LazyLock<bool> = LazyLock::new(|| settings::get(BACKTRACE_VARIABLE).is_some());
/// nextest runs each test in a process of its own.
static NEXTEST: LazyLock<Option<String>> = LazyLock::new(|| environment::text("NEXTEST_TEST_NAME"));
/// The test that the pytest plugin has named, for one that clears the environment.
static NAMED_TEST: BesideModel<String> = BesideModel::new(String::new());
/// How often each violation was seen, and how much of that is written.
static REPEATS: BesideModel<Repeats> = BesideModel::new(BTreeMap::new());

type Repeats = BTreeMap<u64, (u64, u64)>;

/// Collects what one call brings to light.
pub struct Reporter {
    name: &'static str,
    return_address: u64,
    stack: Option<Arc<[Frame]>>,
    is_whole: bool,
    found: RefCell<Vec<Violation>>,
}

impl Reporter {
    /// For a call that no later finding will point back at, or whose caller says who it is.
    pub fn new(name: &'static str, return_address: usize) -> Self {
        Self {
            name,
            return_address: return_address as u64,
            stack: None,
            is_whole: false,
            found: RefCell::default(),
        }
    }

    /// Hold no lock of ours.
    pub fn of_call(symbol: &Symbol, return_address: usize) -> Self {
        let depth = if *BACKTRACE {
            stacks::WHOLE
        } else {
            stacks::USUAL
        };
        let is_wanted = symbol.is_evidence && return_address != 0;
        Self {
            stack: is_wanted.then(|| stacks::of_call(return_address as u64, depth)),
            ..Self::new(symbol.call(), return_address)
        }
    }

    pub fn with_stack(name: &'static str, whole: Arc<[Frame]>) -> Self {
        Self {
            stack: Some(whole),
            is_whole: true,
            ..Self::new(name, 0)
        }
    }

    /// Acts on the locked model on behalf of this call.
    pub fn act<R>(&self, model: &mut Model, act: impl FnOnce(&mut Model) -> R) -> R {
        let call = model.call_mut();
        (call.name, call.return_address) = (self.name.into(), self.return_address);
        call.stack.clone_from(&self.stack);
        let result = act(model);
        self.found.borrow_mut().append(&mut model.take_violations());
        result
    }

    pub fn found_nothing(&self) -> bool {
        self.found.borrow().is_empty()
    }

    /// Hold no lock of ours. Gives the key of the last violation.
    pub fn end(&self) -> Option<u64> {
        let mut key = None;
        for mut violation in self.found.take() {
            let call = violation.call();
            let is_own = call.name == self.name
                && call.return_address == self.return_address
                && call.stack == self.stack;
            if is_own && !self.is_whole {
                violation.calls_mut()[0].stack = Some(stacks::whole(None));
            }
            key = Some(report(violation, running_test(), is_own));
        }
        key
    }
}

/// Reads the environment, before the program can clear it. A forked child starts its own count.
pub fn start(model: &Model) {
    LazyLock::force(&BACKTRACE);
    LazyLock::force(&NEXTEST);
    REPEATS.get(model).clear();
}

/// Acts on the model where no call is being made, and reports what that brings to light.
pub fn between_calls(act: impl FnOnce(&mut Model, model::ThreadId)) {
    let found = MACHINE.call(|model, thread| {
        act(model, thread);
        model.take_violations()
    });
    for violation in found {
        report(violation, String::new(), false);
    }
}

/// At exit: what is left behind, and the repeats that are not written yet. Nothing has leaked from
/// a process that `skips_destructors`.
pub fn finish(skips_destructors: bool) {
    let mut left = Vec::new();
    between_calls(|model, thread| {
        // What a forked child inherits is its parent's to free.
        if model.ready().is_ok() {
            if skips_destructors {
                model.ignore_leaks();
            }
            model.finish_run(thread);
            recorder::count_kernels(model);
            left = model.take_messages(true);
        }
    });
    messages::deliver(left);
    let model = MACHINE.lock();
    for (&key, counts) in REPEATS.get(&model).iter_mut() {
        write_repeats(key, counts);
    }
}

fn write_repeats(key: u64, (seen, written): &mut (u64, u64)) {
    if seen > written {
        recorder::write(&Record::Repeats(
            (std::process::id(), key),
            *seen - *written,
        ));
        *written = *seen;
    }
}

fn with_repeats<R>(act: impl FnOnce(&mut Repeats) -> R) -> R {
    act(&mut REPEATS.get(&MACHINE.lock()))
}

/// The same for repeats of one mistake, whichever objects they concern.
fn key_of(violation: &Violation, test: &str, in_detail: bool) -> u64 {
    let mut hasher = DefaultHasher::new();
    let calls = match violation {
        Violation::Race(race) => {
            [&race.first, &race.second]
                .map(|access| {
                    let operator = access.operand.as_ref().map(|it| &it.operator);
                    let operator = operator.map(|it| (&it.name, in_detail.then_some(it)));
                    (access.action, access.certain, &access.kernel, operator)
                })
                .hash(&mut hasher);
            race.may_be_ordered.hash(&mut hasher);
            [&race.first.call, &race.second.call]
        }
        Violation::Misuse(misuse) => {
            let says_which = matches!(
                misuse.kind,
                MisuseKind::DriverError | MisuseKind::IdleContext
            );
            (misuse.kind, says_which.then_some(&misuse.summary)).hash(&mut hasher);
            misuse.kernel.hash(&mut hasher);
            [&misuse.call; 2]
        }
    };
    for call in calls {
        (
            &call.name,
            in_detail.then_some((call.return_address, &call.stack, test)),
        )
            .hash(&mut hasher);
    }
    hasher.finish()
}

/// `is_own` says that its call is the calling thread's now. Gives its key.
fn report(mut violation: Violation, test: String, is_own: bool) -> u64 {
    let in_detail = with_repeats(|repeats| repeats.len() < MAX_DISTINCT);
    let key = key_of(&violation, &test, in_detail);
    let is_first = with_repeats(|repeats| {
        let counts = repeats.entry(key).or_insert((0, 1));
        counts.0 += 1;
        if counts.0.is_power_of_two() {
            write_repeats(key, counts);
        }
        counts.0 == 1
    });
    if is_first {
        for call in violation.calls_mut() {
            let caller = Vec::from_iter(
                (call.return_address != 0).then(|| stacks::unlocated(call.return_address)),
            );
            call.stack = Some(stacks::located(call.stack.as_deref().unwrap_or(&caller)).collect());
        }
        let thread_name = std::fs::read_to_string("/proc/thread-self/comm").unwrap_or_default();
        let thread_name = if is_own { thread_name.trim_end() } else { "" };
        let record = ViolationRecord {
            violation,
            count: 1,
            test,
            thread_name: thread_name.into(),
        };
        recorder::write(&Record::Violation((std::process::id(), key), record));
    }
    key
}

/// Tells the running test, if there is one, why it may fail. Hold no lock of ours.
pub fn lacks(reason: String) {
    static TOLD: BesideModel<BTreeSet<(String, String)>> = BesideModel::new(BTreeSet::new());
    let test = running_test();
    if !test.is_empty()
        && TOLD
            .get(&MACHINE.lock())
            .insert((test.clone(), reason.clone()))
    {
        recorder::write(&Record::Lacking(test, reason));
    }
}

pub fn name_test(name: String) {
    *NAMED_TEST.get(&MACHINE.lock()) = name;
}

fn running_test() -> String {
    // pytest adds the phase, as in "test_a.py::test_b (call)".
    let by_pytest = environment::text("PYTEST_CURRENT_TEST").map(|name| {
        name.rsplit_once(" (")
            .map_or(name.clone(), |(test, _)| test.into())
    });
    by_pytest
        .or_else(|| NEXTEST.clone())
        .unwrap_or_else(|| NAMED_TEST.get(&MACHINE.lock()).clone())
}
