"""How values pass through control flow, for analyses that follow them."""

from collections.abc import Iterator

from tilewright.ir.nodes import Op, Region, Value

RETURNS = frozenset(
    ["scf.yield", "tt.return", "tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return"]
)
MOVES = frozenset(
    f"tt.{name}"
    for name in [
        "splat",
        "unsplat",
        "broadcast",
        "expand_dims",
        "reshape",
        "trans",
        "join",
        "split",
        "cat",
    ]
)


def is_uniform(op: Op) -> bool:
    """Whether an operation gives the same value in every lane."""
    constant = op.name == "arith.constant" and not isinstance(op.attributes["value"], tuple)
    return constant or op.name == "tt.splat"


def carried(op: Op) -> Iterator[tuple[Value, Value]]:
    """Yield each (source, destination) that a control-flow operation copies."""
    if op.name == "scf.for":
        (body,) = op.regions[0]
        for sources in (op.operands[3:], body.ops[-1].operands):
            yield from zip(sources, body.arguments[1:], strict=True)
        yield from zip(body.arguments[1:], op.results, strict=True)
    elif op.name == "scf.while":
        (before,), (after,) = op.regions
        for sources in (op.operands, after.ops[-1].operands):
            yield from zip(sources, before.arguments, strict=True)
        for destinations in (after.arguments, op.results):
            yield from zip(before.ops[-1].operands[1:], destinations, strict=True)
    elif op.name in ("scf.if", "tw.inline"):
        for region in op.regions:
            yield from _branches(region)
            for block in region:
                if block.ops[-1].name in RETURNS:
                    yield from zip(block.ops[-1].operands, op.results, strict=True)


def jumps(op: Op) -> list[tuple[int, tuple[Value, ...]]]:
    """Return the blocks that a terminator may go to, each with the values it passes."""
    if op.name == "cf.cond_br":
        return list(zip(op.successors, op.segments()[1:], strict=True))
    return [(op.successors[0], op.operands)] if op.name == "cf.br" else []


def _branches(region: Region) -> Iterator[tuple[Value, Value]]:
    for block in region:
        for target, values in jumps(block.ops[-1]):
            yield from zip(values, region[target].arguments, strict=True)


def block_order(region: Region) -> list[int]:
    """Return the reachable blocks, each after all those that dominate it."""
    finished: list[int] = []
    seen = set()

    def visit(index: int) -> None:
        seen.add(index)
        for target, _ in jumps(region[index].ops[-1]):
            if target not in seen:
                visit(target)
        finished.append(index)

    visit(0)
    return finished[::-1]
