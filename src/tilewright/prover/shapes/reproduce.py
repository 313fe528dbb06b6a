"""Turns a witness into real arguments, and runs them on the executor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.finding import Finding
from tilewright.launch import Bounds, Descriptor, Launch, Storage, Tensor
from tilewright.prover import contents, replay
from tilewright.prover.contracts.filling import MAX_FILLED, Contents
from tilewright.prover.contracts.items import key_of, steering_views
from tilewright.prover.rules.values import Scope
from tilewright.prover.shapes import cases, grids
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.printing import Counterexample, counterexample, inputs_at
from tilewright.prover.shapes.space import ShapeSpace, is_read
from tilewright.prover.solver import Model
from tilewright.prover.symbolic_launch import (
    DescriptorArgument,
    SymbolicLaunch,
    SymbolicTensor,
    TensorArgument,
    map_numbers,
)
from tilewright.prover.terms import Term, Undecidable, atoms
from tilewright.prover.tracing.trace import CompileFailure, Trace
from tilewright.prover.tracing.tracer import Tracer
from tilewright.prover.verification import Witness

_FLOATS = {"float16": np.float16, "float32": np.float32, "float64": np.float64}


def reproduce(
    tracer: Tracer,
    space: ShapeSpace,
    case: KernelCase,
    witness: Witness,
    chosen: Contents,
    bounds: Bounds,
) -> tuple[list[Finding], Counterexample]:
    """Run the case's launch at the witness's sizes, with the `chosen` contents for the inputs."""
    model = witness.model
    trace = _actual_trace(tracer, space, model, chosen)
    _require_inputs_only(case, witness, trace)
    symbolic = _reached(space, case, trace, model)
    if witness.vc.kind == "grid":
        return grids.findings(symbolic), counterexample(tracer, space, model, chosen)

    indexes = {view.name for view in steering_views(witness.vc.execution)}
    views = list(symbolic.views())
    storages: dict[int, Storage] = {}
    random = set()
    for view in sorted(views, key=lambda view: view.name not in indexes):
        if view.storage in storages:
            continue
        storages[view.storage] = replay.allocate(view.storage_bytes.low)
        block = storages[view.storage].bytes()
        if view.source in chosen:
            block.view(f"i{view.item_bytes}")[:] = chosen[view.source]
        elif view.name not in indexes and ("float" in view.dtype or witness.vc.kind == "race"):
            _randomize(block, view)
            random |= {view.source} if view.source is not None else set()

    launch = launch_of(symbolic, storages)
    # What lies around a view decides if leaving it does harm. In a tensor that the function made,
    # that is unknown, unless it came from `torch.empty` and is only stored to.
    made = {storages[it.storage]: it for it in views if it.source is None}
    for storage, view in made.items() if witness.is_stray else ():
        if view.uninitialized is not None and storage not in launch.may_read:
            storage.written.track(storage.size_bytes, view.item_bytes, written=False)
    programs = [at for at in witness.programs if all(map(int.__lt__, at, launch.grid))]
    found = replay.faults(launch, programs, bounds, {it.address for it in made}) if programs else []
    if witness.is_stray:  # The last program was run too, on indices that no one chose.
        found = [finding for finding in found if finding.kind == "out-of-bounds"]
    if indexes and witness.vc.kind != "race":  # Values that no one chose may cause other faults.
        found = [finding for finding in found if finding.frames[:1] == witness.vc.frames[:1]]
    elif indexes:
        found = [finding for finding in found if finding.kind == "race"]
    return found, counterexample(tracer, space, model, chosen, random)


def _actual_trace(tracer: Tracer, space: ShapeSpace, model: Model, chosen: Contents) -> Trace:
    """Run the function on the contents that the counterexample has, so that its checks see them."""
    values: list[NDArray[Any] | None] = []
    for number, each in enumerate(inputs_at(space, model)):
        if each.dtype is None or "float" in each.dtype or "complex" in each.dtype:
            values.append(None)
        elif number in chosen:
            flat = chosen[number].astype(f"i{each.item_bytes}")
            steps = [stride * each.item_bytes for stride in each.strides]
            values.append(np.lib.stride_tricks.as_strided(flat, each.shape, steps))
        else:
            values.append(np.broadcast_to(np.zeros((), f"i{each.item_bytes}"), each.shape))
    trace = tracer.run(space.layouts, space.values(model), symbolic=False, contents=values)
    if trace.breaks_requires:
        raise Undecidable("the input that was found for it breaks `requires`")
    if trace.requires_is_untested:
        raise Undecidable("`requires` cannot be tested on the input that was found for it")
    return trace


def _reached(space: ShapeSpace, case: KernelCase, trace: Trace, model: Model) -> SymbolicLaunch:
    """Return the case's launch in a run on numbers, if nothing stops the function before it."""
    launches = trace.launches[: case.launch + 1]
    if len(launches) <= case.launch or launches[-1].frames[:1] != case.traced.frames[:1]:
        raise Undecidable("the function does not get that far at those sizes")
    built: dict[object, SymbolicLaunch] = {}
    failures: dict[object, CompileFailure] = {}
    for launch in reversed(launches):
        site = launch.name, launch.frames
        if site not in built:  # An autotuner needs only one config that compiles.
            try:
                built[site] = cases.specialize(space, launch, (), model)
            except CompileFailure as failure:
                failures[site if launch is not launches[-1] else None] = failure
    if failed := [failure for at, failure in failures.items() if at not in built]:
        raise Undecidable(f"a kernel does not compile at those sizes: {failed[0]}")
    return next(iter(built.values()))


def _require_inputs_only(case: KernelCase, witness: Witness, trace: Trace) -> None:
    """Raise if the fault may depend on values that only a real run of the function could give."""
    conditions, execution = witness.conditions, witness.vc.execution
    needed = list(contents.reads(witness.vc.conditions))
    if any(isinstance(atom.label, Scope) and atom.low < 0 for atom in atoms(conditions)):
        needed += (view for view in execution.views if "int" in view.dtype)  # A counter or a lock.
    scalars = (each for each in execution.launch.arguments if isinstance(each, Term))
    sizes = [*execution.launch.grid, *scalars, *(view.elements for view in execution.views)]
    reads = {atom.label for atom in atoms(sizes) if is_read(atom)}
    if reads - trace.actual.keys() or not all(isinstance(key_of(case, it), int) for it in needed):
        raise Undecidable("that may depend on values that the function computes")


def _randomize(block: replay.Bytes, view: SymbolicTensor) -> None:
    """Give values that differ, since equal ones would hide a race."""
    count = len(block) // view.item_bytes
    if count > MAX_FILLED:
        return
    random = np.random.default_rng(list(view.name.encode()))
    values: NDArray[Any] = random.integers(0, 2 if view.dtype == "bool" else 100, count)
    if view.dtype in _FLOATS:
        values = random.standard_normal(count).astype(_FLOATS[view.dtype])
    elif view.dtype == "bfloat16":
        values = random.standard_normal(count, np.float32).view(np.int32) >> 16
    kind = values.dtype if view.dtype in _FLOATS else f"i{view.item_bytes}"
    block[: count * view.item_bytes].view(kind)[:] = values


def launch_of(symbolic: SymbolicLaunch, storages: dict[int, Storage]) -> Launch:
    """Make a real launch of a symbolic one whose terms are all numbers."""
    floats = iter(symbolic.floats)

    def real(it: Any) -> Any:
        if isinstance(it, DescriptorArgument):
            return Descriptor(real(it.base), it.shape, it.strides, it.block_shape)
        if isinstance(it, TensorArgument):
            storage = storages[it.storage]
            address = storage.address + it.start_bytes
            return Tensor(it.name, address, it.dtype, it.item_bytes, it.shape, it.strides, storage)
        return next(floats, 1.0) if it is None else it

    x, y, z = (size.low for size in symbolic.grid)
    arguments = (real(map_numbers(lambda it: it.low, each)) for each in symbolic.arguments)
    return Launch(symbolic.kernel, (x, y, z), tuple(arguments), symbolic.frames)
