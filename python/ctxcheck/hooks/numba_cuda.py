"""Makes `cache=True` work with the mock, and keeps that cache fit for a GPU."""

from __future__ import annotations

import sys
from typing import Any


def _is_cubin(linked: Any) -> bool:
    return bytes(getattr(linked, "code", linked)[:4]) == b"\x7fELF"


def install() -> None:
    library = getattr(sys.modules["numba.cuda.codegen"], "CUDACodeLibrary", None)
    if library is None or not all(hasattr(library, it) for it in ("_rebuild", "_reduce_states")):
        return
    rebuild, reduce = library._rebuild, library._reduce_states

    def rebuild_unlinked(*args: Any, **kwargs: Any) -> Any:
        """The mock learns a cubin's PTX by watching the link, so that must happen again."""
        rebuilt = rebuild(*args, **kwargs)
        rebuilt._cubin_cache = {}
        return rebuilt

    def reduce_to_real_cubins(self: Any) -> Any:
        """Without nvJitLink, the mock's own linker has made something else."""
        state = reduce(self)
        if "cubin_cache" in state:
            linked = state["cubin_cache"].items()
            state["cubin_cache"] = {key: it for key, it in linked if _is_cubin(it)}
        return state

    library._rebuild = staticmethod(rebuild_unlinked)
    library._reduce_states = reduce_to_real_cubins
