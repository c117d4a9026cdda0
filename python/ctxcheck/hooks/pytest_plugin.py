"""Fails the test that caused a finding. PYTEST_DONT_REWRITE

It imports nothing of pytest's at the top, as it is loaded in the middle of pytest's own import.
"""

from __future__ import annotations

import json
import os
import re
import sys
import traceback
from collections.abc import Callable, Generator
from pathlib import Path

# A test may mock `subprocess.Popen`.
from subprocess import PIPE, STDOUT, Popen
from typing import Any, TypeVar

from . import mock

KEYS = ("allow", "deny", "suppress")
# How libraries word the errors of a refused call or kernel.
REFUSED = re.compile(
    r"ctxcheck cannot|\b(801|209)\b|operation not supported|error_?not_?supported|no kernel image",
    re.IGNORECASE,
)

Function = TypeVar("Function", bound=Callable[..., Any])


def install() -> None:
    config: Any = sys.modules["_pytest.config"]
    config.default_plugins = (*config.default_plugins, __name__)


def _outermost_wrapper(function: Function) -> Function:
    from pluggy import HookimplMarker

    marked: Function = HookimplMarker("pytest")(hookwrapper=True, tryfirst=True)(function)
    return marked


def pytest_configure(config: Any) -> None:
    config.addinivalue_line(
        "markers", "ctxcheck(allow, deny, suppress): which findings fail this test"
    )
    # A test of ctxcheck's own may use the mock without `ctxcheck run`.
    if "CTXCHECK_MOCK_TESTS" in os.environ:
        config.pluginmanager.register(Judge(json.loads(os.environ["CTXCHECK_MOCK_TESTS"])))


class Judge:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        # A test may clear the environment, or mock it or the file system.
        self._environment = dict(os.environ)
        self._records = Path(os.environ["CTXCHECK_MOCK_RECORDS"], "lines.3").open("rb")  # noqa: SIM115
        self._records.seek(0, os.SEEK_END)
        self._static_runtimes: set[str] = set()
        self._lacking: dict[str, list[str]] = {}
        # The mock records a finding once, and a test may be run again.
        self._reports: dict[tuple[str, str], str] = {}

    def pytest_unconfigure(self) -> None:
        self._records.close()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        mock.remark("pytest", "ran a test")
        mock.functions.name_test(json.dumps(nodeid).encode())

    def pytest_runtest_logfinish(self) -> None:
        mock.functions.name_test(b'""')

    @_outermost_wrapper
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        phase = item.nodeid, call.when
        if new := self._findings(item, has_marker=call.when == "setup" and _note_marker(item)):
            self._reports[phase] = new
        findings = self._reports.get(phase)
        if findings and report.failed:
            report.sections.append(("ctxcheck", findings))
        elif findings:
            report.outcome, report.longrepr = "failed", findings
            vars(report).pop("wasxfail", None)
        elif report.failed and call.excinfo:
            self._explain(item, report, call.excinfo.value)
        if call.when == "teardown" and (error := mock.functions.clear_sticky_error()):
            text = f"{item.nodeid}: {mock.error_text(-error)}"
            mock.remark("sticky error", f"{text}; cleared here, but on a GPU it fails later tests")

    def _findings(self, item: Any, has_marker: bool) -> str:
        """The report of the errors that this test has caused since the last time."""
        new = 0
        for line in self._records.readlines():
            if not line.endswith(b"\n"):
                # Another worker is still writing it.
                self._records.seek(-len(line), os.SEEK_CUR)
            elif line.startswith(b'{"Violation":'):
                new += json.loads(line)["Violation"][1]["test"] == item.nodeid
            elif line.startswith(b'{"Lacking":'):
                test, reason = json.loads(line)["Lacking"]
                self._lacking.setdefault(test, []).append(reason)
                if reason.endswith("static CUDA runtime"):
                    self._static_runtimes.add(reason)
        if not (new or has_marker):
            return ""
        command = [self._settings["program"], "judge-test", str(new), "--", item.nodeid]
        with Popen(command, env=self._environment, stdout=PIPE, stderr=STDOUT) as judge:
            return judge.communicate()[0].decode(errors="replace").strip()

    def _explain(self, item: Any, report: Any, error: BaseException) -> None:
        """Tells a failed test of what the mock lacks, and skips it if that is the cause."""
        lacking = self._lacking.get(item.nodeid, [])
        text = "".join(traceback.format_exception_only(type(error), error))
        # A static runtime keeps its error, and gives it to later calls that never reach the mock.
        lacking = lacking or [it for it in sorted(self._static_runtimes) if _is_from(it, text)]
        # A test may get over a refusal, and then fail its own check.
        is_own_check = isinstance(error, AssertionError) or not isinstance(error, Exception)
        reason = "; ".join(lacking)
        if reason and is_own_check and not REFUSED.search(text):
            report.sections.append(("ctxcheck", reason))
        # pytest raises a fixture's error again for each test that shares the fixture.
        elif reason := reason or vars(error).get("_ctxcheck_reason", ""):
            vars(error)["_ctxcheck_reason"] = reason
            self._excuse(item, report, reason)

    def _excuse(self, item: Any, report: Any, reason: str) -> None:
        if not self._settings["skip_unsupported"]:
            advice = "the setting or flag `skip-unsupported` skips such a test"
            report.sections.append(("ctxcheck", f"{reason}\n{advice}"))
            return
        path, line, _ = item.location
        report.outcome, report.longrepr = "skipped", (path, (line or 0) + 1, f"Skipped: {reason}")
        mock.remark("skipped", json.dumps([item.nodeid, reason]))


def _is_from(static_runtime: str, error: str) -> bool:
    """cuBLAS and its like give a status of their own, such as `CUBLAS_STATUS_NOT_INITIALIZED`."""
    library = re.sub(r"^lib|[.\s].*", "", static_runtime)
    return f"{library.upper()}_" in error or bool(REFUSED.search(error))


def _note_marker(item: Any) -> bool:
    """Says whether the test has one. The nearest marker has the last word on a kind."""
    marker: dict[str, list[str]] = {key: [] for key in KEYS}
    found = list(item.iter_markers("ctxcheck"))
    for one in found:
        decided = marker["allow"] + marker["deny"]
        for key, value in [*((str(it), []) for it in one.args), *one.kwargs.items()]:
            words = map(str, value if isinstance(value, (list, tuple, set)) else [value])
            marker.setdefault(key, []).extend(
                it for it in words if it.strip().partition(" ")[0] not in decided
            )
    if found:
        mock.remark("marker", json.dumps([item.nodeid, marker]))
    return bool(found)
