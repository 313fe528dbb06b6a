"""The obligation that a grid fits its target."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright import host
from tilewright.checks import builds
from tilewright.finding import Finding, ProgramId
from tilewright.launch import Kernel, Launch
from tilewright.prover.algebra import at_most, less
from tilewright.prover.facts import Facts
from tilewright.prover.rules.values import SymbolicExecution
from tilewright.prover.shapes import wording
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.space import ShapeSpace
from tilewright.prover.symbolic_launch import SymbolicLaunch
from tilewright.prover.terms import atoms
from tilewright.prover.verification import VerificationCondition
from tilewright.targets import Target

_INT32_MAX = 2**31 - 1


def _target() -> Target:
    target = host.emulated_target()
    assert target is not None
    return target


def largest(kernel: Kernel) -> ProgramId:
    return builds.largest_grid(kernel, [_target()])


def launchable(symbolic: SymbolicLaunch) -> SymbolicLaunch:
    """A grid that the driver refuses makes no access. Program ids are 32 bits in any case."""
    pairs = zip(symbolic.grid, largest(symbolic.kernel), strict=True)
    fits = (at_most(size, most) for size, most in pairs if size.high > most < _INT32_MAX)
    return replace(symbolic, facts=(*symbolic.facts, *fits))


def open_conditions(symbolic: SymbolicLaunch) -> Iterator[tuple[int, VerificationCondition]]:
    """Yield each axis that may be too long. Triton does not launch an empty grid."""
    for axis, (size, most) in enumerate(zip(symbolic.grid, largest(symbolic.kernel), strict=True)):
        if size.high > most:
            facts = Facts([*symbolic.facts, *(at_most(1, each) for each in symbolic.grid)])
            if not facts.exclude(fault := less(most, size)):
                unrun = SymbolicExecution(symbolic, {}, set(), set(), 0.0)
                yield axis, VerificationCondition(unrun, "grid", symbolic.frames, facts, fault)


def held_limit(space: ShapeSpace, case: KernelCase, axis: int) -> str | None:
    """Word the limit of an axis with one program for each index of a middle dimension.

    That is most often a count of heads or channels, which no caller takes that far. Nor does one
    pass the 2**31 programs of axis 0 by a product of sizes, each of which is far smaller.
    """
    extent = space.term(case.traced.grid[axis])
    middle = {
        space.term(size.name).atom
        for size in space.sizes
        if not size.is_stride and -len(space.inputs[size.owner].shape) < size.axis < -1
    }
    inside = list(atoms([extent]))
    is_tiled = any(it.kind == "quotient" and it.operands[1].value is not None for it in inside)
    sizes = [it for it in inside if it.kind == "variable"]
    if not (middle.issuperset(sizes) and not is_tiled if axis else len(sizes) > 1):
        return None
    most = largest(case.symbolic.kernel)[axis]
    return f"{wording.of(extent)} <= {most:,}, or the grid is too large on axis {axis}"


def findings(symbolic: SymbolicLaunch) -> list[Finding]:
    """Check a launch whose terms are all numbers."""
    x, y, z = (size.low for size in symbolic.grid)
    launch = Launch(symbolic.kernel, (x, y, z), (), symbolic.frames)
    return list(builds.check_grid(launch, [_target()]))
