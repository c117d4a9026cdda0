//! Each contract option accepts the behaviour that it names, and no more.

use crate::{Toy, detail, signatures};

/// `allowed` passes with the options and fails under `--strict`. `refused` fails even with them.
#[track_caller]
fn assert_options(options: &str, changes: &str, allowed: &str, refused: (&str, &str)) {
    let toy = Toy::with(&format!("CONTRACT = '{options}'.split()\n{changes}"));
    let objects = "stream a on gpu0; stream b on gpu1; foreign context f on gpu0";
    toy.write_program("allowed.ctx", objects, allowed);
    toy.write_program("refused.ctx", objects, refused.0);
    let lenient = toy.report("replay . --subject toy.py");
    assert_eq!(signatures(&lenient), [refused.1]);
    assert_eq!(
        crate::detail(&lenient["findings"][0], "program"),
        "./refused.ctx"
    );
    let strict = toy.report("replay allowed.ctx --subject toy.py --strict");
    assert_eq!(strict["verdict"], "failed");
}

/// A device scope that saves the ordinal, as libraries on the runtime API do.
const BY_ORDINAL: &str = "
init = use_device
ask_driver = current_device
def current_device():
    return ask_driver() or 0
del current_stream
class ByOrdinal:
    def __init__(self, device):
        self.device = device
    def __enter__(self):
        self.before = current_device()
        use_device(self.device)
    def __exit__(self, *_):
        use_device(self.before)
device_scope = ByOrdinal";

#[test]
fn default_device() {
    let refused = ("init gpu1", "context-changed at init");
    assert_options(
        "default-device",
        BY_ORDINAL,
        "look; with gpu1; end; t1: init gpu0",
        refused,
    );
}

#[test]
fn by_device() {
    let refused = ("foreign set f; init gpu1", "context-changed at init");
    assert_options(
        "by-device",
        BY_ORDINAL,
        "foreign set f; with gpu1; end",
        refused,
    );
}

#[test]
fn lazy_return() {
    let changes = format!("{BY_ORDINAL}\nByOrdinal.__exit__ = lambda *_: None\ndel current_device");
    let changes = changes.replace("self.before = current_device()", "pass");
    let refused = (
        "use gpu0; with gpu1; end",
        "context-not-restored at end device-scope",
    );
    let allowed = "with gpu1; end; look";
    assert_options("default-device lazy-return", &changes, allowed, refused);
}

#[test]
fn a_private_context_that_a_lazy_return_left_may_be_kept_like_any_other() {
    let keeps = "
set_device = use_device
def use_device(device):
    if ask_driver() != device:
        set_device(device)
ByOrdinal.__exit__ = lambda *_: None
del current_device
ByOrdinal.__enter__ = lambda self: use_device(self.device)";
    let options = "CONTRACT = ['default-device', 'lazy-return', 'by-device']";
    let toy = Toy::with(&format!("{options}\n{BY_ORDINAL}\n{keeps}"));
    let steps = "with gpu1; foreign set f; end; use gpu1";
    toy.write_program("1.ctx", "foreign context f on gpu1", steps);
    assert_eq!(
        signatures(&toy.report("replay 1.ctx --subject toy.py")),
        [""; 0]
    );
}

#[test]
fn separate_scopes() {
    let changes = "Scope.__exit__ = lambda *_: ok(driver.cuCtxPopCurrent_v2(None))";
    let refused = (
        "use gpu0; with a; end",
        "stream-not-restored at end stream-scope",
    );
    assert_options(
        "separate-scopes",
        changes,
        "use gpu0; with gpu0; use a; end",
        refused,
    );
}

#[test]
fn streams_need_their_device() {
    let changes = "
def use_stream(stream):
    assert stream.device == current_device()
    streams()[top()] = stream";
    let refused = ("use gpu0; with b", "missing-error at with stream");
    assert_options(
        "streams-need-their-device",
        changes,
        "use gpu0; use b; use a",
        refused,
    );
}

#[test]
fn use_pushes() {
    let changes = "
def use_device(device):
    ok(driver.cuCtxPushCurrent_v2(primary(device)))";
    let refused = (
        "with gpu0; use gpu1; end",
        "context-not-restored at end changed-device-scope",
    );
    assert_options("use-pushes", changes, "use gpu0; use gpu1", refused);
}

#[test]
fn refuses_private_contexts() {
    let changes = "def init(device):\n    raise RuntimeError";
    let refused = ("use gpu0; init gpu0", "unexpected-error at init");
    assert_options(
        "refuses-private-contexts",
        changes,
        "foreign set f; init gpu0",
        refused,
    );
}

#[test]
fn calls_bind() {
    let refused = (
        "foreign set f; call allocate",
        "context-changed at allocate",
    );
    let changes = "
init = use_device
def allocate():
    ok(driver.cuCtxPushCurrent_v2(primary(0)))";
    assert_options("calls-bind", changes, "foreign set f; init gpu1", refused);
}

#[test]
fn mistakes_in_an_adapter_are_named() {
    let mistakes = [
        ("CONTRACT = ['by-devise']", "did you mean `by-device`"),
        (
            "del use_stream\ndef use_strem(stream): pass",
            "did you mean `use_stream`",
        ),
        (
            "CONTRACTS = []; globals().pop('CONTRACT', 0)",
            "did you mean `CONTRACT`",
        ),
        (
            "OPERATIONS = {work: {'memory': lambda b: b}}",
            "not `<lambda>`",
        ),
        ("import os; OPERATIONS = {os.getpid: {}}", "not `getpid`"),
        (
            "OPERATIONS = {work: {'memmory': work}}",
            "did you mean `memory`",
        ),
        ("del stream_handle", "no use without `stream_handle`"),
        (
            "OPERATIONS = {fill: {'takes': ['thing']}}",
            "no operation makes the `thing`",
        ),
        (
            "OPERATIONS = {work: {'need_context': True}}",
            "`need_context`",
        ),
        ("def (", "SyntaxError"),
        ("def use_device(): pass", "`use_device()` cannot be called"),
        ("OPERATIONS = {fill: {}}", "`fill(stream)` cannot be called"),
        (
            "def init(device): primery(device)",
            ": NameError: name 'primery'",
        ),
        ("def init(device): os.getpit()", ": AttributeError"),
        (
            "def device_scope(device): pass",
            "must be a context manager",
        ),
        (
            "def stream_handle(stream): pass",
            "`stream_handle` must give an integer",
        ),
        (
            "def locate(it): pass\nOPERATIONS[allocate]['memory'] = locate",
            "a device and an address",
        ),
        ("CONTRACT = ['frees-promptly']", "only for a Rust subject"),
        ("def init(device): import no_such_part", "no_such_part"),
    ];
    for (mistake, named) in mistakes {
        let refusal = Toy::with(mistake).refusal("check toy.py");
        assert!(refusal.contains(named), "{refusal}");
        assert!(
            !refusal.contains("--backend") && !refusal.contains("Traceback"),
            "{refusal}"
        );
    }
}

#[test]
fn an_operation_or_a_step_that_never_runs_is_named() {
    let toy = Toy::with(
        "def idle(): raise NotImplementedError\nOPERATIONS[idle] = {}\ndef stream_scope(stream): idle()",
    );
    let report = toy.check("--cases 20");
    assert_eq!(
        detail(&report, "not checked"),
        "`idle`, `with stream`: never ran"
    );
    assert!(report["counts"]["operations"]["allocate"].as_u64() > Some(0));
}

#[test]
fn a_separate_device_scope_keeps_no_stream_alive() {
    let destroys = "Stream.__del__ = lambda self: ok(driver.cuStreamDestroy_v2(self.handle))";
    let forgets = "Scope.saved = lambda self: [{}]";
    let toy = Toy::with(&format!(
        "CONTRACT = ['separate-scopes']\n{destroys}\n{forgets}"
    ));
    let objects = "stream a on gpu0; stream b on gpu0";
    toy.write_program("1.ctx", objects, "use a; with gpu0; use b; drop a");
    assert_eq!(
        toy.report("replay 1.ctx --subject toy.py")["verdict"],
        "passed"
    );
    let strict = toy.report("replay 1.ctx --subject toy.py --strict");
    assert_eq!(signatures(&strict), ["destroyed-in-use at drop stream"]);
}
