"""Repeat a planned call. The host time of an operator is spent here, so this writes straight code.

For `add(x, y, 1)` it comes to:

    def shortcut(a0, a1, a2):
        if not (ready() and ... and type(a2) is c3 and c4 <= a2 <= c5 and c6(a0, a1)): return None
        p0 = a0.data_ptr()
        if p0 % 16 != 0: return None
        ...
        a3 = allocate(c7, c8, c9)
        launch(p0, p1, a2, a3.data_ptr())
        return a3
"""

import functools
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import torch

from tilewright.ops import outputs, tensor_tests
from tilewright.ops.plan import Plan
from tilewright.ops.promotion import Constant
from tilewright.ops.relaunch import Launcher

Shortcut = Callable[..., Any]
"""Takes the inputs and the given outputs. Returns None if they are not like those of its plan."""

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_PLAIN = (*PLAIN_TENSORS, int, float, bool)
_ALIGNMENT_BYTES = 16
"""Triton compiles one kernel for pointers that are so aligned, and one for the others."""


def is_possible(plan: Plan, args: Sequence[Any]) -> bool:
    """Ask before any output is resized."""
    outs, inputs = plan.operands.outs, zip(args, plan.operands.inputs, strict=True)
    given = [*(value for value, each in inputs if not isinstance(each, Constant)), *outs]
    if not all(type(each) in _PLAIN for each in given):
        return False
    if any(isinstance(each, torch.Tensor) and each.is_neg() for each in given):
        return False
    fitting = [out for out in outs if out is not None and out.shape == plan.views[0].shape]
    return not outs or len(fitting) == len(plan.views)


def make(plan: Plan, args: Sequence[Any], launcher: Launcher) -> Shortcut:
    writer = _Writer(launcher)
    given = [*args, *plan.operands.outs]
    taken = [*plan.operands.values, *plan.operands.outs]
    for at, each in enumerate(given):
        if isinstance(each, torch.Tensor):
            first = next(other for other, it in enumerate(given) if it is each)
            writer.take_tensor(at, each, first, hosted=taken[at] is not each)
        else:
            writer.take_value(at, each, exactly=isinstance(plan.operands.inputs[at], Constant))
    for hazard in outputs.hazards(taken, len(args)):
        if given[hazard.out] is not given[hazard.other]:
            writer.avoid(hazard)
    if not plan.operands.outs:
        for view, dtype in zip(plan.views, plan.stored, strict=True):
            writer.allocate(*view, dtype)
    return writer.finish(len(given), len(plan.views))


class _Writer:
    """Values reach the code as globals, so one piece of code serves many plans."""

    def __init__(self, launcher: Launcher) -> None:
        self._by_address = launcher.by_address
        self._scope: dict[str, Any] = {"torch": torch, **launcher._asdict()}
        default = self._name(torch.get_default_dtype())
        self._conditions = ["ready()", f"torch.get_default_dtype() is {default}"]
        self._tensors: dict[str, torch.Tensor] = {}
        self._checks: list[str] = []
        self._allocations: list[str] = []
        self._passed: list[str] = []

    def take_value(self, at: int, value: Any, *, exactly: bool) -> None:
        self._conditions.append(f"type(a{at}) is {self._name(type(value))}")
        if exactly:
            self._conditions.append(f"a{at} == {self._name(value)}")
        else:
            self._conditions.append(self._resembles(f"a{at}", value))
        self._passed.append(f"a{at}")

    def take_tensor(self, at: int, tensor: torch.Tensor, first: int, *, hosted: bool) -> None:
        """`first` is the earliest position of this very tensor."""
        if first == at:
            self._tensors[f"a{at}"] = tensor
        else:
            self._conditions.append(f"a{at} is a{first}")
        if hosted:
            self._checks.append(f"p{at} = a{at}.item()")
            self._checks.append(f"if not {self._resembles(f'p{at}', tensor.item())}: return None")
        elif first == at:
            self._checks.append(f"p{at} = a{at}.data_ptr()")
            other_kind = "== 0" if tensor.data_ptr() % _ALIGNMENT_BYTES else "!= 0"
            self._checks.append(f"if p{at} % {_ALIGNMENT_BYTES} {other_kind}: return None")
        else:
            self._checks.append(f"p{at} = p{first}")
        self._passed.append(f"p{at}" if hosted or self._by_address else f"a{at}")

    def avoid(self, hazard: outputs.Hazard) -> None:
        strikes = self._name(hazard.strikes)
        self._checks.append(f"if {strikes}(p{hazard.out} - p{hazard.other}): return None")

    def allocate(self, *description: Any) -> None:
        name = f"a{len(self._passed)}"
        self._allocations.append(f"{name} = allocate({', '.join(map(self._name, description))})")
        self._passed.append(f"{name}.data_ptr()" if self._by_address else name)

    def finish(self, parameters: int, results: int) -> Shortcut:
        names = [f"a{at}" for at in range(len(self._passed))]
        alike = self._name(tensor_tests.likeness(list(self._tensors.values())))
        conditions = [*self._conditions, f"{alike}({', '.join(self._tensors)})"]
        lines = [
            f"def shortcut({', '.join(names[:parameters])}):",
            f"    if not ({' and '.join(conditions)}): return None",
            *(f"    {line}" for line in (*self._checks, *self._allocations)),
            f"    launch({', '.join(self._passed)})",
            f"    return {', '.join(names[-results:])}",
        ]
        exec(_compiled("\n".join(lines)), self._scope)
        shortcut: Shortcut = self._scope["shortcut"]
        return shortcut

    def _resembles(self, name: str, number: float) -> str:
        if isinstance(number, float):
            return f"({name} < 0) is {number < 0}"
        low, high = map(self._name, _peers(number))
        return f"{low} <= {name} <= {high}"

    def _name(self, value: Any) -> str:
        name = f"c{len(self._scope)}"
        self._scope[name] = value
        return name


def _peers(number: int) -> tuple[int, int]:
    """Return the range of the integers that have this one's sign and fit the same dtypes."""
    low = 0
    for bits in (7, 8, 15, 31, 63):
        high = 2**bits - 1
        if low <= max(number, ~number) <= high:
            break
        low = high + 1
    return (~high, ~low) if number < 0 else (low, high)


@functools.cache
def _compiled(source: str) -> CodeType:
    return compile(source, "<tilewright shortcut>", "exec")
