//! Steps that overlap, scopes that another thread collects, and devices that are hidden late.

use serde_json::Value;

use super::{PYTHON, Toy, detail, findings, signatures, steps, text};

/// As pytorch#14861 had it, with a driver call between setting the handle's stream and using it.
const SHARED_HANDLE: &str = "
import contextlib
handle_lock = contextlib.nullcontext()
def work():
    global handles_stream
    with handle_lock:
        handles_stream = current_stream()
        current_device()
        fill(handles_stream)";

/// `CTXCHECK_SEEDS=100` is the full measurement.
fn found_for_every_seed(toy: &Toy, kind: &str, most_steps: usize) -> Value {
    let seeds = std::env::var("CTXCHECK_SEEDS").map_or(1, |count| count.parse().unwrap());
    let search = |seed: u64| {
        let report = toy.check(&format!(
            "--seed {seed} --fail-fast --no-faults --save seed{seed}"
        ));
        let finding = findings(&report)
            .first()
            .unwrap_or_else(|| panic!("missed with seed {seed}"));
        let steps = steps(finding);
        assert_eq!(finding["kind"], kind, "{finding:#}");
        assert!(
            steps.split("; ").count() <= most_steps && steps.matches("preempted").count() <= 2,
            "{steps}"
        );
        finding.clone()
    };
    let mut found: Vec<_> = (0..seeds).map(search).collect();
    found.pop().unwrap()
}

fn assert_script_fails(toy: &Toy, finding: &Value, with: &str) {
    let mut command = toy.command("run --");
    let output = command
        .args([&PYTHON, detail(finding, "script")])
        .output()
        .unwrap();
    assert!(
        text(&output.stderr).contains(with),
        "{}",
        text(&output.stderr)
    );
}

#[test]
fn a_shared_handle_is_found() {
    let toy = Toy::with(SHARED_HANDLE);
    let finding = found_for_every_seed(&toy, "wrong-route", 4);
    assert!(steps(&finding).contains("work, preempted"), "{finding:#}");
}

#[test]
fn a_script_overlaps_its_steps() {
    let toy = Toy::with(
        "
def visit():
    global found
    found = top()
    ok(driver.cuCtxSetCurrent(primary(1)))
    ok(driver.cuCtxSetCurrent(ctypes.c_void_p(found)))
OPERATIONS = {visit: {}}",
    );
    let steps = "use gpu1; t1: use gpu0; t1: with gpu1; t1: end; call visit, preempted after call 2; t1: call visit";
    toy.write_program("1.ctx", "", steps);
    let report = toy.report("replay 1.ctx --subject toy.py --scripts out");
    assert_eq!(signatures(&report), ["context-changed at visit"]);
    assert_script_fails(
        &toy,
        &findings(&report)[0],
        "AssertionError: expected [primary(gpu1)]",
    );
}

fn assert_overlaps_pass(code: &str) {
    let report = Toy::with(code).check("--cases 60 --no-faults");
    assert_eq!(signatures(&report), [""; 0]);
    assert!(
        report["counts"]["total"]["overlaps"].as_u64() > Some(20),
        "{report:#}"
    );
}

#[test]
fn a_lock_that_a_preempted_thread_holds_is_no_finding() {
    assert_overlaps_pass(&SHARED_HANDLE.replace("contextlib.nullcontext", "threading.Lock"));
}

/// `PyDLL` keeps Python's lock through each call, as an extension module may.
#[test]
fn nor_is_pythons_own_lock() {
    assert_overlaps_pass("driver = ctypes.PyDLL('libcuda.so.1')");
}

#[test]
fn a_true_deadlock_is() {
    let toy = Toy::with(
        "
locks = [threading.Lock(), threading.Lock()]
def init(device):
    with locks[device]:
        primary(device)
        with locks[1 - device]:
            pass",
    );
    toy.write_program("apart.ctx", "", "init gpu0; t1: init gpu1");
    assert_eq!(
        toy.report("replay apart.ctx --subject toy.py")["verdict"],
        "passed"
    );
    toy.write_program(
        "1.ctx",
        "",
        "init gpu0, preempted before call 1; t1: init gpu1",
    );
    let report = toy.report("replay 1.ctx --subject toy.py --timeout 2");
    assert_eq!(signatures(&report), ["subject-hung at init"]);
}

/// A guard that restores in its destructor, as one that wraps C++ does.
const RESTORES_WHEN_COLLECTED: &str = "
ABANDON_SCOPES = True
class Restorer:
    def __init__(self):
        self.thread, self.streams = threading.get_ident(), dict(streams())
    def __del__(self):
        if ANY_THREAD or self.thread == threading.get_ident():
            local.streams = self.streams
class Guard(Scope):
    def __enter__(self):
        restorer = Restorer()
        super().__enter__()
        vars(self).setdefault(threading.get_ident(), []).append(restorer)
    def __exit__(self, *error):
        super().__exit__(*error)
        vars(self)[threading.get_ident()].pop()
def stream_scope(stream):
    return Guard(stream.device, stream)";

#[test]
fn a_scope_that_restores_on_the_thread_that_collects_it_is_found() {
    let toy = Toy::with(&format!("ANY_THREAD = True{RESTORES_WHEN_COLLECTED}"));
    let finding = found_for_every_seed(&toy, "wrong-stream", 4);
    assert_eq!(finding["operation"], "collect");
    assert_script_fails(&toy, &finding, "AssertionError: expected stream");

    let fixed = Toy::with(&format!("ANY_THREAD = False{RESTORES_WHEN_COLLECTED}"));
    let report = fixed.check("--cases 60 --no-faults");
    assert_eq!(signatures(&report), [""; 0]);
    assert!(
        report["counts"]["steps"]["collect"].as_u64() > Some(3),
        "{report:#}"
    );

    let unasked = Toy::with(&format!(
        "ANY_THREAD = True{RESTORES_WHEN_COLLECTED}\ndel ABANDON_SCOPES"
    ));
    assert_eq!(
        unasked.check("--cases 30 --no-faults")["counts"]["steps"]["collect"],
        Value::Null
    );
}

/// It counts without starting the driver, as PyTorch does through NVML.
const COUNTS_DEVICES: &str = "
def device_count():
    count = ctypes.c_int()
    if driver.cuDeviceGetCount(ctypes.byref(count)) == 0:
        return count.value
    return len(os.environ.get('CUDA_VISIBLE_DEVICES', '0,1,2,3').split(','))";

/// pytorch#95073.
#[test]
fn a_count_that_is_remembered_before_the_first_use_is_found() {
    let toy = Toy::with(&format!(
        "{COUNTS_DEVICES}\ndevice_count = functools.cache(device_count)"
    ));
    let finding = found_for_every_seed(&toy, "wrong-device", 3);
    assert_eq!(
        steps(&finding),
        "t0: count devices; t0: foreign visible 1 device; t0: count devices"
    );
    assert_script_fails(&toy, &finding, "AssertionError: expected 1, got 4");

    let report = Toy::with(COUNTS_DEVICES).check("--cases 60 --no-faults");
    assert_eq!(signatures(&report), [""; 0]);
    assert!(
        report["counts"]["steps"]["foreign visible"].as_u64() > Some(0),
        "{report:#}"
    );
}

#[test]
fn a_count_that_starts_the_driver_may_be_remembered() {
    let starts = COUNTS_DEVICES.replace("    count =", "    driver.cuInit(0)\n    count =");
    let toy = Toy::with(&format!(
        "{starts}\ndevice_count = functools.cache(device_count)"
    ));
    toy.write_program(
        "1.ctx",
        "",
        "count devices; foreign visible 2 devices; count devices",
    );
    let report = toy.report("replay 1.ctx --subject toy.py");
    assert_eq!(
        (findings(&report).len(), &report["counts"]["steps"]["count"]),
        (0, &2.into())
    );
}

#[test]
fn the_second_step_of_a_pair_may_meet_what_the_mock_lacks() {
    let toy = Toy::with("def init(device):\n    ok(driver.cuTexObjectDestroy(0))");
    toy.write_program(
        "1.ctx",
        "",
        "use gpu0, preempted before call 1; t1: init gpu0",
    );
    assert!(
        toy.refusal("replay 1.ctx --subject toy.py")
            .contains("does not model cuTexObjectDestroy")
    );
}

#[test]
fn work_that_a_helper_thread_queues_has_not_gone_missing() {
    let toy = Toy::with(
        "
def work():
    stream, device = current_stream(), current_device()
    helper = threading.Thread(target=lambda: (use_device(device), fill(stream)))
    helper.start()
    helper.join()",
    );
    toy.write_program("1.ctx", "stream a on gpu0", "use a; work");
    assert_eq!(
        signatures(&toy.report("replay 1.ctx --subject toy.py")),
        [""; 0]
    );
}

#[test]
fn a_destructors_error_goes_to_the_step_that_dropped_it() {
    let toy = Toy::with(
        "
class Fails:
    def __del__(self):
        raise OSError('cannot free')
def make():
    return Fails()
OPERATIONS = {make: {'makes': 'object'}}",
    );
    toy.write_program(
        "1.ctx",
        "",
        "call make as x; use gpu0, preempted before call 1; t1: drop x",
    );
    assert_eq!(
        signatures(&toy.report("replay 1.ctx --subject toy.py")),
        ["unexpected-error at drop object"]
    );
}

#[test]
fn a_warning_reports_a_destructors_failed_restore() {
    let warns = "
import warnings
class Binds:
    def __del__(self):
        warnings.warn('going')
        ok(driver.cuCtxPushCurrent_v2(primary(1)))
        if driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())):
            warnings.warn('cannot restore')
def make():
    primary(1)
    return Binds()
OPERATIONS = {make: {'makes': 'object'}}";
    let found = |changes: &str, drop: &str| {
        let toy = Toy::with(changes);
        toy.write_program("1.ctx", "", &format!("use gpu1; call make as x; {drop}"));
        signatures(&toy.report("replay 1.ctx --subject toy.py"))
    };
    assert_eq!(found(warns, "drop x"), [""; 0]);
    assert_eq!(found(warns, "drop x, call 2 fails"), [""; 0]);
    assert_eq!(
        found(
            &warns.replace("warnings.warn", "str"),
            "drop x, call 2 fails"
        ),
        ["context-changed at drop object"]
    );
}

#[test]
fn a_failed_start_of_the_driver_may_be_remembered() {
    let toy = Toy::with(
        "
start = functools.cache(lambda: driver.cuInit(0))
def init(device):
    if start():
        raise ImportError('no driver')",
    );
    toy.write_program("1.ctx", "", "init gpu0, call 1 fails; t1: init gpu0");
    let report = toy.report("replay 1.ctx --subject toy.py");
    assert_eq!(signatures(&report), [""; 0]);
    assert!(report["counts"]["faults"]["cuInit"].as_u64() > Some(0));
}

#[test]
fn the_script_of_a_crash_keeps_its_failing_call() {
    let toy = Toy::with("def init(device): driver.cuInit(0) and os.abort()");
    toy.write_program("1.ctx", "", "init gpu0, call 1 fails");
    let report = toy.report("replay 1.ctx --subject toy.py --scripts out");
    assert_eq!(signatures(&report), ["subject-crashed at init"]);
    assert!(detail(&findings(&report)[0], "script").ends_with("1.py"));
}
