"""Decides whether an access by TMA is ordered with a store or a release across a barrier.

TMA works through what the PTX ISA calls the asynchronous proxy, which a barrier neither waits for
nor orders with the threads' own accesses. An H100 shows no harm from that, so these are warnings.
"""

from tilewright.finding import CtaConflict, Finding, Related
from tilewright.launch import Kernel
from tilewright.targets import Target
from tilewright.targets.threads import Step, ThreadMap

_FENCE = 'tl.inline_asm_elementwise("fence.proxy.async;", "=r", [], tl.int32, False, 1)'


def decide(
    kernel: Kernel, conflict: CtaConflict, code: ThreadMap, target: Target
) -> Finding | None:
    first, second, name = conflict.first, conflict.second, f"`{conflict.tensor.name}`"
    if first.noun == "load" or not {first.op_id, second.op_id}.intersection(code.by_tma):
        return None
    needed = Step.STORE_WAIT if first.op_id in code.by_tma else Step.PROXY_FENCE
    if conflict.relation == "acquired":  # Either program may make the fence.
        is_ordered = code.has_any([needed])
    else:
        is_ordered = code.separates(first.op_id, second.op_id, conflict.passed, by=[needed])
    if is_ordered:
        return None
    if needed == Step.PROXY_FENCE:
        message = (
            f"no proxy fence between this descriptor's {second.noun} and a plain store to {name}"
        )
        note = f"on {target.name} TMA makes the {second.noun}, and a barrier orders only threads"
        advice = f"put `{_FENCE}` after the store, or use pointers for both"
    else:
        subject = "this atomic hands" if conflict.relation == "released" else f"this {second.noun}"
        action = f"{name} to another program" if conflict.relation == "released" else f"uses {name}"
        message = f"{subject} {action} while a descriptor may still be writing to it"
        note = (
            f"on {target.name} TMA makes the {first.noun}, and the compiled kernel does not wait "
            "here until it has reached global memory"
        )
        advice = "write through pointers, or use a Triton that waits for the whole write"
        if kernel.is_gluon:
            advice = "wait for it with `tma.store_wait(0, read_only=False)`, which Triton 3.6 lacks"
    return Finding(
        kind="missing-barrier",
        severity="warning",
        message=message,
        kernel=kernel.name,
        frames=second.frames,
        related=(Related(first.frames[0], f"the {first.noun}"),),
        notes=(note,),
        help=advice,
        tensor=conflict.tensor,
        program=conflict.program,
    )
