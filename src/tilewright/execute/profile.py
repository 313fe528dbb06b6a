"""Adds up a profiled run by source line."""

from collections import Counter, defaultdict

from tilewright.execute import abi, results
from tilewright.execute.explain import Scene
from tilewright.finding import Footprint, Frame, LineCost, Profile, user_frames


def profile(scene: Scene, records: list[results.Record]) -> Profile:
    compiled, kernel = scene.compiled, scene.launch.kernel
    visits, traffic = results.counters(compiled)
    totals: defaultdict[Frame, Counter[str]] = defaultdict(Counter)

    def line(frames: tuple[Frame, ...]) -> Counter[str]:
        frame = (*user_frames(frames), kernel.definition)[0]
        return totals[Frame(frame.file, frame.line)]

    for site, (lanes, active, uncoalesced) in zip(compiled.sites, traffic.tolist(), strict=True):
        if lanes:
            line(site.frames).update(
                bytes_moved=active * site.item_bytes,
                elements=lanes,
                masked_elements=max(0, lanes - active),
                uncoalesced_elements=uncoalesced,
            )
    for work in compiled.work:
        line(work.frames).update(flops=work.flops * int(visits[work.block]))

    footprints = (
        Footprint(
            tensor=tensor.view,
            writes=bool(record.variant),
            touches=scene.touches(tensor, record.ranges),
            complete=len(record.ranges) < abi.MAX_FOOTPRINT_TOUCHES,
        )
        for record in records
        if record.event == abi.Event.FOOTPRINT and (tensor := scene.tensors[record.other])
    )
    frames = sorted(totals, key=lambda frame: (frame.file, frame.line))
    return Profile(
        kernel=kernel.name,
        definition=kernel.definition,
        grid=scene.launch.grid,
        lines=tuple(LineCost(frame=frame, **totals[frame]) for frame in frames),
        footprints=tuple(footprints),
    )
