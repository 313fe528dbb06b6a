"""The function for a whole kernel, and the table of every operation's lowering."""

from dataclasses import replace

from tilewright.execute.alignment import Alignment
from tilewright.execute.codegen import (
    claims,
    control,
    dots,
    floats,
    lanewise,
    memory,
    ptx,
    regions,
    shapes,
    tiles,
)
from tilewright.execute.codegen.builder import Builder, Reg, constant
from tilewright.execute.codegen.context import Context, Lowering
from tilewright.execute.codegen.items import Item
from tilewright.execute.compiled import Compiled, Parameter, Usage, Variant
from tilewright.execute.plan import Plan, use_of
from tilewright.ir import Module, Type, Value
from tilewright.ir.flows import RETURNS
from tilewright.ir.simplify import simplify
from tilewright.ir.simplify.accesses import REWRITES

_HEADER = (
    "define void @kernel(ptr %program, ptr align 64 %scratch, ptr %arguments, ptr %ids, "
    "ptr %visits) "
    'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'
)

LOWERINGS: dict[str, Lowering] = {}
for _module in (claims, control, dots, lanewise, memory, ptx, regions, shapes):
    LOWERINGS |= _module.LOWERINGS


def supported_operations() -> frozenset[str]:
    """The names of the operations that run, by a lowering or through the simplifier."""
    control_flow = RETURNS | {"cf.br", "cf.cond_br", "scf.condition", "tt.call", "tt.func"}
    return frozenset([*LOWERINGS, *REWRITES, *control_flow])


def generate(module: Module, variant: Variant) -> tuple[str, Compiled]:
    """Return the LLVM IR of a function `kernel` that runs one program, and what it needs."""
    kernel = simplify(module)
    plan = Plan(kernel)
    # Such a kernel would ask to be traced at its first partial tile.
    if any(memory.pads(plan, op) for op in plan.accesses):
        variant = replace(variant, traced=True)
    context = Context(plan, Alignment(module.entry, kernel, plan), variant, LOWERINGS)
    pointers = [value for value in kernel.arguments if value.type.is_pointer]
    for index, value in enumerate(kernel.arguments):
        region = (
            tiles.uniform(constant(pointers.index(value) + 1, "i32")) if value in pointers else None
        )
        context.items[value] = Item(
            tiles.uniform(_argument(context.b, index, value.type)), region=region
        )
    context.lower(kernel.ops)

    usages = _usages(plan, pointers)
    context.b.buffer("i64", tiles.WIDEST_LOAD)
    return context.b.finish(_HEADER), Compiled(
        traced=variant.traced,
        synchronizes=plan.synchronizes,
        parameters=tuple(
            Parameter(value.type.element, usages.get(value)) for value in kernel.arguments
        ),
        rebuilt_usage=usages.get(None),
        sites=tuple(context.sites),
        work=tuple(context.work),
        stretches=tuple(context.stretches),
        block_count=context.block_count,
        scratch_bytes=context.b.scratch_bytes,
    )


def _argument(b: Builder, index: int, kind: Type) -> Reg:
    """Floats arrive as doubles, and all else as 64-bit integers."""
    address = b.at(Reg("%arguments", "ptr"), "i64", index)
    if kind.is_float:
        return floats.narrow(b, b.load(address, "double"), kind.element)
    return b.cast("trunc", b.load(address, "i64"), floats.held_as(kind))


def _usages(plan: Plan, pointers: list[Value]) -> dict[Value | None, Usage]:
    """What is done through each pointer parameter, and under None through all other pointers."""
    usages: dict[Value | None, Usage] = {pointer: Usage() for pointer in pointers}
    for op in plan.accesses:
        pointee = op.operands[0].type.pointee
        assert pointee is not None
        usage = Usage(use_of(op.attributes["access"]), pointee.item_bytes)
        for root in plan.roots(op.operands[0]):
            key = root if root in usages else None
            usages[key] = usages.get(key, Usage()) | usage
    return usages
