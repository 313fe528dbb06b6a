"""`race`."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.execute.abi import SiteFlag
from tilewright.execute.explain.scene import Scene, element, noun, quoted
from tilewright.execute.results import Record
from tilewright.finding import Finding
from tilewright.ir.simplify import Action


def findings(scene: Scene, records: list[Record]) -> Iterator[Finding]:
    """Races on one storage that share a line are one fault."""
    groups: list[tuple[set[object], list[Record]]] = []
    for record in records:
        lines: set[object] = {
            (record.variant, scene.line(site)) for site in (record.site, record.other)
        }
        joined = [record]
        for group in [group for group in groups if group[0] & lines]:
            groups.remove(group)
            lines |= group[0]
            joined += group[1]
        groups.append((lines, joined))
    errors = [
        together for _, together in groups if not all(_is_polling(scene, each) for each in together)
    ]
    for together in errors:
        yield _finding(scene, [each for each in together if not _is_polling(scene, each)])
    for _, together in () if errors else groups:
        cure = "store with `tl.atomic_xchg`, which the memory model allows to be polled"
        yield replace(_finding(scene, together), severity="warning", help=cure)


def _is_polling(scene: Scene, record: Record) -> bool:
    """Triton has no volatile store, so a word that carries its own payload is often written plainly
    and awaited with volatile loads. That is a race by the rules, but it works on today's GPUs."""
    sites = (scene.compiled.sites[site] for site in (record.site, record.other))
    return any(site.flags & SiteFlag.VOLATILE and site.depth for site in sites)


def _finding(scene: Scene, group: list[Record]) -> Finding:
    sites = scene.compiled.sites

    def has_store(record: Record) -> bool:
        return Action.STORE in (sites[record.site].action, sites[record.other].action)

    # A pair of different accesses says more than a store against itself.
    first = min(group, key=lambda r: (not has_store(r), r.site == r.other, r.program, r.site))
    tensor = scene.tensors[first.region]
    assert tensor is not None
    sides = [(first.site, first.program), (first.other, first.values[0])]
    blame = {Action.STORE: 0, Action.LOAD: 2}
    (site, program), (other_site, other_program) = sorted(
        sides, key=lambda side: blame.get(Action(sites[side[0]].action), 1)
    )
    ours, theirs = noun(sites[site]), noun(sites[other_site])
    shown = replace(first, site=site, program=program, count=max(record.count for record in group))
    both_store = ours == theirs == "store"
    clash = "store different values to" if both_store else "race on"
    return scene.finding(
        "race",
        "error",
        f"two programs {clash} {quoted(tensor)}"
        + ("" if both_store else f": this {ours} is not ordered with another's {theirs}"),
        shown,
        lanes_of=first.site,
        related=(
            scene.related(other_site, f"the {theirs} by program {scene.program(other_program)}"),
        ),
        notes=(
            f"programs {scene.program(other_program)} and {scene.program(program)} both touch "
            f"{element(tensor, first.address)}",
        ),
        help=_cure(scene, both_store),
    )


def _cure(scene: Scene, both_store: bool) -> str:
    if scene.compiled.synchronizes:
        ordering = SiteFlag.ACQUIRES | SiteFlag.RELEASES
        atomics = [site for site in scene.compiled.sites if site.action > Action.STORE]
        if not atomics or any(not site.flags & ordering for site in atomics):
            return (
                "relaxed atomics and volatile loads order nothing: "
                'signal with `sem="release"` and wait with `sem="acquire"`, at GPU scope'
            )
        return "make both accesses after an acquire and before the matching release"
    if both_store:
        return (
            "give each program its own elements: is a program id, "
            "a stride or a mask missing from the address?"
        )
    return (
        "give each program its own elements, accumulate with `tl.atomic_add`, "
        "or write to a separate tensor"
    )
