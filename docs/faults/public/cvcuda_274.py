"""CV-CUDA#274: two threads each enter a stream, then the first asks for its current one."""

import threading

import cvcuda

first, second = cvcuda.Stream(), cvcuda.Stream()
entered, looked = threading.Event(), threading.Event()


def other() -> None:
    with second:
        entered.set()
        looked.wait()


thread = threading.Thread(target=other)
with first:
    thread.start()
    entered.wait()
    print("own stream:", cvcuda.Stream.current is first)
    looked.set()
    thread.join()
