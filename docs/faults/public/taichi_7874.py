"""taichi#7874: use Taichi only on a worker thread, then exit."""

import threading

import taichi as ti


def work() -> None:
    ti.init(arch=ti.cuda)
    field = ti.field(ti.f32, shape=4)
    field.fill(1)


thread = threading.Thread(target=work)
thread.start()
thread.join()
