"""Taichi, which quietly falls back to the CPU if it dislikes the driver."""

import taichi as ti


def test_fields_hold_what_kernels_wrote():
    ti.init(arch=ti.cuda, offline_cache=False)
    assert ti.lang.impl.current_cfg().arch == ti.cuda
    squares, total = ti.field(ti.i32, (30, 20)), ti.field(ti.i32, ())
    sparse = ti.field(ti.i32)
    ti.root.pointer(ti.i, 16).dense(ti.i, 8).place(sparse)

    @ti.kernel
    def fill():
        for i, j in squares:
            squares[i, j] = i * i + j
            total[None] += j

    @ti.kernel
    def active() -> ti.i32:
        count = 0
        for _ in sparse:
            count += 1
        return count

    fill()
    assert squares.to_numpy().tolist() == [[i * i + j for j in range(20)] for i in range(30)]
    assert total[None] == 30 * sum(range(20))
    sparse[3] = sparse[100] = 1
    assert active() == 16
