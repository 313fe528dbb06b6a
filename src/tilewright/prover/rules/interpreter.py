"""Executes a kernel for a program of unknown id, and lists its accesses and overflow conditions."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from tilewright import ir
from tilewright.errors import Unsupported
from tilewright.ir.simplify import flatten, simplify
from tilewright.launch import Kernel
from tilewright.prover.algebra import less, negate, within
from tilewright.prover.rules import control, elementwise, loops, memory, tiles
from tilewright.prover.rules.values import (
    UNKNOWN_ORIGIN,
    Element,
    Overflow,
    SymbolicExecution,
    limits,
    uniform,
)
from tilewright.prover.symbolic_launch import DescriptorArgument, SymbolicLaunch, TensorArgument
from tilewright.prover.terms import ZERO, Undecidable, term, variable

RULES = elementwise.RULES | tiles.RULES | memory.RULES | control.RULES | loops.RULES
_lowered: WeakKeyDictionary[Kernel, tuple[ir.Block, set[ir.Value]]] = WeakKeyDictionary()


def interpret(launch: SymbolicLaunch, deadline: float) -> SymbolicExecution:
    """Execute the kernel, and again if it treated a tensor as constant and then wrote to it."""
    written: set[int] = set()
    while True:
        try:
            kernel, unsigned = _lower(launch.kernel)
            execution = SymbolicExecution(launch, RULES, unsigned, written, deadline)
            scope = execution.root.inner(*map(less, execution.ids, launch.grid))
            scalars = map(uniform, _flattened_arguments(execution))
            scope.values.update(zip(kernel.arguments, scalars, strict=True))
            control.run_region(scope, kernel.ops[0].body, ())
        except Unsupported as error:
            raise Undecidable(f"it has {error}") from None
        except RecursionError:
            raise Undecidable("its index arithmetic is nested too deeply") from None
        execution.written = {access.view.storage for access in execution.accesses if access.writes}
        if not execution.trusted & execution.written:
            return execution
        written |= execution.written


def _lower(kernel: Kernel) -> tuple[ir.Block, set[ir.Value]]:
    if kernel not in _lowered:
        block = simplify(kernel.module, lower_only=True)
        _lowered[kernel] = block, elementwise.read_as_unsigned(block)
    return _lowered[kernel]


def _flattened_arguments(execution: SymbolicExecution) -> Iterator[Element]:
    launch, views = execution.launch, execution.views
    kinds = (parameter.type for parameter in launch.kernel.module.entry.parameters)
    for argument, kind in zip(launch.arguments, kinds, strict=True):
        if isinstance(argument, DescriptorArgument):
            yield Element(ZERO, origin=term(views.index(argument.base)))
            yield from map(Element, argument.shape + argument.strides)
            yield from (Element(variable(0, 1)) for _ in ("pads with NaN", "rounds to tf32"))
        elif isinstance(argument, TensorArgument):
            yield Element(ZERO, origin=term(views.index(argument)))
        elif kind.pointee:
            yield from (Element(ZERO, origin=UNKNOWN_ORIGIN) for _ in flatten(kind))
        elif argument is None:
            yield Element(variable(*limits(kind)))
        elif argument.value is not None:
            yield Element(elementwise.literal(argument.value, kind))
        else:  # An annotation may give the parameter a type that is too narrow.
            misfit = negate(within(argument, *limits(kind)))
            execution.root.must_not_overflow([Overflow(launch.frames, misfit, direct=False)])
            yield Element(argument)
