"""One call of an operator on a device: what it accesses, and where its results come from."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import mock
from ..mock import Readiness
from . import accesses, deferred, dispatcher, generators, host, kernels, memory, shapes, waits
from .dispatcher import Arguments, Keywords, replace, tensors_in
from .streams import Access, CurrentStream, computing, describe

# Without --execute, integers are still computed in operators with at most this many elements.
_SMALL = 1 << 16
_NOT_COMPUTED = "PyTorch's operators were checked, but their values not computed; add --execute"

# Each result that is new on the device, beside its stand-in.
Fresh = list[tuple[Tensor, Tensor]]


class Operator:
    def __init__(self, name: str) -> None:
        self.overload = name
        self.packet = name.partition(".")[0]
        self.name = "aten::" + self.packet
        self.tensor_positions = dispatcher.tensor_positions(name)
        self.usage = accesses.Usage(self.packet, dispatcher.schema(name).arguments)
        self.kernel = kernels.for_cpu(name)
        self.is_random = "generator" in self.usage.parameters or name in kernels.RANDOM
        self.is_foreach = name.startswith("_foreach_")

    def run(self, args: Arguments, kwargs: Keywords) -> Any:
        args = dispatcher.with_wrapped_numbers(args, self.tensor_positions)
        call = Call(self, args, kwargs)
        device = call.device()
        if device is None:
            # PyTorch too goes through such lists one tensor at a time.
            return dispatcher.generic(self.overload, *args, **kwargs)
        with CurrentStream(device) as stream:
            try:
                return call.run(stream)
            except mock.UnsupportedError as error:
                error.reported()
                raise


class Call:
    __slots__ = ("args", "kwargs", "named", "on_device", "operator", "tensors", "written")

    def __init__(self, operator: Operator, args: Arguments, kwargs: Keywords) -> None:
        self.operator, self.args, self.kwargs = operator, args, kwargs
        usage = operator.usage
        self.named = usage.by_name(args, kwargs)
        self.tensors = usage.tensors(self.named)
        self.on_device = [it for it in self.tensors if it[1].is_cuda]
        written = usage.written(self.named)
        self.written = [it for name, it in self.tensors if name in written] if written else []

    def device(self) -> int | None:
        """The one device of its tensors. None for a foreach operator that has several."""
        if not self.on_device:
            index = self.named["device"].index
            return int(torch.cuda.current_device() if index is None else index)
        first = self.on_device[0][1]
        device: int = first.get_device()
        for name, tensor in self.tensors:
            if tensor is first or tensor.get_device() == device:
                continue
            is_written = _is_in(tensor, self.written)
            if tensor.is_cpu and not is_written and self.operator.usage.takes_cpu(name, tensor):
                continue
            if self.operator.is_foreach:
                return None
            devices = first.device, tensor.device
            raise accesses.device_mismatch(self.operator.packet, self.named, *devices)
        return device

    def run(self, stream: CurrentStream) -> Any:
        if not mock.EXECUTES:
            mock.remark("values", _NOT_COMPUTED)
        if len(self.on_device) < len(self.tensors):
            self.take_values_from_cpu()
        wait = waits.of(self.operator.packet, self.named)
        if wait == waits.NEEDS_VALUES and stream.readiness == Readiness.CAPTURED:
            # This fails, and invalidates the capture.
            stream.synchronize()
        elif wait == waits.NEEDS_VALUES:
            stream.finish()
        deferred.raise_any_failure()
        if not mock.EXECUTES:
            results = self.without_values(stream)
        elif stream.readiness == Readiness.NOW:
            results = self.now(stream)
        else:
            results = self.later(stream)
        if wait and stream.readiness != Readiness.CAPTURED:
            stream.synchronize()
        return results

    def take_values_from_cpu(self) -> None:
        """The host reads a single number during the call, and the launch takes it along."""
        pinned = [it for _, it in self.tensors if it.dim() == 0 and host.is_shared(it)]
        if pinned:
            reads: list[Access] = [("read", it, None) for it in pinned]
            mock.functions.run_on_host(describe(self.operator.name, reads))
            values = {id(it): it.clone() for it in pinned}
            self.args = tuple(_swapped(self.args, values))
            self.kwargs = dict(zip(self.kwargs, _swapped(self.kwargs.values(), values)))

    def accesses(self, fresh: Fresh, has_values: bool, clears: bool = False) -> list[Access]:
        found = self.operator.usage.accesses(self.named, self.on_device, has_values, clears)
        for tensor, _ in fresh:
            found.append(("clear" if clears else "write", tensor, None))
        return found

    def seed(self, device: int) -> Callable[[], int] | None:
        if not self.operator.is_random or self.named.get("dropout_p") == 0:
            return None
        return functools.partial(generators.next_seed, self.named.get("generator"), device)

    def on_cpu(self, args: Sequence[Any], kwargs: Keywords, seed: int | None) -> Any:
        if "device" in kwargs:
            kwargs = {**kwargs, "device": memory.CPU}
        if seed is not None:
            # The generator is positional in some schemas, and always the last that is.
            if "generator" in self.operator.usage.parameters:
                args = args[: self.operator.usage.parameters.index("generator")]
            kwargs = {**kwargs, "generator": generators.on_cpu(seed)}
        return self.operator.kernel(*args, **kwargs)

    def apply(self, stand_ins: dict[int, Tensor], seed: int | None) -> shapes.Outcome:
        """Runs the kernel with a stand-in for each tensor of the device, by that tensor's `id`."""
        args, kwargs = _swapped(self.args, stand_ins), self.kwargs
        if kwargs:
            kwargs = dict(zip(kwargs, _swapped(kwargs.values(), stand_ins)))
        results = self.on_cpu(args, kwargs, seed)
        return results, self.written and _swapped(self.written, stand_ins)

    def adopt(self, outcome: shapes.Outcome, device: int) -> tuple[Any, Fresh]:
        """The results on the device."""
        results, written = outcome
        originals, fresh = {}, []
        for tensor, stand_in in zip(self.written, written):
            originals[id(stand_in)] = tensor
            if tensor.shape != stand_in.shape:
                dense = torch.empty_like(stand_in, device="meta")
                tensor.resize_(dense.shape).as_strided_(dense.shape, dense.stride())

        def on_device(result: Tensor) -> Tensor:
            if id(result) in originals:
                return originals[id(result)]
            if not memory.is_plain(result):
                return result.to(device)
            fresh.append((_empty_like(result, device), result))
            return fresh[-1][0]

        return replace(results, on_device), fresh

    def now(self, stream: CurrentStream) -> Any:
        seed = draw() if (draw := self.seed(stream.device)) else None
        with computing:
            views, places = {}, {}
            for tensor in self.written:
                views[id(tensor)] = memory.view(tensor)
            for _, tensor in self.on_device:
                if (key := id(tensor)) not in views:
                    place = places[key] = memory.place(tensor)
                    views[key] = place.shared_view()
            # A view cannot grow, so an output that must is computed aside.
            aside = self.written and [it for it in self.written if it.numel() == 0]
            try:
                outcome = self.apply(_with_copies(views, aside) if aside else views, seed)
            except RuntimeError as error:
                if "not resizable" not in str(error):
                    raise
                aside = self.written
                # The failed attempt has left its views with their new shapes.
                views.update({id(it): memory.view(it) for it in aside})
                outcome = self.apply(_with_copies(views, aside), seed)
            results, fresh = self.adopt(outcome, stream.device)
            for tensor, value in fresh:
                place = places[id(tensor)] = memory.place(tensor)
                place.shared_view().copy_(value)
            for tensor, value in zip(self.written, outcome[1]) if aside else ():
                if _is_in(tensor, aside):
                    memory.view(tensor).copy_(value)
            stream.launch(self.operator.name, self.accesses(fresh, mock.EXECUTES), places)
        return results

    def without_values(self, stream: CurrentStream) -> Any:
        outcome = shapes.on_meta(self.operator.overload, self.named, self.tensors, self.dry_run)
        if stream.readiness == Readiness.NOW:
            if outcome is None:
                return self.now(stream)
            # Sizes, indices and masks steer a program, and DDP's start cannot do without them.
            if _is_small_integer(self.tensors[0][1]) and all(
                map(_is_small_integer, tensors_in((*self.named.values(), outcome)))
            ):
                try:
                    return self.now(stream)
                except (IndexError, RuntimeError):
                    # They may have come from values that were not computed.
                    pass
        results, fresh = self.adopt(outcome or self.dry_run(shapes.zeros), stream.device)
        stream.launch(self.operator.name, self.accesses(fresh, False, True))
        return results

    def dry_run(self, stand_in: Callable[[Tensor], Tensor]) -> shapes.Outcome:
        stand_ins = {id(it): stand_in(it) for _, it in self.on_device}
        return self.apply(stand_ins, 0 if self.seed(0) else None)

    def later(self, stream: CurrentStream) -> Any:
        try:
            # Meta kernels describe CUDA's, whose extra results can differ from the CPU's.
            outcome = self.dry_run(shapes.zeros)
        except (IndexError, RuntimeError):
            outcome = self.dry_run(shapes.meta)
        results, fresh = self.adopt(outcome, stream.device)
        draw, device = self.seed(stream.device), stream.device
        if draw and stream.readiness == Readiness.LATER:
            draw = functools.partial(int, draw())
        # It must hold no tensor, or their memory would not be reused as it is on a GPU.
        tensorless = Call(self.operator, (), {})

        def compute(args: Arguments, kwargs: Keywords, outputs: Any) -> None:
            with computing, CurrentDevice(device):
                values = tensorless.on_cpu(args, kwargs, draw() if draw else None)
                for output, value in zip(tensors_in(outputs), tensors_in(values)):
                    if output.data_ptr() != value.data_ptr():
                        output.copy_(value)

        found = self.accesses(fresh, False)
        deferred.launch(stream, self.operator.name, found, compute, self.args, self.kwargs, results)
        return results


CurrentDevice = torch.cuda._DeviceGuard


def _is_in(tensor: Tensor, tensors: list[Tensor]) -> bool:
    return any(tensor is it for it in tensors)


def _empty_like(tensor: Tensor, device: int) -> Tensor:
    # For a meta tensor, `empty_like` is written in Python.
    if tensor.is_contiguous():
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    return torch.empty_like(tensor, device=device)


def _swapped(values: Iterable[Any], by_id: dict[int, Tensor]) -> list[Any]:
    return [_swapped(it, by_id) if type(it) is list else by_id.get(id(it), it) for it in values]


def _with_copies(views: dict[int, Tensor], copied: list[Tensor]) -> dict[int, Tensor]:
    return views | {id(it): views[id(it)].clone() for it in copied}


def _is_small_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel() <= _SMALL
