"""Hazards between the threads of one program, for whoever has the compiled kernel to decide."""

from itertools import compress
from typing import Final

from tilewright.execute.explain.scene import Scene, noun
from tilewright.execute.results import Meeting
from tilewright.finding import CtaConflict, MemoryOp

_RELATIONS: Final = ("in turn", "same store", "released")


def hazard(scene: Scene, meeting: Meeting) -> CtaConflict:
    first, second = _operation(scene, meeting.first), _operation(scene, meeting.second)
    stretches = list(compress(scene.compiled.stretches, meeting.passed))
    if not any(stretch.branches for stretch in stretches):
        stretches = []
    tensor = scene.tensors[meeting.region]
    assert tensor is not None
    return CtaConflict(
        first=first,
        second=second,
        relation=_RELATIONS[meeting.relation],
        pairs=meeting.pairs,
        waits=first.op_id in scene.compiled.sites[meeting.second].details["waits for"],
        passed=frozenset(serial for stretch in stretches for serial in stretch.op_ids),
        tensor=tensor.view,
        program=scene.program(meeting.program),
    )


def _operation(scene: Scene, index: int) -> MemoryOp:
    site = scene.compiled.sites[index]
    consumers = site.details["consumers"]
    return MemoryOp(
        op_id=site.details["serial"],
        noun=noun(site),
        frames=scene.frames(index),
        shape=site.shape,
        consumers=None if consumers is None else tuple(consumers),
    )
