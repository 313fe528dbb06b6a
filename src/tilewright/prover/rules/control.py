"""Branches and inlined calls. Both sides of a branch run, each with its condition as a fact."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tilewright import ir
from tilewright.prover.algebra import all_of, any_of, negate
from tilewright.prover.rules.values import Element, Rule, Scope, Tile, either
from tilewright.prover.terms import TRUE, Undecidable

_Edge = tuple[Element, Sequence[Tile]]
"""An edge of control flow: the condition under which it is taken, and the values it passes."""


def _merged(edges: Sequence[_Edge]) -> Sequence[Tile]:
    """Return the values that the taken edge passes. Exactly one edge is taken."""

    def merge(later: Sequence[Tile], edge: _Edge) -> Sequence[Tile]:
        def one(then: Tile, otherwise: Tile) -> Tile:
            return Tile(lambda index: either(edge[0], then.at(index), otherwise.at(index)))

        return list(map(one, edge[1], later))

    return reduce(merge, reversed(edges[:-1]), edges[-1][1]) if edges else ()


def run_region(scope: Scope, region: ir.Region, arguments: Sequence[Tile]) -> Sequence[Tile]:
    """Execute a region's blocks, and return what it yields or returns."""
    entries: dict[int, list[_Edge]] = defaultdict(list, {0: [(Element(TRUE), arguments)]})
    exits: list[_Edge] = []
    order = ir.block_order(region)
    for position, number in enumerate(order):
        edges = entries[number]
        reached = any_of(condition.value for condition, _ in edges)
        here = scope
        if number:
            here = replace(scope, facts=scope.facts.assuming(reached), parent=scope)
        last, tiles = region[number].terminator, here.run(region[number], _merged(edges))
        if any(successor in order[: position + 1] for successor in last.successors):
            raise Undecidable("it has a loop made of jumps")
        if last.name == "cf.cond_br":
            given = last.named(tiles)
            holds = here.branch_on(given.condition)
            sides = (holds, given.true_dest_operands), (negate(holds), given.false_dest_operands)
            for successor, (taken, passed) in zip(last.successors, sides, strict=True):
                entries[successor].append((Element(all_of([reached, taken])), passed))
        elif last.name == "cf.br":
            entries[last.successors[0]].append((Element(reached), tiles))
        elif last.successors:
            raise Undecidable(f"the prover has no rule for {last.name}")
        else:
            exits.append((Element(reached), tiles))
    return _merged(exits)


def _branch(scope: Scope, op: ir.Op, condition: Tile) -> Sequence[Tile]:
    holds = scope.branch_on(condition)
    sides = zip((holds, negate(holds)), op.regions, strict=True)
    return _merged(
        [
            (Element(taken), run_region(scope.inner(taken), region, ()))
            for taken, region in sides
            if region and taken.value != 0
        ]
    )


# Assertions and assumptions are not relied on: a false one must not make a proof.
_IGNORED = (
    *("llvm.intr.assume", "tt.assert", "tt.print", "tw.descriptor"),
    *("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"),
    *ir.names_with(ir.Trait.BARRIER),
)
RULES: dict[str, Rule] = {
    "scf.if": _branch,
    "tw.inline": lambda scope, op: run_region(scope.inner(), op.body, ()),
    **dict.fromkeys(_IGNORED, lambda *_: ()),
}
