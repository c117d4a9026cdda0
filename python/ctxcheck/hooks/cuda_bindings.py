"""Lets cuda-bindings' runtime API run on the mock, and with it CuPy 14.3.

cuda-bindings links the runtime statically, which the mock cannot serve. Its callers import each
function from a table, though, and the mock's libcudart has functions of the same signatures.
"""

from __future__ import annotations

import ctypes
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

MODULE = "cuda.bindings.cyruntime"
# In CUDA 12's header, these names stand for their second versions.
RENAMED_IN_12 = {
    "cudaGetDeviceProperties",
    "cudaSignalExternalSemaphoresAsync",
    "cudaStreamGetCaptureInfo",
    "cudaWaitExternalSemaphoresAsync",
}


def _reroute(module: ModuleType) -> None:
    major = sys.modules["cuda.bindings"].__version__.split(".")[0]
    if major not in ("12", "13"):
        return
    runtime = ctypes.CDLL(f"libcudart.so.{major}")
    point = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    is_per_thread = os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "0") != "0"
    forms = ("_ptsz", "_ptds", "") if is_per_thread else ("",)
    for name, capsule in getattr(module, "__pyx_capi__", {}).items():
        symbol = f"{name}_v2" if major == "12" and name in RENAMED_IN_12 else name
        function = next(filter(None, (getattr(runtime, symbol + it, None) for it in forms)), None)
        if function:
            point(capsule, ctypes.cast(function, ctypes.c_void_p))


def install() -> None:
    """For `run`, just after the module's import."""
    _reroute(sys.modules[MODULE])


class _Loader(ExtensionFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _reroute(module)


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == MODULE else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def install_at_import() -> None:
    """For an adapter's process, which has no other hooks."""
    sys.meta_path.insert(0, _Finder())
