"""Instructions of the vector and scalar engines. They compute in fp32, except where noted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.engine.simulator.access import Values, propagate, read, write
from tilewright.engine.simulator.errors import Rejected
from tilewright.engine.simulator.isa import constants
from tilewright.engine.simulator.isa.constants import reduce_cmd as commands
from tilewright.engine.simulator.isa.instruction import (
    check_alike,
    check_not_both_psum,
    check_tiles,
    instruction,
    per_partition,
    read_floats,
    read_rows,
    write_rows,
)
from tilewright.engine.simulator.operators import OPERATORS, MathOp, operator_of
from tilewright.engine.simulator.run import core, require
from tilewright.engine.simulator.storage import MemoryRegion
from tilewright.engine.simulator.tensor import NkiView


@instruction
def tensor_tensor(
    dst: NkiView, data1: NkiView, data2: NkiView, op: Any, engine: Any = None
) -> None:
    check_alike(dst=dst, data1=data1, data2=data2)
    check_not_both_psum(data1=data1, data2=data2)
    op = operator_of(op)
    on_gpsimd = engine is not constants.engine.vector and all(
        tile.dtype in ("int32", "uint32") and tile.buffer is MemoryRegion.sbuf
        for tile in (dst, data1, data2)
    )
    if op.bitwise:
        _write_integers(dst, op.apply(_bits(data1), _bits(data2)))
    elif on_gpsimd:  # That engine has integer arithmetic.
        left, right = (read_rows(tile).astype(np.int64) for tile in (data1, data2))
        _write_integers(dst, op.apply(left, right))
    else:
        write(dst, op.apply(read_floats(data1), read_floats(data2)))


@instruction
def tensor_scalar(
    dst: NkiView,
    data: NkiView,
    op0: Any,
    operand0: Any = None,
    reverse0: bool = False,
    op1: Any = None,
    operand1: Any = None,
    reverse1: bool = False,
    engine: Any = None,
) -> None:
    check_alike(dst=dst, data=data)
    first = operator_of(op0)
    result = _bits(data) if first.bitwise else read_floats(data)
    result = _with_scalar(first, result, data, "operand0", operand0, reverse0)
    if op1 is not None:
        if operator_of(op1).bitwise != first.bitwise:
            raise Rejected("one `tensor_scalar` cannot mix bitwise and arithmetic operators")
        result = _with_scalar(operator_of(op1), result, data, "operand1", operand1, reverse1)
    (_write_integers if first.bitwise else write)(dst, result)


@instruction
def scalar_tensor_tensor(
    dst: NkiView,
    data: NkiView,
    op0: Any,
    operand0: Any,
    op1: Any,
    operand1: NkiView,
    reverse0: bool = False,
    reverse1: bool = False,
) -> None:
    check_alike(dst=dst, data=data, operand1=operand1)
    check_not_both_psum(data=data, operand1=operand1)
    first = _with_scalar(_arithmetic(op0), read_floats(data), data, "operand0", operand0, reverse0)
    write(dst, _ordered(_arithmetic(op1), first, read_floats(operand1), reverse1))


@instruction
def tensor_scalar_reduce(
    dst: NkiView,
    data: NkiView,
    op0: Any,
    operand0: Any,
    reduce_op: Any,
    reduce_res: NkiView | None = None,
    reverse0: bool = False,
    reduce_cmd: Any = commands.reset_reduce,
    reduce_init: Any = None,
    reduce_res_negate: bool = False,
) -> None:
    check_alike(dst=dst, data=data)
    result = _with_scalar(_arithmetic(op0), read_floats(data), data, "operand0", operand0, reverse0)
    write(dst, result)
    if reduce_cmd is commands.load_reduce:
        core().accumulators["vector"] = per_partition("reduce_init", reduce_init, data)
    _accumulate("vector", result, reduce_op, reduce_cmd, reduce_res, reduce_res_negate)


@instruction
def tensor_reduce(
    dst: NkiView,
    op: Any,
    data: NkiView,
    axis: int | Sequence[int],
    negate: bool = False,
    keepdims: bool = False,
) -> None:
    check_tiles(dst=dst, data=data)
    op, axes = operator_of(op), trailing_axes(data, axis)
    values = _bits(data).reshaped(*data.shape) if op.bitwise else read(data).astype(np.float32)
    result = op.reduce(values.reshaped(*data.shape[: axes[0]], -1), -1)
    if op.bitwise:
        _write_integers(dst, result)
    else:
        write_rows(dst, propagate(-result.data, result) if negate else result)


@instruction
def tensor_partition_reduce(dst: NkiView, op: Any, data: NkiView) -> None:
    check_tiles(dst=dst, data=data)
    write_rows(dst, _arithmetic(op).reduce(read_floats(data), 0))


@instruction
def tensor_tensor_scan(
    dst: NkiView,
    data0: NkiView,
    data1: NkiView,
    initial: Any,
    op0: Any,
    op1: Any,
    reverse0: bool = False,
    reverse1: bool = False,
) -> None:
    """Loop over columns, since the operators need not be associative. Partitions are vectorized."""
    check_alike(dst=dst, data0=data0, data1=data1)
    check_not_both_psum(data0=data0, data1=data1)
    first, second = _arithmetic(op0).function, _arithmetic(op1).function
    left, right = read_floats(data0), read_floats(data1)
    start = per_partition("initial", initial, data0)
    columns, state = np.empty(left.data.shape[::-1], np.float32), start.data[:, 0]
    for column, x, y in zip(columns, left.data.T, right.data.T, strict=True):
        state = first(state, x) if reverse0 else first(x, state)
        column[:] = second(y, state) if reverse1 else second(state, y)
        state = column
    taint = propagate(columns.T, left, right, start).taint
    write(dst, Values(columns.T, None if taint is None else np.maximum.accumulate(taint, axis=1)))


@instruction
def reciprocal(dst: NkiView, data: NkiView) -> None:
    check_alike(dst=dst, data=data)
    write(dst, OPERATORS["reciprocal"].apply(read_floats(data)))


@instruction
def activation(
    dst: NkiView,
    op: Any,
    data: NkiView,
    bias: Any = None,
    scale: Any = 1.0,
    reduce_op: Any = None,
    reduce_res: NkiView | None = None,
    reduce_cmd: Any = commands.idle,
) -> None:
    check_alike(dst=dst, data=data)
    result = read_floats(data)
    for step, name, operand in (("multiply", "scale", scale), ("add", "bias", bias)):
        if operand is not None:
            result = OPERATORS[step].apply(result, per_partition(name, operand, data))
    result = _arithmetic(op).apply(result)
    write(dst, result)
    _accumulate("scalar", result, reduce_op or OPERATORS["add"], reduce_cmd, reduce_res)


@instruction
def activation_reduce(
    dst: NkiView,
    op: Any,
    data: NkiView,
    reduce_op: Any,
    reduce_res: NkiView,
    bias: Any = None,
    scale: Any = 1.0,
) -> None:
    activation(dst, op, data, bias, scale, reduce_op, reduce_res, commands.reset_reduce)


def trailing_axes(data: NkiView, axis: int | Sequence[int]) -> list[int]:
    given = [axis] if isinstance(axis, int) else list(axis)
    axes = sorted(each + data.ndim if each < 0 else each for each in given)
    if not axes or axes[0] < 1 or axes != list(range(axes[0], data.ndim)):
        raise Rejected(
            f"axes {given} of shape {list(data.shape)} cannot be reduced: "
            "only the last free axes can, and never axis 0"
        )
    return axes


def _accumulate(
    engine: str, values: Values, op: Any, command: Any, out: NkiView | None, negate: bool = False
) -> None:
    """Update an engine's accumulators, which last from one instruction to the next."""
    held = core().accumulators
    if command is commands.reset:
        held[engine] = Values(np.zeros((1, 1), np.float32))
    elif command is commands.reset_reduce:
        held[engine] = _arithmetic(op).reduce(values, 1)
    elif command is not commands.idle:
        reduced = _arithmetic(op).reduce(values, 1)
        held[engine] = _arithmetic(op).apply(reduced, _held(engine, len(values.data)))
    if out is not None:
        check_tiles(reduce_res=out)
        result = _held(engine, len(values.data))
        write_rows(out, propagate(-result.data, result) if negate else result)


def _held(engine: str, count: int) -> Values:
    held: Values | None = core().accumulators.get(engine)
    if held is None:
        core().run.report(
            "uninitialized",
            f"the {engine} engine's accumulators are used before anything has reset them",
            help="begin with `reduce_cmd=nisa.reduce_cmd.reset_reduce`",
        )
        return Values(np.zeros((count, 1), np.float32))
    return held.moved(lambda array: np.resize(array, (count, 1)))


def _with_scalar(
    op: MathOp, values: Values, data: NkiView, name: str, operand: Any, reverse: bool
) -> Values:
    if op.arity == 1:
        return op.apply(values)
    return _ordered(op, values, per_partition(name, operand, data, values.data.dtype), reverse)


def _ordered(op: MathOp, left: Values, right: Values, reverse: bool) -> Values:
    return op.apply(right, left) if reverse else op.apply(left, right)


def _arithmetic(op: Any) -> MathOp:
    if (found := operator_of(op)).bitwise:
        raise Rejected(f"this instruction cannot take a bitwise operator such as {found}")
    return found


def _bits(tile: NkiView) -> Values:
    """Bit patterns are unsigned, which makes a shift to the right a logical one."""
    require(tile.dtype.is_integer, f"a bitwise operator needs integers, not {tile.dtype}")
    values = read_rows(tile)
    return Values(values.data.view(f"u{tile.dtype.itemsize}"), values.taint)


def _write_integers(dst: NkiView, result: Values) -> None:
    require(dst.dtype.is_integer, f"a bitwise operator gives integers, not {dst.dtype}")
    write_rows(dst, result.astype(dst.dtype.numpy))
