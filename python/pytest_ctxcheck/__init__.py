"""`pytest --ctxcheck`: starts pytest again under `ctxcheck run`."""

from __future__ import annotations

import importlib.metadata
import os
import shlex
import sys
from pathlib import Path
from typing import Any

# With these options pytest runs no test, so need not call CUDA.
_RUN_NOTHING = ("collectonly", "help", "version", "markers", "showfixtures", "setupplan")


def pytest_addoption(parser: Any) -> None:
    text = "run on mock GPUs, and fail each test that has a race or another finding"
    parser.addoption("--ctxcheck", action="store_true", help=text)
    text = "flags of `ctxcheck run` for it, as in --ctxcheck-flags='--backtrace --devices 2'"
    parser.addoption("--ctxcheck-flags", type=shlex.split, default=[], metavar="FLAGS", help=text)


def pytest_configure(config: Any) -> None:
    if "CTXCHECK_MOCK_TESTS" not in os.environ:
        config.addinivalue_line("markers", "ctxcheck(allow, deny, suppress): see --ctxcheck")


def pytest_load_initial_conftests(early_config: Any) -> None:
    """This comes before any `conftest.py`, which may import a GPU library."""
    options = early_config.known_args_namespace
    if not options.ctxcheck or "CTXCHECK_MOCK_TESTS" in os.environ:
        return
    if capture := early_config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()
    installed = importlib.metadata.files("ctxcheck") or []
    (program,) = (str(it.locate()) for it in installed if it.name == "ctxcheck")
    flags = list(options.ctxcheck_flags)
    if "--allow-unused" not in flags and any(getattr(options, it, None) for it in _RUN_NOTHING):
        flags.append("--allow-unused")
    # As in `pytest package/tests`, where that package has settings of its own.
    if Path.cwd() in early_config.rootpath.parents:
        flags.append(f"--settings-in={early_config.rootpath}")
    # `python -m pytest` has another path than `pytest`.
    arguments = getattr(sys, "orig_argv", [None, *sys.argv])[1:]
    os.execv(program, [program, "run", *flags, "--", sys.executable, *arguments])
