"""Operations with one bug each, on top of adapter.py."""

import os
from typing import Any

import adapter
from adapter import *


def switch() -> None:
    adapter.use_device(1)


def fail() -> None:
    raise RuntimeError("no luck")


def crash() -> None:
    print("last words")
    os._exit(3)


def start_another() -> None:
    adapter.init(3)


def misplace() -> tuple[int | None, int]:
    with adapter.Scope(1):
        return 0, adapter.allocate()[1]


def misroute() -> None:
    adapter.work_on(adapter.default_stream(0))


def forget() -> None:
    adapter.use_stream(adapter.default_stream(0))


def race() -> None:
    _, address = adapter.allocate()
    for _ in range(2):
        adapter._fill(address, adapter.make_stream(0)[1])


def declined() -> None:
    raise NotImplementedError


BUGS: dict[Any, dict[str, Any]] = {
    **{bug: {} for bug in (switch, fail, crash, start_another, forget, race, declined)},
    misplace: {"makes": "memory", "memory": adapter.locate},
    misroute: {"on_current_stream": True},
}
adapter.OPERATIONS.update(BUGS)
