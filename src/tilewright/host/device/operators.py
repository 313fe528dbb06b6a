"""Runs a PyTorch operator on the CPU, and puts its results where a GPU would have put them."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._device import _device_constructors

from tilewright.compat import modes
from tilewright.compat.tensors import storage_of, tensors_in, version
from tilewright.host.device import (
    autocast,
    cuda_only,
    garbage,
    names,
    overrides,
    peers,
    places,
    precision,
    refusals,
    rng,
    written,
)
from tilewright.host.device.cuda_only.variants import VARIANTS, WIDER
from tilewright.host.device.memory import DEVICE, PINNED, adopt, device_index, device_of
from tilewright.host.device.places import CPU, default_place, named_index

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Call = Callable[[Args, Kwargs], Any]
Place = Callable[[object], None]

MISSING_DTYPE = re.compile("not implemented for|Unsupported dtype")
_ASSIGNMENTS = ("__setitem__", "copy_", "index_put_")


@dataclass(frozen=True, slots=True, kw_only=True)
class Operator:
    """The handler of one torch function, method or `torch.ops` entry, with what is known of it."""

    func: Callable[..., Any]
    name: str
    is_factory: bool
    is_random: bool
    in_place: bool
    takes_host_tensors: bool

    @classmethod
    def of(cls, func: Callable[..., Any], factory: bool = True) -> "Operator":
        name = getattr(func, "__name__", "").partition(".")[0]
        return cls(
            func=func,
            name=name,
            is_factory=factory and func in _device_constructors(),
            is_random=name.strip("_") in names.RANDOM,
            in_place=name in names.IN_PLACE_OPERATORS or (name[-1:] == "_" and name[-2:] != "__"),
            takes_host_tensors=name in names.TAKES_HOST_TENSORS or name.startswith("_foreach"),
        )

    def __call__(self, args: Args, kwargs: Kwargs) -> Any:
        operands = tensors_in((*args, *kwargs.values()) if kwargs else args)
        on_cpu, tracked = [], []
        device, is_spread = None, False
        for tensor in operands:
            if (allocation := DEVICE.allocations.get(id(storage_of(tensor)))) is None:
                on_cpu.append(tensor)
                continue
            if device is None:
                device = allocation.device
            elif device != allocation.device:
                is_spread = True
            if allocation.written.flags is not None:
                tracked.append(tensor)

        place = kwargs.get("device")
        if place is None and self.is_factory and kwargs.get("out") is None:
            place = default_place()
            if place is None and not (args and self.name == "tensor" and torch.is_tensor(args[0])):
                device = None  # A size or a fill value on the device does not count.
        if place is not None:
            device = named_index(place)
            kwargs = {**kwargs, "device": place if device is None else CPU}
        elif device is not None and on_cpu and not self._place_mixed(args, on_cpu, device):
            device = None

        if device is not None:
            put: Place = adopt
            if is_spread and place is None:
                put = self._place_spread(args, operands, device)
            if device == places.current_device():
                return self._followed(self.compute, put, args, kwargs, tracked)
            with places.selected(device):  # PyTorch's operators do this too.
                return self._followed(self.compute, put, args, kwargs, tracked)
        if written.HOST_COPIES.allocations and (copies := written.with_gaps(on_cpu)):
            return self._followed(self._on_host, written.keep_on_host, args, kwargs, copies)
        return self._on_host(args, kwargs)

    def _followed(
        self, call: Call, place: Place, args: Args, kwargs: Kwargs, tracked: list[torch.Tensor]
    ) -> Any:
        """Make the call and `place` its result, keeping shadow memory up to date."""
        versions = [version(tensor) for tensor in tracked]
        experiment = self._experiment(call, args, kwargs, tracked) if tracked else None
        sources = garbage.computed_from(tracked) if tracked else ()
        result = call(args, kwargs)
        place(result)
        if self.name in names.EMPTY and kwargs.get("out") is None:
            written.start_unwritten(result)
        elif tracked:
            self._follow_writes(args, kwargs, result, tracked, versions)
        if experiment is not None:
            experiment.conclude(result, self._targets(args, kwargs))
        if sources:
            garbage.note_dropped(sources, tensors_in((result, self._targets(args, kwargs))))
        return result

    def _place_mixed(self, args: Args, on_cpu: list[torch.Tensor], device: int) -> bool:
        """Whether a call with CPU and CUDA operands runs on the device. Raise where a GPU would."""
        if modes.in_builtin_backward():
            return True  # A dispatch mode hands us the engine's own tensors, which have no place.
        first_is_on_cpu = bool(args) and args[0] is on_cpu[0]
        if self.name in names.INDEXES and first_is_on_cpu:
            if any(index.dim() and DEVICE.find(index) for index in tensors_in(args[1:2])):
                raise _misplaced_indices(CPU)
            return False
        if self.takes_host_tensors:
            return not first_is_on_cpu
        if any(tensor.is_meta for tensor in on_cpu):
            return False
        if (self.in_place and first_is_on_cpu) or any(
            tensor.dim() and storage_of(tensor) is not None for tensor in on_cpu
        ):
            raise _two_devices(device, CPU)
        return True

    def _place_spread(self, args: Args, operands: list[torch.Tensor], device: int) -> Place:
        """Return what places the result of a call with operands on several GPUs, or raise."""
        others = [each for each in operands if device_index(each) not in (None, device)]
        if modes.in_builtin_backward():
            return adopt
        if self.name.startswith("_foreach") and args:
            return functools.partial(_adopt_like, args[0])
        if self.name in ("index", "__getitem__") and any(index.dim() for index in others):
            raise _misplaced_indices(places.cuda(device))
        if not self.takes_host_tensors:
            raise _two_devices(device, device_of(others[0]))
        if self.name in _ASSIGNMENTS:
            peers.copied(device_index(others[-1]), device)
        return adopt

    def _on_host(self, args: Args, kwargs: Kwargs) -> Any:
        if self.is_random:
            rng.refuse_device_generator(kwargs)
        pinned = kwargs.get("pin_memory")
        result = self.func(*args, **{**kwargs, "pin_memory": False} if pinned else kwargs)
        if pinned:
            PINNED.add(result.untyped_storage(), result.element_size())
        elif self.name in names.EMPTY and kwargs.get("out") is None:
            written.note_empty_on_host(result)
        return result

    def compute(self, args: Args, kwargs: Any) -> Any:
        """Work out what a GPU would. The result is not placed, and shadow memory is left alone."""
        func, name = self.func, self.name
        if overrides.ATEN.live and overrides.ATEN.any():
            func = functools.partial(overrides.dispatch, func)
            if name in WIDER and not overrides.ATEN.has(name):
                func = functools.partial(WIDER[name], func)
        elif refusals.may_refuse(name, args, kwargs):
            func = functools.partial(refusals.as_on_cuda, func)
        elif name in VARIANTS:
            func = functools.partial(VARIANTS[name], func)
        elif (dtype := precision.poor_dtype(name, args, kwargs)) and (
            not torch.is_autocast_enabled("cuda") or self._targets(args, kwargs)
        ):  # Under autocast, the dtype is known only after the cast.
            return precision.accurately(name, func, args, kwargs, dtype, self.in_place)
        if self.is_random:
            func = functools.partial(rng.draw, func)
        try:
            if torch._C._is_any_autocast_enabled():
                return autocast.call(name, func, *args, **kwargs)
            return func(*args, **kwargs)
        except RuntimeError as error:
            dtype = precision.narrow_dtype(name, args, kwargs)
            is_missing = MISSING_DTYPE.search(str(error)) and not refusals.is_refusal(error)
            if dtype is None or not is_missing or not refusals.has_on_cuda(name, dtype):
                cuda_only.report_if_missing(error)
                raise
        return precision.in_float32(func, args, kwargs, dtype, self.in_place)

    def _experiment(
        self, call: Call, args: Args, kwargs: Kwargs, tracked: list[torch.Tensor]
    ) -> garbage.Experiment | None:
        """Data that is only moved keeps its flags, so of such a call only the indices matter."""
        if self.is_random or self.is_factory or overrides.ATEN.any():
            return None
        name = self.name
        if name in names.COPIES or name in names.REARRANGES or self._assigns(args, kwargs):
            source = args[1:2] if name == "copy_" else args[2:] if name in _ASSIGNMENTS else ()
            data = tensors_in((args[:1], source))
            tracked = [tensor for tensor in tracked if not any(tensor is each for each in data)]
        return garbage.Experiment.of(self.func, name, call, args, kwargs, tracked)

    def _assigns(self, args: Args, kwargs: Kwargs) -> bool:
        is_plain_put = len(args) == 3 and not kwargs.get("accumulate")
        return self.name in _ASSIGNMENTS and (self.name != "index_put_" or is_plain_put)

    def _targets(self, args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
        """Return the operands that a call writes, by its name and keywords."""
        is_in_place = self.in_place or self.name == "__setitem__" or kwargs.get("inplace")
        first = (args or tuple(kwargs.values()))[:1] if is_in_place else ()
        return tensors_in((kwargs.get("out"), first))

    def _follow_writes(
        self,
        args: Args,
        kwargs: Kwargs,
        result: Any,
        tracked: list[torch.Tensor],
        before: list[int | None],
    ) -> None:
        name, out = self.name, kwargs.get("out")
        if name == "__setitem__":
            written.assign(*args)
        elif name == "copy_" and len(args) > 1:
            written.assign(args[0], ..., args[1])
        elif name == "index_put_" and self._assigns(args, kwargs):
            indices = tuple(slice(None) if index is None else index for index in args[1])
            written.assign(args[0], indices, args[2])
        elif name in names.COPIES and args:
            written.carry(result, args[0], lambda flags: flags)
        elif name in names.REARRANGES and args and out is None:
            written.carry(result, args[0], lambda flags: self.func(flags, *args[1:], **kwargs))
        elif name not in names.ONLY_RESHAPES:
            # The version counter catches the rest, but not every operator advances it.
            named = self._targets(args, kwargs)
            for tensor, earlier in zip(tracked, before, strict=True):
                if (
                    version(tensor) != earlier
                    or any(tensor is target for target in named)
                    or name in names.WRITES_UNVERSIONED
                ):
                    written.fill(tensor)


def _adopt_like(sources: Any, results: Any) -> None:
    """A `_foreach` operator gives a result for each tensor of its first list."""
    for source, result in zip(tensors_in([sources]), results or (), strict=False):
        adopt(result, device_index(source))


def _two_devices(first: int, second: torch.device) -> RuntimeError:
    return RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices,"
        f" cuda:{first} and {second}!"
    )


def _misplaced_indices(indexed: torch.device) -> RuntimeError:
    return RuntimeError(
        f"indices should be either on cpu or on the same device as the indexed tensor ({indexed})"
    )
