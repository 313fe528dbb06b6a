"""What a function of one row computes, as a graph of elementwise steps, reductions and scans."""

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from tilewright.ops.rows import combiners
from tilewright.ops.rows.combiners import Combiner


class Way(enum.Enum):
    """How a fold goes through a row."""

    REDUCE = enum.auto()
    SCAN = enum.auto()
    REVERSE_SCAN = enum.auto()


@dataclass(frozen=True, eq=False)
class Node:
    """A value. It `varies` along the row, or else there is one for each row."""

    varies: bool
    args: tuple["Node", ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Leaf(Node):
    """The input at a position, or else "index" or "length". A `scalar` is one for all rows."""

    what: int | str
    dtype: torch.dtype
    scalar: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Node):
    """An elementwise expression, with a `{0}` in its `template` for the first of `args`."""

    template: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Fold(Node):
    """A reduction or a scan of `args`. It is no value itself, but has a `Part` for each of them."""

    combiner: Combiner
    way: Way
    dtypes: tuple[torch.dtype, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Part(Node):
    at: int

    @property
    def fold(self) -> Fold:
        (fold,) = self.args
        assert isinstance(fold, Fold)
        return fold


@dataclass(frozen=True, eq=False)
class Graph:
    """`scope` has the functions that templates name. `explicit` results end in a cast."""

    results: tuple[Node, ...]
    dtypes: tuple[torch.dtype, ...]
    explicit: tuple[int, ...]
    scope: Mapping[str, Any]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return list(in_order(self.results))

    @functools.cached_property
    def folds(self) -> list[Fold]:
        return [node for node in self.nodes if isinstance(node, Fold)]

    @property
    def scans(self) -> bool:
        return any(fold.way is not Way.REDUCE for fold in self.folds)

    @property
    def is_ordered(self) -> bool:
        """Whether it matters in which order a row's elements come."""
        return self.scans or any(
            isinstance(node, Leaf) and node.what == "index" for node in self.nodes
        )

    @property
    def can_split(self) -> bool:
        """Whether programs can share a row. A scan then takes a reduction of the earlier parts."""
        return not any(it.combiner.flagged and it.way is not Way.REDUCE for it in self.folds)

    @functools.cached_property
    def can_loop(self) -> bool:
        """Whether a row can be taken in chunks, which one loop goes through in one direction."""
        targets = [*self.folds, *(node for node in self.results if node.varies)]
        return all(len(directions(each)) < 2 for each in targets)

    @functools.cached_property
    def passes(self) -> int:
        """How often a row that is taken in chunks is read."""
        depth = depths(self, split=False)
        return max(depth[node] + node.varies for node in self.results)

    @functools.cached_property
    def streamed(self) -> "Graph":
        """The graph for a row in chunks: a softmax finds its maximum and its sum in one pass."""
        replaced: dict[Node, Node] = {}
        for total in self.folds:
            if (found := _softmax_maximum(total)) and found[0] not in replaced:
                maximum, combiner = found
                (x,), (dtype,) = maximum.args, maximum.dtypes
                one = Map(False, (), template=f"tl.full([], 1, tl.{str(dtype)[6:]})")
                both = replace(maximum, args=(x, one), combiner=combiner, dtypes=(dtype, dtype))
                replaced[maximum] = replaced[total] = both
        rebuilt: dict[Node, Node] = {}

        def rebuild(node: Node) -> Node:
            if node not in rebuilt:
                if (both := replaced.get(node)) is not None:
                    rebuilt[node] = rebuild(both)
                elif (
                    isinstance(node, Part)
                    and node.fold.combiner is combiners.SUM
                    and (node.fold in replaced)
                ):
                    parts = (Part(False, (rebuild(node.fold),), at=at) for at in (1, 0))
                    # As written, the sum is NaN if the maximum is infinite.
                    rebuilt[node] = Map(False, tuple(parts), template="{0} + ({1} - {1})")
                else:
                    rebuilt[node] = replace(node, args=tuple(map(rebuild, node.args)))
            return rebuilt[node]

        return replace(self, results=tuple(map(rebuild, self.results))) if replaced else self


def in_order(
    roots: Iterable[Node], stops: Callable[[Node], bool] = lambda node: False
) -> Iterator[Node]:
    """Yield what `roots` need, each node behind its arguments. Those of `stops` are not needed."""
    seen: set[Node] = set()
    pending = [(node, False) for node in reversed(list(roots))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if not stops(node):
                pending += [(each, False) for each in reversed(node.args)]


def along_row(roots: Iterable[Node]) -> list[Node]:
    """Return what one pass over the row computes for `roots`."""
    return [node for node in in_order(roots, lambda node: not node.varies) if node.varies]


def directions(target: Node) -> set[Way]:
    """Return the ways of the scans that a pass runs for a fold or a result."""
    nodes = [target, *along_row(target.args)]
    return {node.way for node in nodes if isinstance(node, Fold)} - {Way.REDUCE}


def depths(graph: Graph, *, split: bool) -> dict[Node, int]:
    """Return for each node how many passes must have ended before it is known."""
    found: dict[Node, int] = {}
    for node in graph.nodes:
        ends_pass = isinstance(node, Fold) and (split or node.way is Way.REDUCE)
        found[node] = max((found[each] for each in node.args), default=0) + ends_pass
    return found


def _softmax_maximum(total: Fold) -> tuple[Fold, Combiner] | None:
    """Match `sum(exp(x - max(x)))`."""
    if total.combiner is combiners.SUM and total.way is Way.REDUCE:
        match total.args[0]:
            case Map(
                template="tl.exp({0})" | "libdevice.exp({0})",
                args=(Map(template="{0} - {1}", args=(x, Part(varies=False, fold=maximum))),),
            ) if maximum.args == (x,) and (online := combiners.online_softmax(maximum.combiner)):
                return maximum, online
    return None
