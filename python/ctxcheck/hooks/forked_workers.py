"""A forked worker of `multiprocessing` leaves by `os._exit`, which skips the checks at exit."""

from __future__ import annotations

import functools
import os
from typing import NoReturn

from .mock import functions

_exit = os._exit


@functools.wraps(_exit)
def _check_and_exit(status: int) -> NoReturn:
    functions.exiting()
    _exit(status)


def install() -> None:
    os.register_at_fork(after_in_child=lambda: setattr(os, "_exit", _check_and_exit))
