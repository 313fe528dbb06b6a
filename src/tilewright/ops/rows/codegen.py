"""Generate the kernels that compute a row function's graph.

A row that fits in a tile is read once. A longer one is read in a loop, once for each reduction
that another step waits for. If programs share a row, each such pass is a kernel, which leaves a
partial result for each part. The next kernels combine those, in a fixed order.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence

import torch

from tilewright.ops import conversions
from tilewright.ops.kernels import Parameter, TileProgram, indented, multiples
from tilewright.ops.rows import graph
from tilewright.ops.rows.expressions import Expressions, RowSpec
from tilewright.ops.rows.graph import Fold, Graph, Leaf, Way
from tilewright.ops.rows.indexing import ROW, EdgeIndexing, Indexing


def partials(traced: Graph) -> list[torch.dtype]:
    """Return the dtypes of the tensors in which the kernels of a split row leave their results."""
    return [dtype for fold in traced.folds for dtype in fold.dtypes]


def last_step(traced: Graph) -> int:
    depth = graph.depths(traced, split=True)
    return max(depth[node] for node in traced.results)


@functools.cache
def program(spec: RowSpec) -> TileProgram:
    writer, body = _RowWriter(spec), spec.formula.body
    lines = tuple(writer.lines())
    return TileProgram(
        name=f"{body.__name__.strip('_')}_kernel",
        comment=f"This computes {body.__module__}.{body.__qualname__}.",
        parameters=tuple(writer.parameters()),
        integers=tuple(writer.indexing.integers()),
        lines=lines,
        scope=writer.expressions.scope,
        specialized=spec.scheme.specialized,
        int64_indices=spec.scheme.int64_indices,
        helpers=tuple(writer.expressions.helpers.values()),
    )


class _RowWriter:
    """Results are given by position: the `varying` ones, and those with one value `per_row`."""

    def __init__(self, spec: RowSpec) -> None:
        self.spec, self.scheme, self.results = spec, spec.scheme, spec.graph.results
        self.inputs = dict(zip(spec.formula.parameters.names, spec.inputs, strict=True))
        count = len(spec.stored)
        self.outputs = [f"out{at}" for at in range(count)] if count > 1 else ["out"]
        loaded = [name for name, it in self.inputs.items() if it.loaded]
        self.tensors = [*loaded, *self.outputs]
        self.indexing = Indexing(spec.scheme, self.tensors)
        self.expressions = Expressions(spec, self.indexing)
        self.depth = graph.depths(spec.graph, split=bool(spec.scheme.parts))
        self.varying = [at for at, node in enumerate(self.results) if node.varies]
        self.per_row = [at for at, node in enumerate(self.results) if not node.varies]

    def parameters(self) -> Iterator[Parameter]:
        for (name, each), casts in zip(self.inputs.items(), self.spec.types.casts, strict=True):
            yield from conversions.parameters(name, each, casts)
        yield from (Parameter(f"{name}_ptr") for name in self.outputs)
        for fold in self.spec.graph.folds if self.scheme.parts else ():
            yield from map(Parameter, self.expressions.values(fold, "_partials"))

    def lines(self) -> Iterator[str]:
        yield from multiples(self.indexing.integers(), self.scheme.divisors)
        if self.scheme.parts:
            yield from self._step_of_split()
            return
        yield from self.indexing.rows("tile")
        yield from self._load_edge()
        if self.scheme.looped:
            yield f"chunks = {self._chunks()}"
            for number in range(count := self.spec.graph.passes):
                folds = [it for it in self._folds(number + 1) if it.way is Way.REDUCE]
                yield from self._pass(number, folds, is_last=number == count - 1)
        else:
            # What a reduction has read should not push lines that are still dirty from the cache.
            self.expressions.last_use = not self.varying
            yield from self.indexing.columns()
            yield from self.expressions.compute(self.results)
            yield from self._store(self.varying)
        yield from self._store_edge()
        yield from self._store(self.per_row)

    def _step_of_split(self) -> Iterator[str]:
        scheme, step, last = self.scheme, self.spec.step, last_step(self.spec.graph)
        if step == last and not self.varying:
            yield from self.indexing.rows("tile")
            yield from self._store(self.per_row)
            return
        yield f"row_tiles = (rows - 1) // {scheme.rows} + 1"
        if step % 2:
            yield "tile = row_tiles * parts - 1 - tile  # What was read last may be in the cache."
        yield "part = tile // row_tiles"
        yield from self.indexing.rows("tile % row_tiles")
        yield from self._load_edge()
        yield "first_chunk = part * part_chunks"
        yield f"chunks = tl.minimum(part_chunks, {self._chunks()} - first_chunk)"
        folds = self._folds(step + 1)
        yield from self._pass(step, folds, is_last=step == last - (not self.varying))
        for name in (name for fold in folds for name in self.expressions.values(fold)):
            address = f"{name}_partials + (part * rows + row)"
            yield f"tl.store({address}, {name}_part{self.indexing.mask([ROW])})"
        if step == last:
            yield from self._store_edge()
        if step == last and self.per_row:
            yield from self.expressions.compute(self.results[at] for at in self.per_row)
            yield "if part == 0:"
            yield from indented(self._store(self.per_row))

    def _chunks(self) -> str:
        return f"({self.indexing.covered} - 1) // {self.scheme.columns} + 1"

    def _load_edge(self) -> Iterator[str]:
        """Each warp has a copy of the edge. A reduction's barrier then parts loads from stores."""
        if self.scheme.peeling:
            indexing = EdgeIndexing(self.scheme, self.tensors)
            leaves = (node for node in self.spec.graph.nodes if isinstance(node, Leaf))
            yield from indexing.columns()
            yield from self.expressions.add_edge(indexing).compute(leaves)

    def _store_edge(self) -> Iterator[str]:
        if edge := self.expressions.edge:
            yield from self._store(self.varying, edge)

    def _folds(self, depth: int) -> list[Fold]:
        return [fold for fold in self.spec.graph.folds if self.depth[fold] == depth]

    def _pass(self, number: int, folds: Sequence[Fold], *, is_last: bool) -> Iterator[str]:
        """Go through the row to reduce `folds`, and the last time to store the results.

        That takes a loop for each direction of scans. Without any, a pass starts where the one
        before it ended, which may still be in the cache.
        """
        self.expressions.last_use = is_last and (number > 0 or not self.varying)
        ways = {fold: frozenset(graph.directions(fold)) for fold in folds}
        stored = {
            at: frozenset(graph.directions(self.results[at])) for at in self.varying * is_last
        }
        for way in dict.fromkeys([*ways.values(), *stored.values()]):
            yield from self._loop(
                [fold for fold in folds if ways[fold] == way],
                [at for at in stored if stored[at] == way],
                backwards=Way.REVERSE_SCAN in way if way else number % 2 == 1,
            )

    def _loop(self, folds: list[Fold], results: list[int], *, backwards: bool) -> Iterator[str]:
        expressions, scheme = self.expressions, self.scheme
        roots = [*(it for fold in folds for it in fold.args), *(self.results[at] for at in results)]
        inside = graph.along_row(roots)
        needed = (*roots, *(it for node in inside for it in node.args))
        yield from expressions.compute(it for it in needed if not it.varies)
        for scan in (node for node in inside if isinstance(node, Fold)):
            yield from expressions.first_carry(scan)
        for fold in folds:
            yield from expressions.start(fold, "_all", self.indexing.tile)
        stages = f", num_stages={scheme.stages}" * (scheme.stages > 1)
        yield f"for chunk in tl.range(chunks{stages}):"
        chunk = "first_chunk + " * bool(scheme.parts) + "chunks - 1 - " * backwards + "chunk"
        yield from indented(self.indexing.columns(chunk))
        yield from indented(expressions.compute(roots))
        yield from indented(expressions.accumulate(fold, "_all") for fold in folds)
        yield from indented(self._store(results))
        expressions.known -= set(inside)
        for fold in folds:
            suffix = "_part" * bool(scheme.parts)
            yield from expressions.total(fold, expressions.values(fold, "_all"), suffix)
        expressions.known |= set() if scheme.parts else set(folds)

    def _store(self, results: Iterable[int], piece: Expressions | None = None) -> Iterator[str]:
        for at in results:
            dtypes = self.spec.types.results[at], self.spec.stored[at]
            yield from (piece or self.expressions).store(self.results[at], self.outputs[at], dtypes)
