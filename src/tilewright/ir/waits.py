"""Analyses of the `while` loops in which a program may wait for another."""

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.ir.def_use import DefUse
from tilewright.ir.enums import MemSemantic
from tilewright.ir.nodes import Module, Op, Value
from tilewright.ir.operations import Effect, Trait

_ACQUIRING = (MemSemantic.ACQUIRE, MemSemantic.ACQUIRE_RELEASE)


class Spin(NamedTuple):
    """A `loop` that ends only by what a volatile `load` reads. The load's address `moves` from
    one iteration to the next in a scan that looks back, and stays put in a plain wait."""

    loop: Op
    load: Op
    moves: bool


def steering(chains: DefUse, loop: Op) -> list[bool]:
    """Say, of each value that a `while` loop carries, whether it can change what the loop does.

    A count of the iterations that is only read after the loop cannot.
    """
    (before,) = loop.before
    inside = (op for op in loop.walk() if op is not loop and not op.has(Trait.PURE))
    acting = (op for op in inside if op.name not in ("scf.yield", "scf.condition"))
    used = [before.terminator.condition, *(value for op in acting for value in op.operands)]
    needed = chains.backward_slice(used)
    return [argument in needed for argument in before.arguments]


def polling_loops(module: Module) -> Iterator[Op]:
    """Yield the loops that access memory only atomically or as volatile, as a lock's does."""
    for op in module.walk():
        inside = [each for each in op.walk() if each.address] if op.name == "scf.while" else []
        polls = (Effect.ATOMIC in it.effect or it.attributes.get("isVolatile") for it in inside)
        if op.name == "tt.atomic_poll" or (inside and all(polls)):
            yield op


def volatile_spins(module: Module) -> Iterator[Spin]:
    """Yield the loops that count on a volatile load to see what other programs store."""
    chains = DefUse(module)
    for loop in (op for op in module.walk() if op.name == "scf.while"):
        inside = list(loop.walk())[1:]
        # An acquire makes the loads after it see fresh values, volatile or not.
        if not any(Effect.ATOMIC in op.effect and _may_acquire(op) for op in inside):
            yield from _spins(chains, loop, inside)


def _may_acquire(op: Op) -> bool:
    """Inline assembly may be a fence."""
    return "sem" not in op.info.enums or op.sem in _ACQUIRING


def _spins(chains: DefUse, loop: Op, inside: list[Op]) -> Iterator[Spin]:
    blocks = [block for op in loop.walk() for region in op.regions for block in region]
    varying = {value for block in blocks for value in block.arguments}
    varying.update(value for op in inside for value in op.results)

    def sources(*values: Value) -> set[Value]:
        """What values are computed from within the loop, with the branches that choose them."""
        found = chains.backward_slice(values, only=varying.__contains__)
        branches = (op for op in inside if op.name == "scf.if" and found.intersection(op.results))
        more = varying.intersection(op.condition for op in branches) - found
        return sources(*found, *more) if more else found

    (before,) = loop.before
    deciding = sources(before.terminator.condition)
    loads = [op for op in inside if op.attributes.get("isVolatile") and op.result in deciding]
    loaded = {op.result for op in loads}
    recurring = {
        argument
        for argument in deciding.intersection(before.arguments)
        if argument in sources(*chains.sources[argument])
    }
    # A counter that the loads do not affect bounds the loop.
    if all(sources(argument) & loaded for argument in recurring):
        for load in loads:
            yield Spin(loop, load, moves=bool(sources(load.ptr) & recurring))
