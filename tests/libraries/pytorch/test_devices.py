"""PyTorch on four mock devices, with or without `--execute`."""

import copy
import os

import pytest
import torch
from torch import nn

HAS_VALUES = "CTXCHECK_MOCK_EXECUTE" in os.environ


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


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(RuntimeError, match="two devices, cuda:1 and cuda:2"):
        torch.ones(2, device="cuda:1") + torch.ones(2, device="cuda:2")


def test_a_foreach_operator_takes_several_devices():
    tensors = [torch.arange(2, device=device) for device in (0, 1)]
    assert [it.tolist() for it in torch._foreach_add(tensors, 1)] == [[1, 2]] * 2


def test_a_copy_that_converts_is_ordered_on_both_devices():
    source, target = torch.arange(6, device=1).view(2, 3), torch.full((3, 2), 9, device=2).int()
    target.copy_(source.T)
    source.zero_()
    assert (target + 1).tolist() == [[1, 4], [2, 5], [3, 6]]


def test_each_device_has_a_random_state():
    torch.cuda.manual_seed_all(3)
    first, second, other = (torch.randperm(50, device=it).tolist() for it in (1, 1, 2))
    assert first == other != second


def test_data_parallel():
    model, input = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), torch.randn(12, 4)
    parallel = nn.DataParallel(copy.deepcopy(model).cuda())
    for each in (model, parallel):
        each(input).square().sum().backward()
    if HAS_VALUES:
        torch.testing.assert_close(parallel.module[0].weight.grad.cpu(), model[0].weight.grad)


@pytest.mark.skipif(HAS_VALUES, reason="it would take hours")
def test_large_operators_cost_nothing_without_values():
    matrix = torch.randn(60_000, 60_000, device="cuda:3")
    assert (matrix @ matrix).relu()[-1, -1].item() == 0
    query = matrix.half().view(-1)[: 1 << 27].view(1, 8, -1, 64).requires_grad_()
    nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()
    assert query.grad.shape == query.shape
