"""Finds the constants of a kernel that only decide how its work is cut into tiles."""

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from tilewright import ir
from tilewright.host.runtime.specialization import with_constants
from tilewright.launch import Kernel

_FACTORS = (2, 0.5, 4, 0.25, 8, 0.125, 16)


class TileConstant(NamedTuple):
    """The program ids of these `axes` are multiplied by it. With none, a loop steps by it."""

    name: str
    size: int
    axes: tuple[int, ...]


def tile_constants(kernel: Kernel) -> Iterator[TileConstant]:
    """Each constant in turn gets a value that the kernel has nowhere else, to see where it goes."""
    taken = _numbers(kernel.module) | _lengths(kernel.module)
    for name, size in kernel.constants.items():
        if type(size) is not int or size not in _lengths(kernel.module) or kernel.is_gluon:
            continue
        values = (int(size * each) for each in _FACTORS if size * each > 1)
        twins = ((it, with_constants(kernel, {name: it})) for it in values if it not in taken)
        value, twin = next((each for each in twins if each[1]), (0, None))
        is_tile = twin and _lengths(twin.module) - taken
        if twin and is_tile and (axes := _axes(twin.module, value, taken)) is not None:
            yield TileConstant(name, size, axes)


def _axes(module: ir.Module, value: int, taken: set[int]) -> tuple[int, ...] | None:
    """Return None for a constant that is more than a tile's size."""
    chains, ops = ir.DefUse(module), list(module.walk())
    constants = (op for op in ops if op.name == "arith.constant" and isinstance(op.value, int))
    new = {op.result for op in constants if op.value not in taken}
    products = [op for op in ops if op.name == "arith.muli" and new.intersection(op.operands)]
    counts = {op.result for op in ops if op.name == "arith.divsi" and op.operands[1] in new}
    tile_numbers = {each for op in products for each in op.operands} - new

    def sources(values: Iterable[ir.Value], barred: Container[ir.Op] = ()) -> set[ir.Value]:
        return chains.backward_slice(values, lambda op: not op.address and op not in barred)

    def is_offset(op: ir.Op) -> bool:
        return op.name == "tt.addptr" or op.name.startswith("arith.ext")

    # A tensor with an entry for each tile, such as its expert or its sum, was made for this size.
    items = [op.address for op in ops if op.address and op.address.type.is_pointer]
    items = [each for each in items if not each.type.shape]
    offsets = chains.backward_slice(items, is_offset)
    numbers = {each: chains.definitions.get(each) for each in (*offsets, *tile_numbers)}
    # Each call of `program_id` is an operation of its own.
    named = {
        it: op.axis if op and op.name == "tt.get_program_id" else it for it, op in numbers.items()
    }
    if {named[each] for each in tile_numbers} & {named[each] for each in offsets}:
        return None
    loops = (op for op in ops if op.name == "scf.for")
    if any(op.step in new or counts & sources([op.ub], products) for op in loops):
        return ()
    # Over an axis that is reduced, as a head's width is, another size gives another result.
    if value in map(_reduced_length, ops):
        return None
    scaled = sources(tile_numbers)
    axes = {op.axis for op in ops if op.name == "tt.get_program_id" and op.result in scaled}
    return tuple(axes) or None


def _reduced_length(op: ir.Op) -> int | None:
    if op.name in ("tt.reduce", "tt.scan", "tt.dot", "tt.dot_scaled"):
        return op.operands[0].type.shape[int(op.attributes.get("axis", -1))]
    return None


def _lengths(module: ir.Module) -> set[int]:
    return {length for op in module.walk() for each in op.results for length in each.type.shape}


def _numbers(module: ir.Module) -> set[int]:
    values = (op.value for op in module.walk() if op.name == "arith.constant")
    return {each for each in values if isinstance(each, int)}
