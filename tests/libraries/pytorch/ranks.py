"""torch.distributed over "nccl", with a process for each of up to three devices.

ranks.py [no-wait]
"""

import copy
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

HAS_VALUES = "CTXCHECK_MOCK_DEVICES" not in os.environ or "CTXCHECK_MOCK_EXECUTE" in os.environ


def expect(found, expected):
    if HAS_VALUES:
        expected = torch.as_tensor(expected)
        torch.testing.assert_close(
            found, expected, check_device=False, check_dtype=False, rtol=1e-4, atol=1e-4
        )


def collectives(rank, size):
    def own(count=1):
        return torch.full((count,), rank + 1.0, device="cuda")

    all = [it + 1 for it in range(size)]
    reductions = {"SUM": sum(all), "AVG": sum(all) / size, "MAX": size, "MIN": 1}
    for name, expected in reductions.items():
        dist.all_reduce(tensor := own(), getattr(dist.ReduceOp, name))
        expect(tensor, [expected])
    if hasattr(dist.ReduceOp, "unbox"):
        dist.all_reduce(tensor := own(), dist._make_nccl_premul_sum(2.0))
        expect(tensor, [2 * sum(all)])
    dist.broadcast(tensor := own(), size - 1)
    expect(tensor, [size])
    dist.reduce(tensor := own(), 0)
    expect(tensor, [rank + 1 if rank else sum(all)])
    dist.all_gather_into_tensor(tensor := own(size), tensor[rank : rank + 1])
    expect(tensor, all)
    dist.all_gather(parts := [own() for _ in all], own())
    expect(torch.cat(parts), all)
    dist.reduce_scatter_tensor(tensor := own(), own(size).cumsum(0))
    expect(tensor, [sum(all) * (rank + 1)])
    dist.reduce_scatter(tensor := own(), [own() * it for it in all])
    expect(tensor, [sum(all) * (rank + 1)])
    dist.all_to_all_single(tensor := own(sum(all)), own(size * (rank + 1)), all, [rank + 1] * size)
    expect(tensor, [it for it in all for _ in range(it)])
    dist.gather(own(), parts := None if rank else [own() for _ in all])
    dist.scatter(tensor := own() * 0, parts)
    expect(tensor, [rank + 1])
    dist.all_gather_object(objects := [None] * size, {"rank": rank})
    assert objects == [{"rank": it} for it in range(size)]
    dist.broadcast_object_list(objects := [rank, "text" * (rank + 1)])
    assert objects == [0, "text"]

    ring = [(dist.irecv, tensor := own(), rank - 1), (dist.isend, own(), rank + 1)]
    for work in dist.batch_isend_irecv([dist.P2POp(*it, peer % size) for *it, peer in ring]):
        work.wait()
    expect(tensor + 0, [all[rank - 1]])

    work = dist.all_reduce(tensor := own(), async_op=True)
    while not work.is_completed():
        pass
    expect(tensor + 0, [sum(all)])
    future = dist.all_reduce(own(), async_op=True).get_future()
    expect(future.then(lambda it: it.value()[0] * 2).wait() + 0, [2 * sum(all)])
    with dist._coalescing_manager(device=tensor.device, async_ops=True) as manager:
        for tensor in (tensors := [own(), own()]):
            dist.all_reduce(tensor)
    manager.wait()
    expect(torch.cat(tensors), [sum(all)] * 2)
    dist.barrier()


def training(rank, size):
    torch.manual_seed(0)
    inputs, linear = torch.randn(size, 4, 6), nn.Sequential(nn.Linear(6, 9), nn.Linear(9, 3))
    normal = nn.Sequential(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Linear(9, 3))

    def trained(model, input):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (model(input) - 1).square().mean().backward()
            optimizer.step()
        return next(model.parameters()).detach()

    synchronized = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(normal).cuda())
    found = trained(nn.parallel.DistributedDataParallel(synchronized), inputs[rank].cuda())
    expect(found, trained(normal, inputs.flatten(0, 1)))

    sharded = copy.deepcopy(linear).cuda()
    mesh = init_device_mesh("cuda", (1, size), mesh_dim_names=("replicas", "shards"))
    for module in (*sharded, sharded):
        fully_shard(module, mesh=mesh["shards"])
    found = trained(sharded, inputs[rank].cuda()).full_tensor()
    expect(found, trained(linear, inputs.flatten(0, 1)))


def main(rank, size, file, waits):
    torch.cuda.set_device(rank)
    device = torch.device("cuda", rank)
    dist.init_process_group("nccl", f"file://{file}", world_size=size, rank=rank, device_id=device)
    assert dist.get_backend() == "nccl"
    tensor = torch.ones(8, device="cuda")
    work = dist.all_reduce(tensor, async_op=True)  # first
    if waits:
        work.wait()
    expect(tensor * 2, [2 * size] * 8)  # second
    if waits:
        collectives(rank, size)
        training(rank, size)
    dist.destroy_process_group()


if __name__ == "__main__":
    size = min(3, torch.cuda.device_count())
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (size, f"{folder}/store", len(sys.argv) == 1), size)
