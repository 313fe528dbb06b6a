"""Generate the straight-line Python that repeats a scheduled call behind guards.

An operator's host time is spent in this code. For `add(x, y, 1)` it is:

    def fast_path(a0, a1, a2):
        if not (ready() and ... and type(a2) is c3 and c4 <= a2 <= c5 and c6(a0, a1)): return None
        pa0 = a0.data_ptr()
        if pa0 % 16 != 0: return None
        ...
        t0 = allocate(c7, c8, c9)
        pt0 = t0.data_ptr()
        c10(pa0, pa1, a2, pt0)
        return t0
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.compat.guards import tensor_guard
from tilewright.compat.tensors import PLAIN_TENSORS
from tilewright.host import emulation
from tilewright.ops import outputs
from tilewright.ops.launchers import CachedLauncher
from tilewright.ops.launches import ALIGNMENT, Argument
from tilewright.ops.schedule import Schedule, view_of

FastPath = Callable[..., Any]
"""Takes the inputs and the given outputs. Returns None if a guard fails."""

_NUMBERS = (int, float, bool, complex)
_compile = functools.lru_cache(maxsize=1024)(compile)


class _Unrepeatable(Exception):
    """The call has something that a guard cannot recognize, or made a tensor in another way."""


def make(
    schedule: Schedule,
    args: Sequence[Any],
    outs: Sequence[Any],
    result: Any,
    launchers: Sequence[CachedLauncher],
) -> FastPath | None:
    writer = _Writer(schedule, launchers[0])
    try:
        source = writer.source(args, outs, result, launchers)
    except _Unrepeatable:
        return None
    exec(_compile(source, "<tilewright fast path>", "exec"), writer.scope)
    path: FastPath = writer.scope["fast_path"]
    return path


class _Writer:
    """A tensor's address is in a variable with its name behind a `p`, as is a CPU scalar's item."""

    def __init__(self, schedule: Schedule, launcher: CachedLauncher) -> None:
        self.scope: dict[str, Any] = {"__name__": __name__, "torch": torch, **launcher._asdict()}
        self._schedule, self._by_address = schedule, launcher.by_address
        default = self._constant(torch.get_default_dtype())
        self._unpacking: list[str] = []
        self._guards = ["ready()", f"torch.get_default_dtype() is {default}"]
        self._body: list[str] = []
        self._names: dict[int, str] = {}
        self._tensors: dict[str, torch.Tensor] = {}
        self._addresses: dict[int, str] = {}
        values = [*schedule.arguments, *(it for each in schedule.launches for it in each.values)]
        self._passed = {each.place: each for each in values if isinstance(each, Argument)}
        self._bases = {id(base) for _, base in schedule.views}

    def source(
        self,
        args: Sequence[Any],
        outs: Sequence[Any],
        result: Any,
        launchers: Sequence[CachedLauncher],
    ) -> str:
        given = [*args, *outs]
        for at, value in enumerate(given):
            self._recognize((at,), value)
        guard = self._constant(_guard(list(self._tensors.values())))
        self._guards.append(f"{guard}({', '.join(self._tensors)})")
        self._check_overlaps(args, outs)
        self._make_tensors()
        for launch, launcher in zip(self._schedule.launches, launchers, strict=True):
            values = ", ".join(map(self._value, launch.values))
            self._body.append(f"{self._constant(launcher.launch)}({values})")
        lines = [
            f"def fast_path({', '.join(_name((at,)) for at in range(len(given)))}):",
            *self._unpacking,
            f"if not ({' and '.join(self._guards)}): return None",
            *self._body,
            f"return {self._result(result)}",
        ]
        return "\n    ".join(lines)

    def _constant(self, value: Any) -> str:
        """Constants are globals, so many plans share one code object."""
        name = f"c{len(self.scope)}"
        self.scope[name] = value
        return name

    def _recognize(self, place: tuple[int, ...], value: Any) -> None:
        name = _name(place)
        if isinstance(value, torch.Tensor):
            return self._recognize_tensor(place, value)
        is_same_type = f"type({name}) is {self._constant(type(value))}"
        if isinstance(value, list | tuple) and any(
            isinstance(each, torch.Tensor) or (*place, at) in self._passed
            for at, each in enumerate(value)
        ):
            items = "".join(f"{_name((*place, at))}, " for at in range(len(value)))
            self._unpacking.append(
                f"if not ({is_same_type} and len({name}) == {len(value)}): return None"
            )
            self._unpacking.append(f"{items}= {name}")
            for at, each in enumerate(value):
                self._recognize((*place, at), each)
        elif place not in self._passed:
            kept = list(value) if type(value) is list else value
            self._guards += [is_same_type, f"{name} == {self._constant(kept)}"]
        elif type(value) in _NUMBERS:
            self._guards += [is_same_type, self._number_guard(name, self._passed[place])]
        else:
            raise _Unrepeatable
        return None

    def _recognize_tensor(self, place: tuple[int, ...], tensor: torch.Tensor) -> None:
        name = _name(place)
        if type(tensor) not in PLAIN_TENSORS or tensor.is_neg() or tensor.is_conj():
            raise _Unrepeatable
        first = self._names.setdefault(id(tensor), name)
        if first == name:
            self._tensors[name] = tensor
        else:
            self._guards.append(f"{name} is {first}")
        if place in self._passed:
            fits = self._number_guard(f"p{name}", self._passed[place])
            self._body += [f"p{name} = {name}.item()", f"if not {fits}: return None"]
        elif tensor.device.type != self._schedule.backend.device:
            raise _Unrepeatable
        elif first == name:
            self._addresses[id(tensor)], rest = f"p{name}", tensor.data_ptr() % ALIGNMENT
            # The alignment of a view depends on more than whether its base is aligned.
            differs = f"!= {rest}" if not rest or id(tensor) in self._bases else "== 0"
            self._body.append(f"p{name} = {name}.data_ptr()")
            self._body.append(f"if p{name} % {ALIGNMENT} {differs}: return None")

    def _number_guard(self, name: str, argument: Argument) -> str:
        number = argument.value.item() if torch.is_tensor(argument.value) else argument.value
        if isinstance(number, complex):
            return f"{name} == {self._constant(number)}" if argument.limits else "True"
        if argument.limits is None and isinstance(number, float):
            return f"({name} < 0) is {number < 0}"
        low, high = argument.limits or _equivalent_integers(int(number))
        if math.isnan(number):
            return f"{name} != {name}"
        if not low <= number <= high:
            low = high = number
        return f"{self._constant(low)} <= {name} <= {self._constant(high)}"

    def _check_overlaps(self, args: Sequence[Any], outs: Sequence[Any]) -> None:
        if not outs:
            return
        inputs = [
            it for each in args for it in (each if isinstance(each, list | tuple) else [each])
        ]
        given = [each if id(each) in self._addresses else None for each in (*inputs, *outs)]
        for check in outputs.overlap_checks(given, len(inputs)):
            out, other = (self._addresses[id(given[at])] for at in (check.out, check.other))
            if out != other:
                if self._schedule.views:  # Then the same address is not the same element.
                    check = check._replace(may_coincide=False)
                self._body.append(f"if {self._constant(check.fails)}({out} - {other}): return None")

    def _make_tensors(self) -> None:
        for at, tensor in enumerate(self._schedule.allocated):
            layout = ", ".join(map(self._constant, (*outputs.geometry_of(tensor), tensor.dtype)))
            self._body.append(f"t{at} = allocate({layout})")
            self._names[id(tensor)], self._addresses[id(tensor)] = f"t{at}", f"pt{at}"
            self._body.append(f"pt{at} = t{at}.data_ptr()")
        for view, base in self._schedule.views:
            if id(base) not in self._addresses:
                raise _Unrepeatable
            offset = view.storage_offset() - base.storage_offset()
            place = ", ".join(map(self._constant, (outputs.geometry_of(view), offset)))
            self._names[id(view)] = f"{self._constant(view_of)}({self._names[id(base)]}, {place})"
            shift = self._constant(offset * view.itemsize)
            self._addresses[id(view)] = f"{self._addresses[id(base)]} + {shift}"

    def _value(self, value: Any) -> str:
        if isinstance(value, Argument):
            name = "p" * torch.is_tensor(value.value) + _name(value.place)
            return f"{name}.{value.part}" if value.part else name
        if not isinstance(value, torch.Tensor):
            return self._constant(value)
        if id(value) not in self._addresses:
            raise _Unrepeatable
        return (self._addresses if self._by_address else self._names)[id(value)]

    def _result(self, result: Any) -> str:
        if isinstance(result, list | tuple):
            items = "".join(f"{self._result(each)}, " for each in result)
            return f"[{items}]" if isinstance(result, list) else f"({items})"
        if result is not None and id(result) not in self._names:
            raise _Unrepeatable
        return "None" if result is None else self._names[id(result)]


def _name(place: tuple[int, ...]) -> str:
    return f"a{'_'.join(map(str, place))}"


def _guard(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    check = tensor_guard(tensors)
    if emulation() is None:
        return check
    devices = [each.device for each in tensors]  # To native code, all emulated devices are the CPU.
    return lambda *others: check(*others) and [each.device for each in others] == devices


def _equivalent_integers(number: int) -> tuple[int, int]:
    """Return the range of the integers that have this one's sign and fit the same dtypes."""
    low = 0
    for bits in (7, 8, 15, 31, 63):
        high = 2**bits - 1
        if low <= max(number, ~number) <= high:
            break
        low = high + 1
    return (~high, ~low) if number < 0 else (low, high)
