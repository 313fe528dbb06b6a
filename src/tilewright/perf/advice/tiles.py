"""Gives a launch other tile sizes, without knowing how the script works out its grid."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilewright import ir
from tilewright.finding import ProgramId
from tilewright.host import runtime
from tilewright.launch import Launch
from tilewright.perf.prediction import Prediction
from tilewright.perf.roofline import least_bytes

_SAME_BYTES = 1.25


class Tile(NamedTuple):
    """A constant that sizes tiles. If the grid has a program for each tile of some `extent`, that
    is along this `axis`."""

    name: str
    size: int
    axis: int | None = None
    extent: int = 0


def tiles_of(launch: Launch) -> Iterator[Tile]:
    """Yield the constants that equal a tile's length, and that the grid or a loop steps by."""
    kernel = launch.kernel
    chains, ops = ir.DefUse(kernel.module), list(kernel.module.walk())
    lengths = {length for op in ops for each in op.results for length in each.type.shape}
    shapes = [each.shape for each in launch.tensors]
    extents = {
        each for each in (*launch.arguments, *kernel.constants.values()) if type(each) is int
    }
    extents |= {math.prod(it[a:b]) for it in shapes for b in range(len(it) + 1) for a in range(b)}
    for name, size in kernel.constants.items():
        if type(size) is not int or size not in lengths or kernel.source is None:
            continue
        doubled = runtime.with_constants(kernel, {name: 2 * size})
        if doubled is None or len(others := list(doubled.module.walk())) != len(ops):
            continue
        changed = {
            op.result for op, other in zip(ops, others, strict=True)
            if op.name == "arith.constant" and op.attributes != other.attributes
        }  # fmt: skip
        factors = (
            op.operands for op in ops if op.name == "arith.muli" and changed & {*op.operands}
        )
        scaled = chains.backward_slice(
            (it for pair in factors for it in pair), lambda op: not op.address
        )
        axes = [op.axis for op in ops if op.name == "tt.get_program_id" and op.result in scaled]
        fitting = [
            (-(-extent // size) == launch.grid[axis], extent, axis)
            for axis in axes
            for extent in extents
            if extent > 0 and launch.grid[axis] % -(-extent // size) == 0
        ]
        if fitting:
            _, extent, axis = max(fitting)
            yield Tile(name, size, axis, extent)
        elif any(op.name == "scf.for" for op in ops):
            yield Tile(name, size)


def resized(launch: Launch, sizes: Mapping[Tile, int], options: Mapping[str, int]) -> Launch | None:
    """Return None if the front end refuses."""
    kernel, grid = launch.kernel, list(launch.grid)
    changed = runtime.with_constants(kernel, {it.name: size for it, size in sizes.items()}, options)
    for tile, size in sizes.items():
        if tile.axis is not None:
            grid[tile.axis] = (
                grid[tile.axis] // -(-tile.extent // tile.size) * -(-tile.extent // size)
            )
    new_grid: ProgramId = grid[0], grid[1], grid[2]
    return changed and replace(launch, kernel=changed, grid=new_grid)


def does_the_same(before: Prediction, after: Prediction) -> bool:
    """A constant that is more than a tile's size, such as a head's width, changes the bytes that
    are read or written."""

    def stored(prediction: Prediction) -> list[float]:
        accesses, traffic = prediction.operations.accesses, prediction.demand.sample.traffic
        return [
            each.bytes for at, each in traffic.items() if accesses[at].effect == ir.Effect.WRITE
        ]

    pairs = (least_bytes(before), least_bytes(after)), (sum(stored(before)), sum(stored(after)))
    return all(max(pair) <= _SAME_BYTES * min(pair) for pair in pairs)
