"""Which configs are left out, and why. Each rule gives a sentence that starts with its name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.checks import limits
from tilewright.checks.descriptors import rules
from tilewright.finding import ProgramId
from tilewright.targets import Target
from tilewright.targets.builds import Build
from tilewright.tuner import space
from tilewright.tuner.call_site import Buffer
from tilewright.tuner.model import Model
from tilewright.tuner.space import Config
from tilewright.tuner.survey import Column, Probe, Prober, Spread, Survey

Constraint = Callable[[Mapping[str, Any]], object]
Exclusions = Iterator[tuple[int, str]]

# Asking the compiler for its instructions takes seconds, and a tile this large fits some of each.
_AMPLE_SIDE, _AMPLE_DEPTH_BYTES = 16, 32
_INSTRUCTION_TYPES = {"tf32": ("tf32", "xf32")}


def of_user(
    configs: Sequence[Config], arguments: Mapping[str, Any], constraints: Mapping[str, Constraint]
) -> Exclusions:
    for at, config in enumerate(configs if constraints else ()):
        meta = {**arguments, **config.all_kwargs()}
        if name := next((name for name, holds in constraints.items() if not holds(meta)), None):
            yield at, f"constraint: {name}"


def of_limits(
    configs: Sequence[Config], grids: Sequence[ProgramId | str], target: Target
) -> Exclusions:
    """`grids` has a reason in place of each grid that could not be worked out."""
    has_work = any(not isinstance(grid, str) and min(grid) > 0 for grid in grids)
    for at, (config, grid) in enumerate(zip(configs, grids, strict=True)):
        warps, cluster = config.num_warps or 4, config.num_ctas or 1
        if warps < 1 or warps & (warps - 1):
            yield at, f"threads: num_warps must be a power of two, but it is {warps}"
        elif (threads := warps * target.warp_size) > (most := target.max_threads_per_block):
            yield at, f"threads: it needs {threads}, but {target.name} allows {most}"
        elif cluster > (most := target.max_cluster_size):
            yield at, f"cluster: it needs {cluster} blocks, but {target.name} allows {most}"
        elif isinstance(grid, str):
            yield at, grid
        elif has_work and min(grid) <= 0:
            yield at, f"grid: {_shape(grid)} has no programs"
        else:
            for problem in limits.of_grid(grid, target, warps, cluster):
                yield at, f"grid: {problem.message}"


def of_descriptors(spreads: Sequence[Spread]) -> Exclusions:
    for spread in (each for each in spreads if each.step.is_copied):
        narrow = spread.shape[-1] * spread.step.item_bytes < rules.ALIGNMENT_BYTES
        for at in np.flatnonzero(narrow & (spread.runs > 0)):
            layout = rules.Geometry(
                item_bytes=spread.step.item_bytes,
                block_shape=tuple(round(size[at]) for size in spread.shape),
                base_address=None,
                shape=(),
                strides=(),
            )
            for violation in rules.of_block(layout):
                yield int(at), f"descriptor: {violation.message}"


def of_intrinsics(spreads: Sequence[Spread], target: Target, model: Model) -> Exclusions:
    """Leave out a dot that is smaller than every matrix instruction for its element type.

    The compiler pads a short M or N, and where memory sets the pace such a tile can be the best.
    So it stays, unless the padded products alone would outlast the whole of the likeliest config.
    """
    likeliest = model.seconds().min()
    for spread in (each for each in spreads if each.step.kind == "dot"):
        step, tiles = spread.step, np.stack(spread.shape[-3:], axis=1).round().astype(int)
        misfits = partial(_misfits, tiles, model.matrix_seconds(spread) / likeliest)
        ample = [_AMPLE_SIDE, _AMPLE_SIDE, _AMPLE_DEPTH_BYTES // step.item_bytes]
        if not (small := misfits(ample) & (spread.runs > 0)).any():
            continue
        types = _INSTRUCTION_TYPES.get(step.element, (step.element,))
        if not (suited := [each for each in target.intrinsics if each.element_types[0] in types]):
            continue
        least = min(suited, key=lambda each: np.prod(each.mnk))
        line = f" on line {step.frame.line}" if step.frame else ""
        for at in np.flatnonzero(small & np.all([misfits(each.mnk) for each in suited], axis=0)):
            reason = (
                f"matrix instruction: the dot{line} is {_shape(tiles[at])}, but the smallest "
                f"for {step.element} on {target.name} is {_shape(least.mnk)} ({least.name})"
            )
            yield int(at), reason


def of_reach(configs: Sequence[Config], survey: Survey, prober: Prober, fills: bool) -> Exclusions:
    """Leave out a config that runs off a buffer where others do not.

    With `fills`, also one that stops short of the end of an output that others write up to: its
    tiles shrank and the grid did not grow, or the grid shrank and the tiles did not grow.
    """
    probes = prober.probes
    safe = {b for each in probes for b, reach in each.work.reaches.items() if not reach.overruns}
    filled = {
        buffer: (probe.reading.grid, _tiles(probe, buffer))
        for probe in probes
        for buffer, reach in probe.work.reaches.items()
        if fills and reach.last == buffer.extent - 1 and _tiles(probe, buffer)
    }

    def fault(probe: Probe | None) -> str | None:
        if probe is None:
            return None
        for buffer, reach in probe.work.reaches.items():
            place = f"element {reach.last} of `{buffer.name}`, which has {buffer.extent}"
            if reach.overruns and buffer in safe:
                return f"bounds: an access with no mask reaches {place}"
            if buffer in filled and reach.last < buffer.extent - 1:
                grid, tiles = filled[buffer]
                if (probe.reading.grid == grid) != (_tiles(probe, buffer) == tiles):
                    return f"coverage: it writes only up to {place}"
        return None

    suspects = {
        (name, value)
        for name, line in survey.lines.items()
        for value, probe in line.items()
        if fault(probe)
    }
    for at, config in enumerate(configs if suspects or survey.is_exact else ()):
        values = {(name, space.text(each)) for name, each in prober.constants(config).items()}
        if (survey.is_exact or values & suspects) and (reason := fault(prober(config))):
            yield at, reason


def of_build(build: Build, target: Target) -> str | None:
    """Return why a build cannot be launched. One that was lost in transit may yet be."""
    if failure := build.failure:
        rule = "descriptor" if failure.kind == "descriptor" else "compiler"
        return None if failure.inconclusive else f"{rule}: {limits.explained(failure).message}"
    errors = (each for each in limits.of_build(build, target) if each.severity == "error")
    return next((f"resources: {each.message}" for each in errors), None)


def _misfits(tiles: NDArray[np.int64], shares: Column, mnk: Sequence[int]) -> NDArray[np.bool_]:
    """`shares` has the part of the best time that each config's dots need with no padding."""
    padding = np.maximum(np.divide(mnk, tiles), 1).prod(axis=1)
    found: NDArray[np.bool_] = (tiles[:, 2] < mnk[2]) | ((padding > 1) & (padding * shares > 1))
    return found


def _tiles(probe: Probe, buffer: Buffer) -> list[tuple[int, ...]]:
    return [step.shape for step in probe.work.of("store").values() if step.buffer == buffer]


def _shape(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))
