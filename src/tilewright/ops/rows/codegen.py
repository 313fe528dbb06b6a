"""Generate the kernels that compute a row function's graph.

A row that fits in a tile is read once. A longer one is read in a loop, once for each reduction
that another step waits for. If programs share a row, each such pass is a kernel, which leaves a
partial result for each part. The next kernels combine those, in a fixed order.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from tilewright.ops import conversions
from tilewright.ops.formula import Formula
from tilewright.ops.kernels import Parameter, TileProgram, indented, multiples, name_in
from tilewright.ops.promotion import CallDtypes, Inputs, RuntimeInput
from tilewright.ops.rows import combiners, graph
from tilewright.ops.rows.graph import Fold, Graph, Leaf, Map, Node, Part, Way

Known = tuple[int | None, ...]
"""A tensor's strides as 0, 1 or None, which is an argument."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RowScheme:
    """How a kernel indexes a tile of `rows` x `columns`.

    Each tensor has `strides` for the axes that pick a row, and for those along it. An extent that
    is `even` needs no mask. `parts` is the extent of a tile of partial results, or 0 if a row is
    not split. `divisors` has a factor of each integer argument that Triton would not find.
    """

    rows: int
    columns: int
    looped: bool
    parts: int
    stages: int
    evict: int
    even_rows: bool
    even_columns: bool
    strides: tuple[tuple[Known, Known], ...]
    divisors: tuple[int, ...]
    specialized: bool
    int64_indices: bool


@dataclass(frozen=True)
class RowSpec:
    """All that the source of one kernel depends on. A split row has a kernel for each `step`.

    It takes the inputs, the outputs, a tensor for each value of `partials`, and the integers.
    """

    formula: Formula
    graph: Graph
    inputs: Inputs
    types: CallDtypes
    stored: tuple[torch.dtype, ...]
    scheme: RowScheme
    step: int = 0


def partials(traced: Graph) -> list[torch.dtype]:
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
        integers=tuple(writer.integers()),
        lines=lines,
        scope=writer.scope,
        specialized=spec.scheme.specialized,
        int64_indices=spec.scheme.int64_indices,
        helpers=tuple(writer.helpers.values()),
    )


class _RowWriter:
    """Tiles have rows on axis 0 and their elements on axis 1, whatever the layout in memory."""

    def __init__(self, spec: RowSpec) -> None:
        self.spec, self.scheme, self.graph = spec, spec.scheme, spec.graph
        self.scope, self.helpers = dict(spec.graph.scope), dict[str, str]()
        self.inputs = spec.formula.parameters.names
        count = len(spec.stored)
        self.outputs = [f"out{at}" for at in range(count)] if count > 1 else ["out"]
        loaded = [name for name, it in zip(self.inputs, spec.inputs, strict=True) if it.loaded]
        self.strides = dict(zip([*loaded, *self.outputs], self.scheme.strides, strict=True))
        self.ranks = dict(zip(("row", "column"), map(len, self.scheme.strides[0]), strict=True))
        self.tile = [self.scheme.rows, self.scheme.columns]
        self.depth = graph.depths(spec.graph, split=bool(self.scheme.parts))
        self.names = {node: f"v{at}" for at, node in enumerate(spec.graph.nodes)}
        self.names |= {fold: f"fold{at}" for at, fold in enumerate(spec.graph.folds)}
        for node in spec.graph.nodes:
            if isinstance(node, Part):
                self.names[node] = self._values(node.fold)[node.at]
            elif isinstance(node, Leaf):
                is_input = isinstance(node.what, int)
                self.names[node] = f"{self.inputs[int(node.what)]}_value" if is_input else node.what
        self.known: set[Node] = set()
        self.eviction = ', eviction_policy="evict_first"' * bool(self.scheme.evict)

    def parameters(self) -> Iterator[Parameter]:
        spec = self.spec
        for name, each, casts in zip(self.inputs, spec.inputs, spec.types.casts, strict=True):
            yield from conversions.parameters(name, each, casts)
        yield from (Parameter(f"{name}_ptr") for name in self.outputs)
        for fold in self.graph.folds if self.scheme.parts else ():
            yield from (Parameter(f"{name}_partials") for name in self._values(fold))

    def integers(self) -> Iterator[str]:
        yield from ("rows", "columns")
        for kind, rank in self.ranks.items():
            yield from (f"{kind}{axis}_count" for axis in range(1, rank))
        for name, both in self.strides.items():
            for kind, strides in zip(self.ranks, both, strict=True):
                unknown = (axis for axis, stride in enumerate(strides) if stride is None)
                yield from (f"{name}_{kind}_stride{axis}" for axis in unknown)
        yield from ("parts", "part_chunks") if self.scheme.parts else ()

    def lines(self) -> Iterator[str]:
        scheme, results = self.scheme, self.graph.results
        yield from multiples(self.integers(), scheme.divisors)
        if scheme.parts:
            yield from self._step_of_split()
            return
        yield from self._indices("row", f"tile * {scheme.rows}")
        if not scheme.looped:
            yield from self._indices("column", "")
            yield from self._compute(results)
            yield from self._stores(range(len(results)))
            return
        yield f"chunks = (columns - 1) // {scheme.columns} + 1"
        for number in range(self.graph.passes):
            reductions = [it for it in self._folds(number + 1) if it.way is Way.REDUCE]
            is_last = number == self.graph.passes - 1
            yield from self._pass(number, reductions, self._results(varying=True) * is_last)
        yield from self._store_row_values()

    def _step_of_split(self) -> Iterator[str]:
        scheme, step = self.scheme, self.spec.step
        is_last, varying = step == last_step(self.graph), self._results(varying=True)
        if is_last and not varying:
            yield from self._indices("row", f"tile * {scheme.rows}")
            yield from self._store_row_values()
            return
        yield f"row_tiles = (rows - 1) // {scheme.rows} + 1"
        if step % 2:
            yield "tile = row_tiles * parts - 1 - tile  # What was read last may be in the cache."
        yield "part = tile // row_tiles"
        yield from self._indices("row", f"tile % row_tiles * {scheme.rows}")
        yield "first_chunk = part * part_chunks"
        yield f"chunks = tl.minimum(part_chunks, (columns - 1) // {scheme.columns} + 1 - first_chunk)"
        folds = self._folds(step + 1)
        yield from self._pass(step, folds, varying * is_last)
        for fold in folds:
            for name in self._values(fold):
                address = f"{name}_partials + (part * rows + row)"
                yield f"tl.store({address}, {name}_part{self._mask(['row'])})"
        if is_last and self._results(varying=False):
            yield from self._compute(self.graph.results[at] for at in self._results(varying=False))
            yield "if part == 0:"
            yield from indented(self._store_row_values())

    def _folds(self, depth: int) -> list[Fold]:
        return [fold for fold in self.graph.folds if self.depth[fold] == depth]

    def _results(self, *, varying: bool) -> list[int]:
        return [at for at, node in enumerate(self.graph.results) if node.varies == varying]

    def _pass(self, number: int, folds: Sequence[Fold], results: Sequence[int]) -> Iterator[str]:
        """Go through the row to reduce `folds` and to store `results`: once for each direction."""
        is_reread = not results and (
            number + 1 < self.graph.passes
            or (self.graph.passes == 1 and any(it.varies for it in self.graph.results))
        )
        policy = ("evict_last" if self.scheme.evict > 1 else "") if is_reread else "evict_first"
        self.eviction = f', eviction_policy="{policy}"' if policy and self.scheme.evict else ""
        ways = {fold: frozenset(graph.directions(fold)) for fold in folds}
        stored = {at: frozenset(graph.directions(self.graph.results[at])) for at in results}
        for way in dict.fromkeys([*ways.values(), *stored.values()]):
            yield from self._loop(
                [fold for fold in folds if ways[fold] == way],
                [at for at in results if stored[at] == way],
                backwards=Way.REVERSE_SCAN in way if way else number % 2 == 1,
            )

    def _loop(self, folds: list[Fold], results: list[int], *, backwards: bool) -> Iterator[str]:
        roots = [it for fold in folds for it in fold.args]
        roots += [self.graph.results[at] for at in results]
        inside = graph.along_row(roots)
        yield from self._compute(
            it for it in (*roots, *(it for node in inside for it in node.args)) if not it.varies
        )
        for scan in (node for node in inside if isinstance(node, Fold)):
            yield from self._first_carry(scan)
        for fold in folds:
            for name, identity in zip(self._values(fold), self._identities(fold), strict=True):
                yield f"{name}_all = {identity.replace('[]', str(self.tile), 1)}"
        stages = f", num_stages={self.scheme.stages}" * (self.scheme.stages > 1)
        chunk = "chunks - 1 - chunk" if backwards else "chunk"
        chunk = f"first_chunk + {chunk}" if self.scheme.parts else chunk
        chunk = f"tl.cast({chunk}, tl.int64)" if self.scheme.int64_indices else f"({chunk})"
        yield f"for chunk in tl.range(chunks{stages}):"
        body = [*self._indices("column", f"{chunk} * {self.scheme.columns}"), *self._compute(roots)]
        for fold in folds:
            totals = ", ".join(self._values(fold, "_all"))
            body.append(
                f"{totals} = {self._combine(fold)}({totals}, {', '.join(self._elements(fold))})"
            )
        yield from indented([*body, *self._stores(results)])
        self.known -= set(inside)
        for fold in folds:
            yield self._reduce(fold, self._values(fold, "_all"), "_part" * bool(self.scheme.parts))
            if not self.scheme.parts:
                self.known.add(fold)

    def _compute(self, roots: Iterable[Node]) -> Iterator[str]:
        def is_merged(node: Node) -> bool:
            return bool(self.scheme.parts) and isinstance(node, Fold) and not node.varies

        for node in list(graph.in_order(roots, lambda it: it in self.known or is_merged(it))):
            if node in self.known:
                continue
            self.known.add(node)
            if isinstance(node, Leaf):
                yield from self._leaf(node)
            elif isinstance(node, Map):
                yield f"{self.names[node]} = {node.template.format(*map(self.names.get, node.args))}"
            elif isinstance(node, Fold):
                if is_merged(node):
                    yield from self._merge(node, "< parts")
                elif node.way is Way.REDUCE:
                    yield self._reduce(node, self._elements(node))
                else:
                    yield from self._scan(node)

    def _leaf(self, leaf: Leaf) -> Iterator[str]:
        name = self.names[leaf]
        if isinstance(leaf.what, str):
            source = "column" if leaf.what == "index" else "columns"
            yield f"{name} = tl.cast({source}, {conversions.name_of(leaf.dtype)})"
            return
        given, casts = self.spec.inputs[leaf.what], self.spec.types.casts[leaf.what]
        tensor = self.inputs[leaf.what]
        assert isinstance(given, RuntimeInput)
        if not given.loaded:
            yield f"{name} = {conversions.number(tensor, given, casts)}"
            return
        address, kinds = self._address(tensor)
        mask = self._mask(kinds)
        load = (
            f"tl.load({address}{mask}{', other=0' * bool(mask)}{self.eviction * (len(kinds) == 2)})"
        )
        yield f"{name} = {conversions.converted(load, given.dtype, casts)}"
        if len(kinds) < 1 + leaf.varies or (leaf.varies and kinds == ["row"]):
            yield f"{name} = tl.broadcast_to({name}, {self.tile if leaf.varies else [self.tile[0], 1]})"

    def _values(self, fold: Fold, suffix: str = "") -> list[str]:
        name = self.names[fold]
        if len(fold.args) == 1:
            return [name + suffix]
        return [f"{name}_{at}{suffix}" for at in range(len(fold.args))]

    def _identities(self, fold: Fold) -> list[str]:
        return [
            f"tl.full([], {identity.source(dtype)}, {conversions.name_of(dtype)})"
            for identity, dtype in zip(fold.combiner.identities, fold.dtypes, strict=True)
        ]

    def _elements(self, fold: Fold) -> list[str]:
        """Return a fold's tiles, which have its identity beyond the row's end."""
        values = [self.names[each] for each in fold.args]
        if not self.scheme.even_columns:
            pairs = zip(values, self._identities(fold), strict=True)
            values = [f"tl.where(column_inside, {value}, {other})" for value, other in pairs]
        return [f"tl.broadcast_to({value}, {self.tile})" for value in values]

    def _combine(self, fold: Fold) -> str:
        name = self._global(fold.combiner.function)
        if fold.combiner.flagged:
            inner, name = name, f"{name}flagged_"
            self.helpers[name] = combiners.flagged_source(name, inner, len(fold.args) - 1)
        return name

    def _global(self, function: object) -> str:
        return name_in(self.scope, function)

    def _reduce(self, fold: Fold, tiles: Sequence[str], suffix: str = "") -> str:
        names = ", ".join(self._values(fold, suffix))
        if fold.combiner.of_tile is not None:
            return f"{names} = {self._global(fold.combiner.of_tile)}({', '.join(tiles)})"
        return f"{names} = tl.reduce({_tuple(tiles)}, 1, {self._combine(fold)}, keep_dims=True)"

    def _scan(self, fold: Fold) -> Iterator[str]:
        names, combine = ", ".join(self._values(fold)), self._combine(fold)
        reverse = ", reverse=True" * (fold.way is Way.REVERSE_SCAN)
        yield f"{names} = tl.associative_scan({_tuple(self._elements(fold))}, 1, {combine}{reverse})"
        if self.scheme.looped:
            carries = self._values(fold, "_carry")
            spread = (f"tl.broadcast_to({each}, {self.tile})" for each in carries)
            yield f"{names} = {combine}({', '.join(spread)}, {names})"
            last = 0 if reverse else self.scheme.columns - 1
            chosen = f"tl.arange(0, {self.scheme.columns})[None, :] == {last}"
            for carry, name in zip(carries, self._values(fold), strict=True):
                yield f"{carry} = {self._global(combiners.pick)}({name}, {chosen})"

    def _first_carry(self, scan: Fold) -> Iterator[str]:
        if self.scheme.parts:
            yield from self._merge(scan, "< part" if scan.way is Way.SCAN else "> part", "_carry")
            return
        for name, identity in zip(
            self._values(scan, "_carry"), self._identities(scan), strict=True
        ):
            yield f"{name} = {identity.replace('[]', f'[{self.scheme.rows}, 1]', 1)}"

    def _merge(self, fold: Fold, which: str, suffix: str = "") -> Iterator[str]:
        """Reduce the partial results of some of the parts."""
        yield f"every_part = tl.arange(0, {self.scheme.parts})[None, :]"
        masks = dict.fromkeys([f"(every_part {which})", "(every_part < parts)"])
        mask = " & ".join([*masks, *["row_inside"] * (not self.scheme.even_rows)])
        loads = [
            f"tl.load({name}_partials + (every_part * rows + row), {mask}, {identity})"
            for name, identity in zip(self._values(fold), self._identities(fold), strict=True)
        ]
        yield self._reduce(fold, loads, suffix)

    def _store_row_values(self) -> Iterator[str]:
        results = self._results(varying=False)
        yield from self._compute(self.graph.results[at] for at in results)
        yield from self._stores(results)

    def _stores(self, results: Iterable[int]) -> Iterator[str]:
        for at in results:
            name, dtype = self.names[self.graph.results[at]], self.spec.types.results[at]
            address, kinds = self._address(self.outputs[at])
            value = conversions.result(name, dtype, self.spec.stored[at])
            policy = ', eviction_policy="evict_first"' * bool(
                self.scheme.evict % 2 and self.scheme.looped
            )
            yield f"tl.store({address}, {value}{self._mask(kinds)}{policy})"

    def _indices(self, kind: str, start: str) -> Iterator[str]:
        """Number the tile's rows or columns, and find their place on each of their axes."""
        is_row = kind == "row"
        places = f"tl.arange(0, {self.tile[not is_row]})[{':, None' if is_row else 'None, :'}]"
        places += ".to(tl.int64)" * (self.scheme.int64_indices and not start)
        yield f"{kind} = {start} + {places}" if start else f"{kind} = {places}"
        if not (self.scheme.even_rows if is_row else self.scheme.even_columns):
            yield f"{kind}_inside = {kind} < {kind}s"
        rest = kind
        for axis in reversed(range(1, self.ranks[kind])):
            yield f"{kind}{axis} = {rest} % {kind}{axis}_count"
            rest += f" // {kind}{axis}_count"
        if rest != kind:
            yield f"{kind}0 = {rest}"

    def _address(self, name: str) -> tuple[str, list[str]]:
        """Return a tensor's pointers, and whether they depend on the row and on the column."""
        terms, kinds = [], []
        for kind, strides in zip(self.ranks, self.strides[name], strict=True):
            for axis, stride in enumerate(strides):
                index = f"{kind}{axis}" if len(strides) > 1 else kind
                if stride != 0:
                    terms.append(index if stride == 1 else f"{index} * {name}_{kind}_stride{axis}")
            kinds += [kind] * any(stride != 0 for stride in strides)
        return f"{name}_ptr + ({' + '.join(terms)})" if terms else f"{name}_ptr", kinds

    def _mask(self, kinds: Iterable[str]) -> str:
        even = {"row": self.scheme.even_rows, "column": self.scheme.even_columns}
        bounds = [f"{kind}_inside" for kind in kinds if not even[kind]]
        return f", mask={' & '.join(bounds)}" if bounds else ""


def _tuple(values: Sequence[str]) -> str:
    return values[0] if len(values) == 1 else f"({', '.join(values)})"
