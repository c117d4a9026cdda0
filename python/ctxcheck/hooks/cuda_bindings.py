"""Lets cuda-bindings' runtime API run on the mock, and with it CuPy 14.3.

cuda-bindings links the runtime statically, which the mock cannot serve. Its callers import each
function from a table, though, and the mock's libcudart has functions of the same signatures.
"""

from __future__ import annotations

import ctypes
import os
import sys
from types import ModuleType

MODULE = "cuda.bindings.cyruntime"
# In CUDA 12's header, these names stand for their second versions.
RENAMED_IN_12 = {
    "cudaGetDeviceProperties",
    "cudaSignalExternalSemaphoresAsync",
    "cudaStreamGetCaptureInfo",
    "cudaWaitExternalSemaphoresAsync",
}


def reroute(module: ModuleType) -> None:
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
    reroute(sys.modules[MODULE])
