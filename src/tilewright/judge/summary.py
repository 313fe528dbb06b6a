"""Summarizes the versions of a problem."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from tilewright.errors import UsageError
from tilewright.judge.store import Version

TargetStatus = Literal["met", "not met", "beyond the hardware's limit", "not measured"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """A problem's `best` version: the fastest accepted one, or the last one if none was timed.

    The tests are those of the best version, or else of the last. `highest_speedup` is the most
    that the GPU's roofline allows.
    """

    versions: int
    best: str | None
    tests_passed: int
    tests: int
    speedup: float | None
    highest_speedup: float | None
    target_speedup: float | None
    target: TargetStatus | None

    @classmethod
    def of(cls, versions: Sequence[Version], target_speedup: float | None = None) -> "Summary":
        best = best_of(versions)
        shown = [each.verdict for each in ([best] if best else versions[-1:])]
        speed = best.verdict.speed if best else None
        target: TargetStatus | None = "not measured" if target_speedup else None
        if target_speedup and speed:
            reachable = target_speedup <= speed.highest_speedup
            missed: TargetStatus = "not met" if reachable else "beyond the hardware's limit"
            target = "met" if speed.speedup >= target_speedup else missed
        return cls(
            versions=len(versions),
            best=best.name if best else None,
            tests_passed=sum(verdict.tests_passed for verdict in shown),
            tests=sum(verdict.tests for verdict in shown),
            speedup=speed.speedup if speed else None,
            highest_speedup=speed.highest_speedup if speed else None,
            target_speedup=target_speedup,
            target=target,
        )

    def to_json(self) -> dict[str, object]:
        return asdict(self)

    def __str__(self) -> str:
        parts = [
            f"best of {self.versions}: {self.best or 'none is accepted'}",
            f"{self.tests_passed} of {self.tests} accuracy tests passed",
        ]
        if self.speedup:
            parts.append(f"{self.speedup:.2f}x (the hardware allows {self.highest_speedup:.2f}x)")
        if self.target:
            parts.append(f"the target of {self.target_speedup:g}x is {self.target}")
        return "; ".join(parts)


def best_of(versions: Sequence[Version]) -> Version | None:
    def rank(version: Version) -> tuple[float, int]:
        return version.verdict.speed.speedup if version.verdict.speed else 0.0, version.number

    return max((it for it in versions if it.verdict.verdict == "accepted"), key=rank, default=None)


def check_target(speedup: float | None) -> None:
    if speedup is not None and not 0 < speedup < float("inf"):
        raise UsageError(f"the target speed-up must be above zero, not {speedup}")
