//! What a search finds, and the scripts that come with it.

use std::fs;

use serde_json::Value;

use crate::{PYTHON, Toy, detail, findings, signatures, steps, text};

/// Runs a finding's script with the adapter gone, and gives its last line of output.
#[track_caller]
pub(super) fn script_fails_with(toy: &Toy, finding: &Value) -> String {
    let _ = fs::remove_file(toy.path("toy.py"));
    let mut command = toy.command("run --");
    let output = command
        .args([&PYTHON, detail(finding, "script")])
        .output()
        .unwrap();
    let printed = text(&output.stderr);
    let mut lines = printed.lines();
    let error = lines.find(|line| line.starts_with("AssertionError"));
    error.unwrap_or_else(|| panic!("{printed}")).to_owned()
}

#[test]
fn a_sound_library_passes_and_the_report_says_what_ran() {
    let report = Toy::with("").check("--cases 40");
    assert_eq!(report["verdict"], "passed", "{report:#}");
    assert_eq!(report["subject"], "toy 1.0 on the model (4 devices)");
    for step in [
        "with",
        "end by error",
        "end by panic",
        "make scope",
        "call",
        "work",
        "exit",
    ] {
        assert!(report["counts"]["steps"][step].as_u64() > Some(0), "{step}");
    }
}

#[test]
fn the_tutorials_adapter_finds_its_librarys_bug() {
    let toy = Toy::with("");
    toy.write("toy.py", include_str!("../../examples/adapter.py"));
    toy.write("tinygpu.py", include_str!("../../examples/tinygpu.py"));
    let report = toy.check("--cases 20");
    assert_eq!(signatures(&report), ["context-changed at clear"]);

    let buggy = "        set_device(self.device)\n";
    let fixed = include_str!("../../examples/tinygpu.py")
        .replace(buggy, "        with OnDevice(self.device):\n    ");
    toy.write("tinygpu.py", &fixed);
    assert_eq!(toy.check("--cases 20")["verdict"], "passed");
}

#[test]
fn a_scope_object_with_one_slot_fails_only_when_entered_twice() {
    let toy = Toy::with(
        "
class OneSlot(Scope):
    def __enter__(self):
        self.slot = dict(streams())
        super().__enter__()
    def __exit__(self, *error):
        super().__exit__(*error)
        local.streams = dict(self.slot)
def stream_scope(stream):
    return OneSlot(stream.device, stream)",
    );
    let objects = "stream a on gpu0; scope s for a";
    toy.write_program(
        "1.ctx",
        objects,
        "use gpu0; with s; end; with s; with a; end; end",
    );
    toy.write_program("2.ctx", objects, "use gpu0; with s; with s; end; end");
    toy.write_program("3.ctx", objects, "use a; with s; t1: with s; end; t1: end");
    assert_eq!(
        signatures(&toy.report("replay . --subject toy.py")),
        [
            "stream-not-restored at end re-entered-stream-scope",
            "stream-not-restored at end shared-stream-scope"
        ]
    );
}

#[test]
fn a_bug_in_every_case_does_not_hide_the_next() {
    // Nothing can be allocated but after a start-up, which leaves its context current.
    let toy = Toy::with(
        "
started = []
def init(device):
    started.append(use_device(device))
def meddle():
    if started:
        ok(driver.cuCtxPushCurrent_v2(primary(current_device())))
OPERATIONS = {meddle: {'needs_context': True}}
del use_stream, stream_scope, make_stream",
    );
    toy.write_program(
        "both.ctx",
        "",
        "init gpu1; call meddle; with gpu0; end; look",
    );
    assert_eq!(
        signatures(&toy.report("replay both.ctx --subject toy.py")),
        ["context-changed at init", "context-changed at meddle"]
    );
}

#[test]
fn a_scope_that_ignores_exceptions_shrinks_and_its_script_stands_alone() {
    let toy = Toy::with(
        "
class Careless(Scope):
    def __exit__(self, kind, *_):
        if kind is None:
            super().__exit__(kind)
def device_scope(device):
    return Careless(device)",
    );
    let report = toy.check("--cases 40 --fail-fast");
    let finding = &findings(&report)[0];
    assert_eq!(steps(finding), "t0: with gpu0; t0: end by error");
    assert_eq!(
        script_fails_with(&toy, finding),
        "AssertionError: expected [], got ['primary(gpu0)']"
    );
}

#[test]
fn a_script_has_no_quotes_inside_an_f_string_which_only_new_pythons_can_read() {
    let toy = Toy::with("def init(device):\n    use_device(int(f\"{int('0'):>{2}}{device!r}\"))");
    toy.write_program("1.ctx", "", "init gpu0");
    let report = toy.report("replay 1.ctx --subject toy.py --scripts .");
    let script = fs::read_to_string(toy.path("1.py")).unwrap();
    assert!(
        script.contains("'{:>{}}{!r}'.format(int('0'), 2, 0)"),
        "{script}"
    );
    assert!(script_fails_with(&toy, &findings(&report)[0]).contains("primary(gpu0)"));
}

#[test]
fn state_in_a_global_gives_a_script_with_two_threads() {
    let toy = Toy::with("local = type('Global', (), {})()\ndel stream_scope, device_scope, work");
    let report = toy.check("--cases 40 --fail-fast");
    let finding = &findings(&report)[0];
    assert_eq!(finding["kind"], "wrong-stream");
    let script = fs::read_to_string(toy.path(detail(finding, "script"))).unwrap();
    assert!(script.contains("interleave("), "{script}");
    assert!(script_fails_with(&toy, finding).contains("expected stream"));
}

#[test]
fn work_on_the_wrong_stream_gives_a_script_that_needs_no_mock() {
    let toy = Toy::with(
        "
def fill(stream):
    address = ctypes.c_uint64(allocate()[1])
    ok(driver.cuMemsetD8Async(address, 0, ctypes.c_size_t(4), None))",
    );
    let report = toy.check("--cases 40 --fail-fast");
    let finding = &findings(&report)[0];
    assert_eq!(steps(finding), "t0: use a; t0: work");
    assert_eq!(
        script_fails_with(&toy, finding),
        "AssertionError: expected work on a"
    );
}

#[test]
fn a_stream_destroyed_while_current_gives_a_script_that_fails() {
    let toy = Toy::with(
        "
import copy
Stream.__del__ = lambda self: self.owns and ok(driver.cuStreamDestroy_v2(self.handle))
Stream.owns = True
def use_stream(stream):
    use_device(stream.device)
    streams()[top()] = copy.copy(stream)
    streams()[top()].owns = False",
    );
    toy.write_program("1.ctx", "stream a on gpu0", "use a; t1: drop a");
    let report = toy.report("replay 1.ctx --subject toy.py --scripts .");
    assert_eq!(signatures(&report), ["destroyed-in-use at drop stream"]);
    assert!(script_fails_with(&toy, &findings(&report)[0]).contains("stream a to be alive"));
}

#[test]
fn objects_must_be_on_the_device_that_they_claim() {
    let toy = Toy::with(
        "
def make_stream(device):
    return Stream(0)
def locate(memory):
    return 0, memory[1]",
    );
    toy.write_program(
        "1.ctx",
        "",
        "use gpu0; make stream a on gpu0; make stream b on gpu1",
    );
    toy.write_program(
        "2.ctx",
        "",
        "use gpu0; call allocate as x; use gpu1; call allocate as y",
    );
    let report = toy.report("replay . --subject toy.py --scripts scripts");
    assert_eq!(
        signatures(&report),
        ["wrong-object at make stream", "wrong-object at allocate"]
    );
    assert_eq!(findings(&report)[1]["trace"]["step"], 3);
    let errors = [0, 1].map(|index| script_fails_with(&toy, &findings(&report)[index]));
    assert!(
        errors[0].ends_with("expected primary(gpu1), got primary(gpu0)"),
        "{errors:?}"
    );
    assert!(errors[1].ends_with("expected gpu0, got 1"), "{errors:?}");
}

#[test]
fn a_suppressed_bug_does_not_hide_another_in_the_same_operation() {
    let toy = Toy::with(
        "
def flush():
    assert top()
    ok(driver.cuCtxPushCurrent_v2(ctypes.c_void_p(top())))
OPERATIONS = {flush: {}}
del use_stream, stream_scope, make_stream, device_scope",
    );
    toy.write("known", "unexpected-error operation=flush\n");
    let report = toy.check("--cases 10 --suppressions known");
    assert!(
        signatures(&report).contains(&"context-changed at flush".into()),
        "{report:#}"
    );
}

#[test]
fn a_finding_outlasts_an_error_that_ends_the_search_before_it_is_shrunk() {
    let once = "
def init(device):
    if os.path.exists('ran') and os.getpid() != int(open('ran').read()):
        import gone_meanwhile
    with open('ran', 'w') as file:
        file.write(str(os.getpid()))
    raise MemoryError";
    let report = Toy::with(once).check("--cases 40");
    assert_eq!(signatures(&report), ["unexpected-error at init"]);
    assert!(detail(&findings(&report)[0], "not shrunk").contains("of seed 0"));
}

#[test]
fn a_bug_that_fails_to_repeat_once_is_still_shrunk_later() {
    let misses_its_second_run = "
def init(device):
    note_pid(os.getpid())
    cases = list(dict.fromkeys(open(os.environ['TOY_PIDS']).read().split()))
    if len(cases) != 2:
        raise MemoryError";
    let report = Toy::with(misses_its_second_run).check("--cases 20");
    assert_eq!(steps(&findings(&report)[0]), "t0: init gpu0");
}

#[test]
fn a_stale_saved_program_is_named_and_passed_over() {
    let toy = Toy::with("");
    toy.write_program("old.ctx", "subject toy.py", "use gpu0; call alocate");
    let report = toy.check("--cases 5 --save .");
    assert!(detail(&report, "passed over").contains("old.ctx: step 2"));
}

#[test]
fn a_script_never_replaces_a_file_of_the_users() {
    let toy = Toy::with("init = use_device");
    toy.write_program("toy.ctx", "", "init gpu0");
    for _ in 0..2 {
        let report = toy.report("replay toy.ctx --subject toy.py --scripts .");
        assert_eq!(detail(&findings(&report)[0], "script"), "./toy-2.py");
    }
}

#[test]
fn programs_of_one_name_get_a_script_each() {
    let toy = Toy::with("init = use_device");
    for gpu in ["gpu0", "gpu1"] {
        fs::create_dir(toy.path(gpu)).unwrap();
        toy.write_program(&format!("{gpu}/same.ctx"), "", &format!("init {gpu}"));
    }
    let report = toy.report("replay . --subject toy.py --scripts scripts");
    for (finding, gpu) in findings(&report).iter().zip(["gpu0", "gpu1"]) {
        assert!(script_fails_with(&toy, finding).contains(gpu));
    }
}

#[test]
fn suppressions_leave_only_new_findings() {
    let toy = Toy::with("init = use_device\ndef allocate():\n    raise MemoryError");
    toy.write_program("1.ctx", "", "init gpu0; call allocate");
    toy.write("known", "context-changed subject=toy.py operation=init\n");
    let report = toy.report("replay 1.ctx --subject toy.py --suppressions known");
    assert_eq!(signatures(&report), ["unexpected-error at allocate"]);

    let toy = Toy::with("init = use_device");
    toy.write("known", "context-changed operation=init\n");
    let report = toy.check("--cases 10 --suppressions known");
    assert_eq!(report["verdict"], "passed", "{report:#}");
    assert!(!detail(&report, "suppressed").starts_with("nothing"));
}

#[test]
fn cudarc_rebinds_as_it_documents_and_strict_reports_that() {
    let toy = Toy::with("");
    toy.write_program(
        "1.ctx",
        "stream a on gpu0; stream b on gpu0",
        "foreign set gpu1; drop a",
    );
    assert_eq!(
        toy.report("replay 1.ctx --subject cudarc")["verdict"],
        "passed"
    );
    let strict = toy.report("replay 1.ctx --subject cudarc --strict");
    assert_eq!(signatures(&strict), ["context-changed at drop stream"]);
}

#[test]
fn what_a_script_does_wrong_is_not_blamed_on_the_next_program() {
    let toy = Toy::with(
        "
def init(device):
    with Scope(device):
        address = ctypes.c_uint64(allocate()[1])
        ok(driver.cuMemFree_v2(address))
        ok(driver.cuMemFree_v2(address))",
    );
    toy.write_program("1.ctx", "", "init gpu0");
    toy.write_program("2.ctx", "", "use gpu0");
    let report = toy.report("replay . --subject toy.py --scripts scripts");
    assert_eq!(signatures(&report), ["unexpected-error at init"]);
}

#[test]
fn an_error_path_that_skips_its_pop_is_found_unless_faults_are_off() {
    let toy = Toy::with(
        "
def ask():
    current = ctypes.c_void_p()
    ok(driver.cuCtxGetCurrent(ctypes.byref(current)))
    ok(driver.cuCtxPushCurrent_v2(current))
    ok(driver.cuCtxSynchronize())
    ok(driver.cuCtxPopCurrent_v2(None))
OPERATIONS = {ask: {'needs_context': True}}
del use_stream, stream_scope, make_stream, current_stream, work",
    );
    let without = toy.check("--cases 40 --no-faults");
    assert_eq!(without["verdict"], "passed", "{without:#}");
    let report = toy.check("--fail-fast");
    let finding = &findings(&report)[0];
    assert!(steps(finding).contains("call ask, call"), "{finding:#}");
    assert!(script_fails_with(&toy, finding).contains(", got ["));
}

#[test]
fn a_failed_pop_that_is_reported_is_no_finding() {
    let toy = Toy::with("");
    toy.write_program("1.ctx", "", "with gpu0; with gpu1; end, call 1 fails; end");
    let report = toy.report("replay 1.ctx --subject toy.py");
    assert_eq!(findings(&report).len(), 0, "{report:#}");
    assert_eq!(report["counts"]["faults"]["cuCtxPopCurrent"], 1);
}
