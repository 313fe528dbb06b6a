"""Conflicts within a CTA. The `missing-barrier` check decides them, from the GPU's code."""

from itertools import compress
from typing import Final

from tilewright.execute.explain.context import DiagnosticContext, noun
from tilewright.execute.results import Conflict
from tilewright.finding import CtaConflict, MemoryOp

_RELATIONS: Final = ("in turn", "same store", "released")


def conflict(context: DiagnosticContext, found: Conflict) -> CtaConflict:
    first, second = _operation(context, found.first), _operation(context, found.second)
    blocks = list(compress(context.compiled.basic_blocks, found.passed))
    if not any(block.branches for block in blocks):
        blocks = []
    tensor = context.tensors[found.buffer]
    assert tensor is not None
    return CtaConflict(
        first=first,
        second=second,
        relation=_RELATIONS[found.relation],
        pairs=found.pairs,
        waits=first.op_id in context.compiled.sites[found.second].details["waits for"],
        passed=frozenset(op_id for block in blocks for op_id in block.op_ids),
        tensor=tensor.view,
        program=context.program(found.program),
    )


def _operation(context: DiagnosticContext, index: int) -> MemoryOp:
    site = context.compiled.sites[index]
    return MemoryOp(
        op_id=site.details["op_id"],
        noun=noun(site),
        frames=context.frames(index),
        shape=site.shape,
        consumers=site.details["consumers"],
    )
