"""Loops, branches, inlined functions and barriers."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.execute.codegen import strides, tiles
from tilewright.execute.codegen.builder import Reg
from tilewright.execute.codegen.context import PROGRAM, Context, Lowerings
from tilewright.execute.codegen.lowered import Lowered, worst
from tilewright.execute.codegen.slots import Slots
from tilewright.ir import Block, Op, Region, Trait, Value, block_order, jumps, names_with, steering

_ELEMENTS_PER_FUEL = 16


def _run_block(context: Context, block: Block, arguments: Sequence[Lowered] = ()) -> list[Lowered]:
    """Lower a block up to its terminator, and return the terminator's operands."""
    b, outer = context.b, context.counter
    context.lowered.update(zip(block.arguments, arguments, strict=False))
    context.counter, context.counter_count = context.counter_count, context.counter_count + 1
    visits = b.at(Reg("%visits", "ptr"), "i64", context.counter)
    b.store(visits, b.op("add", b.load(visits, "i64"), 1))
    context.lower(block.ops[:-1])
    context.counter = outer
    return [context.lowered[value] for value in block.terminator.operands]


def _state(context: Context, field: str) -> Reg:
    return context.b.load(context.field(field), "i64")


def burn_fuel(context: Context, op: Op) -> None:
    """Call the runtime after a fixed amount of work, so that it can stop the kernel."""
    b = context.b
    elements = sum(value.type.numel for inner in op.walk() for value in inner.results)
    left = b.op("sub", _state(context, "fuel"), elements // _ELEMENTS_PER_FUEL + 8)
    b.store(context.field("fuel"), left)
    with b.when(b.compare("slt", left, 0)):
        b.call("tw_tick", PROGRAM, context.site(op))


def _for(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, (body,), given = context.b, op.body, op.named(operands)
    first, end, step = (context.branch_on(op, bound) for bound in (given.lb, given.ub, given.step))
    _, *arguments = body.arguments
    slots, counter = Slots(context, arguments), b.variable(first.type)
    slots.assign(given.init_args)
    counter.set(first)
    head, inside, done = b.label(), b.label(), b.label()
    b.jump(head)
    b.place(head)
    index, carried = counter.get(), slots.get()
    for at, following in enumerate(body.terminator.operands):
        if context.facts.advances_uniformly(arguments[at], following):
            carried[at] = replace(carried[at], steps=strides.steps_of(given.init_args[at]))
    less = "ult" if op.attributes.get("unsignedCmp") else "slt"
    b.branch(b.compare(less, index, end), inside, done)
    b.place(inside)
    context.loop_depth += 1
    with b.scope():
        induction = Lowered(tiles.uniform(index), worst(b, [given.lb.taint, given.step.taint], 0))
        slots.assign(_run_block(context, body, [induction, *carried]))
        counter.set(b.op("add", index, step))
        burn_fuel(context, op)
    context.loop_depth -= 1
    b.jump(head)
    b.place(done)
    return carried


def _while(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, (before,), (after,) = context.b, op.before, op.after
    context.emit_guard()
    slots = Slots(context, before.arguments)
    slots.assign(operands)
    head, inside, done = b.label(), b.label(), b.label()
    b.jump(head)
    b.place(head)
    context.loop_depth += 1
    epoch, polls = _state(context, "epoch"), _state(context, "polls")
    condition, *passed = _run_block(context, before, slots.get())
    b.branch(context.branch_on(op, condition), inside, done)
    b.place(inside)
    with b.scope():
        carried = _run_block(context, after, passed)
        changed = slots.assign(carried, compare=steering(context.facts, op))
        flag = b.cast("zext", changed, "i64")
        b.call("tw_back_edge", PROGRAM, context.site(op), flag, epoch, polls)
        burn_fuel(context, op)
    context.loop_depth -= 1
    b.jump(head)
    b.place(done)
    return passed


def _if(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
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


def run_region(context: Context, region: Region, results: Sequence[Value]) -> list[Lowered]:
    """Run a region whose arguments are bound already. `results` has the types that it returns."""
    b = context.b
    context.emit_guard()
    if len(region) == 1:
        return _run_block(context, region[0])
    order, returned, done = block_order(region), Slots(context, results), b.label()
    labels = {index: b.label() for index in order}
    arguments = {index: Slots(context, region[index].arguments) for index in order[1:]}
    b.jump(labels[0])
    for index in order:
        b.place(labels[index])
        with b.scope():
            block = region[index]
            operands = _run_block(context, block, arguments[index].get() if index else ())
            end, targets = block.terminator, jumps(block.terminator)
            if not targets:
                returned.assign(operands)
                b.jump(done)
                continue
            edges = [b.label() for _ in targets]
            if len(edges) == 2:
                b.branch(context.branch_on(end, operands[0]), *edges)
            else:
                b.jump(*edges)
            for edge, (target, values) in zip(edges, targets, strict=True):
                b.place(edge)
                with b.scope():
                    arguments[target].assign([context.lowered[value] for value in values])
                    if order.index(target) <= order.index(index):
                        burn_fuel(context, end)
                b.jump(labels[target])
    b.place(done)
    return returned.get()


def _executed(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b = context.b
    stamps = b.load(context.field("stamps"), "ptr")
    b.store(b.at(stamps, "i64", len(context.basic_blocks)), _state(context, "clock"))
    if context.variant.counts:
        b.call("tw_count_block", PROGRAM, len(context.basic_blocks))
    context.basic_blocks.append(op.block)
    return []


def _barrier(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    """An operation ends for a whole tile before the next begins, so a barrier is only recorded."""
    context.b.store(context.field("fenced"), _state(context, "clock"))
    return []


LOWERINGS: Lowerings = {
    **dict.fromkeys(names_with(Trait.BARRIER), _barrier),
    "scf.for": _for,
    "scf.if": _if,
    "scf.while": _while,
    # Launches never overlap here, so there is nothing to wait for.
    "tt.grid_dependency_wait grid_dependency_launch_dependents": lambda *_: [],
    "tw.inline": lambda context, op, _: run_region(context, op.body, op.results),
    "tw.executed": _executed,
}
