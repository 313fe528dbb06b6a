"""Matrix products whose operands lie in shared or tensor memory."""

import re
from collections.abc import Sequence
from functools import reduce
from operator import or_

from tilewright.errors import Unsupported
from tilewright.ir.enums import InputPrecision, ScaleDotElemType
from tilewright.ir.gluon.lowering import Lowering, Rules, memories, predicate
from tilewright.ir.gluon.model import BarrierAction, Engine, Order, Signal
from tilewright.ir.gluon.registers import from_padded_fp4
from tilewright.ir.gluon.tiles import is_memory
from tilewright.ir.nodes import Block, Op, Value

_BY_THREADS = re.compile(r"-> tensor<[^,]*, #(ttg\.)?blocked")
_E8M0_ONE = 127
_MMA = "a b d token? use_d pred barriers* preds*"
_SCALED_MMA = "a b d token? a_scale b_scale use_d pred barriers* preds*"


def _dot(lowering: Lowering, op: Op) -> Sequence[Value]:
    """`dot_fma` asks for the default precision, but no matrix unit drops its bits."""
    if _BY_THREADS.search(lowering.lines[op.id - 1]):
        return lowering.copy(op, inputPrecision=InputPrecision.IEEE.value)
    return lowering.copy(op)


def _dot_scaled(lowering: Lowering, op: Op) -> Sequence[Value]:
    """To AMD's instructions a scale that is the constant 0 means 1: on CDNA, only if both are."""
    zeros = [x for x in op.operands[3:] if x.type.is_integer and lowering.known(x) == 0]
    is_neutral = lowering.is_amd and (lowering.decisions.warp_size == 32 or len(zeros) == 2)
    operands = [lowering.new[each] for each in op.operands]
    for at, scale in list(enumerate(op.operands))[3:]:
        if is_neutral and scale in zeros:
            operands[at] = lowering.writer.constant(_E8M0_ONE, scale.type)
    return lowering.copy(op, operands)


def _product(lowering: Lowering, a: Value, b: Value, c: Value) -> Value:
    return lowering.writer.one(
        "tt.dot", [a, b, c], c.type, inputPrecision=InputPrecision.TF32.value
    )


def _wgmma(lowering: Lowering, op: Op) -> Sequence[Value]:
    writer, addend = lowering.writer, lowering.new[op.operands[2]]
    a, b = (
        lowering.load(op, each, Engine.WGMMA, "wgmma")
        if is_memory(each.type)
        else lowering.new[each]
        for each in op.operands[:2]
    )
    if (adds := predicate(op)) and not lowering.known(adds):
        addend = writer.select(lowering.new[adds], addend, writer.constant(0, addend.type))
    result = _product(lowering, a, b, addend)
    if op.isAsync:
        result = writer.one("tw.in_flight", [result], result.type)
    lowering.order(Order.COMMIT, Engine.WGMMA)
    if not op.isAsync:
        lowering.order(Order.WAIT, Engine.WGMMA)
    return [result]


def _wgmma_wait(lowering: Lowering, op: Op) -> Sequence[Value]:
    lowering.order(Order.WAIT, Engine.WGMMA, op.pendings)
    return [lowering.new[value] for value in op.operands]


def _accumulator(lowering: Lowering, op: Op, memory: Value, is_used: Value) -> Value:
    """It is not read unless it is used, and may then be unwritten."""
    writer, kind = lowering.writer, lowering.memory(memory).tile

    def region(reads: bool) -> tuple[Block, ...]:
        with writer.block(ops := list[Op]()):
            tile = _operand(lowering, op, memory) if reads else writer.constant(0, kind)
            writer.many("scf.yield", [tile], [])
        return (Block((), tuple(ops)),)

    if (known := lowering.known(is_used)) is not None:
        return _operand(lowering, op, memory) if known else writer.constant(0, kind)
    return lowering.add("scf.if", [lowering.new[is_used]], [kind], [region(True), region(False)])[0]


def _operand(lowering: Lowering, op: Op, memory: Value) -> Value:
    return lowering.load(op, memory, Engine.TCGEN05, "tcgen05 MMA", leaders=lowering.has_pairs)


def _tcgen05_mma(lowering: Lowering, op: Op) -> Sequence[Value]:
    is_scaled = op.name.endswith("scaled")
    given = op.named(op.operands, (_SCALED_MMA if is_scaled else _MMA).split())
    if op.attributes.get("is_unsigned"):
        raise Unsupported("a tcgen05 MMA of unsigned integers")
    inputs = [given.a, given.b, *([given.a_scale, given.b_scale] if is_scaled else [])]
    left = lowering.memory(given.a)
    if is_scaled and left.is_tensor_memory and not any(dict(left.layout.bases).get(1, [1])):
        lowering.seen_as[given.a] = left.with_both_bytes()
    with lowering.when(given.pred):
        a, b, *scales = (_operand(lowering, op, each) for each in inputs)
        addend = _accumulator(lowering, op, given.d, given.use_d)
        if is_scaled:
            a_type = op.a_type
            is_fp4 = [each == ScaleDotElemType.E2M1 for each in (a_type, op.b_type)]
            if is_fp4 == [True, False] and a.type.shape == (addend.type.shape[0], b.type.shape[0]):
                a, a_type = from_padded_fp4(lowering.writer, a), ScaleDotElemType.BF16.value
            result = lowering.writer.one(
                "tt.dot_scaled",
                [a, b, addend, *scales],
                addend.type,
                a_elem_type=a_type,
                b_elem_type=op.b_type,
                lhs_k_pack=a.type.shape[0] == addend.type.shape[0],
                rhs_k_pack=b.type.shape[1] == addend.type.shape[1],
            )
        else:
            result = _product(lowering, a, b, addend)
        lowering.store(
            op, given.d, result, Engine.TCGEN05, "tcgen05 MMA", leaders=lowering.has_pairs
        )
        for barrier, condition in zip(given.barriers, given.preds, strict=True):
            with lowering.when(condition):
                _commit_to(lowering, barrier, inputs if op.attributes.get("multicast") else [])
    return []


def _commit_to(lowering: Lowering, barrier: Value, shared: Sequence[Value]) -> None:
    """The arrival is multicast to each CTA that has a copy of one of the `shared` operands."""
    pair, ctas = int(lowering.has_pairs), lowering.ctas
    operands = (each for each in map(lowering.memory, shared) if not each.is_tensor_memory)
    groups = [each.cta_copies | pair for each in operands] or [pair]
    others = lowering.memory(barrier).cta_copies

    def targets(cta: int) -> int:
        reached = (peer for peer in ctas for group in groups if not (peer ^ cta) & ~group)
        return 0 if cta & pair else reduce(or_, (1 << (peer & ~others) for peer in reached))

    signal = Signal(
        action=BarrierAction.ARRIVE,
        targets=tuple(map(targets, ctas)),
        count=1,
        engine=Engine.TCGEN05,
    )
    lowering.signal(barrier, signal)


def _commit(lowering: Lowering, op: Op) -> Sequence[Value]:
    barrier, *shared = memories(op)
    with lowering.when(predicate(op)):
        _commit_to(lowering, barrier, shared)
    return []


def _copy(lowering: Lowering, op: Op) -> Sequence[Value]:
    source, target, *barriers = memories(op)
    if lowering.memory(source).tile != lowering.memory(target).tile:
        raise Unsupported("a `tcgen05_copy` between different shapes")
    what, leaders = "tcgen05 copy", lowering.has_pairs
    tile = lowering.load(op, source, Engine.TCGEN05, what, leaders=leaders)
    lowering.store(op, target, tile, Engine.TCGEN05, what, leaders=leaders)
    for barrier in barriers:
        _commit_to(lowering, barrier, [])
    return []


RULES: Rules = {
    "tt.dot": _dot,
    "tt.dot_scaled": _dot_scaled,
    "ttng.warp_group_dot": _wgmma,
    "ttng.warp_group_dot_wait": _wgmma_wait,
    "ttng.tc_gen5_mma tc_gen5_mma_scaled": _tcgen05_mma,
    "ttng.tc_gen5_commit": _commit,
    "ttng.tmem_copy": _copy,
}
