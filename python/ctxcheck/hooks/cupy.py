"""CuPy's `cub` module links the runtime statically. Without it, CuPy compiles kernels of its own."""

import sys


def install() -> None:
    accelerators = sys.modules["cupy._core._accelerator"]
    chosen = accelerators.get_routine_accelerators()
    accelerators.set_routine_accelerators(it for it in chosen if it != accelerators.ACCELERATOR_CUB)
