"""Run a function of one row on traced values, to get its graph.

The function runs as Python, with globals that stand in for Triton's. So it may branch and loop on
constants, and its helpers may reduce too.
"""

import ast
import builtins
import functools
import inspect
import traceback
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from tilewright.compat.jit import CompilationError
from tilewright.compat.return_types import InferredCall, Placeholder
from tilewright.errors import UsageError
from tilewright.ops import dtypes
from tilewright.ops.formula import Formula, callees, syntax_tree
from tilewright.ops.rows import language
from tilewright.ops.rows.graph import Graph, Leaf
from tilewright.ops.rows.values import Tracer, Untraceable, Value

_NEEDS_TRACING = {*language.ALONG_ROW, "shape", "numel", "len"} - {
    "constexpr",
    "range",
    "static_assert",
    "static_range",
    "full",
    "zeros",
} | {"sort", "topk", "flip", "gather", "histogram", "reshape", "dot"}
"""A helper without these names is elementwise, so it is called as it is, and may branch."""


class DoesNotCompile(UsageError):
    """Triton rejects an expression for these dtypes."""


@dataclass(frozen=True, eq=False)
class RowFormula(Formula):
    """A jit function of one row, with its options."""

    keeps_integers = True  # They are often positions in the row, which a bfloat16 would round.

    def infer(self, arguments: Sequence[Any]) -> InferredCall | None:
        try:
            graph = trace(self, arguments, [True] * len(arguments))
        except DoesNotCompile:
            return None
        names = {dtype: name for name, dtype in dtypes.BY_TRITON_NAME.items()}
        return InferredCall([names[each] for each in graph.dtypes], "", graph.explicit)


def trace(
    formula: Formula,
    arguments: Sequence[Any],
    along_row: Sequence[bool],
    index_dtype: torch.dtype = torch.int32,
) -> Graph:
    """Any argument but a `Placeholder` is a constant. Tensors may vary `along_row`."""
    varies = tuple(
        isinstance(each, Placeholder) and each.is_tile and along
        for each, along in zip(arguments, along_row, strict=True)
    )
    typed: Any = tuple((type(each), each) for each in arguments)
    return _trace(Formula(formula.body), typed, varies, index_dtype)


@functools.lru_cache(maxsize=1024)
def _trace(
    formula: Formula,
    arguments: tuple[tuple[type, Any], ...],
    varies: tuple[bool, ...],
    index_dtype: torch.dtype,
) -> Graph:
    tracer, name = Tracer(index_dtype, _method), formula.body.__name__
    values = [
        Value(tracer, _leaf(at, each, varies[at])) if isinstance(each, Placeholder) else each
        for at, (_, each) in enumerate(arguments)
    ]
    try:
        returned = _inlined(tracer, formula.body)(*values)
        results = returned if isinstance(returned, tuple) else (returned,)
        if not results or not all(isinstance(each, Value) for each in results):
            raise UsageError(f"{name} must return values that it computes, not {returned!r}")
        nodes = tuple(each.node for each in results)
        found = tuple(map(tracer.dtype_of, nodes))
    except CompilationError as error:
        raise DoesNotCompile(
            f"{_place(formula, error)} does not compile: {_cause(error)}"
        ) from None
    except Untraceable as error:
        raise UsageError(f"{_place(formula, error)}: {error}") from None
    except (TypeError, ValueError, NameError, AttributeError, IndexError) as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"{_place(formula, error)}: {type(error).__name__}: {error}") from None
    cast = (at for at, it in enumerate(nodes) if it in tracer.named_casts)
    return Graph(nodes, found, tuple(cast), tracer.scope)


def _leaf(at: int, given: Placeholder, varies: bool) -> Leaf:
    dtype = dtypes.BY_TRITON_NAME[given.dtype]
    return Leaf(varies, what=at, dtype=dtype, scalar=not given.is_tile)


def _place(formula: Formula, error: Exception) -> str:
    """Name the innermost line of the user's that the error came through."""
    codes = {(it.fn.__code__.co_filename, it.fn.__name__) for it in callees(formula.body)}
    frames = [it for it in traceback.extract_tb(error.__traceback__) if (it[0], it[2]) in codes]
    if not frames:
        return str(formula.body.__name__)
    return f"{frames[-1].name} ({frames[-1].filename}:{frames[-1].lineno})"


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(getattr(error, "error_message", None) or error)


def _inlined(tracer: Tracer, body: Any) -> Any:
    function = body.fn
    scope = {
        name: _stand_in(tracer, function.__globals__[name])
        for name in _names(function.__code__) & function.__globals__.keys()
    }
    scope["__builtins__"] = vars(builtins) | language.builtins(tracer)
    cells = tuple(
        types.CellType(_stand_in(tracer, cell.cell_contents)) for cell in function.__closure__ or ()
    )
    defaults = tuple(_stand_in(tracer, each) for each in function.__defaults__ or ())
    return types.FunctionType(function.__code__, scope, function.__name__, defaults, cells)


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _stand_in(tracer: Tracer, value: Any) -> Any:
    if isinstance(value, types.ModuleType):
        return _Module(tracer, value)
    if isinstance(value, tl.constexpr):
        return value.value
    is_function = isinstance(value, triton.JITFunction) or inspect.isfunction(value)
    is_tritons = str(getattr(value, "__module__", "")).startswith("triton.language")
    if value in (tl.range, tl.static_range, tl.constexpr) if isinstance(value, type) else False:
        return functools.partial(language.ALONG_ROW[value.__name__], tracer)
    if is_function and (is_tritons or isinstance(value, triton.JITFunction)):
        return _Function(tracer, value, is_tritons)
    return value


def _method(tracer: Tracer, name: str) -> Any:
    if not callable(getattr(tl.tensor, name, None)):
        raise Untraceable(f"a row has no `{name}`")
    return _stand_in(tracer, getattr(tl, name))


class _Module:
    def __init__(self, tracer: Tracer, module: types.ModuleType) -> None:
        self._tracer, self._module = tracer, module

    def __getattr__(self, name: str) -> Any:
        return _stand_in(self._tracer, getattr(self._module, name))


class _Function:
    """One of Triton's functions, or a jit function of the user's."""

    def __init__(self, tracer: Tracer, untraced: Any, is_tritons: bool) -> None:
        self._tracer, self.untraced, self._is_tritons = tracer, untraced, is_tritons

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tracer, function, name = self._tracer, self.untraced, self.untraced.__name__
        if not self._is_tritons:
            return self._call_helper(args, kwargs)
        if "libdevice" in function.__module__ or name in language.ELEMENTWISE:
            return tracer.call(function, args, kwargs)
        if name not in language.ALONG_ROW:
            raise Untraceable(
                f"tl.{name} is neither elementwise nor a reduction or a scan, so a row function"
                " cannot call it"
            )
        return language.ALONG_ROW[name](tracer, *args, **kwargs)

    def _call_helper(self, args: Any, kwargs: Any) -> Any:
        tracer, helper = self._tracer, self.untraced
        names = set().union(*(_names(each.fn.__code__) for each in callees(helper)))
        has_values = any(isinstance(each, Value) for each in (*args, *kwargs.values()))
        if names & _NEEDS_TRACING or not has_values:
            return _inlined(tracer, helper)(*args, **kwargs)
        called = tracer.call(helper, args, kwargs)
        returned = (it.value for it in ast.walk(syntax_tree(helper)) if isinstance(it, ast.Return))
        if count := max((len(it.elts) for it in returned if isinstance(it, ast.Tuple)), default=0):
            return tuple(tracer.map(f"{{}}[{at}]", called) for at in range(count))
        return called
