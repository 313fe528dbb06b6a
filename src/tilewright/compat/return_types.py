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
    dtypes: list[str]
    ir: str


def infer(function: Any, arguments: Sequence[Any]) -> InferredCall | None:
    """Return None if the call does not compile. Any argument but a `Placeholder` is a constexpr."""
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
    try:
        module = jit.front_end(jit.ASTSource(jit.JITFunction(kernel), {}), backend, options)
    except jit.CompilationError:
        return None
    return InferredCall(dtypes, module.str())
