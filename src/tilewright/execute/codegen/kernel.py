"""The function for a whole kernel, and the table of every operation's lowering."""

from dataclasses import replace
from itertools import filterfalse

from tilewright.execute.abi import WIDEST_LOAD, Use
from tilewright.execute.axis_info import AxisInfoBound
from tilewright.execute.codegen import (
    assertions,
    control,
    dots,
    elementwise,
    floats,
    gluon,
    marks,
    memory,
    regions,
    shapes,
    tiles,
)
from tilewright.execute.codegen.builder import IRBuilder, Reg, constant
from tilewright.execute.codegen.context import Context, Lowerings
from tilewright.execute.codegen.lowered import Lowered
from tilewright.execute.compiled import Compiled, LoweredParameter, Usage, Variant
from tilewright.execute.facts import KernelFacts
from tilewright.ir import Effect, Module, Trait, Type, Value, by_name, closure, names_with
from tilewright.ir.simplify import REWRITTEN, simplify, sketch_of

_HEADER = (
    "define void @kernel(ptr %program, ptr align 64 %scratch, ptr %arguments, ptr %visits) "
    'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'
)
_USES = {Effect.READ: Use.READS, Effect.READ | Effect.ATOMIC: Use.READS, Effect.WRITE: Use.WRITES}

LOWERINGS: Lowerings = {}
for _module in (assertions, control, dots, elementwise, gluon, marks, memory, regions, shapes):
    LOWERINGS |= by_name(_module.LOWERINGS)


def supported_operations() -> frozenset[str]:
    """The names of the operations that run, by a lowering or through the simplifier."""
    return REWRITTEN.union(LOWERINGS, names_with(Trait.TERMINATOR))


def generate(module: Module, variant: Variant) -> tuple[str, Compiled]:
    """Return the LLVM IR of a function `kernel` that runs one program, and what it needs."""
    kernel = simplify(module)
    if variant.sketches is not None:
        kernel = sketch_of(kernel, variant.sketches, whole_flow=variant.counts)
    facts = KernelFacts(kernel)
    # Such a kernel would deoptimize at its first partial tile.
    if not variant.bare and any(map(facts.padding_may_escape, facts.accesses)):
        variant = replace(variant, tracks_taint=True)
    context = Context(facts, AxisInfoBound(module.entry, kernel, facts), variant, LOWERINGS)
    pointers = [value for value in kernel.arguments if value.type.is_pointer]
    ids = {value: tiles.uniform(constant(at, "i32")) for at, value in enumerate(pointers, 1)}
    for index, value in enumerate(kernel.arguments):
        data = tiles.uniform(_argument(context.b, index, value.type))
        context.lowered[value] = Lowered(data, buffer_id=ids.get(value))
    with gluon.on_chip(context, kernel):
        context.lower(kernel.ops)

    usages = _usages(facts, pointers)
    context.b.buffer("i64", WIDEST_LOAD)
    return context.b.finish(_HEADER), Compiled(
        tracks_taint=variant.tracks_taint,
        synchronizes=facts.synchronizes,
        cancels=any(op.name == "tw.cancel" for op in facts.blocks),
        parameters=tuple(LoweredParameter(x.type.element, usages.get(x)) for x in kernel.arguments),
        rebuilt_usage=usages.get(None),
        sites=tuple(context.sites),
        work=tuple(context.work),
        basic_blocks=tuple(context.basic_blocks),
        counter_count=context.counter_count,
        scratch_bytes=context.b.scratch_bytes,
    )


def _argument(b: IRBuilder, index: int, kind: Type) -> Reg:
    """Floats arrive as doubles, and all else as 64-bit integers."""
    address = b.at(Reg("%arguments", "ptr"), "i64", index)
    if kind.is_float:
        return floats.narrow(b, b.load(address, "double"), kind.element)
    return b.cast("trunc", b.load(address, "i64"), floats.held_as(kind))


def _usages(facts: KernelFacts, pointers: list[Value]) -> dict[Value | None, Usage]:
    """What is done through each pointer parameter, and under None through all other pointers."""

    def sources(pointer: Value) -> list[Value]:
        return [x for x in facts.inputs(pointer, lambda op: not op.regions) if x.type.is_pointer]

    usages: dict[Value | None, Usage] = {pointer: Usage() for pointer in pointers}
    for op in facts.accesses:
        usage = Usage(int(_USES.get(op.effect, Use.UPDATES)), op.ptr.type.pointee.item_bytes)
        for root in filterfalse(sources, closure([op.ptr], sources)):
            key = root if root in usages else None
            usages[key] = usages.get(key, Usage()) | usage
    return usages
