"""What the referee has found out about a submission so far."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tilewright.judge.verdict import RealSize, Reason


@dataclass(slots=True)
class Tally:
    """The fields are those of a `Verdict`. `case_name` names the test that is running."""

    progress: Callable[[str], None]
    reasons: list[Reason] = field(default_factory=list)
    notes: list[Reason] = field(default_factory=list)
    passed: int = 0
    tests: int = 0
    shrunk: dict[str, list[int]] = field(default_factory=dict)
    real_size: RealSize | None = None
    case_name: str | None = None

    def begin(self, case_name: str) -> None:
        self.progress(case_name)
        self.case_name = case_name

    def count(self, *, passed: bool) -> None:
        self.tests += 1
        self.passed += passed

    def unchecked(self, message: str) -> None:
        self.reasons.append(Reason(rule="checkable", message=message))

    def note(self, message: str, rule: str = "checkable") -> None:
        self.notes.append(Reason(rule=rule, message=message))
