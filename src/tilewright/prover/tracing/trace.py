"""What a run on symbolic sizes gives, as plain data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tilewright.finding import Frame
from tilewright.launch import Kernel
from tilewright.prover.symbolic_launch import DescriptorArgument, TensorArgument

Expression = int | str | tuple[Any, ...]
"""A number, a symbol's name, or an operator's name followed by its operands."""

READ_PREFIX = "value "
"""Begins the name of a number that the function took from a tensor's contents."""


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
    values: Callable[[], NDArray[Any] | None] = lambda: None


@dataclass(frozen=True, slots=True)
class SymbolicLayout:
    """The shape and strides to give an `Input`. An integer is its `shape[0]`."""

    shape: tuple[Expression, ...]
    strides: tuple[Expression, ...] = ()


TracedArgument = TensorArgument[Expression] | DescriptorArgument[Expression] | Expression | None
"""None is a float."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TracedLaunch:
    """A launch whose kernel is known once each of `choices` has a value.

    The choices are the constants that depend on sizes, and whether an integer needs 64 bits.
    `specialize` takes their values, and gives the kernel with an argument for each parameter of
    its IR. It raises `CompileFailure` if Triton would. `arguments` has them all, constants too.
    """

    name: str
    frames: tuple[Frame, ...]
    grid: tuple[Expression, ...]
    arguments: tuple[TracedArgument, ...]
    choices: tuple[tuple[str, Expression], ...]
    specialize: Callable[[Sequence[int]], tuple[Kernel, tuple[TracedArgument, ...]]]


class CompileFailure(Exception):
    """The kernel does not compile with these constants."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Trace:
    """One path through the function, which it takes for all sizes that pass the `guards`.

    Each of `specialized` was needed as a plain number. `error` is what it raised, after `launches`.
    `returned_uninitialized` are the storages that it returns whole, and that only kernels wrote.
    """

    launches: tuple[TracedLaunch, ...]
    guards: tuple[Expression, ...]
    specialized: tuple[Expression, ...]
    error: str | None = None
    raised_at: Frame | None = None
    last_read: str | None = None
    returned_uninitialized: tuple[int, ...] = ()
