"""Everything about a call that is decided before memory is touched."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import torch

from tilewright.ops import layout, outputs, promotion, tiling
from tilewright.ops.backends import Backend
from tilewright.ops.codegen import KernelSpec
from tilewright.ops.errors import UnsupportedCall
from tilewright.ops.formula import Formula
from tilewright.ops.layout import Sizes, TensorGeometry
from tilewright.ops.operands import Operands
from tilewright.ops.promotion import CallDtypes

_NUMBER = TensorGeometry((), ())


@dataclass(frozen=True, slots=True)
class CallPlan:
    """A checked call. `geometries` and `stored` give each output's layout and dtype at launch."""

    formula: Formula
    operands: Operands
    types: CallDtypes
    geometries: tuple[TensorGeometry, ...]
    stored: tuple[torch.dtype, ...]

    @property
    def is_empty(self) -> bool:
        return any(size == 0 for size in self.geometries[0].shape)

    def tile(self, backend: Backend) -> tuple[KernelSpec, tiling.TileGrid]:
        loaded = self.operands.loaded
        tensors = [*map(outputs.geometry_of, loaded), *self.geometries]
        sizes, strides = layout.coalesce(self.geometries[0], tensors)
        widest = max(dtype.itemsize for dtype in (*(it.dtype for it in loaded), *self.stored))
        chosen = self.formula.tiling or backend.tiling
        grid = tiling.tile_grid(sizes, strides, widest, chosen, backend.max_programs)
        spec = KernelSpec(self.formula, self.operands.inputs, self.types, self.stored, grid.scheme)
        return spec, grid

    def prepare_outputs(self) -> list[torch.Tensor]:
        """Allocate the outputs that were not given, and resize those of another shape."""
        results = []
        for out, geometry, dtype in zip_longest(self.operands.outs, self.geometries, self.stored):
            if out is None:
                out = torch.empty_strided(*geometry, dtype=dtype, device=self.operands.device)
            elif not layout.same(out.shape, geometry.shape):
                outputs.resize(out, geometry)
            results.append(out)
        return results


def make(formula: Formula, operands: Operands, backend: Backend) -> CallPlan:
    name = formula.body.__name__
    types = promotion.decide(formula, operands.inputs, torch.get_default_dtype())
    if lacking := set(types.results).union(*types.casts) - backend.dtypes:
        raise UnsupportedCall(
            f"{name} needs {lacking.pop()}, which the {backend.name} back end lacks"
        )
    count = len(types.results)
    if len(operands.outs) > count:
        raise UnsupportedCall(f"{name} has {count} result(s), but got {len(operands.outs)} outputs")
    outs = operands.outs + (None,) * (count - len(operands.outs))

    inputs = _input_geometries(formula, operands)
    shape = layout.broadcast([each.shape for each in inputs])
    results = list(zip(outs, types.results, strict=True))
    outputs.check([pair for pair in results if pair[0] is not None], shape, operands.loaded)
    stored = tuple(dtype if out is None else out.dtype for out, dtype in results)
    return CallPlan(formula, operands, types, _output_geometries(outs, shape, inputs), stored)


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
