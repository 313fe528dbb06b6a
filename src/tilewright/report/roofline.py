"""Lays out a roofline: each launch's flops a second, against its flops for each byte."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.report.words import amount
from tilewright.timing import LaunchTiming

WIDTH, HEIGHT = 720, 300
Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Roofline:
    """All places are in the picture's units. A roof is a line of points with its label.

    `marks` has each launch that computes something, with its place.
    """

    roofs: list[tuple[list[Point], str]]
    marks: list[tuple[LaunchTiming, Point]]
    across: list[tuple[float, str]]
    down: list[tuple[float, str]]

    @classmethod
    def of(cls, timings: Sequence[LaunchTiming]) -> "Roofline | None":
        """The launches are for one target."""
        shown = [each for each in timings if each.flops and each.least_bytes]
        if not shown:
            return None
        bandwidth = shown[0].peak_bytes
        peaks = sorted({float(f"{each.peak_flops:.2g}") for each in shown})
        points = [(it.flops / it.least_bytes, it.flops / it.microseconds * 1e6) for it in shown]
        intensities = _decades([*(x for x, _ in points), *(peak / bandwidth for peak in peaks)])
        rates = _decades([*(y for _, y in points), *peaks, 10.0 ** intensities[0] * bandwidth])

        def place(intensity: float, rate: float) -> Point:
            return WIDTH * _share(intensity, intensities), HEIGHT * (1 - _share(rate, rates))

        def roof(peak: float) -> list[Point]:
            corners = 10.0 ** intensities[0], peak / bandwidth, 10.0 ** intensities[-1]
            return [place(each, min(each * bandwidth, peak)) for each in corners]

        return cls(
            roofs=[(roof(peak), amount(peak, "FLOP/s")) for peak in peaks],
            marks=[(each, place(*point)) for each, point in zip(shown, points, strict=True)],
            across=[(place(10.0**power, 1)[0], f"{10.0**power:g}") for power in intensities],
            down=[(place(1, 10.0**power)[1], amount(10.0**power)) for power in rates],
        )


def _decades(values: Sequence[float]) -> range:
    return range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)


def _share(value: float, decades: range) -> float:
    return round((math.log10(value) - decades[0]) / (decades[-1] - decades[0]), 4)
