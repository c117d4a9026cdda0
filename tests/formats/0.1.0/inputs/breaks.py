"""An adapter whose installation breaks after its first finding, before that can be shrunk."""

import os
from pathlib import Path

FIRST_PROCESS = Path("first-process")


def init(device: int) -> None:
    if not FIRST_PROCESS.exists():
        FIRST_PROCESS.write_text(str(os.getpid()))
    if FIRST_PROCESS.read_text() != str(os.getpid()):
        raise ImportError("the library is gone")
    raise RuntimeError("no luck")
