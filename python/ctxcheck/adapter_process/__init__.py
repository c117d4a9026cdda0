"""The adapter process: ctxcheck's protocol in Python, with only the standard library."""

from typing import Any

PROTOCOL = 1

Message = dict[str, Any]


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def summarize(error: BaseException) -> str:
    """Libraries follow an error's first line with general advice."""
    return describe(error).splitlines()[0]
