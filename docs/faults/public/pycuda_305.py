"""pycuda#305: tasks push and pop the primary context, and their memory is dropped afterwards."""

import threading

from pycuda import driver

driver.init()
context = driver.Device(0).retain_primary_context()


def task() -> None:
    context.push()
    print(driver.mem_get_info()[0])
    memory = driver.mem_alloc(64 << 20)
    context.pop()
    del memory


for _ in range(3):
    thread = threading.Thread(target=task)
    thread.start()
    thread.join()
