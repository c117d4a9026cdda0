"""Fails the test that caused a finding. PYTEST_DONT_REWRITE

It imports nothing of pytest's at the top, as it is loaded in the middle of pytest's own import.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, TypeVar

from . import mock

KEYS = ("allow", "deny", "suppress")
# What the hook for PyTorch raises.
NO_OPERATOR = re.compile(r"ctxcheck cannot execute [^\n\"']+")
# A static runtime keeps its error, and gives it to later calls that never reach the mock.
NOT_SUPPORTED = re.compile(r"not[ _]?supported", re.IGNORECASE)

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
        # A test may clear the environment, or mock it.
        self._environment = dict(os.environ)
        self._records = Path(os.environ["CTXCHECK_MOCK_RECORDS"], "lines.3")
        self._read = self._records.stat().st_size
        self._static_runtime: str | None = None
        self._lacking: list[str] = []

    @_outermost_wrapper
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call.when == "setup":
            self._lacking = []
        findings = self._findings(item, has_marker=call.when == "setup" and _note_marker(item))
        if findings and report.failed:
            report.sections.append(("ctxcheck", findings))
        elif findings:
            report.outcome, report.longrepr = "failed", findings
            vars(report).pop("wasxfail", None)
        elif report.failed and (reason := self._what_is_lacking(call)):
            self._excuse(item, report, reason)
        if call.when == "teardown" and (error := mock.functions.clear_sticky_error()):
            text = f"{item.nodeid}: {mock.error_text(-error)}"
            mock.remark("sticky error", f"{text}; cleared here, but on a GPU it fails later tests")

    def _findings(self, item: Any, has_marker: bool) -> str:
        """The report of the errors that this test has caused since the last time."""
        with self._records.open("rb") as file:
            file.seek(self._read)
            # Another worker may be writing the last line.
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        new = 0
        for line in lines:
            if line.startswith(b'{"Violation":'):
                new += json.loads(line)["Violation"][1]["test"] == item.nodeid
            elif line.startswith(b'{"Lacking":'):
                test, reason = json.loads(line)["Lacking"]
                self._lacking += [reason] * (test == item.nodeid)
                if reason.endswith("static CUDA runtime"):
                    self._static_runtime = reason
        if not (new or has_marker):
            return ""
        command = [self._settings["program"], "judge-test", str(new), "--", item.nodeid]
        done = subprocess.run(command, env=self._environment, capture_output=True, check=False)
        return (done.stdout + done.stderr).decode(errors="replace").strip()

    def _what_is_lacking(self, call: Any) -> str | None:
        error = str(call.excinfo.value) if call.excinfo else ""
        if self._lacking:
            return "; ".join(self._lacking)
        if operator := NO_OPERATOR.search(error):
            return operator[0]
        return self._static_runtime if NOT_SUPPORTED.search(error) else None

    def _excuse(self, item: Any, report: Any, reason: str) -> None:
        if not self._settings["skip_unsupported"]:
            advice = "`ctxcheck run --skip-unsupported` skips such a test"
            report.sections.append(("ctxcheck", f"{reason}\n{advice}"))
            return
        path, line, _ = item.location
        report.outcome, report.longrepr = "skipped", (path, (line or 0) + 1, f"Skipped: {reason}")
        mock.remark("skipped", json.dumps([item.nodeid, reason]))


def _note_marker(item: Any) -> bool:
    """Says whether the test has one. The nearest marker has the last word on a kind."""
    marker: dict[str, list[str]] = {key: [] for key in KEYS}
    found = list(item.iter_markers("ctxcheck"))
    for one in found:
        decided = marker["allow"] + marker["deny"]
        for key, value in [*((str(it), []) for it in one.args), *one.kwargs.items()]:
            words = map(str, value if isinstance(value, (list, tuple, set)) else [value])
            marker.setdefault(key, []).extend(
                it for it in words if key == "suppress" or it not in decided
            )
    if found:
        mock.remark("marker", json.dumps([item.nodeid, marker]))
    return bool(found)
