"""An adapter that uses the adapter process's own modules, and lists the names in them."""

import importlib
import os
from pathlib import Path
from types import ModuleType

import ctxcheck_host.raw
from ctxcheck_host.raw import cu, retain_primary

from ctxcheck_host import PROTOCOL, witness

MODULES = ["adapter", "bindings", "case", "raw", "script", "server", "source", "steps", "witness"]
LIBRARY = f"protocol {PROTOCOL}"

assert witness.ON_MOCK


def use_device(device: int) -> None:
    cu("cuCtxSetCurrent", retain_primary(device))


def current_device() -> object:
    return ctxcheck_host.raw.top_device()


def _is_own(name: str, value: object) -> bool:
    is_foreign = callable(value) and not value.__module__.startswith("ctxcheck")
    return not (name.startswith("_") or isinstance(value, ModuleType) or is_foreign)


def _names(module: str) -> list[str]:
    members = vars(importlib.import_module(module)).items()
    return sorted(f"{module}.{name}\n" for name, value in members if _is_own(name, value))


_modules = ["ctxcheck_host", *(f"ctxcheck_host.{name}" for name in MODULES)]
Path(os.environ["IMPORTABLE"]).write_text("".join(line for it in _modules for line in _names(it)))
