"""Asks Triton where the elements of a Gluon kernel's memory descriptors lie."""

import ctypes
import math
import re
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from triton._C.libtriton import gluon_ir

from tilewright.compat import versions
from tilewright.ir.gluon import ADDRESS_BITS, TENSOR_PITCH, Decisions, Layout

_DESCRIBES = r"\w+\.(?:local_alloc|tmem_alloc|tmem_subslice|memdesc_\w+)"
_BY_THREADS = (
    r"\w+\.(?:local_(?:alloc|load|store|gather|scatter|atomic_scatter_rmw)"
    r"|async_copy_global_to_local|async_shared_store)"
)
_EITHER = re.compile(f"{_DESCRIBES}|{_BY_THREADS}")
_LINE = re.compile(rf'\s*(?:%[^=]*= )?"(?:{_EITHER.pattern})"')
_SHAPE = re.compile(r"<((?:\d+x)*)[a-z]*(\d*)")
_WHOLE_SHAPE = re.compile(r", (\d+(?:x\d+)*)>$")
_HAS_LINEAR_SHARED = versions.triton_release() >= (3, 8)  # Earlier ones abort.
_TENSOR_ROWS, _WARP_ROWS = 128, 32

Bases = Sequence[Sequence[int]]


def read(module: Any, text: str, decisions: Decisions) -> None:
    """Fill in the `layouts` and `holders`. `text` is the module's generic form."""
    ops: list[Any] = []
    module.walk(lambda op: ops.append(op) if _EITHER.fullmatch(op.get_name()) else None)
    ids = [str(at) for at, line in enumerate(text.split("\n"), 1) if _LINE.match(line)]
    builder = gluon_ir.GluonOpBuilder(module.context)
    for op, op_id in zip(ops, ids, strict=True):
        if re.fullmatch(_DESCRIBES, op.get_name()):
            try:
                decisions.layouts[op_id] = _layout(builder, op.get_result(0))
            except (AssertionError, AttributeError, ValueError) as error:  # As of a later release.
                decisions.layouts[op_id] = f"layout that could not be read ({error})"
        if decisions.ctas > 1 and re.fullmatch(_BY_THREADS, op.get_name()):
            values = [*map(op.get_operand, range(op.get_num_operands()))]
            values += map(op.get_result, range(op.get_num_results()))
            for tile in [each for each in values if _is_placed(str(each.get_type()))][:1]:
                encoding = builder.get_gluon_layout_from_tensor(tile)._to_ir(builder)
                linear = builder.to_linear_layout(encoding, _shape(str(tile.get_type())))
                decisions.holders[op_id] = linear.block_bases
    _keep_modules()


@cache
def _keep_modules() -> None:
    """Triton never frees the classes of layouts once it has made one. Its bindings would then print
    pages about leaks at exit, unless the classes' modules live long enough to be emptied."""
    for name, module in list(sys.modules.items()):
        if name.startswith("triton.experimental.gluon"):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(module))


def _is_placed(kind: str) -> bool:
    return kind.startswith("tensor<") and "#gluon." not in kind


def _shape(kind: str) -> list[int]:
    return [int(extent) for extent in _SHAPE.findall(kind)[0][0].split("x")[:-1]]


def _layout(builder: Any, value: Any) -> Layout | str:
    kind = str(value.get_type())
    whole = _WHOLE_SHAPE.search(kind)
    shape = [int(extent) for extent in whole[1].split("x")] if whole else _shape(kind)
    item_bytes = max(1, int(_SHAPE.findall(kind)[0][1] or 64) // 8)
    try:
        layout = builder.get_gluon_layout_from_memdesc(value)
    except ValueError:  # Triton 3.6 cannot describe that of scales.
        layout = None
    if "tensor_memory" in kind:
        return _in_tensor_memory(builder, layout, shape[-2:], item_bytes)
    if layout is None or hasattr(layout, "partition_layout"):
        return type(layout).__name__ if layout else "layout of an unknown kind"
    if not hasattr(layout, "offset_bases"):
        rank = len(layout.order) if hasattr(layout, "order") else layout.rank
        if math.prod(shape[-rank:]) <= 2 ** sum(map(any, layout.cga_layout)):
            return _linear(rank, item_bytes, [], [], layout.cga_layout)  # Triton refuses these.
        if not _HAS_LINEAR_SHARED:
            return _linear(
                rank,
                item_bytes,
                *_by_reshaping(value.get_context(), layout, shape[-rank:], item_bytes),
            )
        layout = builder.to_linear_layout(layout._to_ir(builder), shape[-rank:])
    # Padding is left out, since it moves no element past another.
    blocks = getattr(layout, "block_bases", None)
    blocks = _in_elements(layout.cga_layout, layout.shape) if blocks is None else blocks
    rank = next(map(len, [*layout.offset_bases, *blocks]), 1)
    return _linear(rank, item_bytes, layout.offset_bases, [], blocks)


def _in_elements(ctas: Bases, shape: Sequence[int]) -> Bases:
    """A `cga_layout` counts in the parts that the CTAs hold."""
    parts = [max(1, size >> sum(bool(x[axis]) for x in ctas)) for axis, size in enumerate(shape)]
    return [list(map(math.prod, zip(each, parts, strict=True))) for each in ctas]


def _by_reshaping(
    context: Any, layout: Any, shape: list[int], item_bytes: int
) -> tuple[Bases, Bases, Bases]:
    """A buffer that is reshaped into one column gets a linear layout."""
    builder = gluon_ir.GluonOpBuilder(context)
    module = builder.create_module()
    function = builder.get_or_insert_function(
        module, "f", builder.get_function_ty([], []), "public", False
    )
    module.push_back(function)
    builder.set_insertion_point_to_start(function.add_entry_block())
    element = getattr(builder, f"get_int{8 * item_bytes}_ty")()
    kind = builder.get_shared_mem_desc_ty(element, shape, layout._to_ir(builder), shape)
    column = builder.create_memdesc_reshape(builder.create_local_alloc(kind), [math.prod(shape), 1])
    linear = builder.get_gluon_layout_from_memdesc(column)
    offsets, blocks = (
        [list(map(int, np.unravel_index(row, shape))) for row, _ in bases]
        for bases in (linear.offset_bases, linear.block_bases)
    )
    return offsets, [], blocks


def _in_tensor_memory(builder: Any, layout: Any, shape: list[int], item_bytes: int) -> Layout | str:
    if hasattr(layout, "cga_layout"):
        linear = builder.to_linear_layout(layout._to_ir(builder), shape)
        blocks = _in_elements(layout.cga_layout, shape)
        return _linear(2, item_bytes, linear.cols, linear.rows, blocks)
    # Triton 3.6 has no linear form of these. Only a reinterpretation can tell this from the GPU's.
    if math.prod(getattr(layout, "cta_split_num", None) or ()) > 1:
        return "layout of tensor memory that spans CTAs"
    down, across = ([1 << bit for bit in range(extent.bit_length() - 1)] for extent in shape)
    columns = [[0, 0]] * (getattr(layout, "col_stride", 1).bit_length() - 1)
    columns += [[0, each] for each in across] + [[x, 0] for x in down if x >= _TENSOR_ROWS]
    return _linear(2, item_bytes, columns, [[x, 0] for x in down if x < _TENSOR_ROWS], [])


def _linear(rank: int, item_bytes: int, columns: Bases, rows: Bases, blocks: Bases) -> Layout:
    """A basis of zeros leads to a copy in another CTA or another warp's rows, or else to a gap."""
    units = (item_bytes, columns), (TENSOR_PITCH, rows), (1 << ADDRESS_BITS, blocks)
    bases = [(unit << bit, list(each)) for unit, group in units for bit, each in enumerate(group)]
    least_copy = _WARP_ROWS * TENSOR_PITCH if rows else 1 << ADDRESS_BITS
    return Layout(
        rank=rank,
        bases=bases,
        copies=sum(bit for bit, each in bases if bit >= least_copy and not any(each)),
        size_bytes=max(item_bytes << len(columns), 4 if rows else 1),
    )
