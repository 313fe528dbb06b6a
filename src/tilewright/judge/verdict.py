"""What the judge concluded, as plain data."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from tilewright.judge.rules import RULES

JSON_VERSION = 1
_EXIT_STATUS = {"accepted": 0, "rejected": 1, "unchecked": 3}


@dataclass(frozen=True, slots=True, kw_only=True)
class Reason:
    """A broken rule, with its test `case`, its finding's `kind` and the candidate's `line`."""

    rule: str
    message: str
    help: str | None = None
    case: str | None = None
    kind: str | None = None
    line: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Speed:
    """The median times of a call. `limit_seconds` is the least that the roofline allows."""

    device: str
    seconds: float
    reference_seconds: float
    speedup: float
    limit_seconds: float
    limited_by: Literal["memory", "compute"]

    @property
    def highest_speedup(self) -> float:
        return self.reference_seconds / self.limit_seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """The judge's verdict: the `reasons` against a candidate, and `notes` that do not count.

    `proof` is the prover's verdict, which rests on `assumptions`. `shrunk` maps each size that was
    reduced to its real value and the value used.
    """

    problem: str
    candidate: str
    verdict: Literal["accepted", "rejected", "unchecked"]
    reasons: list[Reason] = field(default_factory=list)
    notes: list[Reason] = field(default_factory=list)
    tests_passed: int = 0
    tests: int = 0
    tf32: bool = False
    proof: str | None = None
    assumptions: list[str] = field(default_factory=list)
    shrunk: dict[str, list[int]] = field(default_factory=dict)
    speed: Speed | None = None
    speed_not_measured: str | None = None

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.verdict]

    def to_json(self) -> dict[str, Any]:
        return {"version": JSON_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Verdict":
        fields = {name: value for name, value in data.items() if name != "version"}
        for name in ("reasons", "notes"):
            fields[name] = [Reason(**each) for each in data[name]]
        fields["speed"] = data["speed"] and Speed(**data["speed"])
        return cls(**fields)

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.candidate} for {self.problem}"]
        for label, reasons in (("reason", self.reasons), ("note", self.notes)):
            for reason in reasons:
                place = f"line {reason.line}: " if reason.line else ""
                lines.append(f"  {label}[{reason.rule}]: {place}{reason.message}")
                lines += [f"    with {reason.case}"] if reason.case else []
                lines += [f"    help: {reason.help}"] if reason.help and label == "reason" else []
        tf32 = ", with tf32 in `tl.dot`" if self.tf32 else ""
        lines.append(f"  accuracy: {self.tests_passed} of {self.tests} tests passed{tf32}")
        if self.proof:
            given = f", given that {'; '.join(self.assumptions)}" if self.assumptions else ""
            lines.append(f"  prover: {self.proof}{given}")
        if self.shrunk:
            sizes = (f"{name} {full} -> {used}" for name, (full, used) in self.shrunk.items())
            lines.append(f"  shrunk for the CPU: {', '.join(sizes)}")
        if speed := self.speed:
            lines.append(
                f"  speed: {speed.speedup:.2f}x the reference ({speed.seconds * 1e6:.1f} us against"
                f" {speed.reference_seconds * 1e6:.1f} us), at"
                f" {speed.limit_seconds / speed.seconds:.0%} of the {speed.limited_by} limit"
                f" of the {speed.device}"
            )
        else:
            lines.append(f"  speed was not measured: {self.speed_not_measured}")
        return "\n".join(lines)


def in_order(reasons: list[Reason]) -> list[Reason]:
    """Keep the first reason of each rule and line, in the gates' order, and give each its help."""
    first: dict[object, Reason] = {}
    for reason in reasons:
        key = (reason.rule, reason.kind, reason.line, reason.rule == "checkable" and reason.message)
        first.setdefault(key, replace(reason, help=reason.help or RULES[reason.rule]))
    return sorted(first.values(), key=lambda reason: list(RULES).index(reason.rule))
