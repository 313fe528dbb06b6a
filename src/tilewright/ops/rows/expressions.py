"""The lines that compute the nodes of a row function's graph, for one tile."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from tilewright.ops import conversions
from tilewright.ops.formula import Formula
from tilewright.ops.kernels import name_in
from tilewright.ops.promotion import CallDtypes, Inputs, RuntimeInput
from tilewright.ops.rows import combiners, graph
from tilewright.ops.rows.graph import Fold, Graph, Leaf, Map, Node, Part, Way
from tilewright.ops.rows.indexing import COLUMN, ROW, Indexing, RowScheme

_EVICT_FIRST = ', eviction_policy="evict_first"'


@dataclass(frozen=True)
class RowSpec:
    """All that the source of one kernel depends on. A split row has a kernel for each `step`.

    It takes the inputs, the outputs, a tensor for each value's partial results, and the integers.
    """

    formula: Formula
    graph: Graph
    inputs: Inputs
    types: CallDtypes
    stored: tuple[torch.dtype, ...]
    scheme: RowScheme
    step: int = 0


class Expressions:
    """It writes each node once, while that is `known`. With `last_use`, accesses say that they are.

    The lines need the globals in `scope`, and the functions in `helpers`. A peeled row's reductions
    take in its `edge`.
    """

    def __init__(self, spec: RowSpec, indexing: Indexing) -> None:
        self._spec, self._scheme, self._indexing = spec, spec.scheme, indexing
        self._inputs = spec.formula.parameters.names
        self.scope, self.helpers = dict(spec.graph.scope), dict[str, str]()
        self.known: set[Node] = set()
        self.last_use = False
        self.edge: Expressions | None = None
        self.names = {node: f"v{at}" for at, node in enumerate(spec.graph.nodes)}
        self.names |= {fold: f"fold{at}" for at, fold in enumerate(spec.graph.folds)}
        for node in spec.graph.nodes:
            if isinstance(node, Part):
                self.names[node] = self.values(node.fold)[node.at]
            elif isinstance(node, Leaf):
                what = node.what
                self.names[node] = what if isinstance(what, str) else f"{self._inputs[what]}_value"

    def add_edge(self, indexing: Indexing) -> "Expressions":
        """The edge has values of its own along the row, and shares those for each row."""
        self.edge = edge = Expressions(self._spec, indexing)
        edge.scope, edge.helpers = self.scope, self.helpers
        edge.known = {node for node in self.names if not node.varies}
        edge.names |= {node: f"{name}_edge" for node, name in self.names.items() if node.varies}
        return edge

    def compute(self, roots: Iterable[Node]) -> Iterator[str]:
        def is_partial(node: Node) -> bool:
            return bool(self._scheme.parts) and isinstance(node, Fold) and not node.varies

        for node in list(graph.in_order(roots, lambda it: it in self.known or is_partial(it))):
            if node in self.known:
                continue
            self.known.add(node)
            if isinstance(node, Leaf):
                yield from self._leaf(node)
            elif isinstance(node, Map):
                operands = map(self.names.get, node.args)
                yield f"{self.names[node]} = {node.template.format(*operands)}"
            elif isinstance(node, Fold):
                if is_partial(node):
                    yield from self._merge(node)
                elif node.way is Way.REDUCE:
                    yield from self.total(node, self._elements(node))
                else:
                    yield from self._scan(node)

    def values(self, fold: Fold, suffix: str = "") -> list[str]:
        name = self.names[fold]
        if len(fold.args) == 1:
            return [name + suffix]
        return [f"{name}_{at}{suffix}" for at in range(len(fold.args))]

    def start(self, fold: Fold, suffix: str, shape: list[int]) -> Iterator[str]:
        pairs = zip(self.values(fold, suffix), _identities(fold, shape), strict=True)
        return (f"{name} = {identity}" for name, identity in pairs)

    def accumulate(self, fold: Fold, suffix: str) -> str:
        totals, elements = ", ".join(self.values(fold, suffix)), ", ".join(self._elements(fold))
        return f"{totals} = {self._combine(fold)}({totals}, {elements})"

    def total(self, fold: Fold, tiles: Sequence[str], suffix: str = "") -> Iterator[str]:
        """Reduce this program's share of the row."""
        yield self._reduce(fold, tiles, suffix)
        if edge := self.edge:
            yield from edge.compute(fold.args)
            yield edge._reduce(fold, edge._elements(fold), "_edge")
            totals, edges = (", ".join(self.values(fold, each)) for each in (suffix, "_edge"))
            yield f"{totals} = {self._combine(fold)}({totals}, {edges})"

    def store(self, node: Node, output: str, dtypes: Sequence[torch.dtype]) -> Iterator[str]:
        """`dtypes` are the result's and the output's."""
        indexing = self._indexing
        yield from self.compute([node])
        value, mask = (
            conversions.result(self.names[node], *dtypes),
            indexing.mask(indexing.kinds(output)),
        )
        policy = _EVICT_FIRST * (self.last_use and node.varies)
        yield f"tl.store({indexing.address(output)}, {value}{mask}{policy})"

    def _reduce(self, fold: Fold, tiles: Sequence[str], suffix: str = "") -> str:
        names, axis = ", ".join(self.values(fold, suffix)), self._indexing.axis
        if fold.combiner.of_tile is not None:
            return f"{names} = {name_in(self.scope, fold.combiner.of_tile)}({', '.join(tiles)})"
        kept = ", keep_dims=True" * axis
        return f"{names} = tl.reduce({_tuple(tiles)}, {axis}, {self._combine(fold)}{kept})"

    def first_carry(self, scan: Fold) -> Iterator[str]:
        """Find what a scan has gathered before this program's first chunk."""
        if not self._scheme.parts:
            return self.start(scan, "_carry", self._indexing.per_row)
        before = f"(every_part {'<' if scan.way is Way.SCAN else '>'} part)"
        return self._merge(scan, "_carry", before)

    def _leaf(self, leaf: Leaf) -> Iterator[str]:
        name, indexing = self.names[leaf], self._indexing
        if isinstance(leaf.what, str):
            source = indexing.column if leaf.what == "index" else "columns"
            yield f"{name} = tl.cast({source}, {conversions.name_of(leaf.dtype)})"
            return
        given, casts = self._spec.inputs[leaf.what], self._spec.types.casts[leaf.what]
        tensor = self._inputs[leaf.what]
        assert isinstance(given, RuntimeInput)
        if not given.loaded:
            yield f"{name} = {conversions.number(tensor, given, casts)}"
            return
        mask = indexing.mask(kinds := indexing.kinds(tensor))
        policy = _EVICT_FIRST * (self.last_use and indexing.is_streamed(tensor))
        load = f"tl.load({indexing.address(tensor)}{mask}{', other=0' * bool(mask)}{policy})"
        yield f"{name} = {conversions.converted(load, given.dtype, casts)}"
        if leaf.varies and (COLUMN not in kinds or (indexing.axis and ROW not in kinds)):
            yield f"{name} = tl.broadcast_to({name}, {indexing.tile})"

    def _elements(self, fold: Fold) -> list[str]:
        """Return a fold's tiles, which have its identity beyond the row's end."""
        values = [self.names[each] for each in fold.args]
        if not self._scheme.even_columns:
            pairs = zip(values, _identities(fold, []), strict=True)
            inside = f"{self._indexing.column}_inside"
            values = [f"tl.where({inside}, {value}, {other})" for value, other in pairs]
        return [f"tl.broadcast_to({value}, {self._indexing.tile})" for value in values]

    def _combine(self, fold: Fold) -> str:
        name = name_in(self.scope, fold.combiner.function)
        if fold.combiner.flagged:
            inner, name = name, f"{name}flagged_"
            self.helpers[name] = combiners.flagged_source(name, inner, len(fold.args) - 1)
        return name

    def _scan(self, fold: Fold) -> Iterator[str]:
        names, combine, indexing = ", ".join(self.values(fold)), self._combine(fold), self._indexing
        reverse = ", reverse=True" * (fold.way is Way.REVERSE_SCAN)
        tiles = _tuple(self._elements(fold))
        yield f"{names} = tl.associative_scan({tiles}, {indexing.axis}, {combine}{reverse})"
        if self._scheme.looped:
            carries, count = self.values(fold, "_carry"), self._scheme.columns
            spread = (f"tl.broadcast_to({each}, {indexing.tile})" for each in carries)
            yield f"{names} = {combine}({', '.join(spread)}, {names})"
            is_last = f"{indexing.along(count)} == {0 if reverse else count - 1}"
            for carry, name in zip(carries, self.values(fold), strict=True):
                yield f"{carry} = {name_in(self.scope, combiners.pick)}({name}, {is_last})"

    def _merge(self, fold: Fold, suffix: str = "", *chosen: str) -> Iterator[str]:
        """Reduce the partial results of all parts, or of the `chosen` ones."""
        yield f"every_part = {self._indexing.along(self._scheme.parts)}"
        mask = self._indexing.mask([ROW], "(every_part < parts)", *chosen)
        loads = [
            f"tl.load({name}_partials + (every_part * rows + row){mask}, other={identity})"
            for name, identity in zip(self.values(fold), _identities(fold, []), strict=True)
        ]
        yield self._reduce(fold, loads, suffix)


def _identities(fold: Fold, shape: list[int]) -> list[str]:
    return [
        f"tl.full({shape}, {identity.source(dtype)}, {conversions.name_of(dtype)})"
        for identity, dtype in zip(fold.combiner.identities, fold.dtypes, strict=True)
    ]


def _tuple(values: Sequence[str]) -> str:
    return values[0] if len(values) == 1 else f"({', '.join(values)})"
