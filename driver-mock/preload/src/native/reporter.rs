//! Tells the checker who is calling, and writes down what it finds as soon as the call is over.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use super::machine::{BesideModel, EXECUTES, MACHINE};
use super::{environment, messages, python, recorder, stacks};
use crate::BACKTRACE_VARIABLE;
use crate::records::{Record, ViolationRecord};
use model::Model;
use model::check::{Frame, MisuseKind, Violation};

/// Past this many distinct violations, stacks and tests no longer tell them apart.
const MAX_DISTINCT: usize = 10_000;
/// Python's stack costs milliseconds. Later repeats count for the line that was seen last.
const MAX_PYTHON_STACKS: u64 = 32;

static BACKTRACE: LazyLock<bool> = LazyLock::new(|| environment::get(BACKTRACE_VARIABLE).is_some());
/// nextest runs each test in a process of its own.
static NEXTEST: LazyLock<Option<String>> = LazyLock::new(|| environment::text("NEXTEST_TEST_NAME"));
static REPEATS: BesideModel<Repeats> = BesideModel::new(Repeats {
    counts: BTreeMap::new(),
    lines: BTreeMap::new(),
});

struct Repeats {
    /// How often each violation was seen, and how much of that is written.
    counts: BTreeMap<u64, (u64, u64)>,
    /// For a key without Python's stack: how often it was seen, and the latest key with it.
    lines: BTreeMap<u64, (u64, u64)>,
}

/// Collects what one call brings to light.
pub struct Reporter {
    name: &'static str,
    return_address: u64,
    stack: Option<Arc<[Frame]>>,
    found: RefCell<Vec<Violation>>,
}

impl Reporter {
    /// Hold no lock of ours.
    pub fn new(name: &'static str, return_address: usize) -> Self {
        // No later finding can point back at these.
        let is_evidence = || !name.contains("Get") && !name.starts_with("__cudaRegister");
        let stack = (*BACKTRACE && is_evidence())
            .then(|| [python::stack(), stacks::native()].concat().into());
        // Its caller is only nvcc's stub, and a stack costs little beside running the kernel.
        let is_worth_it = *EXECUTES && name.contains("cudaLaunchKernel") && return_address != 0;
        let stack = stack.or_else(|| is_worth_it.then(|| stacks::native().into()));
        Self {
            name,
            return_address: return_address as u64,
            stack,
            found: RefCell::default(),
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

    /// Hold no lock of ours.
    pub fn end(&self) {
        for violation in self.found.take() {
            let call = violation.call();
            let is_own = call.name == self.name && call.return_address == self.return_address;
            report(violation, is_own);
        }
    }
}

/// Reads the environment, before the program can clear it. A forked child starts its own count.
pub fn start(model: &Model) {
    LazyLock::force(&BACKTRACE);
    LazyLock::force(&NEXTEST);
    *REPEATS.get(model) = Repeats {
        counts: BTreeMap::new(),
        lines: BTreeMap::new(),
    };
}

/// Acts on the model where no call is being made, and reports what that brings to light.
pub fn between_calls(act: impl FnOnce(&mut Model, model::ThreadId)) {
    let found = MACHINE.call(|model, thread| {
        act(model, thread);
        model.take_violations()
    });
    found
        .into_iter()
        .for_each(|violation| report(violation, false));
}

/// At exit: what is left behind, and the repeats that are not written yet.
pub fn finish() {
    let mut left = Vec::new();
    between_calls(|model, thread| {
        // What a forked child inherits is its parent's to free.
        if model.ready().is_ok() {
            model.finish_run(thread);
            recorder::count_kernels(model);
            left = model.take_messages(true);
        }
    });
    messages::deliver(left);
    let model = MACHINE.lock();
    for (&key, counts) in &mut REPEATS.get(&model).counts {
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

/// `is_own` says that the stack of its call is the calling thread's now.
fn report(mut violation: Violation, is_own: bool) {
    let test = if is_own {
        running_test()
    } else {
        String::new()
    };
    let needs_stack = is_own && (violation.call().stack.is_none() || !*BACKTRACE);
    if needs_stack {
        violation.calls_mut()[0].stack = Some(stacks::native().into());
    }
    let in_detail = with_repeats(|repeats| repeats.counts.len() < MAX_DISTINCT);
    let mut key = key_of(&violation, &test, in_detail);
    if needs_stack && in_detail {
        let native_key = key;
        let (seen, latest) = with_repeats(|repeats| *repeats.lines.entry(native_key).or_default());
        key = latest;
        if seen < MAX_PYTHON_STACKS {
            let python = python::stack_without_locking().unwrap_or_default();
            let stack = &mut violation.calls_mut()[0].stack;
            *stack = Some(
                [&python, stack.as_deref().unwrap_or_default()]
                    .concat()
                    .into(),
            );
            key = key_of(&violation, &test, true);
            with_repeats(|repeats| repeats.lines.insert(native_key, (seen + 1, key)));
        }
    }
    let is_first = with_repeats(|repeats| {
        let counts = repeats.counts.entry(key).or_insert((0, 1));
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
}

fn running_test() -> String {
    // pytest adds the phase, as in "test_a.py::test_b (call)".
    let by_pytest = environment::text("PYTEST_CURRENT_TEST").map(|name| {
        name.rsplit_once(" (")
            .map_or(name.clone(), |(test, _)| test.into())
    });
    by_pytest.or_else(|| NEXTEST.clone()).unwrap_or_default()
}
