"""Compares `cuda` with the CPU on PyTorch's own tables of samples, forward and backward.

    samples.py ANSWERS.json [--shard I/N] [--only NAME...] [--dtype float32] [--shapes]

It runs as it is on a GPU, or under `ctxcheck run --execute`. Each entry's answer is "agrees",
"skipped" if the CPU cannot run it, or the first difference. Inputs are made on the CPU.
"""

import argparse
import copy
import itertools
import json
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES = 12
# They give memory as they find it, so two runs agree only by chance.
UNINITIALIZED = ("empty", "new_empty", "resize_")


def moved(value, device):
    def move(leaf):
        if isinstance(leaf, torch.Tensor):
            with torch.no_grad():
                if leaf.layout != torch.strided:
                    result = leaf.detach().to(device, copy=True)
                else:
                    # This keeps strides, offsets and overlaps, which `to` would not.
                    whole = torch.empty(0, dtype=leaf.dtype).set_(leaf.untyped_storage())
                    result = whole.to(device, copy=True)
                    result = result.as_strided(leaf.shape, leaf.stride(), leaf.storage_offset())
                    result = result.detach()
                    result = result.conj() if leaf.is_conj() else result
            return result.requires_grad_(leaf.requires_grad)
        return device if isinstance(leaf, (str, torch.device)) and str(leaf) == "cpu" else leaf

    return tree_map(move, value)


def tensors(value):
    return [it for it in tree_leaves(value) if isinstance(it, torch.Tensor)]


def with_gradients(outputs, inputs):
    inputs = [it for it in inputs if it.requires_grad]
    ends = [it.to_dense() for it in tensors(outputs) if it.requires_grad]
    if not (inputs and ends):
        return outputs, None
    weights = [torch.linspace(0.5, 1.5, it.numel()).view(it.shape).to(it) for it in ends]
    return outputs, torch.autograd.grad(ends, inputs, weights, allow_unused=True)


def operator_runs(info, dtype):
    if dtype not in info.supported_dtypes("cpu") or info.name.startswith(UNINITIALIZED):
        return
    wants_grad = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    for sample in itertools.islice(info.sample_inputs("cpu", dtype, wants_grad), SAMPLES):
        if sample.kwargs.get("dropout_p"):
            continue

        def run(device, sample=sample):
            args, kwargs = moved(((sample.input, *sample.args), sample.kwargs), device)
            outputs = sample.output_process_fn_grad(info.op(*args, **kwargs))
            return with_gradients(outputs, tensors((args, kwargs)))

        yield run


def module_runs(info, dtype):
    for training in (False, True):
        inputs = info.module_inputs_func(info, "cpu", dtype, True, training)
        for sample in inputs[:SAMPLES]:
            made, given = sample.constructor_input, sample.forward_input
            module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
            if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
                module(*given.args, **given.kwargs)

            def run(device, module=module, given=given):
                own = copy.deepcopy(module).to(device)
                args, kwargs = moved((given.args, given.kwargs), device)
                outputs = own(*args, **kwargs)
                if isinstance(own, torch.nn.RNNBase) and not own.training:
                    # cuDNN keeps nothing for a backward pass then.
                    return outputs
                return with_gradients(outputs, [*tensors((args, kwargs)), *own.parameters()])

            yield run


def optimizer_runs(info, dtype):
    forms = [it for it in info.supported_impls if it != "fused" or "cuda" in info.supports_fused_on]
    forms = [{}] + [{it: True} for it in forms]
    for sample, form in itertools.product(info.optim_inputs_func("cpu", dtype), forms):

        def run(device, settings={**sample.kwargs, **form}):  # noqa: B006
            start = torch.linspace(-1, 2, 12, dtype=dtype).view(3, 4)
            weights = [it.to(device, copy=True).requires_grad_() for it in (start, start * 2)]
            optimizer = info.optim_cls(weights, **copy.deepcopy(settings))

            def closure():
                optimizer.zero_grad()
                loss = sum(((it - 0.5) ** 4).sum() for it in weights) / 100
                loss.backward()
                for it in weights if info.only_supports_sparse_grads else ():
                    it.grad = it.grad.to_sparse()
                return loss

            for _ in range(3):
                optimizer.step(closure)
            return weights

        yield run


def form(value):
    return [(it.shape, it.dtype) for it in tensors(value)]


def answer(runs, compare):
    verdict = "skipped"
    for run in runs:
        try:
            torch.manual_seed(0)
            expected = run("cpu")
        except Exception:  # noqa: BLE001, S112
            continue
        try:
            torch.manual_seed(0)
            compare(run("cuda"), expected)
        except Exception as error:  # noqa: BLE001
            return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        verdict = "agrees"
    return verdict


def entries():
    for info in op_db:
        yield f"op {info.full_name}", operator_runs, info
    for info in module_db:
        yield f"module {info.name}", module_runs, info
    for info in optim_db:
        yield f"optimizer {info.name}", optimizer_runs, info


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("answers")
    parser.add_argument("--shard", default="0/1")
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--shapes", action="store_true", help="compare no values")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch._C._set_cudnn_allow_tf32(False)
    dtype = getattr(torch, options.dtype)
    error = 2e-2 if dtype.itemsize == 2 else 1e-3

    def compare(found, expected):
        if options.shapes:
            assert form(found) == form(expected), f"{form(found)} are not {form(expected)}"
        else:
            tolerance = {"rtol": error, "atol": error, "equal_nan": True}
            torch.testing.assert_close(found, expected, check_device=False, **tolerance)

    first, step = map(int, options.shard.split("/"))
    answers = {}
    for name, runs, info in list(entries())[first::step]:
        if not options.only or name.partition(" ")[2] in options.only:
            torch.manual_seed(0)
            answers[name] = answer(runs(info, dtype), compare)
    with open(options.answers, "w") as file:
        json.dump(answers, file, indent=0)


if __name__ == "__main__":
    main()
