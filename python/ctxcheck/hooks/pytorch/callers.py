"""Which line of the program called an operator."""

import functools
import json
import os
import sys
from types import CodeType, FrameType
from typing import Any

import torch

from .dispatcher import Patch

Frame = tuple[str, str, int]

_HOOKS = os.path.dirname(__file__) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
# From the least telling to the most.
_OURS, _PYTORCH, _PACKAGE, _PROGRAM = range(4)

# Who started each backward pass that is under way. Passes nest under checkpointing.
_backward_callers: list[tuple[Frame, ...]] = []


@functools.lru_cache(maxsize=4096)
def _rank(file: str) -> int:
    if file.startswith(_HOOKS):
        return _OURS
    if file.startswith(_TORCH):
        return _PYTORCH
    if "-packages/" in file:
        return _PACKAGE
    return _OURS if file.startswith((_STANDARD, "<frozen ")) else _PROGRAM


def _stack() -> tuple[Frame, ...]:
    """The innermost frame outside PyTorch, and the innermost outside all installed packages."""
    frames: list[Frame] = []
    best = _OURS
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and best != _PROGRAM:
        code: CodeType = frame.f_code
        rank = _rank(code.co_filename)
        if rank > best:
            found = (code.co_name, code.co_filename, frame.f_lineno or 0)
            frames, best = [found] if best <= _PYTORCH else [*frames, found], rank
        frame = frame.f_back
    return tuple(frames)


@functools.lru_cache(maxsize=4096)
def _as_json(name: str, stack: tuple[Frame, ...], backward: str | None) -> str:
    frames = [{"Python": {"function": a, "file": b, "line": c}} for a, b, c in stack]
    return json.dumps({"name": name, "stack": frames, "backward": backward}, ensure_ascii=False)


def describe(name: str) -> str:
    """This call of the operator, as the mock's JSON."""
    stack, node = _stack(), torch._C._current_autograd_node()
    if node is None:
        return _as_json(name, stack, None)
    # Autograd's threads have no Python frames, unless they are running a hook or a Function.
    for caller in _backward_callers[::-1]:
        stack += caller
    return _as_json(name, stack, node.name())


def patches() -> list[Patch]:
    run_backward = torch.autograd._engine_run_backward

    @functools.wraps(run_backward)
    def noting_the_caller(*args: Any, **kwargs: Any) -> Any:
        caller = _stack()
        _backward_callers.append(caller)
        try:
            return run_backward(*args, **kwargs)
        finally:
            _backward_callers.remove(caller)

    return [(torch.autograd, "_engine_run_backward", noting_the_caller)]
