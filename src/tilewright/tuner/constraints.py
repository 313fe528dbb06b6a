"""The rules that exclude configs. Each gives a reason that starts with the rule's name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.checks import descriptors, limits
from tilewright.finding import ProgramId
from tilewright.targets import Build, Target
from tilewright.tuner import space
from tilewright.tuner.cost_model import CostModel
from tilewright.tuner.sampling import Column, Sample, Sampler, SpaceWork, StepColumns
from tilewright.tuner.space import Config
from tilewright.tuner.work import Buffer

Constraint = Callable[[Mapping[str, Any]], object]
Exclusions = Iterator[tuple[int, str]]

# Asking the compiler for its instructions takes seconds, and a tile this large is never too small.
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


def of_descriptors(steps: Sequence[StepColumns]) -> Exclusions:
    for columns in (each for each in steps if each.step.uses_descriptor):
        widths, item_bytes = columns.shape[-1], columns.step.item_bytes
        narrow = widths * item_bytes < descriptors.ALIGNMENT_BYTES
        for at in np.flatnonzero(narrow & (columns.runs > 0)):
            block = descriptors.Geometry(item_bytes=item_bytes, block_shape=(round(widths[at]),))
            for violation in descriptors.of_block(block):
                yield int(at), f"descriptor: {violation.message}"


def of_intrinsics(steps: Sequence[StepColumns], target: Target, model: CostModel) -> Exclusions:
    """Leave out a dot that is smaller than every matrix instruction for its element type.

    The compiler pads a short M or N, and in a memory-bound kernel such a tile can be the best. So
    it stays, unless its padded dots alone would take longer than the best predicted config.
    """
    fastest = model.seconds().min()
    for columns in (each for each in steps if each.step.kind == "dot"):
        step, tiles = columns.step, np.stack(columns.shape[-3:], axis=1).round().astype(int)
        too_small = partial(_too_small, tiles, model.matrix_seconds(columns) / fastest)
        ample = [_AMPLE_SIDE, _AMPLE_SIDE, _AMPLE_DEPTH_BYTES // step.item_bytes]
        if not (small := too_small(ample) & (columns.runs > 0)).any():
            continue
        types = _INSTRUCTION_TYPES.get(step.element, (step.element,))
        if not (suited := [each for each in target.intrinsics if each.element_types[0] in types]):
            continue
        least = min(suited, key=lambda each: np.prod(each.mnk))
        line = f" on line {step.frame.line}" if step.frame else ""
        for at in np.flatnonzero(small & np.all([too_small(each.mnk) for each in suited], axis=0)):
            reason = (
                f"matrix instruction: the dot{line} is {_shape(tiles[at])}, but the smallest "
                f"for {step.element} on {target.name} is {_shape(least.mnk)} ({least.name})"
            )
            yield int(at), reason


def of_reach(
    configs: Sequence[Config], work: SpaceWork, sampler: Sampler, fills: bool
) -> Exclusions:
    """Leave out a config that accesses a buffer out of bounds where others do not.

    With `fills`, also one that stops short of the end of an output that others write up to: its
    tiles shrank and the grid did not grow, or the grid shrank and the tiles did not grow.
    """
    samples = sampler.samples
    safe = {b for each in samples for b, reach in each.work.reaches.items() if not reach.overruns}
    filled = {
        buffer: (sample.launch.grid, _tiles(sample, buffer))
        for sample in samples
        for buffer, reach in sample.work.reaches.items()
        if fills and reach.last == buffer.extent - 1 and _tiles(sample, buffer)
    }

    def why_excluded(sample: Sample | None) -> str | None:
        if sample is None:
            return None
        for buffer, reach in sample.work.reaches.items():
            place = f"element {reach.last} of `{buffer.name}`, which has {buffer.extent}"
            if reach.overruns and buffer in safe:
                return f"bounds: an access with no mask reaches {place}"
            if buffer in filled and reach.last < buffer.extent - 1:
                grid, tiles = filled[buffer]
                if (sample.launch.grid == grid) != (_tiles(sample, buffer) == tiles):
                    return f"coverage: it writes only up to {place}"
        return None

    faulty = {
        (name, value)
        for name, sweep in work.sweeps.items()
        for value, sample in sweep.items()
        if why_excluded(sample)
    }
    for at, config in enumerate(configs if faulty or work.is_exact else ()):
        values = {(name, space.text(each)) for name, each in sampler.constants(config).items()}
        if (work.is_exact or values & faulty) and (reason := why_excluded(sampler(config))):
            yield at, reason


def of_build(build: Build, target: Target) -> str | None:
    """Return why a build cannot be launched. An inconclusive failure is no reason."""
    if failure := build.failure:
        rule = "descriptor" if failure.kind == "descriptor" else "compiler"
        return None if failure.inconclusive else f"{rule}: {limits.explained(failure).message}"
    errors = (each for each in limits.of_build(build, target) if each.severity == "error")
    return next((f"resources: {each.message}" for each in errors), None)


def _too_small(tiles: NDArray[np.int64], shares: Column, mnk: Sequence[int]) -> NDArray[np.bool_]:
    """`shares` has the time of each config's unpadded dots, as a fraction of the best time."""
    padding = np.maximum(np.divide(mnk, tiles), 1).prod(axis=1)
    found: NDArray[np.bool_] = (tiles[:, 2] < mnk[2]) | ((padding > 1) & (padding * shares > 1))
    return found


def _tiles(sample: Sample, buffer: Buffer) -> list[tuple[int, ...]]:
    return [step.shape for step in sample.work.of("store").values() if step.buffer == buffer]


def _shape(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))
