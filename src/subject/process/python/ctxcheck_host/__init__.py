"""The Python side of ctxcheck's protocol. It needs only the standard library."""

from typing import Any

PROTOCOL = 1

Message = dict[str, Any]


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
