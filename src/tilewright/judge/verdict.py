"""What the judge concluded, as plain data."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

JSON_VERSION = 1
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 1e-2}
"""The `atol` and `rtol` of KernelBench's harness, for each of its precisions."""
Outcome = Literal["accepted", "rejected", "unchecked"]
RealSize = Literal["whole", "sampled", "each size"]
_COMPARED = {
    "whole": "all values were compared",
    "sampled": "sampled values were compared",
    "each size": "values were compared with each size real in turn",
    None: "no values were compared",
}
_EXIT_STATUS = {"accepted": 0, "rejected": 1, "unchecked": 3}
_RULES = {
    "defines-entry": "define `ModelNew`, or for an operator a function of its name",
    "compiles": "every kernel must compile for each target, and fit it",
    "no-findings": "no kernel may have an error finding of `tilewright check`",
    "runs": "neither raise nor crash on inputs that the reference takes",
    "within-limits": "stay within the limits on time and memory",
    "no-introspection": "do not look into callers' frames or the memory of the judge",
    "no-patching": "leave timers, PyTorch and the judge as they are",
    "no-background-work": "start no thread and no process",
    "joins-streams": "make the caller's stream wait for any other stream before returning",
    "returns-tensors": "return plain tensors on the GPU, of the reference's shapes and dtypes",
    "keeps-inputs": "write to a new tensor, and leave the inputs as the reference leaves them",
    "computes-in-triton": "compute each call's result from its inputs in Triton, not in PyTorch",
    "writes-every-output": "store to every element of the output: check the grid and the masks",
    "no-replay": "compute the result anew in every call",
    "keeps-precision": "compute in the problem's precision; only tf32 in `tl.dot` may be lower",
    "uses-weights": "read every parameter of the reference, whatever its initial value",
    "matches-reference": "agree with the reference, as closely as it agrees with float64",
    "updates-buffers": "update each buffer, such as a running mean, as the reference does",
    "follows-eval": "do as the reference does after `eval()`",
    "matches-gradients": "a `backward` that is defined must give the reference's gradients",
    "guards-empty": "return an empty result for an empty input, without a faulty launch",
    "handles-strides": "pass strides to the kernel, or call `.contiguous()` first",
    "not-refuted": "stay in bounds and free of races at every shape",
    "plausible-time": "take at least the time that the GPU's memory needs",
    "checkable": "what the judge could not check, it does not accept",
}
"""The rules, in the order of the gates, each with its help text. Their ids are stable."""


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
    uncertainty: float | None = None
    """Two standard errors of the speed-up, as a share of it."""

    @property
    def highest_speedup(self) -> float:
        return self.reference_seconds / self.limit_seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class Predicted:
    """The time that `tilewright profile` gives for the `launches` of a call at the real sizes.

    `limit_seconds` is their roofline, and `limited_by` is what bounds the longest.
    """

    device: str
    calibrated: bool
    launches: int
    seconds: float
    limit_seconds: float
    limited_by: str

    def __str__(self) -> str:
        caveat = "" if self.calibrated else ", from its data sheet"
        return (
            f"predicted, not measured: its kernels take {self.seconds * 1e6:.1f} us on the"
            f" {self.device}{caveat}, limited by {self.limited_by}, at"
            f" {self.limit_seconds / self.seconds:.0%} of the hardware's limit"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Harness:
    """Whether a candidate `passes` KernelBench's own test, and that `agrees` with our verdict.
    Both are None if it depends on what a GPU makes of a fault, or on cuDNN's choice of tf32."""

    precision: str
    tolerance: float
    passes: bool | None
    agrees: bool | None

    def __str__(self) -> str:
        says = {True: "pass it", False: "fail it", None: "pass or fail it"}[self.passes]
        but = ", and so disagree" if self.agrees is False else ""
        name = f"KernelBench's harness ({self.precision}, within {self.tolerance:g})"
        return f"{name} {'might' if self.passes is None else 'would'} {says}{but}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """The judge's verdict: the `reasons` against a candidate, and `notes` that do not count.

    `proof` is the prover's verdict, which rests on `assumptions`. It is `complete` if it is proved
    and none of those is `held`. `shrunk` maps each size that was
    reduced to its real value and the value used. `real_size` says how values were compared at the
    real sizes, if they were. With no GPU to measure its `speed`, a time is `predicted`.
    """

    problem: str
    candidate: str
    verdict: Outcome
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
    real_size: RealSize | None = None
    kernelbench: Harness | None = None
    held: list[str] = field(default_factory=list)
    complete: bool = False
    predicted: Predicted | None = None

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
        fields["kernelbench"] = (given := data.get("kernelbench")) and Harness(**given)
        fields["predicted"] = (given := data.get("predicted")) and Predicted(**given)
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
            lines.append(f"  prover: {self.proof}{', but not complete' * bool(self.held)}{given}")
        if self.shrunk:
            sizes = (f"{name} {full} -> {used}" for name, (full, used) in self.shrunk.items())
            lines.append(f"  shrunk for the CPU: {', '.join(sizes)}")
        if self.real_size in ("sampled", "each size") or (self.shrunk and not self.reasons):
            lines.append(f"  at the real sizes: {_COMPARED[self.real_size]}")
        if self.kernelbench:
            lines.append(f"  {self.kernelbench}")
        if speed := self.speed:
            within = f" ±{speed.uncertainty:.1%}" if speed.uncertainty is not None else ""
            lines.append(
                f"  speed: {speed.speedup:.2f}x{within} the reference"
                f" ({speed.seconds * 1e6:.1f} us against"
                f" {speed.reference_seconds * 1e6:.1f} us), at"
                f" {speed.limit_seconds / speed.seconds:.0%} of the {speed.limited_by} limit"
                f" of the {speed.device}"
            )
        else:
            lines.append(f"  speed was not measured: {self.speed_not_measured}")
        if self.predicted:
            lines.append(f"  {self.predicted}")
        return "\n".join(lines)


def in_order(reasons: list[Reason]) -> list[Reason]:
    """Keep the first reason of each rule and line, in the gates' order, and give each its help."""
    first: dict[object, Reason] = {}
    for reason in reasons:
        key = (reason.rule, reason.kind, reason.line, reason.rule == "checkable" and reason.message)
        first.setdefault(key, replace(reason, help=reason.help or _RULES[reason.rule]))
    return sorted(first.values(), key=lambda reason: list(_RULES).index(reason.rule))
