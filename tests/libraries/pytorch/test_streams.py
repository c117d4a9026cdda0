"""Correct programs on several streams, and a twin of some that lacks one wait.

All run on a GPU too. There `hold` makes a twin give wrong values, so its race is real.
"""

import concurrent.futures
import gc
import os

import pytest
import torch
from torch.cuda import Stream, current_stream, stream

SIZE = 1 << 16
IS_MOCK = "CTXCHECK_MOCK_DEVICES" in os.environ
HAS_VALUES = not IS_MOCK or "CTXCHECK_MOCK_EXECUTE" in os.environ


def hold():
    torch.cuda._sleep(200_000_000)


def ones(*shape):
    tensor = torch.ones(shape or SIZE, device="cuda")
    torch.cuda.synchronize()
    return tensor


def settled(tensor):
    torch.cuda.synchronize()
    return tensor.unique().tolist()


@pytest.fixture(autouse=True)
def quiet_device():
    yield
    torch.cuda.synchronize()
    gc.collect()
    torch.cuda.empty_cache()


def produce_then(consume, fixed, *shape):
    """Triples a tensor of ones on a side stream, and gives it to `consume` on the current one."""
    tensor, side = ones(*shape), Stream()
    with stream(side):
        hold()
        tensor.mul_(3)  # first
    if fixed:
        current_stream().wait_stream(side)
    return consume(tensor)


def wait_stream(fixed):
    return settled(produce_then(lambda it: it + 1, fixed, 256, 8)) == [4]  # second


def matmul(fixed):
    return settled(produce_then(lambda it: it @ it, fixed, 8, 8)) == [72]


def convolution(fixed):
    return settled(produce_then(lambda it: torch.conv2d(it, it), fixed, 1, 1, 2, 2)) == [36]


def attention(fixed):
    attend = torch.nn.functional.scaled_dot_product_attention
    return settled(produce_then(lambda it: attend(it, it, it).round(), fixed, 1, 1, 8, 8)) == [3]


def foreach(fixed):
    return settled(produce_then(lambda it: torch._foreach_neg([it])[0], fixed)) == [-3]


def embedding(fixed):
    rows = torch.tensor([2, 5]).cuda()
    return settled(produce_then(lambda it: torch.embedding(it, rows), fixed, 8, 8)) == [3]


def download(fixed):
    return settled(produce_then(lambda it: it.cpu(), fixed)) == [3]


def item(fixed):
    return produce_then(lambda it: it[7].item(), fixed) == 3


def other_thread(fixed):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return settled(produce_then(lambda it: pool.submit(torch.neg, it).result(), fixed)) == [-3]


def backward(fixed):
    weight, input, side = ones().requires_grad_(), ones(), Stream()
    loss = (weight * input).sum()
    side.wait_stream(current_stream())
    with stream(side):
        hold()
        input.data.mul_(3)
    if fixed:
        current_stream().wait_stream(side)
    loss.backward()  # backward
    return settled(weight.grad) == [3]


def running_statistics(fixed):
    norm, input, side = torch.nn.BatchNorm1d(4, momentum=1).cuda(), ones(8, 4), Stream()
    with stream(side), torch.no_grad():
        hold()
        norm(input)
    if fixed:
        current_stream().wait_stream(side)
    return settled(norm.running_mean + 1) == [2]


def overlapping_columns(fixed):
    table, side = ones(4096, 4), Stream()
    with stream(side):
        hold()
        table[:, :2].mul_(3)
    if fixed:
        current_stream().wait_stream(side)
    table[:, 1:3].fill_(5)
    return settled(table[:, 1]) == [5]


def replay(fixed):
    graph, input = torch.cuda.CUDAGraph(), ones()
    with torch.cuda.graph(graph):
        output = input + 1
    with stream(side := Stream()):
        hold()
        input.mul_(3)
    if fixed:
        current_stream().wait_stream(side)
    graph.replay()
    return settled(output) == [4]


def record_stream(fixed):
    result, tensor, side = ones(), ones(), Stream()
    with stream(side):
        hold()
        torch.add(tensor, 1, out=result)
    if fixed:
        tensor.record_stream(side)
    del tensor
    torch.full((SIZE,), 9.0, device="cuda")
    return settled(result) == [2]


def read_early(read, fixed):
    tensor, on_host = ones(), torch.zeros(SIZE).pin_memory()
    hold()
    on_host.copy_(tensor, non_blocking=True)
    if fixed:
        current_stream().synchronize()
    return read(on_host) == 1


def early_operator(fixed):
    return read_early(lambda it: float((it % 2).mean()), fixed)


def early_item(fixed):
    return read_early(lambda it: it[5].item(), fixed)


def early_scalar(fixed):
    one = torch.ones(1, device="cuda")
    return read_early(lambda it: (one * it[5]).item(), fixed)


def early_numpy(fixed):
    return read_early(lambda it: it.numpy()[5], fixed)


def allocator_polls(fixed):
    """Allocating polls the event that `record_stream` leaves, which must not pass for a wait."""
    tensor, on_host, side = ones(), torch.zeros(SIZE).pin_memory(), Stream()
    with stream(side):
        hold()
        on_host.copy_(tensor, non_blocking=True)
    tensor.record_stream(side)
    del tensor
    if fixed:
        current_stream().wait_stream(side)
    return settled(torch.empty(SIZE, device="cuda").copy_(on_host, non_blocking=True)) == [1]


def early_tolist(fixed):
    return read_early(lambda it: it.tolist()[5], fixed)


def early_on_other_thread(fixed):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return read_early(lambda it: pool.submit(it.clone).result().numpy()[5], fixed)


def refill_early(refill, fixed):
    staging = torch.ones(SIZE).pin_memory()
    hold()
    tensor = staging.to("cuda", non_blocking=True)
    if fixed:
        current_stream().synchronize()
    refill(staging)
    return settled(tensor) == [1]


def pinned_reused(fixed):
    return refill_early(lambda it: it.fill_(7), fixed)


def pinned_reused_by_numpy(fixed):
    return refill_early(lambda it: it.numpy().fill(7), fixed)


TWINS = [
    wait_stream,
    matmul,
    convolution,
    attention,
    foreach,
    embedding,
    download,
    item,
    other_thread,
    backward,
    running_statistics,
    overlapping_columns,
    replay,
    record_stream,
    early_operator,
    early_item,
    early_scalar,
    early_numpy,
    allocator_polls,
    early_tolist,
    early_on_other_thread,
    pinned_reused,
    pinned_reused_by_numpy,
]


@pytest.mark.parametrize("program", TWINS)
def test_fixed(program):
    assert program(True) or not HAS_VALUES


@pytest.mark.parametrize("program", TWINS)
def test_buggy(program):
    if IS_MOCK:
        program(False)
    else:
        # Loading a kernel or allocating can wait for the whole device, so one run may be right.
        assert not all(program(False) for _ in range(3))


def on_two_streams(table, one, other):
    for side, write in ((Stream(), one), (Stream(), other)):
        with stream(side):
            write(table)
    return settled(table)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((slice(None), 0), (slice(None), 1)),
        ((slice(0, None, 2),), (slice(1, None, 2),)),
        ((slice(0, 99),), (slice(99, None),)),
        ((slice(0, None, 2), 0), (slice(None), 1)),
    ],
)
def test_different_elements(one, other):
    values = on_two_streams(ones(SIZE, 2), lambda it: it[one].mul_(2), lambda it: it[other].mul_(3))
    assert set(values) - {1} == {2, 3} or not HAS_VALUES


@pytest.mark.skipif(not HAS_VALUES, reason="only --execute knows the indices")
def test_different_indices():
    even, odd, two = torch.tensor([0, 2]).cuda(), torch.tensor([1, 3]).cuda(), ones(4, 4) * 2
    for write in (
        lambda it, rows: it.index_put_((rows,), two[0]),
        lambda it, rows: it.index_fill_(1, rows, 2),
        lambda it, rows: it.index_copy_(0, rows, two[:2]),
        lambda it, rows: it.scatter_(1, rows.expand(4, 2), two),
    ):
        one, other = (lambda it, rows=rows, write=write: write(it, rows) for rows in (even, odd))
        assert on_two_streams(ones(4, 4), one, other) == [2]


def test_two_readers():
    assert on_two_streams(ones(), torch.sum, torch.exp) == [1] or not HAS_VALUES


@pytest.mark.parametrize("waits", [torch.nonzero, torch.unique, lambda it: torch.equal(it, it)])
def test_an_operator_that_waits_is_enough(waits):
    tensor = ones()
    hold()
    on_host = tensor.to("cpu", non_blocking=True)
    waits(tensor)
    assert on_host.sum() == SIZE or not HAS_VALUES


def test_pinned_bytes_beside_a_download_are_free_to_use():
    on_host = torch.zeros(2, SIZE).pin_memory()
    on_host[0].copy_(ones(), non_blocking=True)
    assert on_host[1].add_(2).sum() == 2 * SIZE


def test_prefetching_loader():
    data = torch.utils.data.TensorDataset(torch.arange(400.0))
    loader = torch.utils.data.DataLoader(data, 8, pin_memory=True, num_workers=1)
    total, side = torch.zeros((), device="cuda"), Stream()
    for (batch,) in loader:
        with stream(side):
            batch = batch.to("cuda", non_blocking=True)
        current_stream().wait_stream(side)
        batch.record_stream(current_stream())
        total += batch.sum()
    assert total.item() == sum(range(400)) or not HAS_VALUES


def test_backward_follows_the_streams_of_forward():
    weight, branches = ones().requires_grad_(), []
    for factor, side in ((2, Stream()), (3, Stream())):
        with stream(side):
            branches.append((weight * factor).sum())
        current_stream().wait_stream(side)
    sum(branches).backward()
    assert settled(weight.grad) == [5] or not HAS_VALUES


def test_threads_that_share_a_stream_lose_no_update():
    total = ones(1 << 18)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(total.add_, [1] * 400))
    assert settled(total) == [401] or not HAS_VALUES


def test_atomic_additions_and_an_unread_bias_do_not_race():
    table, index = torch.zeros(4, device="cuda"), torch.tensor([1, 1], device="cuda")
    ones, bias = torch.ones(2, 2, device="cuda"), torch.zeros(2, device="cuda")
    torch.cuda.synchronize()

    def add(table):
        table.index_add_(0, index, ones[0])

    assert on_two_streams(table, add, add) == [0, 4] or not HAS_VALUES
    on_two_streams(bias, torch.Tensor.zero_, lambda it: torch.addmm(it, ones, ones, beta=0))
