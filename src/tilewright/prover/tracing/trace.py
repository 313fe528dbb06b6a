"""What a run on symbolic sizes gives, as plain data."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tilewright.finding import Frame
from tilewright.launch import Kernel
from tilewright.prover.symbolic_launch import DescriptorArgument, TensorArgument, views_in
from tilewright.prover.terms import Term

Expression = int | str | Term | tuple[Any, ...]
"""A number, a symbol's name, a term, or an operator's name followed by its operands."""

READ_PREFIX = "value "
"""Begins the name of a number that the function took from a tensor's contents."""

OFFSET_SUFFIX = ".storage_offset()"
"""Ends the name of an input's distance, in elements, from an aligned address."""

ALIGNMENT_BYTES = 512
"""That of a block from PyTorch's CUDA allocator."""

AT, LATER = "@", "@later"
"""The positions over which a `Statement` ranges."""


def substituted(expression: Any, changes: Mapping[str, Expression]) -> Any:
    if isinstance(expression, tuple):
        return tuple(substituted(part, changes) for part in expression)
    return changes.get(expression, expression)


def parts(expressions: Iterable[object]) -> Iterator[Any]:
    """Yield each of `expressions`, and all that it is made of."""
    for each in expressions:
        yield each
        if isinstance(each, tuple):
            yield from parts(each[2:] if each[0] == "item" else each[1:])


def names(*expressions: object) -> set[str]:
    return {each for each in parts(expressions) if isinstance(each, str)}


@dataclass(frozen=True, slots=True)
class Statement:
    """A truth about the inputs' contents, in which `("item", n, at)` is an element of input `n`.

    It holds for each `AT` below `count`, if there is one, and with `pairs` for each `LATER` between
    the two. It `is_required` if it comes from `requires`.
    """

    condition: Expression
    count: Expression | None
    pairs: bool = False
    is_required: bool = False


_REFUSALS = (
    "AssertionError",
    "IndexError",
    "KeyError",
    "RuntimeError",
    "ValueError",
    "ZeroDivision",
)


class Untraceable(BaseException):
    """The function cannot run on symbolic sizes. Its own `except Exception` must not catch this."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Input:
    """A tensor among the example arguments, or an integer, which has `dtype` None.

    `values` gives the contents of a tensor of integers, if it has any. An integer that `is_size`
    is one from which the function makes its tensors.
    """

    name: str
    dtype: str | None
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()
    requires_grad: bool = False
    is_size: bool = False
    item_bytes: int = 0
    values: Callable[[], NDArray[Any] | None] = lambda: None

    @property
    def is_signed_tensor(self) -> bool:
        return self.dtype is not None and self.dtype.startswith("int")


@dataclass(frozen=True, slots=True)
class SymbolicLayout:
    """The shape and strides to give an `Input`. An integer is its `shape[0]`."""

    shape: tuple[Expression, ...]
    strides: tuple[Expression, ...] = ()


TracedArgument = TensorArgument[Expression] | DescriptorArgument[Expression] | Expression | None
"""None is a float."""

Specialized = tuple[Kernel, tuple[TracedArgument | float, ...]]


@dataclass(frozen=True, slots=True, kw_only=True)
class TracedLaunch:
    """A launch whose kernel is known once each of `choices` has a value.

    The choices are the `constants` that depend on sizes, and whether an integer needs 64 bits.
    `specialize` takes their values, and gives the kernel with an argument for each parameter of
    its IR. It raises `CompileFailure` if Triton would. `arguments` has them all, constants too.
    `comparisons` takes the same values, and gives what the kernel finds true of its constants.
    """

    name: str
    frames: tuple[Frame, ...]
    grid: tuple[Expression, ...]
    arguments: tuple[TracedArgument, ...]
    choices: tuple[tuple[str, Expression], ...]
    specialize: Callable[[Sequence[int]], Specialized]
    comparisons: Callable[[Sequence[int]], list[Expression]]
    constants: tuple[Expression, ...]
    lengths: tuple[Expression, ...]
    """The integers and constants that are not strides."""

    def view(self, name: str) -> TensorArgument[Expression]:
        return next(view for view in views_in(self.arguments) if view.name == name)


class CompileFailure(Exception):
    """The kernel does not compile with these constants."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Trace:
    """One path through the function, which it takes for all sizes that pass the `guards`.

    The `checks` are the guards of its own assertions, and the `required` ones among them are those
    of `requires`. Each of `specialized` was needed as a plain number. `error` is what it raised,
    after `launches`. `returned_uninitialized` are the storages that it returns whole, and that only
    kernels wrote. `actual` has the numbers that were read from real contents.
    """

    launches: tuple[TracedLaunch, ...]
    guards: tuple[Expression, ...]
    specialized: tuple[Expression, ...]
    branches: tuple[Expression, ...] = ()
    """The guards, but for those that came of making the arguments."""
    checks: tuple[Expression, ...] = ()
    required: tuple[Expression, ...] = ()
    statements: tuple[Statement, ...] = ()
    actual: Mapping[str, int] = field(default_factory=dict)
    breaks_requires: bool = False
    is_refused: bool = False
    """Whether `requires`, an `assert` or a `raise` of the function's own ended the run."""
    refusal_has_guards: bool = False
    """Whether that check also tested a size."""
    requires_is_vague: bool = False
    """Whether `requires` read a number that `statements` do not describe."""
    requires_is_untested: bool = False
    """Whether `requires` read a number that is not in `actual`."""
    error: str | None = None
    raised_at: Frame | None = None
    last_read: str | None = None
    returned_uninitialized: tuple[int, ...] = ()

    @property
    def may_be_our_gap(self) -> bool:
        """Whether the error is not one with which Python or PyTorch refuses an argument."""
        if self.error is None or self.is_refused or "NoneType" in self.error:
            return False
        return not self.error.startswith(_REFUSALS)
