//! Adapters as people write them.

use super::findings::script_fails_with;
use super::{Toy, findings};

const GENERATOR_SCOPE: &str = "
import contextlib
del stream_scope
@contextlib.contextmanager
def device_scope(device):
    ok(driver.cuCtxPushCurrent_v2(primary(device)))
    try:
        yield
    finally:
        ok(driver.cuCtxPopCurrent_v2(None))";

#[test]
fn a_generators_scope_is_entered_once() {
    let toy = Toy::with(GENERATOR_SCOPE);
    let steps = "with s; with s; end; end; with s; end";
    toy.write_program("1.ctx", "scope s for gpu1", steps);
    let report = toy.report("replay 1.ctx --subject toy.py");
    assert_eq!(report["verdict"], "passed", "{report:#}");
    assert_eq!(report["counts"]["steps"]["with"], 1, "{report:#}");
}

#[test]
fn a_generators_scope_that_skips_its_restore_is_found() {
    let toy = Toy::with(&GENERATOR_SCOPE.replace("finally:", "except OSError: pass\n    else:"));
    let report = toy.check("--cases 40 --fail-fast");
    assert_eq!(findings(&report)[0]["kind"], "context-not-restored");
}

#[test]
fn globals_shadow_nothing_in_steps_or_in_scripts() {
    let toy = Toy::with(
        "
import json as take_stack
cu = driver
retain_primary = retained = seen = t0 = None
class Holder:
    cu = take_stack.dumps(1)
    def bind(self, retained): ok(cu.cuCtxSetCurrent(primary(retained)))
def pop_context():
    Holder().bind(retained=int(Holder.cu))
OPERATIONS = {pop_context: {}}",
    );
    let steps = "foreign push gpu0; foreign push gpu0; foreign pop; call pop_context";
    toy.write_program("1.ctx", "", steps);
    let report = toy.report("replay 1.ctx --subject toy.py --scripts .");
    assert_eq!(
        script_fails_with(&toy, &findings(&report)[0]),
        "AssertionError: expected [primary(gpu0)], got ['primary(gpu1)']"
    );
}

#[test]
fn a_function_whose_body_a_call_would_not_run_is_refused() {
    for (changes, cause) in [
        ("async def init(device): pass", "`init` is async"),
        (
            "async def tidy(): pass\nOPERATIONS = {tidy: {}}",
            "`tidy` is async",
        ),
        (
            "import contextlib\n@contextlib.asynccontextmanager\nasync def device_scope(it): yield",
            "`device_scope` is async",
        ),
        ("def device_scope(device): yield", "contextmanager"),
        ("def work(): yield", "`work` is a generator"),
    ] {
        let refusal = Toy::with(changes).refusal("check toy.py");
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn the_timeout_covers_a_hang_on_import() {
    let refusal = Toy::with("threading.Event().wait()").refusal("check toy.py --timeout 1");
    assert!(refusal.contains("not loaded in 5s"), "{refusal}");
}
