"""PyTorch on four mock devices."""

import torch


def test_devices():
    assert torch.cuda.device_count() == 4
    properties = torch.cuda.get_device_properties(2)
    assert (properties.major, properties.multi_processor_count) == (9, 132)
    with torch.cuda.device(2):
        assert torch.empty(1, device="cuda").device.index == 2
    assert torch.cuda.current_device() == 0


def test_bytes_cross_devices_and_come_back():
    sent = torch.arange(10_000)
    assert torch.equal(sent.to("cuda:1").to("cuda:3").clone().cpu(), sent)


def test_streams_events_and_pinned_memory():
    sent = torch.arange(1000).pin_memory()
    first, second = torch.cuda.Stream(), torch.cuda.Stream(priority=-1)
    start, end = (
        torch.cuda.Event(enable_timing=True),
        torch.cuda.Event(enable_timing=True),
    )
    with torch.cuda.stream(first):
        start.record()
        tensor = sent.to("cuda", non_blocking=True)
    second.wait_stream(first)
    with torch.cuda.stream(second):
        tensor.record_stream(second)
        back = tensor.to("cpu", non_blocking=True)
        end.record()
    end.synchronize()
    assert sent.is_pinned()
    assert torch.equal(back, sent)
    assert start.elapsed_time(end) >= 0


def test_a_kernel_launches_and_is_not_executed():
    tensor = torch.full((4,), 5).cuda()
    tensor.add_(1)
    assert tensor.tolist() == [5] * 4


def test_a_captured_copy_runs_at_replay():
    source, target = torch.arange(4).cuda(), torch.zeros(4, dtype=torch.int64).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.copy_(source)
    assert target.tolist() == [0] * 4
    graph.replay()
    assert target.tolist() == [0, 1, 2, 3]


def test_a_large_tensor_is_cheap():
    free, _ = torch.cuda.mem_get_info(2)
    large = torch.empty(40 << 30, dtype=torch.uint8, device="cuda:2")
    assert torch.cuda.mem_get_info(2)[0] <= free - large.numel()
