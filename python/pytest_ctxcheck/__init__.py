"""`pytest --ctxcheck`: starts pytest again under `ctxcheck run`."""

from __future__ import annotations

import importlib.metadata
import os
import sys
from typing import Any


def pytest_addoption(parser: Any) -> None:
    text = "run on mock GPUs, and fail each test that has a race or another finding"
    parser.addoption("--ctxcheck", action="store_true", help=text)


def pytest_configure(config: Any) -> None:
    if "CTXCHECK_MOCK_TESTS" not in os.environ:
        config.addinivalue_line("markers", "ctxcheck(allow, deny, suppress): see --ctxcheck")


def pytest_load_initial_conftests(early_config: Any) -> None:
    """This comes before any `conftest.py`, which may import a GPU library."""
    if not early_config.known_args_namespace.ctxcheck or "CTXCHECK_MOCK_TESTS" in os.environ:
        return
    if capture := early_config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()
    installed = importlib.metadata.files("ctxcheck") or []
    (program,) = (str(it.locate()) for it in installed if it.name == "ctxcheck")
    # `python -m pytest` has another path than `pytest`.
    arguments = getattr(sys, "orig_argv", [None, *sys.argv])[1:]
    os.execv(program, [program, "run", "--", sys.executable, *arguments])
