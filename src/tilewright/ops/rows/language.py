"""What Triton's language means on a row: its reductions and scans, and what keeps its meaning."""

import functools
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from tilewright.ops.rows import combiners
from tilewright.ops.rows.combiners import Combiner
from tilewright.ops.rows.graph import Way
from tilewright.ops.rows.values import Tracer, Untraceable, Value, untraced

ELEMENTWISE = frozenset(
    """abs add cast cdiv ceil clamp cos div_rn erf exp exp2 fdiv floor fma inline_asm_elementwise
    log log2 maximum minimum mul rand randint randn rsqrt sigmoid sin sqrt sqrt_rn sub umulhi where
    zeros_like""".split()  # noqa: SIM905
)
ALONG_ROW: dict[str, Callable[..., Any]] = {}
"""Takes the place of `tl.NAME`. Each takes the tracer, and then the same arguments."""


def _for(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        ALONG_ROW.update(dict.fromkeys(names, function))
        return function

    return register


def _row(value: Any, axis: Any) -> Value:
    if not isinstance(value, Value):
        raise Untraceable(f"a reduction or a scan takes a row, not {value!r}")
    if axis not in (None, 0, -1):
        raise Untraceable(
            f"a row has one axis, so it has no axis {axis}: the call's `dim` picks it"
        )
    return value


def _widened(value: Value) -> Value:
    dtype = value.dtype
    return value.to(tl.float32) if dtype.is_floating() and dtype.primitive_bitwidth < 32 else value


def _accumulated(value: Value, dtype: Any) -> Value:
    """As in PyTorch, integers are summed in int64."""
    if dtype is not None:
        return value.to(dtype)
    return value.to(tl.int64) if value.dtype.is_int() else _widened(value)


def _scan_way(reverse: bool) -> Way:
    return Way.REVERSE_SCAN if reverse else Way.SCAN


@_for("sum")
def _sum(
    tracer: Tracer, input: Any, axis: Any = None, keep_dims: bool = False, dtype: Any = None
) -> Value:
    return tracer.fold(combiners.SUM, Way.REDUCE, [_accumulated(_row(input, axis), dtype)])[0]


def _bitwise(
    combiner: Combiner, tracer: Tracer, input: Any, axis: Any = None, keep_dims: bool = False
) -> Value:
    return tracer.fold(combiner, Way.REDUCE, [_row(input, axis)])[0]


def _extreme(
    combiner: Combiner,
    with_index: Combiner,
    tracer: Tracer,
    input: Any,
    axis: Any = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    row = _widened(_row(input, axis))
    if not return_indices:
        return tracer.fold(combiner, Way.REDUCE, [row])[0]
    value, index = tracer.fold(with_index, Way.REDUCE, [row, tracer.index])
    return value, index.to(tl.int64)


def _position(
    extreme: str,
    tracer: Tracer,
    input: Any,
    axis: Any = None,
    tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    return ALONG_ROW[extreme](tracer, input, axis, return_indices=True)[1]


def _running(
    combiner: Combiner,
    tracer: Tracer,
    input: Any,
    axis: Any = 0,
    reverse: bool = False,
    dtype: Any = None,
) -> Value:
    return tracer.fold(combiner, _scan_way(reverse), [_accumulated(_row(input, axis), dtype)])[0]


ALONG_ROW.update(
    max=functools.partial(_extreme, combiners.MAXIMUM, combiners.ARGMAX),
    min=functools.partial(_extreme, combiners.MINIMUM, combiners.ARGMIN),
    argmax=functools.partial(_position, "max"),
    argmin=functools.partial(_position, "min"),
    reduce_or=functools.partial(_bitwise, combiners.OR),
    xor_sum=functools.partial(_bitwise, combiners.XOR),
    cumsum=functools.partial(_running, combiners.SUM),
    cumprod=functools.partial(_running, combiners.PRODUCT),
)


def _custom(tracer: Tracer, input: Any, axis: Any, combine_fn: Any, way: Way) -> Any:
    rows = [_row(each, axis) for each in (input if isinstance(input, tuple) else [input])]
    function = untraced(combine_fn)
    if not isinstance(function, triton.JITFunction) or len(function.arg_names) != 2 * len(rows):
        raise Untraceable(f"combine_fn must be a triton.jit function of {2 * len(rows)} values")
    results = tracer.fold(combiners.of(function, len(rows)), way, rows)
    return tuple(results) if isinstance(input, tuple) else results[0]


@_for("reduce")
def _reduce(tracer: Tracer, input: Any, axis: Any, combine_fn: Any, keep_dims: bool = False) -> Any:
    return _custom(tracer, input, axis, combine_fn, Way.REDUCE)


@_for("associative_scan")
def _scan(tracer: Tracer, input: Any, axis: Any, combine_fn: Any, reverse: bool = False) -> Any:
    return _custom(tracer, input, axis, combine_fn, _scan_way(reverse))


@_for("softmax")
def _softmax(
    tracer: Tracer, x: Any, dim: Any = None, keep_dims: bool = False, ieee_rounding: bool = False
) -> Any:
    shifted = x - ALONG_ROW["max"](tracer, x, dim)
    weights = tracer.call(tl.exp, [shifted], {})
    return tracer.call(tl.fdiv, [weights, _sum(tracer, weights), ieee_rounding], {})


@_for("arange")
def _arange(tracer: Tracer, start: Any, end: Any) -> Value:
    if not (type(start) is int and start == 0 and end is tracer.length):
        raise Untraceable("the positions in a row `x` are tl.arange(0, x.shape[0]), and no others")
    return tracer.index


@_for("full")
def _full(tracer: Tracer, shape: Any, value: Any, dtype: Any) -> Value:
    if len(shape) > 1 or any(size is not tracer.length for size in shape):
        raise Untraceable("a value here has the shape of a row, `x.shape`, or the shape ()")
    return tracer.map("tl.full([], {}, {})", value, dtype, varies=bool(shape))


@_for("zeros")
def _zeros(tracer: Tracer, shape: Any, dtype: Any) -> Any:
    return _full(tracer, shape, 0, dtype)


@_for("static_range", "range")
def _range(tracer: Tracer, *bounds: int, **hints: Any) -> range:
    return range(*bounds)


@_for("constexpr")
def _constexpr(tracer: Tracer, value: Any) -> Any:
    return value


@_for("static_assert")
def _static_assert(tracer: Tracer, cond: Any, msg: str = "") -> None:
    if not cond:
        raise Untraceable(f"a static assertion failed: {msg}".removesuffix(": "))


def builtins(tracer: Tracer) -> dict[str, Callable[..., Any]]:
    """Return those of Python's functions that Triton also gives a meaning for tensors."""

    def bound(plain: Callable[..., Any], function: Any, *values: Any) -> Any:
        if not any(isinstance(each, Value) for each in values):
            return plain(*values)
        if len(values) == 1:
            raise Untraceable(f"a row's {function.__name__} is tl.{plain.__name__}(x)")
        return functools.reduce(lambda a, b: tracer.call(function, (a, b), {}), values)

    return {
        "len": lambda value: value.shape[0] if isinstance(value, Value) else len(value),
        "max": functools.partial(bound, max, tl.maximum),
        "min": functools.partial(bound, min, tl.minimum),
    }
