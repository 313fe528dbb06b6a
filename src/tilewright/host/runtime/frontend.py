"""Triton's front end, run as far as inlined TTIR, with a cache on disk."""

import ast
import contextlib
import functools
import inspect
import os
import re
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir, passes
from triton.compiler import ASTSource, CompilationError, code_generator
from triton.language.semantic import TritonSemantic
from triton.runtime.jit import JITFunction

from tilewright.compat import jit, python_calls
from tilewright.finding import Frame
from tilewright.host import failures
from tilewright.host.runtime import fingerprint
from tilewright.launch import LITERALS, PYTHON_CALLS
from tilewright.support import cache
from tilewright.support.frames import user_stack
from tilewright.support.patches import Patches
from tilewright.support.streams import captured_stderr

_HINTS = {
    "multiple_of": "tw.divisibility_at",
    "max_contiguous": "tw.contiguity_at",
    "max_constancy": "tw.constancy_at",
}
_SCHEDULING = frozenset({"num_warps", "num_stages", "maxnreg", "waves_per_eu"})
"""Options that autotuning varies and the front end seldom reads."""

_Stock: Any = code_generator.CodeGenerator
_HAS_COLUMNS = "begin_col" in inspect.signature(_Stock.__init__).parameters
_DEF = re.compile(r"[ \t]*(?=def\s)")
_lock = threading.RLock()
_sources: dict[str, Frame] = {}
"""Where each function of the compile in progress begins, by its text."""
_left_out: set[str] = set()
"""The kinds of Python's own calls in those functions."""


def definition(function: Any) -> Frame:
    """Return the place of a jit function's `def`."""
    for offset, line in enumerate(function.raw_src):
        if indent := _DEF.match(line):
            file = function.fn.__code__.co_filename
            return Frame(file, function.starting_line_number + offset, indent.end() + 1)
    return Frame(function.fn.__code__.co_filename, function.starting_line_number)


def ttir(source: Any, backend: Any, options: Any) -> str:
    """Return the TTIR of an `ASTSource`. An exception is Triton's own, and carries a finding."""
    options = _WatchedOptions(options)
    key = fingerprint.of_source(source, backend.target)
    if key is None:
        return _generate(source, backend, options)
    general, exact = _entry(key, options, _SCHEDULING), _entry(key, options, frozenset())
    if (stored := cache.read(general) or cache.read(exact)) is not None:
        return stored.decode()
    text = _generate(source, backend, options)
    cache.write(exact if options.read & _SCHEDULING else general, text.encode())
    return text


def generated_by(generator: Callable[..., Any], source: Any, backend: Any, options: Any) -> str:
    """Return the TTIR that a subclass of `Generator` makes. It is not cached."""
    return _generate(source, backend, _WatchedOptions(options), generator)


def _entry(key: str, options: "_WatchedOptions", ignored: frozenset[str]) -> Path:
    chosen = sorted(item for item in options.values.items() if item[0] not in ignored)
    return cache.directory("ttir") / fingerprint.digest(
        key, repr(chosen), str(python_calls.are_allowed())
    )


class _WatchedOptions:
    """The compiler's options, with device assertions on. Records which of them are read."""

    def __init__(self, options: Any) -> None:
        self.given = options
        self.values = vars(options) | {"debug": True, "sanitize_overflow": False}
        self.read: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        self.read.add(name)
        return self.values[name] if name in self.values else getattr(self.given, name)


def _generate(source: Any, backend: Any, options: _WatchedOptions, generator: Any = None) -> str:
    with _lock, Patches() as patches:
        patches.drop_item(os.environ, "TRITON_DISABLE_LINE_INFO")
        patches.set(code_generator, "CodeGenerator", generator or Generator)
        _sources.clear()
        _left_out.clear()
        for method, attribute in _HINTS.items():
            patches.wrap(TritonSemantic, method, functools.partial(_place_hint, attribute))
        literals: dict[float, None] = {}
        patches.wrap(TritonSemantic, "scalar_constant", functools.partial(_note_literal, literals))
        try:
            text = _inlined(source, backend, options, is_marked=generator is not None)
            text += f"{PYTHON_CALLS} {' '.join(sorted(_left_out))}" if _left_out else ""
            return f"{text}{LITERALS} {' '.join(map(str, literals))}\n"
        except Exception as error:
            printed = (
                ""
                if isinstance(error, CompilationError)
                else _diagnostics(source, backend, options)
            )
            failures.mark(error, source.name, _sources, user_stack(), printed)
            raise


def _inlined(
    source: Any, backend: Any, options: _WatchedOptions, *, is_marked: bool = False
) -> str:
    """Markers would keep values alive whose layouts Gluon cannot infer. A run needs none."""
    module, is_gluon = jit.front_end(source, backend, options), source.fn.is_gluon()
    context = module.context
    manager = ir.pass_manager(context)
    (passes.gluon if is_gluon else passes.common).add_inliner(manager)
    if is_gluon and not is_marked:
        passes.gluon.add_infer_coalesced_encodings(manager)
        passes.gluon.add_resolve_auto_encodings(manager)
        passes.gluon.add_canonicalizer(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "inline")
    if is_gluon:
        from tilewright.targets import gluon

        return gluon.described(module, backend, options.given, compiles=not is_marked)
    # No option asks for the generic form, but a module that fails verification prints in it.
    module.set_attr("generic", ir.builder(context).get_unit_attr())
    return str(module.str())


def _diagnostics(source: Any, backend: Any, options: _WatchedOptions) -> str:
    """Compile again to capture the message of MLIR's verifier, which only goes to stderr."""
    with captured_stderr() as printed:
        with contextlib.suppress(Exception), contextlib.redirect_stdout(None):
            _inlined(source, backend, options)
        printed.seek(0)
        return printed.read()


class Generator(_Stock):  # type: ignore[misc]
    """Triton's code generator, with the same locations on every version."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.start = start = definition(self.jit_fn)
        _sources[self.jit_fn.src] = start
        _left_out.update(each.kind for each in python_calls.left_out(self.jit_fn))
        self.builder.call_site = start
        if not _HAS_COLUMNS:
            create = self.builder.create_loc
            self.builder.create_loc = lambda file, line, column: create(
                file, line, start.column + column
            )

    def visit_Module(self, node: ast.Module) -> None:
        """The generator is left in a cycle, where its copy of the script's globals would keep
        their tensors from being freed until the next garbage collection."""
        try:
            super().visit_Module(node)
        finally:
            self.gscope: dict[str, Any] = {}

    def visit_Call(self, node: ast.Call) -> Any:
        start, outer = self.start, self.builder.call_site
        line, column = start.line + node.lineno - 1, start.column + node.col_offset
        self.builder.call_site = Frame(start.file, line, column)
        try:
            return super().visit_Call(node)
        finally:
            self.builder.call_site = outer

    if not _HAS_COLUMNS:

        def visit(self, node: ast.AST | None) -> Any:
            """Restore the parent node's location. Triton 3.6 would keep its last child's."""
            outer = self.builder.get_loc()
            result = super().visit(node)
            self.builder.set_loc(outer)
            return result


def _place_hint(attribute: str, hint: Any, semantic: Any, value: Any, *args: Any) -> Any:
    """A hint becomes an attribute of the operation that made its value. Add the hint's line."""
    result = hint(semantic, value, *args)
    site = semantic.builder.call_site
    place = f"{site.line}:{site.column}:{site.file}"
    value.handle.set_attr(attribute, semantic.builder.get_string_attr(place))
    return result


def _note_literal(
    literals: dict[float, None], make: Any, semantic: Any, value: Any, dtype: Any
) -> Any:
    result = make(semantic, value, dtype)
    if dtype.is_floating():
        literals[float(value)] = None
    return result


def _sample(pointer):  # type: ignore[no-untyped-def]
    tl.store(pointer, tl.sum(tl.arange(0, 2)))


_warmed: set[str] = set()


def warm_up(backend: Any) -> None:
    """Pay for the front end's imports and first use now, and not in the first launch."""
    if backend.target.backend not in _warmed:
        _warmed.add(backend.target.backend)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            backend.parse_options({})  # Triton 3.9 warns here, once, of a default that will change.
        source = ASTSource(JITFunction(_sample), {"pointer": "*i32"})
        fingerprint.of_source(source, backend.target)
        _generate(
            source, backend, _WatchedOptions(backend.parse_options({"enable_fp_fusion": True}))
        )
