"""Taichi's start-up, which quietly falls back to the CPU if it dislikes the driver."""

import taichi as ti


@ti.kernel
def nothing():
    pass


def test_starts_on_cuda_and_launches():
    ti.init(arch=ti.cuda, offline_cache=False)
    assert ti.lang.impl.current_cfg().arch == ti.cuda
    nothing()
    ti.sync()
