"""Everything about a pointwise call that is decided before memory is touched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch

from tilewright.ops import codegen, layout, outputs, promotion, tiling
from tilewright.ops.backends import Backend
from tilewright.ops.errors import InvalidCall, UnsupportedCall
from tilewright.ops.formula import Formula
from tilewright.ops.launches import Step
from tilewright.ops.layout import Sizes, TensorGeometry
from tilewright.ops.operands import Operands
from tilewright.ops.promotion import CallDtypes
from tilewright.ops.schedule import Schedule

_NUMBER = TensorGeometry((), ())


@dataclass(frozen=True, slots=True)
class CallPlan:
    """A checked call. `geometries` and `stored` give each output's layout and dtype at launch."""

    formula: Formula
    operands: Operands
    types: CallDtypes
    geometries: tuple[TensorGeometry, ...]
    stored: tuple[torch.dtype, ...]

    def run(self, schedule: Schedule) -> Any:
        """Schedule the call. Return its result, or a tuple of several."""
        results = prepare_outputs(schedule, self.operands, self.geometries, self.stored)
        schedule.launch(self._steps(results, schedule))
        return results[0] if len(results) == 1 else tuple(results)

    def _steps(self, results: Sequence[torch.Tensor], schedule: Schedule) -> Iterator[Step]:
        """Yield one step, or none if the tensors are empty."""
        if any(size == 0 for size in self.geometries[0].shape):
            return
        loaded = self.operands.loaded
        tensors = [*map(outputs.geometry_of, loaded), *self.geometries]
        sizes, strides = layout.coalesce(self.geometries[0], tensors)
        dtypes = [*(it.dtype for it in loaded), *self.stored]
        chosen = self.formula.tiling or schedule.backend.tiling
        grid = tiling.tile_grid(sizes, strides, dtypes, chosen, batched=schedule.is_batching)
        inputs, values = self.operands.inputs, (*self.operands.passed, *results)
        spec = codegen.KernelSpec(self.formula, inputs, self.types, self.stored, grid.scheme)
        yield Step(codegen.program(spec), grid.tiles, grid.warps, values, grid.integers)


def make(
    formula: Formula,
    operands: Operands,
    backend: Backend,
    *,
    fills: bool = False,
    contiguous: bool = False,
) -> CallPlan:
    """With `fills`, the inputs are broadcast to the output, which is never resized."""
    types = promotion.decide(formula, operands.inputs, torch.get_default_dtype())
    outs = checked_outs(formula.body.__name__, operands, types, backend)
    inputs = _input_geometries(formula, operands)
    filled = [tuple(out.shape) for out in outs if fills and out is not None]
    shape = layout.broadcast([*filled, *(each.shape for each in inputs)])
    if filled and not layout.same(filled[0], shape):
        raise InvalidCall(
            f"output with shape {list(filled[0])} doesn't match the broadcast shape {list(shape)}"
        )
    results = list(zip(outs, types.results, strict=True))
    outputs.check([(out, it, shape) for out, it in results if out is not None], operands.loaded)
    inputs = [layout.contiguous(shape)] if contiguous else inputs
    stored = tuple(dtype if out is None else out.dtype for out, dtype in results)
    return CallPlan(formula, operands, types, _output_geometries(outs, shape, inputs), stored)


def checked_outs(
    name: str, operands: Operands, types: CallDtypes, backend: Backend
) -> tuple[torch.Tensor | None, ...]:
    """Return an output or None for each result, or reject a call that the back end cannot run."""
    for dtype in set(types.results).union(*types.casts):
        if not backend.has(dtype):
            raise UnsupportedCall(f"{name} needs {dtype}, which the {backend.name} back end lacks")
    count = len(types.results)
    if len(operands.outs) > count:
        raise UnsupportedCall(f"{name} has {count} result(s), but got {len(operands.outs)} outputs")
    return operands.outs + (None,) * (count - len(operands.outs))


def prepare_outputs(
    schedule: Schedule,
    operands: Operands,
    geometries: Sequence[TensorGeometry],
    stored: Sequence[torch.dtype],
) -> list[torch.Tensor]:
    """Allocate the outputs that were not given, and resize those of another shape."""
    results = []
    for out, geometry, dtype in zip_longest(operands.outs, geometries, stored):
        if out is None:
            schedule.repeatable &= not operands.outs
            out = schedule.allocate(geometry, dtype, operands.device)
        elif not layout.same(out.shape, geometry.shape):
            out = schedule.resized(out, geometry)
        results.append(out)
    return results


def _input_geometries(formula: Formula, operands: Operands) -> list[TensorGeometry]:
    """PyTorch wraps a number that takes part in promotion in a tensor, which affects the layout."""
    deciding = [at for rule in formula.rules for at in rule.inputs] or range(len(operands.inputs))
    has_number = not all(it.loaded for it in promotion.runtime_inputs(operands.inputs, deciding))
    return [*map(outputs.geometry_of, operands.loaded), *[_NUMBER] * has_number]


def _output_geometries(
    outs: Sequence[torch.Tensor | None], shape: Sizes, inputs: Sequence[TensorGeometry]
) -> tuple[TensorGeometry, ...]:
    """A given output of the right shape keeps its layout, and the others follow it."""
    given = {at: outputs.geometry_of(out) for at, out in enumerate(outs) if out is not None}
    kept = {at: geometry for at, geometry in given.items() if layout.same(geometry.shape, shape)}
    if len(kept) == len(outs):
        return tuple(kept.values())
    allocated = TensorGeometry(shape, layout.output_strides(shape, [*kept.values(), *inputs]))
    return tuple(kept.get(at, allocated) for at in range(len(outs)))
