"""Lets Cython callers of cuda-bindings' runtime API, such as CuPy 14.3, run on the mock.

cuda-bindings links the runtime statically, which the mock cannot serve. Its callers import each
function from a table, though, and the mock's libcudart has functions of the same signatures.
"""

import ctypes
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

MODULE = "cuda.bindings.cyruntime"


class _Loader(ExtensionFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        major = sys.modules["cuda.bindings"].__version__.split(".")[0]
        runtime = ctypes.CDLL(f"libcudart.so.{major}")
        point = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
            ("PyCapsule_SetPointer", ctypes.pythonapi)
        )
        for name, capsule in getattr(module, "__pyx_capi__", {}).items():
            # The header gives some calls the name of their second version.
            function = getattr(runtime, f"{name}_v2", None) or getattr(runtime, name, None)
            if function:
                point(capsule, ctypes.cast(function, ctypes.c_void_p))


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == MODULE else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def route_to_mock() -> None:
    sys.meta_path.insert(0, _Finder())
