"""Taichi. It runs on device 0, and has neither scopes nor streams to choose."""

import itertools
import os
from importlib.metadata import version

# Otherwise it asks a server for newer releases.
os.environ["TI_SKIP_VERSION_CHECK"] = "ON"

import taichi as ti

LIBRARY = f"taichi {version('taichi')}"
# Starting it takes most of a second, so there are few cases, with two starts at most.
CASES = 60
CONTRACT = [
    # It shares device 0's primary context on purpose, and binds it as the runtime API would.
    "default-device",
]

starts = itertools.count()


def started() -> bool:
    runtime = ti.lang.impl.get_runtime()
    return runtime.prog is not None


def init(device: int) -> None:
    if device != 0 or next(starts) >= 2:
        raise NotImplementedError
    ti.init(arch=ti.cuda, offline_cache=False)
    if ti.lang.impl.current_cfg().arch != ti.cuda:
        raise RuntimeError("Taichi fell back to the CPU")


def synchronize() -> None:
    if not started():
        raise NotImplementedError
    ti.sync()


def reset() -> None:
    if not started():
        raise NotImplementedError
    ti.reset()


OPERATIONS: dict[object, dict[str, object]] = {synchronize: {}, reset: {}}
