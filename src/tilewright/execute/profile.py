"""Adds up a profiled run by source line."""

import ctypes
from collections import Counter, defaultdict

from tilewright.execute import abi, results
from tilewright.execute.explain import DiagnosticContext
from tilewright.finding import Footprint, Frame, LineCost, Profile, user_frames


def profile(context: DiagnosticContext, records: list[results.Record]) -> Profile:
    compiled, kernel = context.compiled, context.launch.kernel
    totals: defaultdict[Frame, Counter[str]] = defaultdict(Counter)

    def line(frames: tuple[Frame, ...]) -> Counter[str]:
        frame = (*user_frames(frames), kernel.definition)[0]
        return totals[Frame(frame.file, frame.line)]

    for worker in (each for each in results.workers() if each.traffic):
        for site, traffic in zip(compiled.sites, worker.traffic, strict=False):
            if traffic.elements:
                line(site.frames).update(
                    bytes_moved=traffic.active * site.item_bytes,
                    elements=traffic.elements,
                    masked_elements=max(0, traffic.elements - traffic.active),
                    uncoalesced_elements=traffic.uncoalesced,
                )
        visits = ctypes.cast(worker.visits, ctypes.POINTER(ctypes.c_int64))
        for work in compiled.work:
            line(work.frames).update(flops=work.flops * visits[work.counter])

    footprints = (
        Footprint(
            tensor=tensor.view,
            writes=bool(record.variant),
            touches=context.touches(tensor, record.ranges),
            complete=len(record.ranges) < abi.MAX_FOOTPRINT_TOUCHES,
        )
        for record in records
        if record.event == abi.Event.FOOTPRINT and (tensor := context.tensors[record.other])
    )
    frames = sorted(totals, key=lambda frame: (frame.file, frame.line))
    return Profile(
        kernel=kernel.name,
        definition=kernel.definition,
        settings=kernel.describe(),
        grid=context.launch.grid,
        shapes=tuple(each.shape for each in context.launch.tensors),
        lines=tuple(LineCost(frame=frame, **totals[frame]) for frame in frames),
        footprints=tuple(footprints),
    )
