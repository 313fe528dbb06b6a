"""Loops, branches, inlined functions and barriers."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.execute import abi
from tilewright.execute.codegen import strides, tiles
from tilewright.execute.codegen.builder import Reg
from tilewright.execute.codegen.context import PROGRAM, Context, Lowering
from tilewright.execute.codegen.items import Item, worst
from tilewright.execute.codegen.slots import Slots
from tilewright.ir import Block, Op, Region, Value, flows

_LANES_PER_FUEL = 16


def _run_block(context: Context, block: Block, arguments: Sequence[Item] = ()) -> list[Item]:
    """Lower all but a block's last operation, and return that one's operands."""
    b, outer = context.b, context.block
    context.items.update(zip(block.arguments, arguments, strict=False))
    context.block, context.block_count = context.block_count, context.block_count + 1
    visits = b.at(Reg("%visits", "ptr"), "i64", context.block)
    b.store(visits, b.op("add", b.load(visits, "i64"), 1))
    context.lower(block.ops[:-1])
    context.block = outer
    return [context.items[value] for value in block.ops[-1].operands]


def _state(context: Context, field: int) -> Reg:
    return context.b.load(context.b.at(PROGRAM, "i64", field), "i64")


def _burn_fuel(context: Context, op: Op) -> None:
    """Call the runtime every so much work, so that it can stop the kernel."""
    b = context.b
    lanes = sum(value.type.numel for inner in op.walk() for value in inner.results)
    left = b.op("sub", _state(context, abi.FUEL), lanes // _LANES_PER_FUEL + 8)
    b.store(b.at(PROGRAM, "i64", abi.FUEL), left)
    with b.when(b.compare("slt", left, 0)):
        b.call("tw_tick", PROGRAM, context.site(op))


def _for(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, (body,), starts = context.b, op.regions[0], operands[3:]
    first, end, step = (context.branch_on(op, bound) for bound in operands[:3])
    slots, counter = Slots(context, body.arguments[1:]), b.variable(first.type)
    slots.assign(starts)
    counter.set(first)
    head, inside, done = b.label(), b.label(), b.label()
    b.jump(head)
    b.place(head)
    index, carried = counter.get(), slots.get()
    for at, (argument, following) in enumerate(
        zip(body.arguments[1:], body.ops[-1].operands, strict=True)
    ):
        if context.plan.advances_uniformly(argument, following):
            carried[at] = replace(carried[at], steps=strides.steps_of(starts[at]))
    b.branch(
        b.compare("ult" if op.attributes.get("unsignedCmp") else "slt", index, end), inside, done
    )
    b.place(inside)
    context.loop_depth += 1
    with b.scope():
        induction = Item(tiles.uniform(index), worst(b, [operands[0].marks, operands[2].marks], 0))
        slots.assign(_run_block(context, body, [induction, *carried]))
        counter.set(b.op("add", index, step))
        _burn_fuel(context, op)
    context.loop_depth -= 1
    b.jump(head)
    b.place(done)
    return carried


def _while(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, ((before,), (after,)) = context.b, op.regions
    context.check_doubts()
    slots = Slots(context, before.arguments)
    slots.assign(operands)
    head, inside, done = b.label(), b.label(), b.label()
    b.jump(head)
    b.place(head)
    context.loop_depth += 1
    epoch, polls = _state(context, abi.EPOCH), _state(context, abi.POLLS)
    condition, *passed = _run_block(context, before, slots.get())
    b.branch(context.branch_on(op, condition), inside, done)
    b.place(inside)
    with b.scope():
        changed = slots.assign(_run_block(context, after, passed), compare=True)
        b.call("tw_again", PROGRAM, context.site(op), b.cast("zext", changed, "i64"), epoch, polls)
        _burn_fuel(context, op)
    context.loop_depth -= 1
    b.jump(head)
    b.place(done)
    return passed


def _if(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, slots = context.b, Slots(context, op.results)
    labels, done = [b.label(), b.label()], b.label()
    b.branch(context.branch_on(op, operands[0]), *labels)
    for label, region in zip(labels, op.regions, strict=True):
        b.place(label)
        with b.scope():
            for block in region:
                slots.assign(_run_block(context, block))
        b.jump(done)
    b.place(done)
    return slots.get()


def run_region(context: Context, region: Region, results: Sequence[Value]) -> list[Item]:
    """Run a region whose arguments are bound already. `results` has the types that it returns."""
    b = context.b
    context.check_doubts()
    if len(region) == 1:
        return _run_block(context, region[0])
    order, returned, done = flows.block_order(region), Slots(context, results), b.label()
    labels = {index: b.label() for index in order}
    arguments = {index: Slots(context, region[index].arguments) for index in order[1:]}
    b.jump(labels[0])
    for index in order:
        b.place(labels[index])
        with b.scope():
            block = region[index]
            operands = _run_block(context, block, arguments[index].get() if index else ())
            end, jumps = block.ops[-1], flows.jumps(block.ops[-1])
            if not jumps:
                returned.assign(operands)
                b.jump(done)
                continue
            edges = [b.label() for _ in jumps]
            if len(edges) == 2:
                b.branch(context.branch_on(end, operands[0]), *edges)
            else:
                b.jump(*edges)
            for edge, (target, values) in zip(edges, jumps, strict=True):
                b.place(edge)
                with b.scope():
                    arguments[target].assign([context.items[value] for value in values])
                    if order.index(target) <= order.index(index):
                        _burn_fuel(context, end)
                b.jump(labels[target])
    b.place(done)
    return returned.get()


def _inline(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    return run_region(context, op.regions[0], op.results)


def _passed(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b = context.b
    stamps = b.load(b.at(PROGRAM, "i64", abi.STAMPS), "ptr")
    b.store(b.at(stamps, "i64", len(context.stretches)), _state(context, abi.CLOCK))
    context.stretches.append(op.attributes["block"])
    return []


def _barrier(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    """A program's lanes run in step here, so a barrier is only noted."""
    context.b.store(context.b.at(PROGRAM, "i64", abi.FENCED), _state(context, abi.CLOCK))
    return []


def _launch_order(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    """Launches never overlap here, so there is nothing to wait for."""
    return []


LOWERINGS: dict[str, Lowering] = {
    "gpu.barrier": _barrier,
    "scf.for": _for,
    "scf.if": _if,
    "scf.while": _while,
    "tt.grid_dependency_launch_dependents": _launch_order,
    "tt.grid_dependency_wait": _launch_order,
    "ttg.barrier": _barrier,
    "tw.inline": _inline,
    "tw.executed": _passed,
}
