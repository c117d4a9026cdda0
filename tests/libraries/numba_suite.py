"""A pytest plugin for the tests that numba-cuda 0.30.4 ships.

It takes one in twenty of them, or all if CTXCHECK_ALL_SAMPLES is set.
"""

import os
import zlib

import pytest

STEP = 1 if "CTXCHECK_ALL_SAMPLES" in os.environ else 20
LEFT_OUT = {
    "benchmark": "it needs pytest-benchmark",
    "managed_alloc": "it can ask for more memory than the machine has",
    "test_ipc.py": "it reads a field of the handle that cuda-bindings 13.5 lacks",
    "test_device_arch_specific": "it uses a tensor map",
    "test_set_registers_no_max": "the count of registers is made up",
    "test_nrt_detect_linked_ptx_file": "its PTX calls a function that exists only as LTO IR",
    "test_dispatcher_cpointer_arguments": "its kernel reads 16 elements of an array of 10",
    "test_struct_model_type_arr": "its kernel writes 10 elements of an array of 1",
}


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request):
    """The wheel lacks the conftest.py that defines this."""
    request.cls._dump_failed_filechecks = False


def pytest_collection_modifyitems(items):
    def is_taken(item):
        name = f"{item.path.name}::{item.nodeid.partition('::')[2]}"
        return zlib.crc32(name.encode()) % STEP == 0 and not any(it in name for it in LEFT_OUT)

    items[:] = filter(is_taken, items)
