"""Ask Triton's front end what a scalar function returns, without compiling a kernel."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.language.core import builtin

_BOOL_SUM = re.compile(r"arith\.addi .* : (?:tensor<\d+x)?i1\b")


class Value(NamedTuple):
    """Stands for a run-time argument. `dtype` is an attribute of `triton.language`."""

    dtype: str
    is_tile: bool


class Probed(NamedTuple):
    results: tuple[str, ...]
    adds_bools: bool


def probe(body: Any, arguments: Sequence[Any]) -> Probed | None:
    """Return None if `body` does not compile. An argument that is no `Value` is a constant."""
    results: list[str] = []

    def call_body(_semantic: Any, _generator: Any) -> None:
        values = [
            _semantic.full([16] * each.is_tile, 1, getattr(tl, each.dtype))
            if isinstance(each, Value)
            else tl.constexpr(each)
            for each in arguments
        ]
        returned = _generator.call_JitFunction(body, values, {})
        for each in returned if isinstance(returned, tl.tuple) else [returned]:
            if getattr(each, "value", each) is not None:
                results.append(_semantic.to_tensor(each).dtype.codegen_name())

    call = builtin(call_body)

    def kernel() -> None:
        call()

    target = triton.runtime.driver.active.get_current_target()
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options({"enable_fp_fusion": True, "sanitize_overflow": False})
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    try:
        source = ASTSource(triton.JITFunction(kernel), {})
        module = source.make_ir(target, options, codegen, modules, context)
    except CompilationError:
        return None
    return Probed(tuple(results), adds_bools=bool(_BOOL_SUM.search(module.str())))
