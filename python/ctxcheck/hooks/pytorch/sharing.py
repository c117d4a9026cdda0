"""Sharing a tensor with another process moves its block's bytes into a file.

A queue does that on a thread of its own, so operators on other threads must stand aside.
"""

import functools
import threading
import time

import torch

from .dispatcher import Patch

# An operator may be waiting for the very process that is to get the tensor.
_LONGEST_WAIT = 10
_PAUSE = 0.0005
# The thread of each operator that is running.
_operators: list[int] = []
_sharers: list[int] = []


def operator_starts() -> None:
    own = threading.get_ident()
    _operators.append(own)
    while _sharers and own not in _sharers and _operators.count(own) == 1:
        _operators.remove(own)
        time.sleep(_PAUSE)
        _operators.append(own)


def operator_ends() -> None:
    _operators.remove(threading.get_ident())


def patches() -> list[Patch]:
    share = torch.UntypedStorage._share_cuda_

    @functools.wraps(share)
    def share_between_operators(storage: torch.UntypedStorage) -> object:
        own, deadline = threading.get_ident(), time.monotonic() + _LONGEST_WAIT
        _sharers.append(own)
        try:
            while set(_operators) - {own} and time.monotonic() < deadline:
                time.sleep(_PAUSE)
            return share(storage)
        finally:
            _sharers.remove(own)

    return [(torch.UntypedStorage, "_share_cuda_", share_between_operators)]
