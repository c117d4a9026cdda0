"""What a GPU computes, `--execute` computes. These pass on both."""

import copy
import ctypes
import gc
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


def assert_close(found, expected, error=1e-3):
    torch.testing.assert_close(
        found, expected, check_device=False, check_dtype=False, rtol=error, atol=error
    )


def losses(model, input, device, optimizer=torch.optim.SGD, **settings):
    model, input = copy.deepcopy(model).to(device), input.to(device)
    optimizer, seen = optimizer(model.parameters(), lr=0.05, **settings), []
    for _ in range(4):
        optimizer.zero_grad()
        output = model(input)
        loss = ((output[0] if isinstance(output, tuple) else output) - 1).square().mean()
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    return seen


MODELS = {
    "convolution": lambda: (
        nn.Sequential(
            nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Conv2d(4, 4, 1, groups=4)
        ),
        torch.randn(3, 2, 8, 8),
    ),
    "transformer": lambda: (nn.TransformerEncoderLayer(16, 2, 32, 0.0), torch.randn(5, 3, 16)),
    "lstm": lambda: (nn.LSTM(4, 6, 2, bidirectional=True), torch.randn(5, 3, 4)),
    "gru": lambda: (nn.GRU(4, 6, 2, batch_first=True), torch.randn(5, 3, 4)),
    "rnn": lambda: (nn.RNN(4, 6), torch.randn(5, 3, 4)),
    "rms norm": lambda: (
        nn.Sequential(nn.Embedding(9, 8), nn.RMSNorm(8)),
        torch.randint(9, (4, 5)),
    ),
    "sparse gradients": lambda: (nn.Embedding(9, 8, sparse=True), torch.randint(9, (4, 5))),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_gives_the_cpus_losses(name):
    model, input = MODELS[name]()
    expected = losses(model, input, "cpu")
    assert expected[-1] < expected[0]
    assert_close(losses(model, input, "cuda"), expected)


@pytest.mark.parametrize("form", ["foreach", "fused"])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_optimizers(optimizer, form):
    model, input = nn.Linear(4, 3), torch.randn(8, 4)
    found = losses(model, input, "cuda", optimizer, **{form: True})
    assert_close(found, losses(model, input, "cpu", optimizer))


@pytest.mark.parametrize("name", ["convolution", "transformer", "lstm", "gru"])
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_autocast(name, dtype):
    model, input = MODELS[name]()
    expected = losses(model, input, "cpu")
    with torch.autocast("cuda", dtype, cache_enabled=False):
        assert (torch.ones(2, 2).cuda() @ torch.ones(2, 2).cuda()).dtype == dtype
        assert_close(losses(model, input, "cuda"), expected, 5e-2)


@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_skips_a_step_that_overflows(fused):
    model, scaler = (
        nn.Linear(4, 3).cuda(),
        torch.amp.GradScaler(init_scale=2.0**24, backoff_factor=2**-16),
    )
    optimizer, has_moved = torch.optim.Adam(model.parameters(), fused=fused), []
    for _ in range(2):
        before = model.weight.detach().clone()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = F.cross_entropy(model(torch.randn(8, 4).cuda()), torch.randint(3, (8,)).cuda())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        has_moved.append(not torch.equal(model.weight, before))
    assert (has_moved, scaler.get_scale()) == ([False, True], 256)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_draws_the_same_dropout_again(use_reentrant):
    input = torch.ones(1000, device="cuda", requires_grad=True)
    output = checkpoint(lambda it: F.dropout(it) * it, input, use_reentrant=use_reentrant)
    output.sum().backward()
    assert output.unique().tolist() == [0, 2]
    assert torch.equal(input.grad, 2 * output)


BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("is_causal", [False, True])
def test_fused_attention(backend, is_causal):
    heads = 4 if backend == SDPBackend.EFFICIENT_ATTENTION else 2
    inputs = [torch.randn(2, 1100, it, 16).half().transpose(1, 2) for it in (4, heads, heads)]

    def attend(*inputs):
        inputs = [it.detach().requires_grad_() for it in inputs]
        output = F.scaled_dot_product_attention(*inputs, is_causal=is_causal, enable_gqa=True)
        return output, torch.autograd.grad(output, inputs, inputs[0].detach())

    with sdpa_kernel(backend):
        found = attend(*(it.cuda() for it in inputs))
    assert found[0].transpose(1, 2).is_contiguous()
    assert_close(found, attend(*(it.float() for it in inputs)), 2e-2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_attention_drops_the_same_weights_in_both_passes(backend):
    query = torch.zeros(1, 1, 64, 64, device="cuda", dtype=torch.half)
    value = torch.eye(64).to(query).view_as(query).requires_grad_()
    with sdpa_kernel(backend):
        weights = F.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    weights.backward(value.detach())
    assert weights.unique().tolist() == [0, 1 / 32]
    assert torch.equal(value.grad, weights.mT)


def test_attention_learns_its_bias():
    def gradient(query, bias):
        query, bias = (it.clone().requires_grad_() for it in (query, bias))
        F.scaled_dot_product_attention(query, query, query, bias).square().sum().backward()
        return bias.grad

    query, bias = torch.randn(2, 2, 16, 8), torch.randn(1, 2, 16, 16)
    assert_close(gradient(query.cuda(), bias.cuda()), gradient(query, bias))


def test_an_encoder_skips_padding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, batch_first=True), 2).eval()
    input, padding = torch.randn(2, 4, 16), torch.arange(4) >= torch.tensor([[4], [2]])
    with torch.no_grad():
        expected = encoder(input, src_key_padding_mask=padding)
        assert_close(encoder.cuda()(input.cuda(), src_key_padding_mask=padding.cuda()), expected)


def test_packed_sequences_in_inference_mode():
    model, input = nn.LSTM(4, 6), nn.utils.rnn.pack_padded_sequence(torch.randn(3, 2, 4), [3, 1])
    with torch.inference_mode():
        expected = model(input)[1]
        assert_close(model.cuda()(input.cuda())[1], expected)


@pytest.mark.parametrize(
    "compute",
    [
        lambda it: torch.fft.irfft2(torch.fft.rfft2(it) * 1j),
        lambda it: torch.linalg.solve(it + 9 * torch.eye(8).to(it), it),
        lambda it: torch.linalg.eigvalsh(it @ it.T),
        lambda it: (it.cfloat() * 1j).conj() @ it.cfloat().mH,
        lambda it: (it[it > 0], it.round().unique(), it.nonzero()),
        lambda it: it.repeat_interleave((it[0] > 0).long(), 0),
        lambda it: (it.long() % 3 * 0.5, 2**it, it.byte().zero_() - 1, it.half()[0, 0] * 0 * 1e5),
        lambda it: torch.cat([it, it], out=it.new_empty(0)),
        lambda it: it[torch.tensor([1, 0]), ::2].T.contiguous().to(torch.double),
    ],
)
def test_operators(compute):
    input = torch.randn(8, 8)
    torch.testing.assert_close(
        compute(input.cuda()), compute(input), check_device=False, rtol=1e-3, atol=1e-3
    )


def test_the_cpu_promotes_as_before_once_it_is_watched():
    torch.ones(1).cuda().to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert (torch.tensor(2**-10, dtype=torch.half) * 2**20).item() == 1024
    assert (torch.tensor([3]) % 2.5).dtype == torch.float
    assert (torch.tensor(1, dtype=torch.uint8) + 255).item() == 0


def test_other_libraries_see_the_same_bytes():
    driver, tensor = ctypes.CDLL("libcuda.so.1"), torch.arange(4, device="cuda").int() * 2
    address, on_host = ctypes.c_uint64(tensor.data_ptr()), (ctypes.c_int * 4)()
    assert driver.cuMemcpyDtoH_v2(on_host, address, ctypes.c_size_t(16)) == 0
    assert list(on_host) == [0, 2, 4, 6]
    assert driver.cuMemsetD32_v2(address, 7, ctypes.c_size_t(2)) == 0
    torch.from_dlpack(tensor.__dlpack__()).add_(1)
    assert tensor.tolist() == [8, 8, 5, 7]


def test_operators_wait_behind_a_host_function():
    gate, tensor = threading.Event(), torch.ones(4).cuda()
    (tensor * 2).add_(1).sum().item()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: gate.wait(60))
    assert ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(None, callback, None) == 0
    result = (tensor * 2).add_(1).sum()
    assert not torch.cuda.current_stream().query()
    gate.set()
    assert result.item() == 12


def test_random_state():
    on_cpu, state = torch.get_rng_state(), torch.cuda.get_rng_state()

    def draw():
        ones = torch.ones(500, device="cuda")
        return torch.cat(
            [torch.randn_like(ones), F.dropout(ones), torch.randperm(50, device="cuda")]
        )

    first, second = draw(), draw()
    assert not torch.equal(first, second)
    assert abs(first[:500].mean()) < 0.2 and abs(first[:500].std() - 1) < 0.2
    assert torch.equal(torch.get_rng_state(), on_cpu)
    torch.cuda.set_rng_state(state)
    assert torch.equal(draw(), first)
    torch.cuda.manual_seed(2)
    assert not torch.equal(draw(), first)
    torch.cuda.manual_seed(1)
    assert torch.equal(draw(), first)


def test_a_generator_of_ones_own():
    state = torch.cuda.get_rng_state()
    generators = [torch.Generator("cuda").manual_seed(seed) for seed in (5, 5, 5 + 2**32)]
    drawn = [torch.poisson(torch.full((99,), 9.0).cuda(), it).tolist() for it in generators]
    assert drawn[0] == drawn[1] != drawn[2]
    assert torch.equal(torch.cuda.get_rng_state(), state)
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        torch.rand(1, device="cuda", generator=torch.Generator())


def test_capture_computes_nothing_and_each_replay_computes():
    graph, count, input = torch.cuda.CUDAGraph(), torch.zeros(2).cuda(), torch.ones(2).cuda()
    with torch.cuda.graph(graph):
        count += 1
        output = (count * input).clone() + 1
        noise = torch.rand(8, device="cuda")
    assert count.tolist() == [0, 0]
    noises = []
    for step, factor in ((1, 5), (2, 7)):
        input.fill_(factor)
        graph.replay()
        assert output.tolist() == [step * factor + 1] * 2
        noises.append(noise.tolist())
    assert noises[0] != noises[1]


def test_a_captured_training_step():
    model, input = MODELS["transformer"]()
    expected = losses(model, input, "cpu", torch.optim.Adam)
    model, input, graph = model.cuda(), input.cuda(), torch.cuda.CUDAGraph()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05, capturable=True)

    def step():
        optimizer.zero_grad()
        loss = (model(input) - 1).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        found = [step().item()]
    with torch.cuda.graph(graph):
        loss = step()
    for _ in range(3):
        graph.replay()
        found.append(loss.item())
    assert_close(found, expected, 1e-2)


def test_wrong_calls_raise():
    tensor = torch.ones(4, device="cuda")
    for wrong in (
        torch.add,
        torch.dot,
        lambda a, b: torch.cat([a, b]),
        lambda a, b: b[0].add_(a[0]),
    ):
        with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
            wrong(tensor, torch.ones(4))
    with pytest.raises(RuntimeError, match="indices should be either on cpu"):
        torch.ones(4)[tensor.long()]
    with pytest.raises(RuntimeError, match="must match the size"):
        tensor + tensor[:3]
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        tensor[1:].add_(tensor[:3])
    assert (tensor + torch.tensor(2)).tolist() == [3] * 4


def test_out_of_memory():
    with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate 400.00 GiB"):
        torch.empty(400 << 30, dtype=torch.uint8, device="cuda")
    assert torch.ones(1, device="cuda").item() == 1


def test_operators_keep_no_tensor_alive():
    gc.collect()
    before = torch.cuda.memory_allocated()
    (torch.ones(1 << 20, device="cuda") * 2).sum().item()
    assert torch.cuda.memory_allocated() == before


def test_torchscript_function_transforms_and_quantization():
    def function(input):
        return (input * 2 + 1).relu().sum()

    input = torch.arange(6.0).view(2, 3).cuda()
    traced = torch.jit.trace(function, input) if hasattr(torch.jit, "trace") else function
    assert [traced(input).item() for _ in range(4)] == [36] * 4
    assert torch.func.vmap(torch.func.grad(function))(input - 3).tolist() == [[0] * 3, [2] * 3]
    assert torch.equal(torch.quantize_per_tensor(input, 0.5, 0, torch.qint8).dequantize(), input)


def test_dynamo_does_not_trace_the_hook():
    def function(input):
        torch._dynamo.graph_break()
        return input.cpu().long().tolist(), (input + 1).sum()

    values, total = torch.compile(function, backend="aot_eager")(torch.ones(2).cuda())
    assert (values, total.item()) == ([1, 1], 4)


def test_a_default_device():
    with torch.device("cuda"):
        assert (torch.arange(3) * 2 + torch.tril_indices(2, 2)[0]).tolist() == [0, 3, 5]


def test_a_graph_keeps_the_value_of_a_pinned_number():
    x, factor = torch.ones(3, device="cuda"), torch.tensor(2.0).pin_memory()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * factor
    factor.fill_(5)
    graph.replay()
    assert y.tolist() == [2, 2, 2]


def test_a_single_index_must_be_on_the_device():
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        torch.ones(3, device="cuda").gather(0, torch.tensor(0))
