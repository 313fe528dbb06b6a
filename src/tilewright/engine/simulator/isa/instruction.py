"""What all instructions share: their registration, and the rules on their operands."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.engine.simulator.access import Values, read, write
from tilewright.engine.simulator.errors import Rejected
from tilewright.engine.simulator.run import core, require
from tilewright.engine.simulator.storage import BY_OTHER, MemoryRegion
from tilewright.engine.simulator.tensor import NkiView

INSTRUCTIONS: dict[str, Callable[..., Any]] = {}
SBUF, PSUM = (MemoryRegion.sbuf,), (MemoryRegion.psum,)
ON_CHIP = SBUF + PSUM
DMA_MEMORY = (*SBUF, MemoryRegion.shared_hbm, MemoryRegion.private_hbm)


class NkiInstruction:
    """An issued instruction. The simulator keeps program order, so every dependency is met."""

    def depends_on(self, *producers: "NkiInstruction") -> "NkiInstruction":
        return self


def instruction(function: Callable[..., None]) -> Callable[..., NkiInstruction]:
    """Register a function. Every instruction also takes a `name`, which only labels it."""

    @functools.wraps(function)
    def issue(*args: Any, name: str | None = None, **kwargs: Any) -> NkiInstruction:
        core().clock += 1
        try:
            function(*args, **kwargs)
        except TypeError:
            try:
                inspect.signature(function).bind(*args, **kwargs)
            except TypeError as error:
                raise Rejected(f"`nisa.{function.__name__}` is called wrongly: {error}") from None
            raise
        return NkiInstruction()

    INSTRUCTIONS[function.__name__] = issue
    return issue


def check_memory(regions: tuple[MemoryRegion, ...], **operands: Any) -> None:
    for name, tensor in operands.items():
        if not isinstance(tensor, NkiView):
            raise Rejected(f"`{name}` must be a tensor, not {type(tensor).__name__}")
        if tensor.buffer not in regions:
            allowed = " or ".join(dict.fromkeys(region.title for region in regions))
            stays_on_chip = tensor.buffer.on_chip and any(region.on_chip for region in regions)
            mover = "tensor_copy" if stays_on_chip else "dma_copy"
            rule = f"`{name}` is in {tensor.buffer.title}, but must be in {allowed}"
            require(False, rule, f"go through such a tile, with `nisa.{mover}`")


def check_tiles(regions: tuple[MemoryRegion, ...] = ON_CHIP, **tiles: Any) -> None:
    """Check tiles for a compute engine, which processes all partitions in parallel."""
    check_memory(regions, **tiles)
    for name, tile in tiles.items():
        alloc, size = tile.storage.allocation, tile.dtype.itemsize
        if alloc.region.on_chip and tile.shape[0] > 1 and tile.strides[0] * size != alloc.row_bytes:
            wanted = alloc.row_bytes // size
            rule = f"axis 0 of `{name}` has step {tile.strides[0]}, not a partition's {wanted}"
            require(False, rule)


def check_alike(**tiles: NkiView) -> None:
    """Check that tiles have the same partitions, and the same number of elements in each."""
    check_tiles(ON_CHIP, **tiles)
    (first, model), *others = tiles.items()
    for name, tile in others:
        if (tile.shape[0], tile.size) != (model.shape[0], model.size):
            raise Rejected(
                f"`{name}` has shape {list(tile.shape)}, but `{first}` has {list(model.shape)}"
            )


def check_not_both_psum(**tiles: NkiView) -> None:
    if all(tile.buffer in PSUM for tile in tiles.values()):
        names = " and ".join(f"`{name}`" for name in tiles)
        require(False, f"{names} are both in PSUM", "copy one of them to SBUF first")


def read_rows(tile: NkiView) -> Values:
    """Read a tile with its free axes flattened."""
    return read(tile).reshaped(tile.shape[0], -1)


def read_floats(tile: NkiView) -> Values:
    return read_rows(tile).astype(np.float32)


def per_partition(name: str, operand: Any, like: NkiView, dtype: Any = np.float32) -> Values:
    """Read an operand that is a constant, or a tile with one value in each partition."""
    if isinstance(operand, numbers.Real):
        return Values(np.array(operand).astype(dtype).reshape(1, 1))
    check_tiles(**{name: operand})
    if operand.size != like.shape[0] or operand.shape[0] != like.shape[0]:
        raise Rejected(
            f"`{name}` must be a constant or have shape [{like.shape[0]}, 1], "
            f"not {list(operand.shape)}"
        )
    return read_rows(operand).astype(dtype)


def write_rows(dst: NkiView, result: Values, *, writer: int = BY_OTHER) -> None:
    """Write a result that has a row for each partition."""
    if dst.shape[0] != len(result.data):
        raise Rejected(
            f"`dst` has {dst.shape[0]} partitions, but the result has {len(result.data)}"
        )
    write(dst, result, writer=writer)
