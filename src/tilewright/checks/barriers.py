"""Decides one hazard from the layouts and the barriers of the compiled kernel."""

from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import NDArray

from tilewright.finding import CtaConflict, Finding, Frame, MemoryOp, Related, Unchecked
from tilewright.launch import Kernel
from tilewright.targets import Target
from tilewright.targets.threads import LinearLayout, ThreadMap

Verdict = Finding | Unchecked | None

# Why a pair that nothing orders still works in this config.
_BARRIER = "another config or another Triton may not have that barrier"
_IDLE = "the late copy is in a thread that stores nothing, but another config may use it"
_ONE_WARP = "one warp makes both in order, but another config may spread these lanes over several"


def decide(kernel: Kernel, hazard: CtaConflict, code: ThreadMap | str, target: Target) -> Verdict:
    """`code` is the compiled kernel, or the reason why there is none."""
    sides = hazard.first, hazard.second
    if isinstance(code, str):
        return undecided(
            kernel, f"it did not compile for {target.name} ({code})", hazard.second.frames
        )
    if any(side.op_id not in code.layouts for side in sides):
        return None  # The compiler has removed one of the two.
    if hazard.first.op_id in code.awaited:
        return None
    first, second = (code.layouts[side.op_id] if code.has(side.op_id) else None for side in sides)
    if first is None or second is None:
        reason = (
            "the compiled kernel does not say which threads make this access and the one before it"
        )
        return None if hazard.waits else undecided(kernel, reason, hazard.second.frames)

    pairs = np.frombuffer(hazard.pairs, np.int64)
    owners = _owners(first)[pairs >> 32], _owners(second)[pairs & 0xFFFFFFFF]
    copies = [_copies_in_use(side, code) for side in sides]
    # The bits in which the two threads' numbers can differ.
    apart = owners[0] ^ owners[1] | copies[0] | copies[1]
    # A warp makes a load at once, so a store that waits for it is safe from its own warp.
    in_step = target.warp_size if hazard.waits else 1
    faulty = apart >= in_step
    if not faulty.any():
        return None
    separated = hazard.relation != "same store" and code.separates(
        hazard.first.op_id, hazard.second.op_id, hazard.passed
    )
    if separated and hazard.waits:
        return None
    # Threads that store nothing can pass their copies to another warp only through a barrier.
    busy = owners[0] ^ owners[1] | (copies[0] | copies[1]) & ~code.idle_threads
    only_idle = bool((busy < in_step).all())
    if only_idle and not code.has_barriers:
        return None
    # A warp keeps the order of a load and a later store, and of two accesses by one of its threads.
    in_order = hazard.first.noun == "load" or np.array_equal(*owners)
    in_one_warp = in_order and bool((busy < target.warp_size).all())
    luck = _BARRIER if separated else _IDLE if only_idle else _ONE_WARP if in_one_warp else None
    shown = int(np.lexsort((pairs, ~faulty, apart < target.warp_size))[0])
    threads = [int(owner[shown]) for owner in owners]
    for side in (0, 1):
        # Show a thread that holds a copy, where that is the one further from the other side's.
        if copies[side] > threads[0] ^ threads[1]:
            threads[side] |= 1 << copies[side].bit_length() - 1
    lane = np.unravel_index(pairs[shown] & 0xFFFFFFFF, hazard.second.shape or (1,))
    finding = _finding(kernel, hazard, target, threads, luck)
    return replace(
        finding,
        lane=tuple(map(int, lane)) if hazard.second.shape else None,
        count=int(faulty.sum()),
    )


def _finding(
    kernel: Kernel, hazard: CtaConflict, target: Target, threads: list[int], luck: str | None
) -> Finding:
    first, second, name = hazard.first, hazard.second, f"`{hazard.tensor.name}`"
    earlier, later = (f"thread {thread} (warp {thread // target.warp_size})" for thread in threads)
    cure = f"put `tl.debug_barrier()` before this {second.noun}"
    fact = f"{earlier} makes the {first.noun}, and {later} the {second.noun}"
    related: tuple[Related, ...] = (Related(first.frames[0], f"the {first.noun}, by {earlier}"),)
    if hazard.relation == "same store":
        message = f"lanes of this store write different values to one element of {name}"
        fact, related = f"{earlier} and {later} both write it", ()
        cure = "mask off all but one of those lanes, or combine them with an atomic or a reduction"
    elif hazard.relation == "released":
        message = (
            f"this atomic hands {name} to another program before all threads have stored to it"
        )
    else:
        message = (
            f"no barrier between this {second.noun} and another thread's {first.noun} of the same "
            f"element of {name}"
        )
    notes = [f"on {target.name} with num_warps={kernel.options.get('num_warps')}, {fact}"]
    if luck == _BARRIER:
        message = (
            f"only a barrier that the compiler happened to add orders this {second.noun} after "
            f"another thread's {first.noun} of {name}"
        )
    notes += [luck] if luck else []
    return Finding(
        kind="missing-barrier",
        severity="warning" if luck else "error",
        message=message,
        kernel=kernel.name,
        frames=second.frames,
        related=related,
        notes=tuple(notes),
        help=cure,
        tensor=hazard.tensor,
        program=hazard.program,
    )


def undecided(kernel: Kernel, why: str, frames: tuple[Frame, ...]) -> Unchecked:
    return Unchecked(
        kernel=kernel.name, reason=f"missing barriers were not looked for: {why}", frames=frames
    )


def _owners(layout: LinearLayout) -> NDArray[np.int64]:
    """For each lane, the first thread that holds it."""
    lanes, threads = np.zeros(1, np.int64), np.zeros(1, np.int64)
    bits = [(flips, 0) for flips in layout.registers] + [
        (flips, 1 << bit) for bit, flips in enumerate(layout.threads)
    ]
    for flips, thread in bits:
        if flips not in lanes:
            lanes, threads = (
                np.concatenate([lanes, lanes ^ flips]),
                np.concatenate([threads, threads | thread]),
            )
    return threads[np.argsort(lanes)]


def _copies_in_use(access: MemoryOp, code: ThreadMap) -> int:
    """The bits of a thread's number that tell apart copies of a loaded lane which matter. A copy
    does not matter if it only goes to stores that its thread leaves to another."""
    layout = code.layouts[access.op_id]
    if access.noun != "load" or layout is None:
        return 0
    stores = [code.layouts.get(serial) for serial in access.consumers or ()]
    if access.consumers is None or any(
        store is None or (access.shape and store != layout) for store in stores
    ):
        return layout.copies
    return layout.copies & reduce(or_, (~store.copies for store in stores if store), 0)
