"""Ask Triton's front end what a jit function returns, without compiling a kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import triton.language as tl
from triton.language.core import builtin

from tilewright.compat import jit


class Placeholder(NamedTuple):
    """A run-time argument, a tile or a scalar. `dtype` names an attribute of `triton.language`."""

    dtype: str
    is_tile: bool


class InferredCall(NamedTuple):
    """`explicit` has the positions of the results that the function itself casts, if known."""

    dtypes: list[str]
    ir: str
    explicit: tuple[int, ...] = ()


def infer(function: Any, arguments: Sequence[Any]) -> InferredCall | None:
    """Return None if the call does not compile. Any argument but a `Placeholder` is a constexpr."""
    try:
        return infer_or_raise(function, arguments)
    except jit.CompilationError:
        return None


def infer_or_raise(function: Any, arguments: Sequence[Any]) -> InferredCall:
    dtypes: list[str] = []

    def call_function(_semantic: Any, _generator: Any) -> None:
        values = [
            _semantic.full([16] * each.is_tile, 1, getattr(tl, each.dtype))
            if isinstance(each, Placeholder)
            else tl.constexpr(each)
            for each in arguments
        ]
        returned = _generator.call_JitFunction(function, values, {})
        for each in returned if isinstance(returned, tl.tuple) else [returned]:
            if getattr(each, "value", each) is not None:
                dtypes.append(_semantic.to_tensor(each).dtype.codegen_name())

    call = builtin(call_function)

    def kernel() -> None:
        call()

    backend = jit.make_backend(jit.current_gpu())
    options = backend.parse_options({"enable_fp_fusion": True, "sanitize_overflow": False})
    module = jit.front_end(jit.ASTSource(jit.JITFunction(kernel), {}), backend, options)
    return InferredCall(dtypes, module.str())
