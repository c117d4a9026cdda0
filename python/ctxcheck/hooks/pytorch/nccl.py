"""Stands in for NCCL, whose static runtime cannot start, in torch.distributed and DataParallel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import mock
from . import dispatcher, process_group
from .collectives import Peers, Reduce, reduction
from .dispatcher import Arguments, Keywords, Patch, tensors_in
from .streams import Access

# Each takes the peers, the operator's tensors, and all its arguments by name.
Compute = Callable[..., None]


def _reduce(named: Keywords) -> Reduce:
    name = dist.ReduceOp.RedOpType(named["reduce_op"].op()).name
    if name != "PREMUL_SUM":
        return reduction(name)
    if not hasattr(dist.ReduceOp, "unbox"):
        cause = "ctxcheck cannot read the factor of PREMUL_SUM in this PyTorch"
        raise mock.UnsupportedError(cause).reported()
    factor = dist.ReduceOp.unbox(named["reduce_op"]).factor
    return reduction(name, factor.item() if isinstance(factor, Tensor) else factor)


def _all_reduce(peers: Peers, tensors: list[Tensor], named: Keywords) -> None:
    for tensor in tensors:
        peers.all_reduce(tensor, named["reduce"])


def _all_gather_flat(peers: Peers, outputs: Any, inputs: Any, _: Keywords) -> None:
    for output, input in zip(tensors_in(outputs), tensors_in(inputs)):
        peers.all_gather(peers.parts(output), input)


def _reduce_scatter_flat(peers: Peers, outputs: Any, inputs: Any, named: Keywords) -> None:
    for output, input in zip(tensors_in(outputs), tensors_in(inputs)):
        peers.reduce_scatter(output, peers.parts(input), named["reduce"])


def _all_to_all_flat(peers: Peers, output: Tensor, input: Tensor, named: Keywords) -> None:
    outputs = peers.parts(output, named["output_split_sizes"])
    peers.all_to_all(outputs, peers.parts(input, named["input_split_sizes"]))


def _gather_flat(peers: Peers, output: Tensor, input: Tensor, named: Keywords) -> None:
    root = named["root_rank"]
    peers.gather(peers.parts(output) if peers.rank == root else [], input, root)


_COMPUTE: dict[str, Compute] = {
    "allreduce_": _all_reduce,
    "allreduce_coalesced_": _all_reduce,
    "allgather_": lambda p, out, input, _: p.all_gather(out[0], input[0]),
    "_allgather_base_": _all_gather_flat,
    "allgather_into_tensor_coalesced_": _all_gather_flat,
    "reduce_scatter_": lambda p, out, input, n: p.reduce_scatter(out[0], input[0], n["reduce"]),
    "_reduce_scatter_base_": _reduce_scatter_flat,
    "reduce_scatter_tensor_coalesced_": _reduce_scatter_flat,
    "alltoall_": lambda p, out, input, _: p.all_to_all(out, input),
    "alltoall_base_": _all_to_all_flat,
    "broadcast_": lambda p, tensors, n: p.broadcast(tensors[0], n["root_rank"]),
    "reduce_": lambda p, tensors, n: p.reduce(tensors[0], n["reduce"], n["root_rank"]),
    "gather_": lambda p, out, input, n: p.gather(tensors_in(out), input[0], n["root_rank"]),
    "gather_into_tensor_": _gather_flat,
    "scatter_": lambda p, out, input, n: p.scatter(out[0], tensors_in(input), n["root_rank"]),
    "send": lambda p, tensors, n: p.send(tensors[0], n["dst"]),
    "recv_": lambda p, tensors, n: p.receive(tensors[0], n["src"]),
    "barrier": lambda p, tensor, _: p.gloo.barrier().wait(),
}


def _accesses(name: str, operands: Arguments, is_root: bool) -> list[Access]:
    only_reads = name == "send" or name == ("broadcast_" if is_root else "reduce_")
    usages = ["read" if only_reads else "write", "read"]
    return [(usage, it, None) for usage, all in zip(usages, operands) for it in tensors_in(all)]


def _kernel(name: str) -> dispatcher.Kernel:
    native = torch.library.get_kernel("c10d::" + name, "CUDA")
    schema = dispatcher.schema(name, "c10d")
    parameters = [it.name for it in schema.arguments]
    count = parameters.index("process_group")

    def run(args: Arguments, kwargs: Keywords) -> Any:
        group = process_group.stand_in_of(dist.ProcessGroup.unbox(args[count]))
        if group is None:
            return native.call_boxed(
                torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA), *args, **kwargs
            )
        if name not in _COMPUTE or not all(it.layout == torch.strided for it in tensors_in(args)):
            raise mock.UnsupportedError(f"ctxcheck cannot execute this c10d::{name}").reported()
        # What is deferred must hold no tensor.
        named = dict(zip(parameters[count + 1 :], args[count + 1 :]), **kwargs)
        if "reduce_op" in named:
            named["reduce"] = _reduce(named)
        peer = named.get("dst", named.get("src"))
        work = group.queue(
            "c10d::" + name,
            _accesses(name, args[:count], named.get("root_rank") == group.peers.rank),
            lambda *operands: _COMPUTE[name](group.peers, *operands, named),
            args[:count],
            named.get("async_op", True),
            None if peer is None else (name, peer),
        )
        if name == "barrier":
            group.synchronize(args[0].device)
        return work.boxed() if len(schema.returns) == 1 else (args[0], work.boxed())

    return run


def kernels() -> dict[str, dispatcher.Kernel]:
    names = dispatcher.operators_with("CUDA", "c10d")
    return {it: _kernel(it) for it in names if "ProcessGroup" in str(dispatcher.schema(it, "c10d"))}


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    mock.remark("stood in", "copies for NCCL, between the devices of one process")
    with torch.no_grad():
        return [tensor if it == tensor.get_device() else tensor.to(it) for it in devices]


def _broadcast_out(tensor: Tensor, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    with torch.no_grad():
        return [it.copy_(_broadcast(tensor, [it.get_device()])[0]) for it in outputs]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], _buffer_size: int
) -> list[list[Tensor]]:
    return [[_broadcast(it, [device])[0] for it in tensors] for device in devices]


def patches() -> list[Patch]:
    return [
        *process_group.patches(),
        (torch._C, "_broadcast", _broadcast),
        (torch._C, "_broadcast_out", _broadcast_out),
        (torch._C, "_broadcast_coalesced", _broadcast_coalesced),
        # Gradients are then summed with copies.
        (torch.cuda.nccl, "is_available", lambda tensors: False),
    ]
