"""Has Triton load a kernel's PTX. The copy in its cubin has lost its source lines."""

from __future__ import annotations

import functools
import sys
from typing import Any


def install() -> None:
    compiled = getattr(sys.modules["triton.compiler.compiler"], "CompiledKernel", None)
    if compiled is None or not hasattr(compiled, "_init_handles"):
        return
    load = compiled._init_handles

    @functools.wraps(load)
    def load_ptx(self: Any) -> Any:
        # Before Triton 3, a kernel has no `module`.
        if getattr(self, "module", True) is not None or "ptx" not in self.asm:
            return load(self)
        cubin, self.kernel = self.kernel, self.asm["ptx"].encode()
        try:
            return load(self)
        finally:
            self.kernel = cubin

    compiled._init_handles = load_ptx
