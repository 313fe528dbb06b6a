"""Cuts assembly into basic blocks, and drops the paths that ordinary values never take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.targets.listings import Instruction, MachineBlock, Unit

_OWN_SHARE = 0.9


@dataclass(slots=True)
class Run:
    """Instructions up to a label or a branch. It may go on to `targets`, and to the next run."""

    label: str | None = None
    instructions: list[Instruction] = field(default_factory=list)
    targets: Sequence[str] = ()
    falls_through: bool = True
    is_rare: bool = False


def blocks(runs: Sequence[Run]) -> list[MachineBlock]:
    """A rare run becomes an empty block, so that the paths through it stay whole."""
    places = {run.label: at for at, run in enumerate(runs) if run.label}
    targets = [[places[each] for each in run.targets if each in places] for run in runs]
    rare = {at for at, run in enumerate(runs) if run.is_rare}
    for at, target in ((at, target) for at, some in enumerate(targets) for target in some):
        is_spin = target != at and target in targets[target] and _awaits(runs[target])
        if is_spin and _awaits(runs[at]):  # The first try is in line, and this loop repeats it.
            rare.add(target)
        elif runs[at].falls_through and _skips_slow_path(runs, targets, at, target):
            rare.update(range(at + 1, target))

    def successors(at: int) -> list[int]:
        return [at + 1] * (runs[at].falls_through and at + 1 < len(runs)) + targets[at]

    return [
        MachineBlock(() if at in rare else run.instructions, successors(at))
        for at, run in enumerate(runs)
    ]


def _awaits(run: Run) -> bool:
    return any(each.unit == Unit.AWAIT for each in run.instructions)


def _skips_slow_path(runs: Sequence[Run], targets: list[list[int]], at: int, end: int) -> bool:
    """Whether a branch jumps over a loop within its own operation, as libdevice's sine does
    unless the angle is huge."""
    inside = range(at + 1, end)
    if not any(at < to <= each for each in inside for to in targets[each]):
        return False
    op_ids = Counter(each.op_id for run in runs[at + 1 : end] for each in run.instructions)
    return op_ids[runs[at].instructions[-1].op_id] >= _OWN_SHARE * op_ids.total()
