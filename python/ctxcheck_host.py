"""The name that `ctxcheck.adapter_process` had in 0.1.0, for adapters that import it."""

import importlib
import sys

from ctxcheck.adapter_process import PROTOCOL, Message, describe, summarize

__all__ = ["PROTOCOL", "Message", "describe", "summarize"]

_KEPT = ["adapter", "bindings", "case", "raw", "script", "server", "source", "steps"]
_RENAMED = {"witness": "driver_state"}

# The same modules, not copies: an adapter may set their variables.
for _old in [*_KEPT, *_RENAMED]:
    _module = importlib.import_module(f"ctxcheck.adapter_process.{_RENAMED.get(_old, _old)}")
    globals()[_old] = sys.modules[f"{__name__}.{_old}"] = _module
