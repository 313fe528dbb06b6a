"""Runs the front end again, with a marker at each statement, assignment, call and return.

A marker starts as a `tt.print`. That has a side effect, so it survives inlining, stays in its
place, and keeps alive the variables that the compiler would drop.
"""

import ast
import contextlib
import copy
import functools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import CodeType
from typing import Any

import triton.language as tl
from triton.compiler import CompilationError

from tilewright import ir
from tilewright.compat import python_calls
from tilewright.errors import Unsupported
from tilewright.finding import in_triton
from tilewright.host.runtime import frontend
from tilewright.host.runtime.markers import (
    BlockPointer,
    Constant,
    Function,
    Group,
    Layout,
    Marked,
    Marker,
    Tile,
)
from tilewright.launch import Kernel
from tilewright.support import scopes

_PREFIX = "\x01tw:"
"""No `device_print` has this, since Triton refuses control characters there."""
_FORMATTING = (ast.JoinedStr, ast.Starred, ast.Slice, ast.Constant)
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Name, ast.Constant)
_DESCRIPTOR = ("shape", "strides", "block_shape")
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@functools.lru_cache(maxsize=32)
def marked(kernel: Kernel) -> Marked:
    """Return the marked twin of a kernel that the host made. Raises Unsupported."""
    markers: list[Marker] = []
    # The launch's own front end has already shown the kernel's warnings and `static_print`s.
    with contextlib.redirect_stdout(None), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with python_calls.forced(bool(kernel.python_calls)):
                text = frontend.generated_by(functools.partial(_Marking, markers), *kernel.source)
        except (CompilationError, RuntimeError) as error:
            cause = getattr(error.__cause__ or error, "error_message", error)
            raise Unsupported(f"it does not compile with markers in it ({cause})") from error
    twin = replace(kernel, ttir=text)
    functions = twin.module.functions.items()
    combiners: set[Function] = set()
    module = {name: replace(x, body=_lower(x.body, markers, combiners)) for name, x in functions}
    lowered = twin.rewritten(ir.Module(module))
    kept = (markers[op.marker] for op in lowered.module.walk() if op.name == "tw.mark")
    followed = {marker.function for marker in kept if marker.kind == "call"}
    return Marked(lowered, tuple(markers), frozenset(combiners - followed))


def _lower(
    region: ir.Region, markers: list[Marker], combiners: set[Function], is_combiner: bool = False
) -> ir.Region:
    """Turn our prints into `tw.mark`s. A reduction's function keeps only the user's prints, since
    it would otherwise be run element by element, and add in another order."""

    def ops(block: ir.Block) -> Iterator[ir.Op]:
        for op in block.ops:
            if op.name == "tt.print" and op.prefix.startswith(_PREFIX):
                number = int(op.prefix.removeprefix(_PREFIX))
                if not is_combiner or markers[number].kind == "print":
                    yield replace(op, name="tw.mark", attributes={"marker": number})
                else:
                    combiners.add(markers[number].function)
            else:
                inside = is_combiner or not op.has(ir.Trait.CONTROL_FLOW)
                regions = (_lower(each, markers, combiners, inside) for each in op.regions)
                yield replace(op, regions=tuple(regions))

    return tuple(ir.Block(block.arguments, tuple(ops(block))) for block in region)


class _Marking(frontend.Generator):
    """Generates one function. Those of Triton's own library get no markers."""

    def __init__(self, markers: list[Marker], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._markers, self._function = markers, _function(self.jit_fn)
        self._left_out = {
            (each.node.lineno, each.node.col_offset): each
            for each in python_calls.left_out(self.jit_fn)
        }
        self._owners: dict[int, ast.stmt] = {}
        """The function or the loop that each list of statements is the body of."""
        self._loop_indices: list[Any] = []

    def visit(self, node: ast.AST | None) -> Any:
        if isinstance(node, ast.FunctionDef | ast.For | ast.While):
            self._owners[id(node.body)] = node
        return super().visit(node)

    def visit_compound_statement(self, statements: list[ast.stmt]) -> None:
        owner = self._owners.get(id(statements))
        if isinstance(owner, ast.FunctionDef):
            self._mark("call", owner, self._named(self.jit_fn.arg_names))
        elif isinstance(owner, ast.For):
            self._loop_indices.append(self.lscope.get(ast.unparse(owner.target)))
            self._assigned(owner, owner.target)
        for statement in statements:
            self._before(statement)
            super().visit_compound_statement([statement])
            if isinstance(statement, ast.Return):
                return
        if isinstance(owner, ast.For | ast.While):
            self._mark("line", owner)

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        super().visit_Assign(node)
        target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
        self._assigned(target, target)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if (constant := super().visit_AnnAssign(node)) is not None:
            self._assigned(node.target, node.target)
        return constant

    def call_JitFunction(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        result = super().call_JitFunction(function, *args, **kwargs)
        if callee := _function(function):
            self._emit("return", callee, callee.lines[-1:], {"": result})
        return result

    def _before(self, statement: ast.stmt) -> None:
        kind, written = self._left_out.get((statement.lineno, statement.col_offset), (None, None))
        if kind == "breakpoint":
            self._mark("breakpoint", statement)
        elif kind == "print":
            assert isinstance(written, ast.Expr | ast.Assign)
            self._mark("line", statement)
            values: dict[str, Any] = {}
            rest = copy.deepcopy(written)
            if isinstance(rest.value, ast.Call):  # It may be Triton's, with an f-string.
                rest.value.func = ast.Name("print", ast.Load())
            rest.value = self._split(rest.value, values)
            module = ast.fix_missing_locations(ast.Module([rest], []))
            code = compile(module, "<print>", "exec", dont_inherit=True)
            self._mark("print", statement, values, code)
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            self._mark("line", statement)

    def _split(self, node: Any, values: dict[str, Any], may_compile: bool = False) -> Any:
        """Compile the largest parts of a print's arguments that Triton can, such as `tl.sum(x)`.

        Their values are put into `values`. Return the rest, which Python runs afterwards.
        """
        if isinstance(node, (ast.Name, *_SCOPES)) or self._is_pythons(node):
            names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
            values |= self._named([name for name in names if name in self.lscope])
            return node
        if may_compile and isinstance(node, ast.expr) and _may_be_tritons(node):
            with contextlib.suppress(CompilationError):
                values[name := f"_{len(values)}"] = self.visit(copy.deepcopy(node))
                return ast.Name(name, ast.Load())
        for field, child in ast.iter_fields(node):
            if isinstance(child, list):
                setattr(node, field, [self._split(each, values, True) for each in child])
            elif isinstance(child, ast.AST):
                setattr(node, field, self._split(child, values, field != "func"))
        return node

    def _is_pythons(self, node: ast.AST) -> bool:
        """Whether this is arithmetic on loop indices, which the interpreter does with integers."""
        parts = [each for each in ast.walk(node) if isinstance(each, ast.expr)]
        names = [self.lscope.get(each.id) for each in parts if isinstance(each, ast.Name)]
        tiles = (each for each in names if isinstance(each, tl.tensor))
        return all(isinstance(x, _ARITHMETIC) for x in parts) and all(map(self._is_index, tiles))

    def _is_index(self, value: Any) -> bool:
        return isinstance(value, tl.tensor) and any(value is each for each in self._loop_indices)

    def _named(self, names: list[str]) -> dict[str, Any]:
        return {name: self.lscope[name] for name in names}

    def _assigned(self, place: ast.stmt | ast.expr, target: ast.expr) -> None:
        if self.fn is not None:  # Defaults are assigned before there is a function.
            names = [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]
            self._mark("assignment", place, self._named(names))

    def _mark(
        self,
        kind: Any,
        node: ast.stmt | ast.expr,
        values: Mapping[str, Any] | None = None,
        code: CodeType | None = None,
    ) -> None:
        if self._function:
            body = getattr(node, "body", None)
            last = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno or 0
            lines = self._function.lines[node.lineno - 1 : last]
            self._emit(kind, self._function, lines, values or {}, code)

    def _emit(
        self,
        kind: Any,
        function: Function,
        lines: range,
        values: Mapping[str, Any],
        code: CodeType | None = None,
    ) -> None:
        handles: list[Any] = []
        layouts = {name: _layout(value, handles) for name, value in values.items()}
        for name in (name for name, value in values.items() if self._is_index(value)):
            layouts[name] = Tile(values[name].dtype.name, is_loop_index=True)
        prefix = f"{_PREFIX}{len(self._markers)}"
        self.builder.create_print(prefix, False, handles, [False] * len(handles))
        self._markers.append(Marker(kind, function, lines, layouts, code))


def _may_be_tritons(node: ast.expr) -> bool:
    """Triton would format a tile as its type, and its `handle` is not the interpreter's."""
    options = {each.value for each in ast.walk(node) if isinstance(each, ast.keyword)}
    for part in ast.walk(node):
        match part:
            case ast.Constant(str()) if part not in options:
                return False
            case ast.JoinedStr() | ast.Attribute(attr="handle"):
                return False
    return not isinstance(node, _FORMATTING)


def _function(function: Any) -> Function | None:
    start = frontend.definition(function)
    if in_triton(start):
        return None
    return Function(
        name=function.__name__,
        file=start.file,
        lines=range(start.line, start.line + function.src.rstrip().count("\n") + 1),
        parameters=tuple(function.arg_names),
        variables=frozenset(scopes.names_in(function.src)[1]),
        scope=function.get_capture_scope(),
    )


class _Opaque:
    """Stands for one of Gluon's values that is not in registers, such as shared memory."""

    def __init__(self, value: Any) -> None:
        self._text = type(value).__name__
        if hasattr(value, "dtype") and hasattr(value, "shape"):
            self._text += f" of {value.dtype}{list(map(int, value.shape))}"

    def __repr__(self) -> str:
        return f"<{self._text}>"


def _layout(value: Any, handles: list[Any]) -> Layout:
    """Describe a value of the front end, and add the operands that it takes to `handles`."""

    def group(name: str, fields: Mapping[str, Any]) -> Group:
        return Group(tuple(_layout(each, handles) for each in fields.values()), name, (*fields,))

    if isinstance(value, tl.constexpr):
        return _layout(value.value, handles)
    if isinstance(value, tl.tensor):
        if value.dtype == tl.void:
            return Constant(None)
        handles.append(value.handle)
        pointee = value.dtype.element_ty if value.dtype.is_ptr() else value.dtype
        if pointee.is_block():
            return BlockPointer(pointee.element_ty.name, tuple(map(int, pointee.shape)))
        return Tile(pointee.name)
    if isinstance(value, tl.tuple | tuple):
        fields = value.type.fields if isinstance(value, tl.tuple) else getattr(value, "_fields", ())
        if fields and all(fields):  # In Triton 3.6, those of a plain tuple are empty.
            return group("tuple", dict(zip(fields, value, strict=True)))
        return Group(tuple(_layout(each, handles) for each in value))
    if isinstance(value, tl.core.base_value) and all(hasattr(value, x) for x in _DESCRIPTOR):
        return group("descriptor", {name: tuple(getattr(value, name)) for name in _DESCRIPTOR})
    if getattr(type(value), "__triton_aggregate__", False):
        fields = {name: getattr(value, name) for name, _ in value.type.fields}
        return group(type(value).__name__.lstrip("_"), fields)
    if isinstance(value, tl.core.base_value) and hasattr(value, "handle"):
        return Constant(_Opaque(value))
    return Constant(value)
