"""Gives a launch other tile sizes, without knowing how the script works out its grid."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilewright import ir
from tilewright.host import runtime
from tilewright.launch import Launch
from tilewright.perf.prediction import Prediction
from tilewright.perf.roofline import least_bytes

_SAME_BYTES = 1.25


class Tile(NamedTuple):
    """A constant that sizes tiles. If the grid has a program for each tile of some `extent`, that
    is along this `axis`. Otherwise a loop steps by it."""

    name: str
    size: int
    axis: int | None = None
    extent: int = 0


def tiles_of(launch: Launch) -> Iterator[Tile]:
    shapes = [each.shape for each in launch.tensors]
    numbers = (*launch.arguments, *launch.kernel.constants.values())
    extents = {each for each in numbers if type(each) is int}
    extents |= {math.prod(it[a:b]) for it in shapes for b in range(len(it) + 1) for a in range(b)}
    for name, size, axes in runtime.tile_constants(launch.kernel):
        fitting = [
            (-(-extent // size) == launch.grid[axis], extent, axis)
            for axis in axes
            for extent in extents
            if extent > 0 and launch.grid[axis] % -(-extent // size) == 0
        ]
        if fitting:
            _, extent, axis = max(fitting)
            yield Tile(name, size, axis, extent)
        elif not axes:
            yield Tile(name, size)


def resized(launch: Launch, sizes: Mapping[Tile, int], options: Mapping[str, int]) -> Launch | None:
    """Return None if the front end refuses."""
    constants, grid = {tile.name: size for tile, size in sizes.items()}, list(launch.grid)
    for tile, size in sizes.items():
        if tile.axis is not None:
            before, after = (-(-tile.extent // each) for each in (tile.size, size))
            grid[tile.axis] = grid[tile.axis] // before * after
    kernel = runtime.with_constants(launch.kernel, constants, options)
    return replace(launch, kernel=kernel, grid=(grid[0], grid[1], grid[2])) if kernel else None


def does_the_same(before: Prediction, after: Prediction) -> bool:
    """A constant that is more than a tile's size changes the bytes that are read or written."""

    def stored(prediction: Prediction) -> float:
        accesses, traffic = prediction.operations.accesses, prediction.demand.sample.traffic
        return sum(it.bytes for at, it in traffic.items() if accesses[at].effect == ir.Effect.WRITE)

    pairs = (least_bytes(before), least_bytes(after)), (stored(before), stored(after))
    return all(max(pair) <= _SAME_BYTES * min(pair) for pair in pairs)
