"""cuda.core on four mock devices."""

import ctypes

from cuda.bindings import runtime
from cuda.core import (
    Device,
    LaunchConfig,
    LegacyPinnedMemoryResource,
    Program,
    ProgramOptions,
    launch,
    system,
)


def on(ordinal):
    device = Device(ordinal)
    device.set_current()
    return device, device.create_stream()


def test_four_devices():
    assert len({device.uuid for device in Device.get_all_devices()}) == 4
    on(2)
    assert Device().device_id == 2


def test_bytes_cross_devices_and_come_back():
    sent = bytes(range(256))
    one, first = on(1)
    host = LegacyPinnedMemoryResource().allocate(256)
    ctypes.memmove(int(host.handle), sent, 256)
    one.memory_resource.peer_accessible_by = [3]
    here = one.allocate(256, stream=first)
    here.copy_from(host, stream=first)
    copied = first.record()

    three, second = on(3)
    there = three.allocate(256, stream=second)
    back = LegacyPinnedMemoryResource().allocate(256)
    second.wait(copied)
    there.copy_from(here, stream=second)
    there.copy_to(back, stream=second)
    second.sync()
    assert (here.device_id, there.device_id) == (1, 3)
    assert ctypes.string_at(int(back.handle), 256) == sent


def test_a_captured_kernel_and_fill_run_at_launch():
    device, stream = on(0)
    program = Program(
        'extern "C" __global__ void nop() {}',
        "c++",
        ProgramOptions(arch="sm_90"),
    )
    kernel = program.compile("cubin").get_kernel("nop")
    host = LegacyPinnedMemoryResource().allocate(4)
    ctypes.memset(int(host.handle), 0, 4)
    builder = device.create_graph_builder().begin_building()
    launch(builder, LaunchConfig(grid=1, block=1), kernel)
    host.fill(7, stream=builder.stream)
    graph = builder.end_building().complete()
    assert ctypes.string_at(int(host.handle), 4) == bytes(4)
    graph.launch(stream)
    stream.sync()
    assert ctypes.string_at(int(host.handle), 4) == bytes([7] * 4)


def test_the_runtime_bindings_share_the_drivers_state():
    on(2)
    assert runtime.cudaGetDevice() == (runtime.cudaError_t.cudaSuccess, 2)
    assert runtime.cudaSetDevice(4) == (runtime.cudaError_t.cudaErrorInvalidDevice,)
    runtime.cudaSetDevice(1)
    assert Device().device_id == 1
    assert runtime.cudaGetDeviceProperties(3)[1].multiProcessorCount == 132


def test_nvml_describes_the_same_devices():
    assert system.get_num_devices() == 4
    described = system.Device(index=3)
    assert described.name == Device(3).name
    assert described.uuid.endswith(Device(3).uuid)
