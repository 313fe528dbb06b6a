"""Everything about a call of a row function that is decided before memory is touched."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from tilewright.ops import layout, outputs, plan, promotion
from tilewright.ops.backends import Backend
from tilewright.ops.errors import InvalidAxis, InvalidCall, UnsupportedCall
from tilewright.ops.formula import Formula
from tilewright.ops.launches import ALIGNMENT, Step
from tilewright.ops.layout import Sizes, TensorGeometry
from tilewright.ops.operands import Operands
from tilewright.ops.promotion import CallDtypes
from tilewright.ops.rows import codegen, tiling, tracing
from tilewright.ops.rows.expressions import RowSpec
from tilewright.ops.rows.graph import Graph, directions
from tilewright.ops.rows.indexing import Peeling, RowScheme
from tilewright.ops.rows.tiling import RowProblem, RowTiles, ceiling, power_of_two
from tilewright.ops.schedule import Schedule
from tilewright.ops.tiling import INT32_LIMIT, known_stride, largest_offset

_SMALL_RANKS = (3, 2)
"""Small calls are padded to this many axes across and along the rows, and so share a kernel."""
_VECTOR = 4
"""The fewest elements that are worth loading at once."""
_LAST_PARTIALS = 2048
_LARGEST_INT32_COUNT = INT32_LIMIT - 2**21
"""Leaves room for the rest of the last tile."""


class Axes(NamedTuple):
    """Coalesced axes, slowest first, and each tensor's strides on them."""

    sizes: Sizes
    strides: list[Sizes]

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    def padded(self, rank: int) -> "Axes":
        missing = max(rank - len(self.sizes), 0)
        return Axes((1,) * missing + self.sizes, [(0,) * missing + each for each in self.strides])


@dataclass(frozen=True, slots=True)
class RowPlan:
    """A checked call. The inputs are broadcast to `shape`, and a row lies `along` these axes."""

    formula: Formula
    operands: Operands
    types: CallDtypes
    graph: Graph
    shape: Sizes
    along: Sizes
    geometries: tuple[TensorGeometry, ...]
    stored: tuple[torch.dtype, ...]

    def run(self, schedule: Schedule) -> Any:
        """Schedule the call. Return its result, or a tuple of several."""
        results = plan.prepare_outputs(schedule, self.operands, self.geometries, self.stored)
        schedule.launch(self._steps(results, schedule))
        return results[0] if len(results) == 1 else tuple(results)

    def _steps(self, results: Sequence[torch.Tensor], schedule: Schedule) -> Iterator[Step]:
        if not any(each.numel() for each in results):
            return
        backend, (across, along) = schedule.backend, self._axes()
        problem, batched = self._problem(across, along), schedule.is_batching
        if not problem.can_loop and problem.columns > tiling.LONGEST_TILE:
            raise UnsupportedCall(
                f"{self.formula.body.__name__} scans in both directions for one value, so its rows"
                f" may have up to {tiling.LONGEST_TILE} elements, not {problem.columns}"
            )
        chosen = self.formula.tiling or backend.row_tiling
        tiles = (tiling.batched if batched else tiling.choose)(problem, chosen)
        is_small = not batched and tiling.is_small(problem)
        if is_small:
            across, along = across.padded(_SMALL_RANKS[0]), along.padded(_SMALL_RANKS[1])
        scheme, integers = self._scheme(tiles, across, along, is_small=is_small, batched=batched)
        graph = self.graph.streamed if tiles.looped else self.graph
        spec = RowSpec(self.formula, graph, self.operands.inputs, self.types, self.stored, scheme)
        values = (*self.operands.passed, *results)
        warps, count = max(tiles.threads // backend.warp_size, 1), ceiling(problem.rows, tiles.rows)
        if not scheme.parts:
            yield Step(codegen.program(spec), count, warps, values, integers)
            return
        parts, last = integers[-2], codegen.last_step(graph)
        elements, device = parts * problem.rows, self.operands.device
        values += tuple(schedule.scratch(elements, it, device) for it in codegen.partials(graph))
        for step in range(last + problem.writes_rows):
            program = codegen.program(replace(spec, step=step))
            yield Step(program, count * parts, warps, values, integers)
        if not problem.writes_rows:
            rows = min(tiles.rows, max(_LAST_PARTIALS // scheme.parts, 1))
            even_rows = scheme.even_rows or rows == 1
            last_scheme = replace(scheme, rows=rows, even_rows=even_rows, peeling=None)
            program = codegen.program(replace(spec, step=last, scheme=last_scheme))
            yield Step(program, ceiling(problem.rows, rows), min(warps, 4), values, integers)

    def _axes(self) -> tuple[Axes, Axes]:
        """Return the axes across the rows and along them, each in the order of the main input."""
        shape, along = self.shape, self.along
        inputs = [outputs.geometry_of(it).broadcast_strides(shape) for it in self.operands.loaded]
        strides = [*inputs, *map(self._output_strides, self.geometries)]
        main = max(inputs, key=lambda each: sum(stride != 0 for stride in each))

        def coalesced(axes: Sequence[int], *, ordered: bool) -> Axes:
            sizes = tuple(shape[axis] for axis in axes)
            tensors = [TensorGeometry(sizes, tuple(it[axis] for axis in axes)) for it in strides]
            order = TensorGeometry(sizes, tuple(main[axis] for axis in axes))
            if any(size == 0 for size in sizes):
                return Axes((0,), [(1,)] * len(strides))
            return Axes(*layout.coalesce(layout.contiguous(sizes) if ordered else order, tensors))

        across = [axis for axis in range(len(shape)) if axis not in along]
        outer = coalesced(across, ordered=False)
        if outer.elements == 1:  # Triton would not know that the only row is aligned.
            stored = [False] * len(inputs) + [not node.varies for node in self.graph.results]
            outer = Axes((1,), [(int(each),) for each in stored])
        return outer, coalesced(along, ordered=self.graph.is_ordered)

    def _output_strides(self, geometry: TensorGeometry) -> Sizes:
        if len(geometry.shape) == len(self.shape):
            return geometry.broadcast_strides(self.shape)
        kept = iter(geometry.strides)
        return tuple(0 if axis in self.along else next(kept) for axis in range(len(self.shape)))

    def _varying(self) -> list[bool]:
        """Return for each tensor whether it has more than one value for a row."""
        flags = _varying_inputs(self.operands, self.shape, self.along)
        inputs = (it for it, given in zip(flags, self.operands.inputs, strict=True) if given.loaded)
        return [*inputs, *(node.varies for node in self.graph.results)]

    def _peeling(self, across: Axes, along: Axes, main: int) -> Peeling | None:
        """Return how the main input's rows would be peeled. A scan needs its row in one piece."""
        if along.strides[main] != (1,) or self.graph.scans:
            return None
        dtypes = [*(each.dtype for each in self.operands.loaded), *self.stored]
        dense = [at for at, strides in enumerate(along.strides) if strides == (1,)]
        vector = ALIGNMENT // min(dtypes[at].itemsize for at in dense)

        def is_alike(at: int) -> bool:
            pairs = zip(across.strides[at], across.strides[main], strict=True)
            return all((one - other) % vector == 0 for one, other in pairs)

        return Peeling(vector, tuple(filter(is_alike, dense)))

    def _problem(self, across: Axes, along: Axes) -> RowProblem:
        loaded, graph = self.operands.loaded, self.graph
        whole = [
            at
            for at in range(len(loaded))
            if any(it != 0 for it in across.strides[at])
            and any(it != 0 for it in along.strides[at])
        ]
        main = whole[0] if whole else 0
        item_bytes = loaded[main].itemsize
        starts_aligned = bool(loaded[main].storage_offset() * item_bytes % ALIGNMENT == 0)
        step = min((stride for stride in along.strides[main] if stride != 0), default=0)
        is_strided = across.elements > 1 and 0 < across.strides[main][-1] < step
        fastest, other = (across, along) if is_strided else (along, across)
        others = (fastest.sizes[-1], *fastest.strides[main][:-1], *other.strides[main])
        return RowProblem(
            rows=across.elements,
            columns=along.elements,
            item_bytes=item_bytes,
            strided=bool(is_strided),
            aligned=starts_aligned
            and bool(fastest.strides[main][-1] == 1 and all(it % _VECTOR == 0 for it in others)),
            peeling=self._peeling(across, along, main) if starts_aligned else None,
            inputs=max(len(whole), 1),
            passes=graph.streamed.passes,
            writes_rows=any(node.varies for node in graph.results),
            scans=graph.scans,
            can_loop=graph.can_loop,
            can_split=graph.can_split,
        )

    def _scheme(
        self, tiles: RowTiles, across: Axes, along: Axes, *, is_small: bool, batched: bool
    ) -> tuple[RowScheme, Sizes]:
        """Return the scheme, and the integers that go with it."""
        rows, columns = across.elements, along.elements
        integers = [rows, columns, *across.sizes[1:], *along.sizes[1:]]
        known, farthest = [], 0
        for outer, inner, varies in zip(
            across.strides, along.strides, self._varying(), strict=True
        ):
            both = [
                tuple(None if is_small else known_stride(it) for it in strides)
                for strides in (outer, inner)
            ]
            known.append((both[0], both[1] if varies else (0,) * len(inner)))
            constants = zip((*outer, *inner), (*known[-1][0], *known[-1][1]), strict=True)
            integers += [stride for stride, constant in constants if constant is None]
            offset = largest_offset((*across.sizes, *along.sizes), (*outer, *inner))
            farthest = max(farthest, offset)
        divisors = [1 if is_small or batched else _hidden_divisor(each) for each in integers]
        parts = 0
        if tiles.parts > 1 or batched:
            chunks = ceiling(columns, tiles.columns)
            part_chunks = ceiling(chunks, tiles.parts)
            integers += [ceiling(chunks, part_chunks), part_chunks]
            divisors += [1, 1]
            parts = tiling.MOST_PARTS if batched else power_of_two(integers[-2])
        scheme = RowScheme(
            rows=tiles.rows,
            columns=tiles.columns,
            looped=tiles.looped,
            parts=parts,
            stages=tiles.stages,
            peeling=tiles.peeling,
            even_rows=tiles.rows == 1 or (not is_small and bool(rows % tiles.rows == 0)),
            even_columns=not (is_small or batched or tiles.peeling)
            and bool(columns % tiles.columns == 0 < columns),
            strides=tuple(known),
            divisors=tuple(divisors),
            specialized=not is_small,
            int64_indices=bool(max(farthest, rows, columns) >= _LARGEST_INT32_COUNT),
        )
        return scheme, tuple(integers)


def make(
    formula: Formula,
    operands: Operands,
    backend: Backend,
    dim: Any,
    keepdim: bool,
    *,
    types: CallDtypes | None = None,
    contiguous: bool = False,
) -> RowPlan:
    """Results with a value for each element have the inputs' layout, unless `contiguous`."""
    types = types or promotion.decide(formula, operands.inputs, torch.get_default_dtype())
    inputs = list(map(outputs.geometry_of, operands.loaded))
    if not inputs:
        raise UnsupportedCall(f"{formula.body.__name__} needs a tensor among its inputs")
    shape = layout.broadcast([each.shape for each in inputs])
    along = axes(dim, len(shape))
    is_long = math.prod(shape[axis] for axis in along) >= _LARGEST_INT32_COUNT
    graph = tracing.trace(
        formula,
        promotion.placeholders(operands.inputs, types.casts),
        _varying_inputs(operands, shape, along),
        torch.int64 if is_long else torch.int32,
    )
    if len(graph.results) != len(types.results):
        raise UnsupportedCall(f"{formula.body.__name__} must return {len(types.results)} value(s)")
    outs = plan.checked_outs(formula.body.__name__, operands, types, backend)
    whole = layout.contiguous(shape)
    if not contiguous:
        whole = TensorGeometry(shape, layout.output_strides(shape, inputs))
    kept = [1 if axis in along else size for axis, size in enumerate(shape)]
    reduced = layout.contiguous(
        kept if keepdim else [n for at, n in enumerate(kept) if at not in along]
    )
    wanted = [whole if node.varies else reduced for node in graph.results]
    results = list(zip(outs, types.results, wanted, strict=True))
    given = [(out, dtype, geometry.shape) for out, dtype, geometry in results if out is not None]
    outputs.check(given, operands.loaded)
    _check_in_place(graph, operands)
    geometries = tuple(
        outputs.geometry_of(out) if out is not None and layout.same(out.shape, it.shape) else it
        for out, _, it in results
    )
    stored = tuple(dtype if out is None else out.dtype for out, dtype, _ in results)
    if any(dtype.is_complex for dtype in stored):
        raise UnsupportedCall(f"{formula.body.__name__}'s output is complex")
    return RowPlan(formula, operands, types, graph, shape, along, geometries, stored)


def axes(dim: Any, rank: int) -> Sizes:
    """Return the axes that `dim` names, in order. None names all, as does an empty list."""
    if isinstance(dim, range):  # The library's own, which may be empty.
        return tuple(dim)
    named = dim if isinstance(dim, list | tuple) else () if dim is None else (dim,)
    found: list[int] = []
    for each in named:
        if isinstance(each, bool | torch.Tensor) or not hasattr(each, "__index__"):
            raise UnsupportedCall(f"dim must be an int, a tuple of ints or None, not {dim!r}")
        axis, count = operator.index(each), max(rank, 1)
        if not -count <= axis < count:
            raise InvalidAxis(
                f"Dimension out of range (expected to be in range of [{-count}, {count - 1}],"
                f" but got {axis})"
            )
        if axis % count in found:
            raise InvalidCall(f"dim {axis % count} appears multiple times in the list of dims")
        found.append(axis % count)
    return tuple(sorted(found) if found and rank else range(rank))


def _varying_inputs(operands: Operands, shape: Sizes, along: Sizes) -> list[bool]:
    """A tensor whose size is 1 along a longer row has one value for each row."""

    def varies(tensor: torch.Tensor) -> bool:
        sizes = (1,) * (len(shape) - tensor.dim()) + tuple(tensor.shape)
        return any(sizes[axis] != 1 for axis in along) or layout.same(tuple(tensor.shape), shape)

    return [isinstance(each, torch.Tensor) and varies(each) for each in operands.values]


def _check_in_place(graph: Graph, operands: Operands) -> None:
    """Results of scans in different directions are stored by one loop after the other."""
    ways = {frozenset(directions(node)) for node in graph.results if node.varies}
    if len(ways) > 1 and any(
        out is not None and out.untyped_storage() is each.untyped_storage()
        for out in operands.outs
        for each in operands.loaded
    ):
        raise UnsupportedCall("with a scan among several results, no output may be an input")


def _hidden_divisor(integer: int) -> int:
    """Return 8 or 4 if that is a factor. Triton only looks for 16."""
    if integer % ALIGNMENT == 0:
        return 1
    return next((factor for factor in (2 * _VECTOR, _VECTOR) if integer % factor == 0), 1)
