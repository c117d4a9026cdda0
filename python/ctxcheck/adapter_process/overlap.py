"""Finds what switches between two steps at their driver calls: the mock, or CUPTI on a GPU."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path

from . import driver_state, raw


def is_possible(in_child: Callable[[Callable[[], int]], int]) -> bool:
    if driver_state.ON_MOCK:
        return True
    if "CTXCHECK_OVERLAP_LIBRARY" not in os.environ:
        return False
    raw.switcher = ctypes.CDLL(os.environ["CTXCHECK_OVERLAP_LIBRARY"])
    for site in sys.path:
        for cupti in sorted(Path(site).glob("nvidia/*/lib/libcupti.so.*")):
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(cupti))
    # Subscribing may start the driver, which no fork could then use.
    return (_subscribe() if driver_state.driver_has_started() else in_child(_subscribe)) == 1


def prepare() -> None:
    if not driver_state.ON_MOCK:
        _subscribe()


def _subscribe() -> int:
    return int(raw.switcher.ctxcheck_overlap_subscribe())
