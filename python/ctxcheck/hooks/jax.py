"""JAX cannot run on the mock. Unless it is told to use CUDA, it goes on with the CPU."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .mock import remark


def _wanted_cuda() -> bool:
    has_plugin = any(name.startswith("jax_plugins.xla_cuda") for name in list(sys.modules))
    asked = sys.modules["jax"].config.jax_platforms or "cuda"
    return has_plugin and ("cuda" in asked or "gpu" in asked)


def install() -> None:
    bridge: Any = sys.modules["jax._src.xla_bridge"]
    backends = getattr(bridge, "backends", None)
    if backends is None:
        return

    @functools.wraps(backends)
    def backends_with_remark() -> Any:
        found = backends()
        if "cuda" not in found and _wanted_cuda():
            remark("fell back", "JAX ran on the CPU, so none of its work was checked")
        return found

    bridge.backends = backends_with_remark
