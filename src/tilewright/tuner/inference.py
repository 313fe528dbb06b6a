"""Infers a space of configs: finds the constants that are tile sizes, and a range for each."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

import triton

from tilewright.errors import UsageError
from tilewright.targets import Target
from tilewright.tuner import space, work
from tilewright.tuner.sampling import Sample, Sampler
from tilewright.tuner.space import Axes, Config
from tilewright.tuner.work import Step

_FIRST_GUESSES = (32, 64, 16, 128, 1)
# Sizes are scaled up, since in a problem that fits one tile no loop's trip count would change.
_SIZE_SCALE = 2**10
_DOT_SIDES = (16, 256)
_DOT_DEPTH_BYTES = (32, 512)
_ROW_LENGTHS = (32, 16384)
_SQUARE_SIDES = (16, 256)
_ROW_COUNTS = (1, 128)


@dataclass(frozen=True, slots=True)
class InferredSpace:
    """The values to try, and a note on each constant that was examined. Stored by field name."""

    axes: dict[str, list[int]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)


def infer(
    sampler: Sampler, target: Target, given: Axes, only: Container[str] | None = None
) -> InferredSpace:
    """Find the axes, for all open constants or `only` some. If some axes are `given`, only a
    constant with no value at all gets a new one."""
    site, inferred = sampler.site, InferredSpace()
    names = [name for name in site.open_constants if name not in given]
    names = [name for name in names if only is None or name in only]
    defaults = {name: getattr(each, "value", each) for name, each in site.defaults.items()}
    missing = [name for name in names if name not in defaults]
    if given and not missing:
        return inferred
    start = {name: defaults[name] for name in names if not given and _is_size(defaults.get(name))}
    ends = [{name: values[at] for name, values in given.items()} for at in (0, -1)]
    guesses = (end | start | dict.fromkeys(missing, n) for n in _FIRST_GUESSES for end in ends)
    base, origin = sampler.first(space.changed(triton.Config({}), each) for each in guesses)
    for name in (*missing, *start):
        values, inferred.notes[name] = _axis(sampler, base, origin, name)
        if values:
            inferred.axes[name] = values
        elif name in missing:
            raise UsageError(
                f"`{name}` of {site.function.__name__} has no value, and none can be inferred: "
                f"{inferred.notes[name]}. Pass it in the call, or list its values in `space`"
            )
    # A Gluon kernel's layouts may fix its warps, and it has no stages but those that it writes out.
    if not given and not origin.launch.kernel.is_gluon:
        options = _options(origin, target).items()
        inferred.axes.update((name, values) for name, values in options if name not in site.given)
    return inferred


def _is_size(value: object) -> bool:
    return type(value) is int and value > 0 and value & (value - 1) == 0


def _axis(sampler: Sampler, base: Config, origin: Sample, name: str) -> tuple[list[int], str]:
    """Return a constant's values and what it sets, or no values and why it stays as it is."""

    def sample(value: int) -> Sample | None:
        return sampler(space.changed(base, {name: value}))

    value = base.kwargs[name]
    if larger := sample(2 * value):
        small, large = origin, larger
    elif value > 1 and (smaller := sample(value // 2)):
        small, large = smaller, origin
    else:
        return [], "the kernel does not compile with other values"
    grown = list(_grown(small, large))
    if not grown:
        return [], "it is not the size of a tile"
    moves_grid = name in sampler.site.grid_reads(base) or small.launch.grid != large.launch.grid
    if not moves_grid and (reason := _why_work_grows(small, large)):
        return [], reason
    (low, high), note = _range(grown)
    sweep: dict[int, Sample] = {}
    for each in (2**power for power in range(low.bit_length() - 1, high.bit_length())):
        if found := sample(each):
            # Past the size of the problem a tile only grows its padding, which a dot may need.
            if sweep and _runs(found) == _runs(sweep[max(sweep)]) and "dot" not in note:
                break
            sweep[each] = found
    if buffer := _sized_buffer([small, large, *sweep.values()], grown):
        return [], f"it decides the size of `{buffer}`"
    return sorted({*sweep, *([value] if name in sampler.site.defaults else [])}) or [value], note


def _grown(small: Sample, large: Sample) -> Iterator[tuple[Step, int]]:
    """Yield each dot and access whose tile grows, with the axis, counted from the end."""
    for location, step in small.work.of("dot", "load", "store", "atomic").items():
        other = large.work.steps.get(location, step)
        for axis in range(-len(step.shape), 0):
            if other.shape[axis] > step.shape[axis]:
                yield step, axis


def _why_work_grows(small: Sample, large: Sample) -> str | None:
    """With the same grid, a larger tile must come with fewer iterations of some loop."""
    before, after = (work.read(each.launch, _SIZE_SCALE) for each in (small, large))
    for location, step in before.of("load", "store", "atomic").items():
        other = after.steps.get(location, step)
        volumes = [math.prod(each.shape) * each.runs for each in (step, other)]
        if other.shape != step.shape and volumes[1] > 1.5 * volumes[0]:
            what = f"`{step.buffer.name}`" if step.buffer else "memory"
            return (
                f"it decides how much of {what} is touched, since no loop steps by it and the "
                "grid's callable does not read it"
            )
    return None


def _sized_buffer(samples: list[Sample], grown: list[tuple[Step, int]]) -> str | None:
    """Return a buffer that has an entry for each tile, such as partial sums or a tile's scale."""
    tiled = {step.buffer for step, _ in grown}
    # A tile that does not divide the problem makes any buffer look too small.
    samples = [
        each
        for each in samples
        if all(each.launch.grid)
        and not any(reach.overruns for b, reach in each.work.reaches.items() if b in tiled)
    ] or samples[:1]
    for buffer in samples[0].work.reaches:
        reaches = {
            each.work.reaches[buffer].last for each in samples if buffer in each.work.reaches
        }
        if buffer not in tiled and len(reaches) > 1 and max(reaches) >= buffer.extent - 1:
            return buffer.name
    for location, step in samples[0].work.of("store").items():
        others = [each.work.steps.get(location, step) for each in samples]
        if step.buffer and step.buffer not in tiled and len({each.runs for each in others}) > 1:
            return step.buffer.name
    return None


def _range(grown: list[tuple[Step, int]]) -> tuple[tuple[int, int], str]:
    dots = [(step, axis) for step, axis in grown if step.kind == "dot" and axis >= -3]
    if dots:
        sets = (
            f"{'MNK'[axis]} of the dot" + (f" on line {step.frame.line}" if step.frame else "")
            for step, axis in dots
        )
        note = "it sets " + " and ".join(dict.fromkeys(sets))
        depths = [step.item_bytes for step, axis in dots if axis == -1]
        if not depths:
            return _DOT_SIDES, note
        low, high = (size // min(depths) for size in _DOT_DEPTH_BYTES)
        return (max(low, _DOT_SIDES[0]), min(high, _DOT_SIDES[1])), note
    buffers = dict.fromkeys(f"`{step.buffer.name}`" for step, _ in grown if step.buffer)
    note = f"it sizes the tiles of {', '.join(buffers) or 'the kernel'}"
    axes = {axis for step, axis in grown if len(step.shape) > 1}
    if axes - {-1}:
        return (_SQUARE_SIDES if -1 in axes else _ROW_COUNTS), note
    return _ROW_LENGTHS, note


def _runs(sample: Sample) -> list[float]:
    return [step.runs for step in sample.work.steps.values()]


def _options(origin: Sample, target: Target) -> dict[str, list[int]]:
    dots = origin.work.of("dot").values()
    most = target.max_threads_per_block // target.warp_size
    warps = [2, 4, 8] if dots else [each for each in (1, 2, 4, 8, 16, 32) if each <= most]
    # Triton pipelines only the loops that feed a dot, unless `tl.range` asks for more.
    if not any(step.depth for step in dots):
        return {"num_warps": warps}
    deepest = 5 if target.backend == "cuda" else 3
    return {"num_warps": warps, "num_stages": list(range(1, deepest + 1))}
