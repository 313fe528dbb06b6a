"""The values that a traced function computes with. Each operation on them adds a node."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
import triton.language as tl
from triton.language.extra import libdevice

from tilewright.compat.return_types import Placeholder, infer_or_raise
from tilewright.ops import dtypes, kernels
from tilewright.ops.rows.combiners import Combiner
from tilewright.ops.rows.graph import Fold, Leaf, Map, Node, Part, Way, in_order


class Untraceable(Exception):
    """A row function does something that has no meaning for a row in chunks."""


class Tracer:
    """The nodes of one trace. Equal expressions share a node. `method` finds `x.NAME`.

    `named_casts` are to a dtype like `tl.float32`. One to `x.dtype` means the input's own, which
    the function sees widened.
    """

    def __init__(self, index_dtype: torch.dtype, method: Callable[["Tracer", str], Any]) -> None:
        self.scope: dict[str, Any] = {"libdevice": libdevice}
        self.method = method
        self.index = Value(self, Leaf(True, what="index", dtype=index_dtype))
        self.length = Value(self, Leaf(False, what="length", dtype=index_dtype, scalar=True))
        self.named_casts: set[Node] = set()
        self._nodes: dict[object, Node] = {}

    def map(self, template: str, *operands: Any, varies: bool = False) -> "Value":
        """Add an expression with a `{}` for each operand, which is a value or a constant."""
        args: list[Node] = []
        text = template.format(*(self._operand(each, args) for each in operands))
        varies = varies or any(each.varies for each in args)
        node = Map(varies, tuple(args), template=text)
        return Value(self, self._nodes.setdefault((text, varies, *args), node))

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Value":
        slots = ["{}"] * len(args) + [f"{name}={{}}" for name in kwargs]
        operands = (*args, *kwargs.values())
        called = self.map(f"{self.name(function)}({', '.join(slots)})", *operands)
        named = (
            it is getattr(tl, it.codegen_name()) for it in operands if isinstance(it, tl.dtype)
        )
        if function is tl.cast and any(named):
            self.named_casts.add(called.node)
        return called

    def fold(self, combiner: Combiner, way: Way, values: Sequence["Value"]) -> list["Value"]:
        count, varies = len(values), way is not Way.REDUCE
        if combiner.flagged:
            values = [*values, self.map("tl.full([], 1, tl.int1)")]
        args = tuple(each.node for each in values)
        types = tuple(self.dtype_of(node) for node in args)
        key = (id(combiner.function), way, *args)
        fold = self._nodes.setdefault(
            key, Fold(varies, args, combiner=combiner, way=way, dtypes=types)
        )
        return [
            Value(self, self._nodes.setdefault((fold, at), Part(varies, (fold,), at=at)))
            for at in range(count)
        ]

    def name(self, function: Any) -> str:
        """Return what a kernel calls a function or another object."""
        name = getattr(function, "__name__", "")
        for prefix, module in (("tl", tl), ("libdevice", libdevice)):
            if getattr(module, name, None) is function:
                return f"{prefix}.{name}"
        return kernels.name_in(self.scope, function)

    def dtype_of(self, node: Node) -> torch.dtype:
        """Ask Triton, which raises its own error if the expression does not compile."""
        if isinstance(node, Leaf):
            return node.dtype
        if isinstance(node, Part):
            return node.fold.dtypes[node.at]
        names: dict[Node, str] = {}
        given, lines = {}, []
        for each in in_order([node], lambda each: not isinstance(each, Map)):
            names[each] = name = f"v{len(names)}"
            if isinstance(each, Map):
                lines.append(f"{name} = {each.template.format(*map(names.get, each.args))}")
            else:
                is_tile = not (isinstance(each, Leaf) and each.scalar)
                given[name] = Placeholder(dtypes.TRITON_NAMES[self.dtype_of(each)], is_tile)
        body = "\n".join(kernels.indented([*lines, f"return {names[node]}"]))
        source = f"{kernels.IMPORTS}\n@triton.jit\ndef expression({', '.join(given)}):\n{body}\n"
        found = _inferred(source, tuple(given.values()), tuple(self.scope.items()))
        if found not in dtypes.BY_TRITON_NAME:
            raise Untraceable(f"{found} is not a supported dtype")
        return dtypes.BY_TRITON_NAME[found]

    def _operand(self, operand: Any, args: list[Node]) -> str:
        if isinstance(operand, Value):
            args.append(operand.node)
            return f"{{{len(args) - 1}}}"
        if isinstance(operand, list | tuple):
            return f"({''.join(f'{self._operand(each, args)}, ' for each in operand)})"
        if isinstance(operand, tl.constexpr):
            return self._operand(operand.value, args)
        if isinstance(operand, tl.dtype):
            return f"tl.{operand.codegen_name()}"
        if isinstance(operand, float) and not math.isfinite(operand):
            return f'float("{operand}")'
        if operand is None or type(operand) in (bool, int, float, str):
            return repr(operand).replace("{", "{{").replace("}", "}}")
        if isinstance(operand, tl.PropagateNan):
            return f"tl.PropagateNan.{operand.name}"
        return self.name(untraced(operand) if callable(operand) else tl.constexpr(operand))


def untraced(function: Any) -> Any:
    """Return the Triton function that a traced one stands for."""
    return getattr(function, "untraced", function)


@functools.lru_cache(maxsize=4096)
def _inferred(source: str, given: Sequence[Placeholder], scope: Sequence[tuple[str, Any]]) -> str:
    function = kernels.define("expression", source, dict(scope), saved=False)
    return infer_or_raise(function, given).dtypes[0]


def _operators(symbol: str) -> tuple[Any, Any]:
    """Return the methods for a binary operator, with the value on its left and on its right."""
    template = f"{{}} {symbol} {{}}"
    return (
        lambda value, other: value.tracer.map(template, value, other),
        lambda value, other: value.tracer.map(template, other, value),
    )


class Value:
    """A row, or a number for each row. It answers as a 1-D or a 0-dim `tl.tensor` does."""

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __and__, __rand__ = _operators("&")
    __or__, __ror__ = _operators("|")
    __xor__, __rxor__ = _operators("^")
    __lshift__, __rlshift__ = _operators("<<")
    __rshift__, __rrshift__ = _operators(">>")
    __lt__, __gt__ = _operators("<")
    __le__, __ge__ = _operators("<=")
    __eq__, __ne__ = _operators("==")[0], _operators("!=")[0]

    def __init__(self, tracer: Tracer, node: Node) -> None:
        self.tracer, self.node = tracer, node

    @property
    def dtype(self) -> Any:
        dtype = self.tracer.dtype_of(self.node)
        name = next(name for name, it in dtypes.BY_TRITON_NAME.items() if it is dtype)
        return copy.copy(getattr(tl, name))  # Equal to `tl.NAME`, but told from it by a cast.

    @property
    def shape(self) -> tuple["Value", ...]:
        return (self.tracer.length,) if self.node.varies else ()

    @property
    def numel(self) -> "Value | int":
        return self.tracer.length if self.node.varies else 1

    def to(self, *args: Any, **kwargs: Any) -> "Value":
        return self.tracer.call(tl.cast, (self, *args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self.tracer.method(self.tracer, name), self)

    def __neg__(self) -> "Value":
        return self.tracer.map("-{}", self)

    def __abs__(self) -> "Value":
        return self.tracer.call(tl.abs, [self], {})

    def __invert__(self) -> "Value":
        return self.tracer.map("~{}", self)

    def __bool__(self) -> NoReturn:
        raise Untraceable(
            "`if`, `while`, `and`, `or` and `not` take only constants here: use tl.where, & and |"
        )

    def __index__(self) -> NoReturn:
        raise Untraceable("this value is not known when the kernel is compiled")

    def __getitem__(self, index: Any) -> NoReturn:
        raise Untraceable("a row cannot be indexed: select with tl.where and tl.arange, and reduce")

    def __pow__(self, exponent: Any) -> NoReturn:
        raise Untraceable("Triton has no `**`: multiply, or use libdevice.pow")

    __float__ = __index__
