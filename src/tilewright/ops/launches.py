"""A generated kernel with its arguments, and how several calls share one launch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from tilewright.ops.kernels import Batch, Kernel, TileProgram

ALIGNMENT = 16
"""Triton compiles one kernel for pointers and integers that this divides, and one for others."""
_SLOTS = (2, 8, 32, 64)
_SLOTS_PER_TILE = 8
"""A program looks at each slot to find its own. It computes more tiles to make up for that."""
_MOST_PARAMETER_BYTES = 4096
_INT32_LIMIT = 2**31


@dataclass(frozen=True, slots=True)
class Argument:
    """A number that a fast path takes from its own arguments, where others are constants.

    `place` is its position in the call, and in its list if it is in one. `value` may be a 0-dim
    tensor on the CPU. A number outside `limits` needs another plan. `part` picks a complex one's.
    """

    place: tuple[int, ...]
    value: Any
    limits: tuple[float, float] | None = None
    part: str = ""

    def number(self) -> Any:
        number = self.value.item() if isinstance(self.value, torch.Tensor) else self.value
        return getattr(number, self.part) if self.part else number


def plain(value: Any) -> Any:
    """Return what the caller passed."""
    return value.value if isinstance(value, Argument) else value


def parts(value: Any) -> tuple[Any, ...]:
    """Return the kernel's arguments for a value: two for a complex number."""
    if isinstance(value, Argument) and isinstance(value.number(), complex):
        return replace(value, part="real"), replace(value, part="imag")
    return (value.real, value.imag) if isinstance(value, complex) else (value,)


class Step(NamedTuple):
    """The `tiles` of one call. `values` are for the program's parameters."""

    program: TileProgram
    tiles: int
    warps: int
    values: tuple[Any, ...]
    integers: tuple[int, ...]


class Launch(NamedTuple):
    kernel: Kernel
    programs: int
    warps: int
    values: tuple[Any, ...]
    integers: tuple[int, ...]


def alone(step: Step, max_programs: int) -> Launch:
    if step.tiles > max_programs:
        kernel, integers = Kernel(step.program, grid_stride=True), (*step.integers, step.tiles)
        return Launch(kernel, max_programs, step.warps, step.values, integers)
    return Launch(Kernel(step.program), step.tiles, step.warps, step.values, step.integers)


def together(steps: Iterable[Step], max_programs: int) -> Iterator[Launch]:
    """Yield few launches for steps that do not depend on each other."""
    alike: dict[object, list[Step]] = {}
    for step in steps:
        if step.program.int64_indices or max(step.integers) >= _INT32_LIMIT:
            yield alone(step, max_programs)
        else:
            device = next(each.device for each in step.values if isinstance(each, torch.Tensor))
            alike.setdefault((step.program, step.warps, device), []).append(step)
    for group in alike.values():
        for batch in _batches(group, max_programs):
            yield _batched(batch) if len(batch) > 1 else alone(batch[0], max_programs)


def _batches(steps: Sequence[Step], max_programs: int) -> Iterator[list[Step]]:
    slot_bytes = 8 * len(steps[0].values) + 4 * len(steps[0].integers) + 8
    most = max((it for it in _SLOTS if it * slot_bytes <= _MOST_PARAMETER_BYTES), default=1)
    batch: list[Step] = []
    tiles = 0
    for step in steps:
        if batch and (
            len(batch) == most or tiles + step.tiles > min(max_programs, _INT32_LIMIT // 2)
        ):
            yield batch
            batch, tiles = [], 0
        batch.append(step)
        tiles += step.tiles
    yield batch


def _batched(steps: Sequence[Step]) -> Launch:
    first, program = steps[0], steps[0].program
    columns = list(zip(program.parameters, *(step.values for step in steps), strict=True))
    shared = {
        parameter.name: value
        for parameter, value, *others in columns
        if parameter.annotation == "constexpr"
        or (parameter.annotation and all(each is value for each in others))
    }
    first_with: dict[object, str] = {}
    earliest = {
        parameter.name: first_with.setdefault(tuple(map(id, column)), parameter.name)
        for parameter, *column in columns
        if not parameter.annotation
    }
    aliases = {name: earlier for name, earlier in earliest.items() if earlier != name}
    tensors = [each for step in steps for each in step.values if isinstance(each, torch.Tensor)]
    integers = zip(*(step.integers for step in steps), strict=True)
    slots = next(count for count in _SLOTS if count >= len(steps))
    batch = Batch(
        slots=slots,
        run=max(slots // _SLOTS_PER_TILE, 1),
        shared=frozenset(shared),
        aliases=tuple(aliases.items()),
        divisors=tuple(_divisor(each) if program.specialized else 1 for each in integers),
        aligned=program.specialized and not any(it.data_ptr() % ALIGNMENT for it in tensors),
    )
    own = [at for at, each in enumerate(program.parameters) if each.name not in shared | aliases]
    values, programs = list(shared.values()), 0
    for step in steps:
        slot = [*(step.values[at] for at in own), *step.integers, programs * batch.run + step.tiles]
        values += slot
        programs += -(-step.tiles // batch.run)
    values += slot * (slots - len(steps))  # No program starts behind the last tile.
    return Launch(Kernel(program, batch), programs, first.warps, tuple(values), ())


def _divisor(integers: Sequence[int]) -> int:
    common = math.gcd(ALIGNMENT, *integers)
    return common if common > 2 else 1
