"""Cut an iteration space into tiles, so that every operand is read and written along its memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch

from tilewright.errors import UsageError
from tilewright.ops.layout import Sizes

INT32_LIMIT = 2**31
_REGISTER_BYTES = 4
_TRITON_DIVISOR = 16
"""Triton vectorizes a masked access only if it knows that this divides the size."""

# Below this size a launch takes the same time whatever the tiling, so all layouts of an operator
# share two unspecialized kernels, and few are compiled.
SMALL_ELEMENTS = 4096
_SMALL_FLAT, _SMALL_STRIDED, _SMALL_WARPS = (256,), (1, 4, 4, 16), 4
_BATCHED_TILES = 2
"""Each thread of a batch first looks for its tensor, so it takes this many times as much."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tiling:
    """How much one program does. Every field is a power of two.

    `tile_bytes` is a program's share of the widest operand, and `row_bytes` the most of it that
    lies along the output's fastest axis while there are other axes to take it from. Where an input
    is transposed against the output, tiles are as square as can be and the last two fields apply;
    8-byte elements count twice there. The defaults were the best of a search on an H100.
    """

    tile_bytes: int = 2048
    row_bytes: int = 512
    warps: int = 4
    transposed_elements: int = 8192
    transposed_warps: int = 8

    def __post_init__(self) -> None:
        check_powers_of_two(self)


def check_powers_of_two(tiling: Any) -> None:
    for field in fields(tiling):
        value = getattr(tiling, field.name)
        if field.type is bool and type(value) is bool:
            continue
        if type(value) is not int or not 1 <= value <= 2**20 or value & (value - 1):
            raise UsageError(
                f"{type(tiling).__name__}'s {field.name} must be a power of two up to 2**20,"
                f" not {value!r}"
            )


@dataclass(frozen=True, slots=True, kw_only=True)
class TileScheme:
    """How a kernel indexes its tiles.

    `blocks` is the tile's extent on each axis. `strides` has 0, 1 or None (an argument) for each
    tensor and axis. `specialized` lets Triton specialize on the arguments. `unmasked_branch` adds a
    branch without masks for whole tiles.
    """

    blocks: Sizes
    strides: tuple[tuple[int | None, ...], ...]
    specialized: bool
    unmasked_branch: bool
    int64_indices: bool


@dataclass(frozen=True, slots=True)
class TileGrid:
    """A scheme, with the grid and the integer arguments that go with it."""

    scheme: TileScheme
    tiles: int
    warps: int
    integers: tuple[int, ...]


def tile_grid(
    sizes: Sizes,
    strides: Sequence[Sizes],
    dtypes: Sequence[torch.dtype],
    tiling: Tiling,
    *,
    batched: bool,
) -> TileGrid:
    """Tile a space of coalesced axes, whose last is the output's fastest.

    Dense tensors that are `batched` get one scheme whatever their size, and so share a launch.
    """
    item_bytes = max(dtype.itemsize for dtype in dtypes)
    parts = 2 if any(dtype.is_complex for dtype in dtypes) else 1
    needs_int64 = any(largest_offset(sizes, each) * parts >= INT32_LIMIT for each in strides)
    small = math.prod(sizes) <= SMALL_ELEMENTS
    flat = len(sizes) == 1 and all(each[0] == 1 for each in strides)
    uniform = batched and len(sizes) == 1 and all(each[0] in (0, 1) for each in strides)
    blocks: Sizes
    known: list[tuple[int | None, ...]]
    if uniform:
        blocks, warps = (max(_BATCHED_TILES * tiling.tile_bytes // item_bytes, 2),), tiling.warps
        small, known = False, list(strides)
    elif small and flat:
        blocks, warps, known = _SMALL_FLAT, _SMALL_WARPS, [(1,)] * len(strides)
    elif small:
        padding = max(len(_SMALL_STRIDED) - len(sizes), 0)
        sizes, strides = (1,) * padding + sizes, [(0,) * padding + each for each in strides]
        blocks = (1,) * (len(sizes) - len(_SMALL_STRIDED)) + _SMALL_STRIDED
        warps, known = _SMALL_WARPS, [(None,) * len(sizes)] * len(strides)
    else:
        if batched:
            tiling = replace(tiling, warps=max(tiling.warps // _BATCHED_TILES, 1))
        blocks, warps = _blocks(sizes, strides, item_bytes, tiling)
        known = [tuple(map(known_stride, each)) for each in strides]

    count = math.prod(
        (size + block - 1) // block for size, block in zip(sizes, blocks, strict=True)
    )
    scheme = TileScheme(
        blocks=blocks,
        strides=tuple(known),
        specialized=not small,
        unmasked_branch=uniform
        or bool(len(sizes) == 1 and not small and sizes[0] % _TRITON_DIVISOR != 0),
        int64_indices=needs_int64,
    )
    passed = (
        stride
        for each, constants in zip(strides, known, strict=True)
        for stride, constant in zip(each, constants, strict=True)
        if constant is None
    )
    return TileGrid(scheme, count, warps, (*sizes, *passed))


def largest_offset(sizes: Sizes, strides: Sizes) -> int:
    return sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def known_stride(stride: int) -> int | None:
    return 0 if stride == 0 else 1 if stride == 1 else None


def _blocks(
    sizes: Sizes, strides: Sequence[Sizes], item_bytes: int, tiling: Tiling
) -> tuple[Sizes, int]:
    inner = len(sizes) - 1
    transposed = {_fastest_axis(each) for each in strides if each[inner] != 0} - {inner}
    elements = tiling.tile_bytes // item_bytes
    if transposed:
        elements = tiling.transposed_elements // max(item_bytes // _REGISTER_BYTES, 1)
    blocks = [1] * len(sizes)

    def grow(axes: Sequence[int], limit: int) -> None:
        """Double the tile along these axes in turn, while it has room and they are not covered."""
        growing = list(axes)
        while growing and math.prod(blocks) < elements:
            axis = growing.pop(0)
            if blocks[axis] < limit and blocks[axis] < sizes[axis]:
                blocks[axis] *= 2
                growing.append(axis)

    if transposed:
        grow([inner, *sorted(transposed)], elements)
    else:
        grow([inner], tiling.row_bytes // item_bytes)
    for axis in [*reversed(range(inner)), inner]:
        grow([axis], elements)
    return tuple(blocks), tiling.transposed_warps if transposed else tiling.warps


def _fastest_axis(strides: Sizes) -> int:
    strided = [axis for axis in reversed(range(len(strides))) if strides[axis] != 0]
    return min(strided, key=strides.__getitem__)
