"""Looks for the config that is nearest to a kernel's own, among those that fit a target."""

from collections.abc import Iterator, Sequence

from tilewright.host import runtime
from tilewright.launch import Kernel
from tilewright.report import listed
from tilewright.targets import Build, Target, lowering, resources
from tilewright.targets.builder import Builder

_MOST_STEPS = 6
_SMALLEST_TILE = 16

_Settings = dict[str, int]


def nearest_fit(kernel: Kernel, build: Build, target: Target, builder: Builder) -> str | None:
    """Name its settings. Each step takes a stage off, or halves a tile or the warps. If none of
    those fits, the search goes on from the one that comes closest."""
    if kernel.source is None or kernel.is_gluon:
        return None
    own = {name: kernel.options[name] for name in ("num_stages", "num_warps", "num_ctas")}
    tiles = {each.name: each.size for each in runtime.tile_constants(kernel)}
    settings = own | tiles
    for _ in range(_MOST_STEPS):
        tried = []
        for step in _steps(settings, list(tiles), resources.shortages(build, target)):
            constants, options = ({name: step[name] for name in names} for names in (tiles, own))
            if twin := runtime.with_constants(kernel, constants, options):
                source, _, chosen = twin.source
                serialized = lowering.prepare_declared(source, chosen, [target])
                tried.append((step, builder.build(serialized, target, "memory")))
        builds = [(step, each.result()) for step, each in tried if not each.result().failure]
        if not builds:
            return None
        settings, build = min(builds, key=lambda each: _excess(each[1], target))
        if resources.fits(build, target):
            changes = settings.items() - (own | tiles).items()
            return listed([f"`{name}={value}`" for name, value in sorted(changes)])
    return None


def _steps(
    settings: _Settings, tiles: Sequence[str], shortages: Sequence[resources.Shortage]
) -> Iterator[_Settings]:
    """The changes that cost least speed come first."""
    for option in dict.fromkeys(each.option for each in shortages):
        if option != "num_stages":
            yield settings | {option: max(settings[option] // 2, 1)}
            continue
        if settings[option] > 2:
            yield settings | {option: settings[option] - 1}
        for name in sorted(tiles, key=lambda name: -settings[name]):
            if settings[name] > _SMALLEST_TILE:
                yield settings | {name: settings[name] // 2}
        if settings[option] == 2:
            yield settings | {option: 1}


def _excess(build: Build, target: Target) -> float:
    return sum(each.need / max(each.limit, 1) for each in resources.shortages(build, target))
