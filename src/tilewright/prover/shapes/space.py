"""The arguments that a proof is about: the examples' dtypes and layouts, with any sizes."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.prover import algebra
from tilewright.prover.algebra import at_most, choose, less, quotient, remainder
from tilewright.prover.solver import Model
from tilewright.prover.terms import ONE, Atom, Term, atoms, product, term, total, variable
from tilewright.prover.tracing.trace import (
    OFFSET_SUFFIX,
    READ_PREFIX,
    Expression,
    Input,
    SymbolicLayout,
)

Ties = Mapping[str, Expression]
"""The sizes that are not free variables: each is a number or an expression of free sizes."""

OPERATORS: dict[str, Callable[..., Term]] = {
    "+": algebra.variadic(total),
    "-": operator.sub,
    "*": algebra.variadic(product),
    "//": lambda a, b: choose(less(b, 0), quotient(-a, -b), quotient(a, b)),
    "%": lambda a, b: choose(less(b, 0), -remainder(-a, -b), remainder(a, b)),
    "min": algebra.variadic(functools.partial(functools.reduce, algebra.minimum)),
    "max": algebra.variadic(functools.partial(functools.reduce, algebra.maximum)),
    "power": algebra.power_of_two_above,
    "==": algebra.equal,
    "!=": algebra.differ,
    "<=": at_most,
    "<": less,
    ">=": lambda a, b: at_most(b, a),
    ">": lambda a, b: less(b, a),
    "and": algebra.variadic(algebra.all_of),
    "or": algebra.variadic(algebra.any_of),
    "not": algebra.negate,
}


@dataclass(frozen=True, slots=True)
class Size:
    """A dimension, a stride that leaves a gap, or an integer. `axis` counts from the end."""

    name: str
    example: int
    owner: int
    axis: int
    is_stride: bool = False
    is_signed: bool = False


def describe(inputs: Sequence[Input]) -> tuple[list[Size], list[SymbolicLayout]]:
    """Return what may vary in the examples, and each one's layout in those terms."""
    sizes: list[Size] = []
    layouts = []
    for owner, example in enumerate(inputs):
        if example.dtype is None:
            sizes.append(
                Size(example.name, example.shape[0], owner, 0, is_signed=not example.is_size)
            )
            layouts.append(SymbolicLayout((example.name,)))
        else:
            layouts.append(_layout(example, owner, sizes))
    return sizes, layouts


def inside_out(example: Input) -> list[int]:
    """Order the axes by stride. An axis of size 1 has no real stride, so it follows the next."""
    order = [axis for axis in reversed(range(len(example.shape))) if example.shape[axis] != 1]
    order.sort(key=example.strides.__getitem__)
    for axis in reversed(range(len(example.shape))):
        if example.shape[axis] == 1:
            order.insert(order.index(axis + 1) + 1 if axis + 1 in order else 0, axis)
    return order


def _layout(example: Input, owner: int, sizes: list[Size]) -> SymbolicLayout:
    rank, found = len(example.shape), []
    shape = [f"{example.name}.shape[{axis}]" for axis in range(rank)]
    strides: list[Expression] = [0] * rank
    span: Expression = 1
    spanned = 1
    for axis in inside_out(example):
        size, stride = example.shape[axis], example.strides[axis]
        found.append(Size(shape[axis], max(size, 1), owner, axis - rank))
        if size > 1 and stride == 0:
            continue
        if size > 1 and stride < spanned:  # Overlapping elements: keep this exact layout.
            return SymbolicLayout(example.shape, example.strides)
        if size > 1 and stride > spanned:
            span, spanned = f"{example.name}.stride({axis})", stride
            found.append(Size(span, stride, owner, axis - rank, is_stride=True))
        strides[axis] = span
        span, spanned = ("*", span, shape[axis]), spanned * max(size, 1)
    sizes += sorted(found, key=lambda size: (size.is_stride, size.axis))
    return SymbolicLayout(tuple(shape), tuple(strides))


def _tied(expression: Any, ties: Ties) -> Any:
    """Replace each tied size in an expression, or in a tuple of them, by what it is tied to."""
    if isinstance(expression, tuple):
        return tuple(_tied(part, ties) for part in expression)
    return _tied(ties[expression], ties) if expression in ties else expression


class ShapeSpace:
    """All arguments like `inputs` that keep `ties`, with no tensor of over `limit` elements.

    `reads` are the numbers that the function takes from the examples' contents.
    """

    def __init__(
        self, inputs: Sequence[Input], ties: Ties, limit: int, reads: Mapping[str, int]
    ) -> None:
        self.inputs, self.ties, self.limit, self.reads = inputs, ties, limit, reads
        self.sizes, untied = describe(inputs)
        self.layouts = [
            SymbolicLayout(_tied(it.shape, ties), _tied(it.strides, ties)) for it in untied
        ]
        free = [size for size in self.sizes if size.name not in ties]
        self.variables = {
            it.name: _any(it.name)
            if it.is_signed
            else variable(1, max(limit, it.example, 2), it.name)
            for it in free
        }
        self.variables |= {name: _any(name) for name in reads}
        self.examples = {**{size.name: size.example for size in free}, **reads}
        self._terms: dict[Expression, Term] = {}
        self.facts: list[Term] = []
        self.elements = term(0)
        for example, layout in zip(inputs, self.layouts, strict=True):
            if example.dtype is not None:
                self._admit(example, layout)
            elif example.is_size and example.name in self.variables:
                self.elements += self.variables[example.name]

    def tied(self, ties: Ties, limit: int | None = None) -> "ShapeSpace":
        return ShapeSpace(self.inputs, ties, limit or self.limit, self.reads)

    def extent(self, number: int) -> Expression:
        """Return how many elements lie from an input's first to its last."""
        layout = self.layouts[number]
        spans = zip(layout.shape, layout.strides, strict=True)
        return ("+", 1, *(("*", ("-", size, 1), stride) for size, stride in spans))

    def _admit(self, example: Input, layout: SymbolicLayout) -> None:
        shape, strides = list(map(self.term, layout.shape)), list(map(self.term, layout.strides))
        self.elements += product(shape)
        self.facts.append(at_most(product(shape), self.limit))
        if all(isinstance(size, int) for size in layout.shape):
            return
        span = ONE
        for axis in inside_out(example):
            if strides[axis].value != 0:
                self.facts.append(at_most(span, strides[axis]))
                span = strides[axis] * shape[axis]
        self.facts.append(at_most(span, self.limit))

    def term(self, expression: Expression) -> Term:
        if isinstance(expression, int | Term):
            return term(expression)
        if expression not in self._terms:
            self._terms[expression] = self._build(expression)
        return self._terms[expression]

    def _build(self, expression: Expression) -> Term:
        if isinstance(expression, tuple):
            return OPERATORS[expression[0]](*map(self.term, expression[1:]))
        name = str(expression)
        if name in self.ties:
            return self.term(self.ties[name])
        if name not in self.variables:
            self.variables[name] = _any(name)
            self.examples.setdefault(name, _default(name))
        return self.variables[name]

    def model(self, values: Mapping[str, int]) -> Model:
        pairs = ((it.atom, values.get(name, _default(name))) for name, it in self.variables.items())
        return Model({atom: value for atom, value in pairs if atom})

    @property
    def example(self) -> Model:
        return self.model(self.examples)

    def at_examples(self, expression: Expression) -> int:
        value = self.term(expression)  # First, since it may add a variable.
        return self.example[value]

    def values(self, model: Model) -> dict[str, int]:
        return {name: model[value] for name, value in self.variables.items()}


def _any(name: str) -> Term:
    return variable(-(2**63), 2**63 - 1, name)


def _default(name: str) -> int:
    return int(not name.endswith(OFFSET_SUFFIX))


def distance(value: Term, wanted: int) -> Term:
    return algebra.maximum(algebra.maximum(value - wanted, term(wanted) - value), term(0))


def products_equal_to(size: Size, others: Sequence[Size]) -> Iterator[Expression]:
    """Yield each size, and each product of a tensor's adjacent sizes, with `size`'s example."""
    for _, group in itertools.groupby(others, lambda each: (each.owner, each.is_stride)):
        own = list(group)
        for count in range(1, len(own) + 1):
            for run in (own[at : at + count] for at in range(len(own) - count + 1)):
                if 1 < size.example == math.prod(each.example for each in run):
                    yield ("*", *(each.name for each in run)) if count > 1 else run[0].name


def is_read(atom: Atom) -> bool:
    """Whether this is a number that the function took from a tensor's contents."""
    return isinstance(atom.label, str) and atom.label.startswith(READ_PREFIX)


def depends_on_reads(terms: Iterable[Term]) -> bool:
    return any(map(is_read, atoms(terms)))
