"""Decides whether a conflict within a CTA is a race, from the compiled layouts and barriers."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import NDArray

from tilewright.checks import lost_updates, proxies
from tilewright.finding import CtaConflict, Finding, Frame, MemoryOp, Related, Unchecked
from tilewright.launch import Kernel
from tilewright.targets import Target
from tilewright.targets.threads import BARRIERS, LinearLayout, Step, ThreadMap

# Reasons why a race is benign in this config, which make it a warning.
_BARRIER = "another config or another Triton may not have that barrier"
_IDLE = "the thread that may load a stale value stores nothing, but in another config it may"
_ONE_WARP = "one warp makes both accesses in order, but another config may use several warps"


def may_matter(kernel: Kernel, conflict: CtaConflict, target: Target) -> bool:
    """Whether a conflict needs deciding. Only a cluster or TMA gets round the user's barrier."""
    return not conflict.fenced or bool(conflict.update) or target.has_tma or _in_cluster(kernel)


def _in_cluster(kernel: Kernel) -> bool:
    return bool(kernel.options.get("num_ctas", 1) > 1)


def decide(
    kernel: Kernel, conflict: CtaConflict, code: ThreadMap | str, target: Target
) -> Finding | Unchecked | None:
    """Return None if it is no race. `code` is the compiled kernel, or why there is none."""
    update = conflict.update
    if update and lost_updates.is_certain(conflict, update):
        return lost_updates.judge(kernel, conflict, update, None)
    if isinstance(code, str):
        return undecided(
            kernel, f"it did not compile for {target.name} ({code})", conflict.second.frames
        )
    if not {conflict.first.op_id, conflict.second.op_id} <= code.layouts.keys():
        return None  # The compiler has removed one of the two.
    if conflict.fenced and (hazard := proxies.decide(kernel, conflict, code, target)):
        return hazard
    race = _among_threads(kernel, conflict, code, target)
    if update and not isinstance(race, Unchecked):
        return lost_updates.judge(kernel, conflict, update, race)
    return race


def _among_threads(
    kernel: Kernel, conflict: CtaConflict, code: ThreadMap, target: Target
) -> Finding | Unchecked | None:
    sides = conflict.first, conflict.second
    if conflict.first.op_id in code.awaited or conflict.relation == "acquired":
        return None
    if conflict.fenced and not _in_cluster(kernel):
        return None
    first, second = (code.layouts[side.op_id] if code.has(side.op_id) else None for side in sides)
    if first is None or second is None:
        reason = (
            "the compiled kernel does not say which threads make this access and the one before it"
        )
        return None if conflict.waits else undecided(kernel, reason, conflict.second.frames)

    pairs = np.frombuffer(conflict.pairs, np.int64)
    owners = _owners(first)[pairs >> 32], _owners(second)[pairs & 0xFFFFFFFF]
    if _is_one_threads_update(conflict, owners[1]):
        return None
    copies = [_copies_in_use(side, code) for side in sides]
    # The bits in which the two threads' numbers can differ.
    apart = owners[0] ^ owners[1] | copies[0] | copies[1]
    # A warp's threads load together, so a store that depends on the load cannot race in that warp.
    cta_threads = _cta_threads(kernel, target)
    safe_below = cta_threads if conflict.fenced else target.warp_size if conflict.waits else 1
    racing = apart >= safe_below
    if not racing.any():
        return None
    barriers = [Step.CLUSTER_BARRIER] if (apart >= cta_threads).any() else BARRIERS
    separated = conflict.relation != "same store" and code.separates(
        conflict.first.op_id, conflict.second.op_id, conflict.passed, by=barriers
    )
    # Users cannot write a barrier that spans a cluster, so before a release the compiler's counts.
    if separated and (conflict.waits or (conflict.fenced and conflict.relation == "released")):
        return None
    # Threads that store nothing can pass their copies to another warp only through a barrier.
    busy = owners[0] ^ owners[1] | (copies[0] | copies[1]) & ~code.idle_threads
    only_idle = bool((busy < safe_below).all())
    if only_idle and not code.has_any(BARRIERS):
        return None
    # A warp keeps the order of a load and a later store, and of two accesses by one of its threads.
    in_order = conflict.first.noun == "load" or np.array_equal(*owners)
    in_one_warp = in_order and bool((busy < target.warp_size).all())
    reasons = {_BARRIER: separated, _IDLE: only_idle, _ONE_WARP: in_one_warp}
    benign_reason = next((reason for reason, holds in reasons.items() if holds), None)
    shown = int(np.lexsort((pairs, ~racing, apart < target.warp_size, apart < cta_threads))[0])
    threads = [int(owner[shown]) for owner in owners]
    for side in (0, 1):
        # Name a thread that holds a copy, if it is further from the other access's thread.
        if copies[side] > threads[0] ^ threads[1]:
            threads[side] |= 1 << copies[side].bit_length() - 1
    element = np.unravel_index(pairs[shown] & 0xFFFFFFFF, conflict.second.shape or (1,))
    finding = _finding(kernel, conflict, target, threads, benign_reason)
    return replace(
        finding,
        lane=tuple(map(int, element)) if conflict.second.shape else None,
        count=int(racing.sum()),
    )


def _finding(
    kernel: Kernel,
    conflict: CtaConflict,
    target: Target,
    threads: list[int],
    benign_reason: str | None,
) -> Finding:
    first, second, name = conflict.first, conflict.second, f"`{conflict.tensor.name}`"
    earlier, later = (_thread(kernel, target, thread) for thread in threads)
    across_ctas = threads[0] ^ threads[1] >= _cta_threads(kernel, target)
    barrier = "`gl.barrier()`" if kernel.is_gluon else "`tl.debug_barrier()`"
    advice = f"put {barrier} before this {second.noun}"
    fact = f"{earlier} makes the {first.noun}, and {later} the {second.noun}"
    related: tuple[Related, ...] = (Related(first.frames[0], f"the {first.noun}, by {earlier}"),)
    if conflict.relation == "same store":
        message = f"elements of this store write different values to one address in {name}"
        fact, related = f"{earlier} and {later} both write it", ()
        advice = (
            "mask off all but one of those elements, or combine them with an atomic or a reduction"
        )
    elif conflict.relation == "released":
        message = (
            f"this atomic hands {name} to another program before all threads have stored to it"
        )
    else:
        message = (
            f"no {'cluster-wide ' * across_ctas}barrier between this {second.noun} and another "
            f"{'CTA' if across_ctas else 'thread'}'s {first.noun} of the same element of {name}"
        )
    notes = [f"on {target.name} with num_warps={kernel.options.get('num_warps')}, {fact}"]
    if benign_reason == _BARRIER:
        message = (
            f"only a barrier that the compiler happened to add orders this {second.noun} after "
            f"another thread's {first.noun} of {name}"
        )
    if across_ctas and related:
        notes.append(f"{barrier} spans one CTA, not a program's whole cluster")
        advice = f"use `num_ctas=1` and a barrier, or move this {second.noun} to a second launch"
    notes += [benign_reason] if benign_reason else []
    return Finding(
        kind="missing-barrier",
        severity="warning" if benign_reason else "error",
        message=message,
        kernel=kernel.name,
        frames=second.frames,
        related=related,
        notes=tuple(notes),
        help=advice,
        tensor=conflict.tensor,
        program=conflict.program,
    )


def _cta_threads(kernel: Kernel, target: Target) -> int:
    return int(kernel.options.get("num_warps", 4) * target.warp_size)


def _thread(kernel: Kernel, target: Target, number: int) -> str:
    cta, thread = divmod(number, _cta_threads(kernel, target))
    place = f"CTA {cta}" if _in_cluster(kernel) else f"warp {thread // target.warp_size}"
    return f"thread {thread} ({place})"


def undecided(kernel: Kernel, why: str, frames: tuple[Frame, ...]) -> Unchecked:
    return Unchecked(
        kernel=kernel.name, reason=f"missing barriers were not looked for: {why}", frames=frames
    )


def one_for_each_fix(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Of the accesses that race with one earlier line, keep the first: one barrier fixes all."""
    seen = set()
    for finding in sorted(findings, key=lambda each: (each.severity, each.file, each.line)):
        earlier = finding.related[0].frame if finding.related else None
        forward = (
            earlier is not None and earlier.file == finding.file and earlier.line < finding.line
        )
        if not forward or (finding.kernel, earlier) not in seen:
            yield finding
        if forward:
            seen.add((finding.kernel, earlier))


def _owners(layout: LinearLayout) -> NDArray[np.int64]:
    """For each element, the first thread that holds it."""
    elements, threads = np.zeros(1, np.int64), np.zeros(1, np.int64)
    bits = [(flips, 0) for flips in layout.registers] + [
        (flips, 1 << bit) for bit, flips in enumerate(layout.threads)
    ]
    for flips, thread in bits:
        if flips not in elements:
            elements = np.concatenate([elements, elements ^ flips])
            threads = np.concatenate([threads, threads | thread])
    return threads[np.argsort(elements)]


def _is_one_threads_update(conflict: CtaConflict, storing: NDArray[np.int64]) -> bool:
    """Every thread loads a scalar, but a mask may leave only one to store what comes of it."""
    load, store = conflict.first, conflict.second
    is_update = not load.shape and load.consumers == (store.op_id,) and store.has_one_address
    return is_update and store.noun == "store" and len(set(storing)) == 1


def _copies_in_use(access: MemoryOp, code: ThreadMap) -> int:
    """Return the bits of a thread's number that tell apart the used copies of a loaded element.

    A copy is unused if it only feeds stores that another thread makes.
    """
    layout = code.layouts[access.op_id]
    if access.noun != "load" or layout is None:
        return 0
    stores = [code.layouts.get(op_id) for op_id in access.consumers or ()]
    if access.consumers is None or any(
        store is None or (access.shape and store != layout) for store in stores
    ):
        return layout.copies
    return layout.copies & reduce(or_, (~store.copies for store in stores if store), 0)
