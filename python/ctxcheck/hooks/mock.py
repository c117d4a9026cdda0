"""The mock's functions for hooks. `driver-mock/preload/src/native/operator.rs` describes them."""

# An old PyTorch, of which the report must tell, may come with Python 3.8.
from __future__ import annotations

import ctypes
import json
import os
from ctypes import c_char_p, c_int64, c_uint64, c_void_p

EXECUTES = "CTXCHECK_MOCK_EXECUTE" in os.environ

Callback = ctypes.CFUNCTYPE(None, c_uint64)


class Readiness:
    """Not an enum, whose members are slow to look up."""

    NOW = 0
    LATER = 1
    CAPTURED = 2


class Functions(ctypes.Structure):
    # Giving up Python's lock costs more than a call does. Only `finish` can wait for Python.
    _fields_ = (
        ("prepare", ctypes.PYFUNCTYPE(c_int64, c_uint64)),
        ("finish", ctypes.CFUNCTYPE(c_int64, c_uint64)),
        ("launch", ctypes.PYFUNCTYPE(c_int64, c_char_p, c_uint64, c_void_p, c_uint64)),
        ("run_on_host", ctypes.PYFUNCTYPE(c_int64, c_char_p)),
        ("name_copies", ctypes.PYFUNCTYPE(c_int64, c_char_p)),
        ("map", ctypes.PYFUNCTYPE(c_int64, c_uint64, c_uint64)),
        ("is_shared", ctypes.PYFUNCTYPE(c_int64, c_uint64)),
        ("remark", ctypes.PYFUNCTYPE(c_int64, c_char_p)),
        ("dropped", ctypes.PYFUNCTYPE(c_int64)),
        ("exiting", ctypes.PYFUNCTYPE(c_int64)),
        ("clear_sticky_error", ctypes.PYFUNCTYPE(c_int64)),
        ("lacks", ctypes.PYFUNCTYPE(c_int64, c_char_p)),
        ("name_test", ctypes.PYFUNCTYPE(c_int64, c_char_p)),
    )


_driver = ctypes.CDLL("libcuda.so.1")
functions = Functions.in_dll(_driver, "ctxcheck_hook_functions")
_remarks: set[tuple[str, str]] = set()


def remark(label: str, text: str) -> None:
    """Adds a line to the report."""
    if (label, text) not in _remarks:
        _remarks.add((label, text))
        functions.remark(json.dumps([label, text]).encode())


class UnsupportedError(NotImplementedError):
    """A hook cannot do what a GPU would."""

    def reported(self) -> UnsupportedError:
        """Makes the run incomplete, as the program may catch the error and go on."""
        remark("unsupported", str(self))
        functions.lacks(json.dumps(str(self)).encode())
        return self


def error_text(result: int) -> str:
    """What CUDA says of a function's negative result."""
    text = c_char_p()
    _driver.cuGetErrorString(-result, ctypes.byref(text))
    return (text.value or b"unknown error").decode()
