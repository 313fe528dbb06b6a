"""Instructions that move or make values without arithmetic on them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.engine.simulator.access import Values, locate, propagate, read_view, write
from tilewright.engine.simulator.dtypes import Array
from tilewright.engine.simulator.errors import NotSimulated, Rejected
from tilewright.engine.simulator.isa import constants
from tilewright.engine.simulator.isa.instruction import (
    DMA_MEMORY,
    SBUF,
    check_alike,
    check_memory,
    check_tiles,
    instruction,
    read_rows,
    write_rows,
)
from tilewright.engine.simulator.operators import OPERATORS, operator_of
from tilewright.engine.simulator.run import core, require
from tilewright.engine.simulator.tensor import NkiView

_DMA_ORDERS = {2: (1, 0), 3: (2, 1, 0), 4: (3, 1, 2, 0)}
_KEEP_PARTITION = 255
_SKIP = constants.oob_mode.skip


@instruction
def dma_copy(
    dst: NkiView,
    src: NkiView,
    priority: Any = None,
    oob_mode: Any = None,
    dge_mode: Any = None,
    engine: Any = None,
) -> None:
    check_memory(DMA_MEMORY, dst=dst, src=src)
    _same_count(dst, src)
    if dge_mode is constants.dge_mode.hwdge:
        require(dst.dtype == src.dtype, f"`hwdge` cannot convert {src.dtype} to {dst.dtype}")
    values, arrived = _fetch(src, oob_mode)
    write(dst, values, where=arrived, skip_outside=oob_mode is _SKIP)


@instruction
def dma_transpose(
    dst: NkiView,
    src: NkiView,
    axes: Sequence[int] | None = None,
    priority: Any = None,
    dge_mode: Any = None,
    oob_mode: Any = None,
) -> None:
    check_memory(DMA_MEMORY, dst=dst, src=src)
    _same_count(dst, src)
    order = _DMA_ORDERS.get(src.ndim)
    if order is None or tuple(axes or order) != order:
        raise Rejected(
            f"a DMA transposes in the orders {', '.join(map(str, _DMA_ORDERS.values()))}"
        )
    require(dst.dtype == src.dtype, f"a transpose cannot convert {src.dtype} to {dst.dtype}")
    values, arrived = _fetch(src, oob_mode)
    where = None if arrived is None else arrived.transpose(order)
    write(dst, values.moved(lambda array: array.transpose(order)), where=where)


@instruction
def dma_compute(
    dst: NkiView,
    srcs: Sequence[NkiView],
    reduce_op: Any,
    scales: Sequence[float] | None = None,
    unique_indices: bool = True,
    oob_mode: Any = None,
) -> None:
    check_memory(DMA_MEMORY, dst=dst, **{f"srcs[{at}]": src for at, src in enumerate(srcs)})
    add = OPERATORS["add"]
    require(operator_of(reduce_op) is add, "`dma_compute` can only add")
    require(all(scale == 1 for scale in scales or ()), "every scale of `dma_compute` must be 1")
    if not unique_indices:
        raise NotSimulated("`dma_compute` with `unique_indices=False`")
    total = Values(np.zeros(dst.size, np.float32))
    for src in srcs:
        _same_count(dst, src)
        total = add.apply(total, _fetch(src, oob_mode)[0].astype(np.float32).reshaped(-1))
    write(dst, total, skip_outside=oob_mode is _SKIP)


@instruction
def tensor_copy(dst: NkiView, src: NkiView, engine: Any = None) -> None:
    check_alike(dst=dst, src=src)
    write(dst, read_rows(src))


@instruction
def tensor_copy_predicated(
    dst: NkiView, src: Any, predicate: NkiView, reverse_pred: bool = False
) -> None:
    is_tile = isinstance(src, NkiView)
    check_alike(dst=dst, predicate=predicate, **({"src": src} if is_tile else {}))
    choice = read_rows(predicate)
    values = read_rows(src) if is_tile else Values(np.full(choice.data.shape, src, np.float32))
    chosen = (choice.data != 0) != reverse_pred
    if choice.taint is not None:
        chosen |= choice.taint != 0
    write(dst, propagate(values.data, values, choice), where=chosen)


@instruction
def memset(dst: NkiView, value: float, engine: Any = None) -> None:
    check_tiles(dst=dst)
    if dst.dtype.is_packed:
        require(value == 0, f"a tile of {dst.dtype} can only be set to 0")
    exact = dst.dtype.is_packed or (dst.dtype.is_integer and isinstance(value, int))
    item = np.array(value).astype(dst.dtype.numpy if exact else np.float32)
    write(dst, Values(np.full(dst.shape, item)))


@instruction
def iota(
    dst: NkiView, pattern: Sequence[Sequence[int]], offset: int = 0, channel_multiplier: int = 0
) -> None:
    check_tiles(SBUF, dst=dst)
    counted = _affine(dst, pattern, offset, channel_multiplier)
    write_rows(dst, Values(counted.astype(dst.dtype.numpy) if dst.dtype.is_integer else counted))


@instruction
def affine_select(
    dst: NkiView,
    pattern: Sequence[Sequence[int]],
    channel_multiplier: int,
    on_true_tile: NkiView,
    on_false_value: float,
    cmp_op: Any = OPERATORS["equal"],
    offset: int = 0,
) -> None:
    check_alike(dst=dst, on_true_tile=on_true_tile)
    check_memory(SBUF, dst=dst, on_true_tile=on_true_tile)
    chosen = operator_of(cmp_op).function(_affine(dst, pattern, offset, channel_multiplier), 0)
    values = read_rows(on_true_tile)
    write(dst, Values(np.full(dst.shape, on_false_value, np.float32)))
    write(dst, values, where=chosen)


@instruction
def nc_stream_shuffle(dst: NkiView, src: NkiView, shuffle_mask: Sequence[int]) -> None:
    check_tiles(dst=dst, src=src)
    require(dst.dtype == src.dtype, f"a shuffle cannot convert {src.dtype} to {dst.dtype}")
    quadrant = core().run.chip.quadrant_partitions
    if len(shuffle_mask) != quadrant:
        raise Rejected(f"`shuffle_mask` has {len(shuffle_mask)} entries, not {quadrant}")
    partition = np.arange(dst.shape[0])
    within = np.array(shuffle_mask)[partition % quadrant]
    source, moves = partition - partition % quadrant + within, within != _KEEP_PARTITION
    if (source[moves] >= src.shape[0]).any():
        dst.storage.gaps_expected = True
        core().run.report(
            "out-of-bounds",
            f"the shuffle reads partition {source[moves].max()} of `src`, which has {src.shape[0]}",
        )
    moves &= source < src.shape[0]
    values = read_rows(src).moved(lambda array: array[np.where(moves, source, 0)])
    where = np.broadcast_to(moves[:, None], values.data.shape)
    write(dst, values, where=where)


def _affine(
    dst: NkiView, pattern: Sequence[Sequence[int]], offset: int, channel_multiplier: int
) -> Array:
    if (count := math.prod(size for _, size in pattern)) * dst.shape[0] != dst.size:
        raise Rejected(f"the pattern has {count} elements, but `dst` has shape {list(dst.shape)}")
    values = offset + channel_multiplier * np.arange(dst.shape[0])
    for step, size in pattern:
        values = values[..., None] + step * np.arange(size)
    return values.astype(np.int32).reshape(dst.shape[0], -1)


def _same_count(dst: NkiView, src: NkiView) -> None:
    if dst.size != src.size:
        raise Rejected(
            f"a DMA needs equal element counts, but `dst` has shape {list(dst.shape)} "
            f"and the source has {list(src.shape)}"
        )


def _fetch(src: NkiView, oob_mode: Any) -> tuple[Values, Array | None]:
    """Read a DMA's source. If some rows are skipped, also return a mask of the elements read."""
    view = locate(src, skip_outside=oob_mode is _SKIP)
    values = read_view(src, view)
    present = np.zeros(src.shape[0], bool) if view is None else view.present
    if oob_mode is not _SKIP or not src.is_indirect() or present is None:
        return values, None
    return values, np.repeat(present, src.size // len(present)).reshape(src.shape)
