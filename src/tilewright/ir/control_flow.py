"""Where control goes, and which values it copies on the way."""

from collections.abc import Iterator, Mapping

from tilewright.ir.nodes import Function, Op, Region, Value


def jumps(op: Op) -> list[tuple[int, tuple[Value, ...]]]:
    """Return the blocks that a terminator may go to, each with the values that it passes."""
    if op.name == "cf.cond_br":
        passed = op.true_dest_operands, op.false_dest_operands
        return list(zip(op.successors, passed, strict=True))
    return [(op.successors[0], op.operands)] if op.name == "cf.br" else []


def block_order(region: Region) -> list[int]:
    """Return the reachable blocks in reverse postorder: each after all that dominate it."""
    finished: list[int] = []
    seen = set()

    def visit(index: int) -> None:
        seen.add(index)
        for target in region[index].terminator.successors:
            if target not in seen:
                visit(target)
        finished.append(index)

    visit(0)
    return finished[::-1]


def returns(region: Region) -> list[tuple[Value, ...]]:
    """Return the values that a region yields or returns, for each block that leaves it."""
    ends = (block.terminator for block in region)
    return [end.operands for end in ends if not end.successors and end.name != "tw.unreachable"]


def copies(op: Op, functions: Mapping[str, Function]) -> Iterator[tuple[Value, Value]]:
    """Yield each (source, destination) that a loop, a branch or a call copies."""
    if op.name == "scf.for":
        (body,) = op.body
        iter_args = body.arguments[1:]
        pairs = [(op.init_args, iter_args), (body.terminator.srcs, iter_args)]
        pairs.append((iter_args, op.results))
    elif op.name == "scf.while":
        (before,), (after,) = op.regions
        pairs = [(sources, before.arguments) for sources in (op.inits, after.terminator.srcs)]
        pairs += [(before.terminator.args, targets) for targets in (after.arguments, op.results)]
    elif op.name == "tt.call":
        callee = functions[op.callee]
        pairs = [(op.operands, callee.parameters)]
        pairs += [(sources, op.results) for sources in returns(callee.body)]
    else:
        pairs = [(sources, op.results) for region in op.regions for sources in returns(region)]
    for sources, destinations in pairs:
        yield from zip(sources, destinations, strict=True)
