"""Lays out a kernel's buffers in its scratch memory, and writes its beginning and its end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilewright.errors import Unsupported
from tilewright.execute.abi import structs
from tilewright.execute.codegen.builder import NULL, Reg
from tilewright.execute.codegen.context import PROGRAM, Context
from tilewright.ir import Block, Op
from tilewright.ir.gluon import MAX_CTAS, TENSOR_PITCH, Buffer

_NEED_A_CHIP = ("tw.allocate", "tw.order", "tw.partition")
_MOST_BARRIERS, _BARRIER_BYTES, _WIDEST_SPREAD = 512, 8, 3


@contextmanager
def on_chip(context: Context, kernel: Block) -> Iterator[None]:
    """Surrounds the lowering of a kernel. A partition enters at the top, and jumps to its code."""
    b, ops = context.b, list(kernel.walk())
    if not any(op.name in _NEED_A_CHIP for op in ops):
        yield
        return
    context.is_on_chip = True
    plan, tables = _floorplan(context, ops)
    cells = plan.bytes + 1
    memory = (
        b.buffer("i8", cells << plan.spread),
        b.buffer("i32", cells) if context.variant.tracks_taint else NULL,
        b.buffer("i64", cells // 64 + 1),
        b.buffer("i32", cells),
    )
    described = b.data(b"".join(map(bytes, [plan, *tables])))
    entry = b.call("tw_enter", PROGRAM, described, Reg("%scratch", "ptr"), *memory, returns="i64")
    dispatch, start = b.label(), b.label()
    b.jump(dispatch)
    b.place(start)
    yield
    b.call("tw_exit", PROGRAM, context.site(kernel.terminator))
    b.jump(end := b.label())
    b.place(dispatch)
    cases = (f"i64 {number}, label %{each}" for number, each in enumerate(context.entries, 1))
    b.emit(f"switch {entry}, label %{start} [{' '.join(cases)}]")
    b.place(end)


def _floorplan(context: Context, ops: Sequence[Op]) -> tuple[Any, list[Any]]:
    allocations = [op for op in ops if op.name == "tw.allocate"]
    ctas = max((op.buffer.ctas for op in allocations), default=1)
    if ctas > MAX_CTAS:
        raise Unsupported(f"a cluster of {ctas} CTAs")
    scratch = [range(op.place, op.place + op.size_bytes) for op in ops if op.name == "tw.scratch"]
    tables: list[Any] = []
    start = barriers = 0
    for op in allocations:
        buffer = op.buffer
        others = [
            _columns(x.buffer) for x in allocations if x is not op and _alike(x.buffer, buffer)
        ]
        others += [] if buffer.is_tensor_memory else scratch
        own = _columns(buffer)
        is_shared = any(max(own.start, x.start) < min(own.stop, x.stop) for x in others)
        context.buffers[op] = len(tables)
        table = structs.ChipBuffer(
            site=context.site(op, details={"buffer": buffer}),
            start=start,
            extent=buffer.extent,
            rows=buffer.rows,
            row_bytes=buffer.row_bytes,
            place=buffer.place if is_shared else -1,
        )
        tables.append(table)
        start += ctas * buffer.extent
        barriers += buffer.holds_barriers * min(buffer.extent // _BARRIER_BYTES, _MOST_BARRIERS)
    tiles = ((op, each) for op in ops if "view" in op.attributes for each in moved_tiles(op))
    is_widened = any(each.type.item_bytes > op.view.item_bytes for op, each in tiles)
    plan = structs.Floorplan(
        ctas=ctas,
        partitions=max((op.number + 1 for op in ops if op.name == "tw.partition"), default=1),
        barriers=ctas * (barriers + 1),
        bytes=start,
        spread=is_widened * _WIDEST_SPREAD,
        buffer_count=len(tables),
    )
    return plan, tables


def moved_tiles(op: Op) -> Sequence[Any]:
    """The tile that an access loads, or else the one that it stores."""
    return op.results or [op.value]


def _alike(one: Buffer, other: Buffer) -> bool:
    return one.is_tensor_memory == other.is_tensor_memory


def _columns(buffer: Buffer) -> range:
    """The bytes that the compiler gave a buffer, in each of its rows."""
    if buffer.place is None:
        return range(0)
    first = buffer.place % TENSOR_PITCH if buffer.is_tensor_memory else buffer.place
    return range(first, first + buffer.row_bytes)
