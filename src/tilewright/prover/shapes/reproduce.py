"""Turns a witness into real arguments, runs them on the executor, and prints the call."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.finding import Finding
from tilewright.launch import Argument, Descriptor, Launch, Storage, Tensor
from tilewright.prover import contents, replay
from tilewright.prover.contents import ValueSummary
from tilewright.prover.rules.interpreter import SymbolicExecution
from tilewright.prover.rules.values import Scope
from tilewright.prover.shapes import cases
from tilewright.prover.shapes.index_tensors import IndexAssumptions
from tilewright.prover.shapes.space import ShapeSpace, depends_on_reads
from tilewright.prover.solver import Model
from tilewright.prover.symbolic_launch import (
    SymbolicArgument,
    SymbolicDescriptor,
    SymbolicLaunch,
    SymbolicTensor,
)
from tilewright.prover.terms import Term, Undecidable, atoms, term
from tilewright.prover.tracing.trace import CompileFailure, Expression, Input
from tilewright.prover.tracing.tracer import Tracer
from tilewright.prover.verification import Witness

_MAX_FILLED = 2**24
_MAX_PRINTED = 64
_FLOATS = {"float16": np.float16, "float32": np.float32, "float64": np.float64}


@dataclass(frozen=True, slots=True)
class Counterexample:
    """The shape of each tensor argument, by name, and a call in Python that shows the fault."""

    shapes: dict[str, tuple[int, ...]]
    call: str

    def __str__(self) -> str:
        return self.call


@dataclass(frozen=True, slots=True)
class PossibleFault:
    """A witness against the function's launch numbered `launch`."""

    symbolic: SymbolicLaunch
    launch: int
    witness: Witness
    execution: SymbolicExecution


def reproduce(
    tracer: Tracer, space: ShapeSpace, assumptions: IndexAssumptions, fault: PossibleFault
) -> tuple[list[Finding], Counterexample]:
    """Return what the executor finds at the witness's sizes, and how to see it again."""
    model, indexes = fault.witness.model, _indexes(fault)
    launches = tracer.run(space.layouts, space.values(model), symbolic=False).launches
    if len(launches) <= fault.launch:
        raise Undecidable("the function does not get that far at those sizes")
    try:
        symbolic = cases.specialize(space, launches[fault.launch], (), model)
    except CompileFailure as failure:
        raise Undecidable(f"the kernel does not compile at those sizes: {failure}") from None

    scratch, views = replay.ScratchMemory(), {view.name: view for view in symbolic.views()}
    blocks: dict[int, tuple[Storage, replay.Bytes]] = {}
    chosen: dict[int | None, NDArray[Any]] = {}
    for view in sorted(views.values(), key=lambda view: view.name not in indexes):
        if view.storage not in blocks:
            _, block = blocks[view.storage] = scratch.allocate(view.storage_bytes.low)
            if view.name in indexes:
                chosen[view.source] = block.view(f"i{view.item_bytes}")
            else:
                _randomize(block, view)
    for read_from, reads in contents.reads(fault.witness.conditions).items():
        view = views[read_from.name]
        first = view.start_bytes.low // view.item_bytes
        known = {first + model[read.operands[0]]: model[term(read)] for read in reads}
        _write_values(chosen[view.source], known, assumptions.of(symbolic, view))

    storages = {number: storage for number, (storage, _) in blocks.items()}
    found = replay.faults(launch_of(symbolic, storages), fault.witness.programs)
    return found, counterexample(tracer, space, model, chosen)


def _indexes(fault: PossibleFault) -> set[str]:
    """Name the tensors whose values reach an address or a mask, and so cannot be random.

    Raise if the fault may depend on values that only a real run of the function could give.
    """
    conditions, symbolic = fault.witness.conditions, fault.symbolic
    needed = list(contents.reads(conditions))
    if any(isinstance(atom.label, Scope) and atom.low < 0 for atom in atoms(conditions)):
        needed += (view for view in symbolic.views() if "int" in view.dtype)  # A counter or a lock.
    if any(view.source is None for view in needed) or depends_on_reads(_terms(symbolic)):
        raise Undecidable("that may depend on values that the function computes")
    accesses = fault.execution.accesses
    addressing = (it for each in accesses for it in (each.offset_bytes, *each.facts.conditions))
    return {view.name for view in (*needed, *contents.reads(addressing))}


def counterexample(
    tracer: Tracer, space: ShapeSpace, model: Model, chosen: dict[int | None, NDArray[Any]]
) -> Counterexample:
    def numbers(expressions: tuple[Expression, ...]) -> tuple[int, ...]:
        return tuple(model[space.term(each)] for each in expressions)

    inputs = [
        replace(example, shape=numbers(layout.shape), strides=numbers(layout.strides))
        for example, layout in zip(space.inputs, space.layouts, strict=True)
    ]
    sources = [_source(each, chosen.get(number)) for number, each in enumerate(inputs)]
    return Counterexample({it.name: it.shape for it in inputs if it.dtype}, tracer.call(sources))


def _terms(symbolic: SymbolicLaunch) -> list[Term]:
    scalars = (each for each in symbolic.arguments if isinstance(each, Term))
    return [*symbolic.grid, *scalars, *(view.elements for view in symbolic.views())]


def _randomize(block: replay.Bytes, view: SymbolicTensor) -> None:
    """Give values that differ, since equal ones would hide a race."""
    count = len(block) // view.item_bytes
    if count > _MAX_FILLED:
        return
    random = np.random.default_rng(list(view.name.encode()))
    values: NDArray[Any] = random.integers(0, 2 if view.dtype == "bool" else 100, count)
    if view.dtype in _FLOATS:
        values = random.standard_normal(count).astype(_FLOATS[view.dtype])
    elif view.dtype == "bfloat16":
        values = random.standard_normal(count, np.float32).view(np.int32) >> 16
    kind = values.dtype if view.dtype in _FLOATS else f"i{view.item_bytes}"
    block[: count * view.item_bytes].view(kind)[:] = values


def _write_values(items: NDArray[Any], known: dict[int, int], assumed: ValueSummary | None) -> None:
    """Write the witness's values, and others that keep the order which is assumed."""
    known = {at: value for at, value in known.items() if 0 <= at < len(items)}
    if assumed and assumed.distinct and not assumed.ascending and len(items) <= _MAX_FILLED:
        free = np.setdiff1d(np.arange(len(items)), list(known))
        items[free] = np.setdiff1d(np.arange(len(items)), list(known.values()))[: len(free)]
    items[list(known)] = list(known.values())
    if assumed and assumed.ascending and len(items) <= _MAX_FILLED:
        np.maximum.accumulate(items, out=items)


def launch_of(symbolic: SymbolicLaunch, storages: dict[int, Storage]) -> Launch:
    """Make a real launch of a symbolic one whose terms are all numbers."""
    x, y, z = (size.low for size in symbolic.grid)
    arguments = tuple(_argument(each, storages) for each in symbolic.arguments)
    return Launch(symbolic.kernel, (x, y, z), arguments, symbolic.frames)


def _argument(parameter: SymbolicArgument, storages: dict[int, Storage]) -> Argument:
    def numbers(terms: tuple[Term, ...]) -> tuple[int, ...]:
        return tuple(each.low for each in terms)

    def tensor(view: SymbolicTensor) -> Tensor:
        storage = storages[view.storage]
        address, layout = storage.address + view.start_bytes.low, (view.shape, view.strides)
        shape, strides = map(numbers, layout)
        return Tensor(view.name, address, view.dtype, view.item_bytes, shape, strides, storage)

    if isinstance(parameter, SymbolicDescriptor):
        shape, strides = numbers(parameter.shape), numbers(parameter.strides)
        return Descriptor(tensor(parameter.base), shape, strides, parameter.block_shape)
    if isinstance(parameter, SymbolicTensor):
        return tensor(parameter)
    return 1.0 if parameter is None else parameter.low


def _source(example: Input, values: NDArray[Any] | None) -> str:
    """Write an expression that makes this input. `values` are its storage's."""
    if example.dtype is None:
        return str(example.shape[0])
    shape, strides = example.shape, example.strides
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    plain = strides == tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
    size = shape if plain else (extent,)
    place = 'device="cuda"'
    options = place if example.dtype == "float32" else f"dtype=torch.{example.dtype}, {place}"
    if values is not None:
        values = values != 0 if example.dtype == "bool" else values.view(example.dtype)
    if values is not None and extent <= _MAX_PRINTED:
        text = f"torch.tensor({values.reshape(size).tolist()}, {options})"
    elif values is not None:
        text = f"torch.zeros({size}, {options})"
        if extent <= _MAX_FILLED and len(where := np.flatnonzero(values)):
            text += f".put_(torch.tensor({where.tolist()}, {place}),"
            text += f" torch.tensor({values[where].tolist()}, {options}))"
    elif extent > _MAX_FILLED:
        text = f"torch.empty({size}, {options})"
    elif example.dtype.startswith("float8"):
        text = f"torch.randn({size}, {place}).to(torch.{example.dtype})"
    elif "float" in example.dtype or "complex" in example.dtype:
        text = f"torch.randn({size}, {options})"
    else:
        text = f"torch.randint({2 if example.dtype == 'bool' else 100}, {size}, {options})"
    text += "" if plain else f".as_strided({shape}, {strides})"
    return text + ".requires_grad_()" * example.requires_grad
