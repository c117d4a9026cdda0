"""A process group that stands in for NCCL's, and keeps its order of streams."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import mock
from ..mock import Readiness
from . import deferred, memory
from .collectives import Peers
from .dispatcher import Patch, replace
from .streams import Access, CurrentStream

# NCCL keeps a collective's tensors until it is waited for or has finished. This many collectives
# later, ours counts as finished.
_MOST_UNFINISHED = 64

_real = dist.distributed_c10d


class Unfinished:
    def __init__(self, work: Any, end: torch.cuda.Event, tensors: list[Tensor]) -> None:
        # While this object lives, pybind11 hands the program the very same one.
        self.work, self.end, self.tensors = work, end, tensors
        self.device = tensors[0].get_device()


_unfinished: collections.OrderedDict[int, Unfinished] = collections.OrderedDict()


class ProcessGroupNCCL(dist.ProcessGroupGloo):  # type: ignore[misc]
    # PyTorch holds only the C++ half of each.
    alive: list["ProcessGroupNCCL"] = []  # noqa: RUF012
    Options = _real.ProcessGroupNCCL.Options
    NCCLConfig = _real.ProcessGroupNCCL.NCCLConfig
    supports_splitting = False

    def __init__(self, store: Any, rank: int, size: int, options: Any = None, *_: Any) -> None:
        self._options = options or self.Options()
        super().__init__(store, rank, size, timeout=self._options._timeout)
        mock.remark("stood in", "gloo for NCCL, with NCCL's order of streams")
        self.peers = Peers(self)
        self.uid = len(self.alive)
        self._streams: dict[Any, torch.cuda.Stream] = {}
        self._latest: torch.cuda.Event | None = None
        self._coalesced: list[Any] | None = None
        self.alive.append(self)

    @property
    def options(self) -> Any:
        return self._options

    def name(self) -> str:
        return "nccl"

    def _group_start(self) -> None:
        pass

    _group_end = _group_start

    def queue(
        self,
        name: str,
        accesses: list[Access],
        compute: Callable[..., None],
        operands: tuple[Any, ...],
        is_async: bool,
        channel: Any = None,
    ) -> Any:
        """Gives its work. A send or a receive has a `channel`, and waits for no collective."""
        tensors = [tensor for _, tensor, _ in accesses]
        device = tensors[0].device
        stream = current = torch.cuda.current_stream(device)
        if is_async:
            if (device, channel) not in self._streams:
                # As NCCL's does, it comes from PyTorch's pool.
                self._streams[device, channel] = torch.cuda.Stream(device)
            stream = self._streams[device, channel]
            stream.wait_stream(current)
        # As for operators, integers are always computed. Pickled objects travel as such.
        has_values = mock.EXECUTES or not tensors[0].is_floating_point()
        with torch.cuda.stream(stream), CurrentStream(device.index) as queue:
            is_captured = queue.readiness == Readiness.CAPTURED
            takes_turn = channel is None and not is_captured
            if takes_turn and self._latest is not None:
                # A communicator runs one collective at a time, whatever their streams.
                stream.wait_event(self._latest)
                queue.look()
            if has_values and (channel or queue.readiness != Readiness.NOW):
                deferred.launch(queue, name, accesses, compute, *operands)
            else:
                if has_values:
                    compute(*replace(operands, memory.view))
                queue.launch(name, accesses)
            end = stream.record_event()
            # Waiting for it makes the current stream wait for this one, as with NCCL's work.
            future = torch.futures.Future(devices=[device])
            future.set_result(
                [tensor for usage, tensor, _ in accesses if usage == "write"] or tensors
            )
        if takes_turn:
            self._latest = end
        work = torch._C._distributed_c10d._create_work_from_future(future)
        if is_async and not is_captured:
            _keep(Unfinished(work, end, tensors))
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def synchronize(self, device: torch.device) -> None:
        if self._latest is not None:
            self._latest.synchronize()
        torch.cuda.current_stream(device).synchronize()


def _keep(unfinished: Unfinished) -> None:
    _unfinished[id(unfinished.work)] = unfinished
    if len(_unfinished) > _MOST_UNFINISHED:
        _, oldest = _unfinished.popitem(last=False)
        if oldest.tensors and not oldest.end.query():
            _unfinished[id(oldest.work)] = oldest


def stand_in_of(group: Any) -> ProcessGroupNCCL | None:
    backend = group._get_backend(torch.device("cuda"))
    backend = getattr(backend, "wrapped_pg", backend)
    return backend if isinstance(backend, ProcessGroupNCCL) else None


def _work_patches() -> list[Patch]:
    wait, is_completed = dist.Work.wait, dist.Work.is_completed

    def wait_on_the_stream(work: Any, *timeout: Any, **named_timeout: Any) -> Any:
        ours = _unfinished.get(id(work))
        if ours is None:
            return wait(work, *timeout, **named_timeout)
        torch.cuda.current_stream(ours.device).wait_event(ours.end)
        ours.tensors = []
        with CurrentStream(ours.device) as stream:
            stream.finish()
        deferred.raise_any_failure()
        # With a timeout, NCCL blocks the host too.
        if any((*timeout, *named_timeout.values())):
            ours.end.synchronize()
        return True

    def has_ended(work: Any) -> Any:
        ours = _unfinished.get(id(work))
        return is_completed(work) if ours is None else ours.end.query()

    return [(dist.Work, "wait", wait_on_the_stream), (dist.Work, "is_completed", has_ended)]


class _AllOf(dist.Work):  # type: ignore[misc]
    def __init__(self, works: list[Any]) -> None:
        super().__init__()
        self.works = works

    def wait(self, *timeout: Any, **named_timeout: Any) -> bool:
        each = [it.wait(*timeout, **named_timeout) for it in self.works]
        return all(each)

    def is_completed(self) -> bool:
        return all(it.is_completed() for it in self.works)


def _coalescing_patches() -> list[Patch]:
    start, end = dist.ProcessGroup._start_coalescing, dist.ProcessGroup._end_coalescing

    def start_collecting(group: Any, device: torch.device) -> None:
        if device.type != "cuda" or (ours := stand_in_of(group)) is None:
            return start(group, device)  # type: ignore[no-any-return]
        ours._coalesced = []

    def end_collecting(group: Any, device: torch.device) -> Any:
        if device.type != "cuda" or (ours := stand_in_of(group)) is None:
            return end(group, device)
        works, ours._coalesced = ours._coalesced or [], None
        return _AllOf(works)

    return [
        (dist.ProcessGroup, "_start_coalescing", start_collecting),
        (dist.ProcessGroup, "_end_coalescing", end_collecting),
    ]


def _splitting_patches() -> list[Patch]:
    split_group = _real.split_group

    @functools.wraps(split_group)
    def by_new_group(
        parent_pg: Any = None, split_ranks: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        parent = parent_pg or dist.group.WORLD
        if stand_in_of(parent) is None:
            return split_group(parent_pg, split_ranks, *args, **kwargs)
        own = next((it for it in split_ranks if parent.rank() in it), None)
        if own is None:
            return None
        ranks = [dist.get_global_rank(parent, it) for it in own]
        return dist.new_group(ranks, *args[:1], use_local_synchronization=True)

    return [(it, "split_group", by_new_group) for it in (_real, dist, dist.device_mesh)]


def patches() -> list[Patch]:
    names = "ProcessGroupNCCL", "ProcessGroupNCCL2", "ProcessGroupNCCLLazy"
    classes = [
        (it, name, ProcessGroupNCCL) for it in (_real, dist) for name in names if hasattr(it, name)
    ]
    return classes + _work_patches() + _coalescing_patches() + _splitting_patches()
