"""The markers of a marked kernel, which copy their operands into the trace."""

from tilewright.execute.codegen import tiles
from tilewright.execute.codegen.builder import NULL
from tilewright.execute.codegen.context import PROGRAM, Context, Lowerings
from tilewright.execute.codegen.lowered import Lowered
from tilewright.ir import Op

_ALIGNMENT = 8


def _mark(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    """The site's `operands` give each one's shape, item size, and where its elements start. The
    elements of a pointer are followed by the ids of their buffers."""
    b, size = context.b, 0
    parts: list[tuple[tiles.Tile, int]] = []

    def place(tile: tiles.Tile, size_bytes: int) -> int:
        nonlocal size
        parts.append((tile, start := size))
        size += -(-size_bytes // _ALIGNMENT) * _ALIGNMENT
        return start

    described = []
    for x, kind in zip(operands, (value.type for value in op.operands), strict=True):
        data = place(x.data, kind.numel * kind.item_bytes)
        ids = place(x.buffer_id, kind.numel * 4) if kind.is_pointer and x.buffer_id else None
        described.append((kind.shape, kind.item_bytes, data, ids))
    details = {"marker": op.marker, "operands": described, "specialized": context.is_specialized}
    site = context.site(op, details=details)
    context.emit_guard()
    address = b.call("tw_mark", PROGRAM, site, op.marker, size, returns="ptr")
    with b.when(b.compare("ne", address, NULL)):
        for tile, start in parts:
            tiles.write(b, tile, b.at(address, "i8", start))
    return []


LOWERINGS: Lowerings = {"tw.mark": _mark}
