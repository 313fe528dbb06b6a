"""The `_foreach_*` operators: another operator on each tensor of a list, in few launches."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import increment_version

from tilewright.compat.guards import is_addressable
from tilewright.compat.schemas import aten_names
from tilewright.ops.composed import require
from tilewright.ops.launches import plain
from tilewright.ops.operators import OPERATORS, AtenOperator, is_in_place
from tilewright.ops.runner import Runner
from tilewright.ops.schedule import Schedule


def _norm(x: Any, ord: Any = 2, dtype: Any = None) -> tuple[Any, ...]:
    return x, ord, None, False, dtype


def _max(x: Any) -> tuple[Any, ...]:
    return x, None, False


_SINGLES = {
    "norm": "linalg_vector_norm",
    "powsum": "linalg__powsum",
    "max": "amax",
    "maximum": "clamp_min",
    "minimum": "clamp_max",
}
"""The operator that PyTorch applies to each tensor, if it has another name."""
_ARGUMENTS: dict[str, Callable[..., Any]] = {"norm": _norm, "powsum": _norm, "max": _max}


def _add(name: str, single: AtenOperator, arguments: Callable[..., Any] | None) -> None:
    in_place = is_in_place(name)

    def scheduler(schedule: Schedule, args: Sequence[Any], outs: Sequence[Any]) -> Any:
        calls = [arguments(*each) if arguments else each for each in _zipped(name, args)]
        if in_place:
            _check_independent(calls)
        results = schedule.together(
            partial(single.runner.scheduler, schedule, each, each[:1] * in_place) for each in calls
        )
        return () if in_place else results

    signature = inspect.signature(arguments) if arguments else single.signature
    runner = Runner(name, scheduler, () if arguments else single.runner.varying)
    finish = _count_writes if in_place else None
    OPERATORS[name] = AtenOperator(
        name, signature, runner, single.formula, takes_out=False, finish=finish
    )


def _zipped(name: str, args: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Return the arguments for each tensor. One that is not a list goes to all."""
    columns = list(args)
    if "addc" in name and torch.is_tensor(scalars := plain(args[-1])):
        require(scalars.dim() == 1 and scalars.is_cpu, "the scalars are not a vector on the CPU")
        columns[-1] = scalars.tolist()
    lists = [each for each in columns if isinstance(each, list | tuple)]
    require(lists and len(set(map(len, lists))) == 1 and lists[0], "its lists differ or are empty")
    for each in columns:
        require(not (torch.is_tensor(each) and each.dim()), "a tensor with axes is not in a list")
    spread = (it if isinstance(it, list | tuple) else [it] * len(lists[0]) for it in columns)
    return list(zip(*spread, strict=True))


def _check_independent(calls: Sequence[Sequence[Any]]) -> None:
    """The calls run at the same time, so none may use the tensor that another writes."""
    require(all(torch.is_tensor(call[0]) for call in calls), "a tensor is not on the device")
    writers = {_start(call[0]): at for at, call in enumerate(calls)}
    for at, call in enumerate(calls):
        for each in call:
            is_own = (
                not torch.is_tensor(each) or not each.numel() or writers.get(_start(each), at) == at
            )
            require(is_own, "a tensor that it writes is also at another place in its lists")


def _start(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() if is_addressable(tensor) else id(tensor)


def _count_writes(inputs: Sequence[Any], result: Any) -> None:
    """For these operators, PyTorch leaves it to the kernel to tell autograd."""
    increment_version(inputs[0])


def add_all() -> None:
    for name in aten_names():
        stem = name.removeprefix("_foreach_").removesuffix("_")
        if name.startswith("_foreach_") and (single := OPERATORS.get(_SINGLES.get(stem, stem))):
            _add(name, single, _ARGUMENTS.get(stem))
