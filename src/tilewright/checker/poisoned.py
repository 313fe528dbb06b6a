"""Keeps what went wrong in one launch from being reported again as faults of later ones."""

from collections.abc import Iterable
from dataclasses import replace

from tilewright.finding import Finding, Outcome, Unchecked
from tilewright.launch import Launch, Storage, Tensor, WriteMap

# Any wrong number can cause these. The other kinds need a wrong index or length.
_FROM_ANY_VALUE = frozenset({"nan", "assertion"})


class PoisonedBuffers:
    """The storages that lack the results of a kernel that was not run, with that kernel's name."""

    def __init__(self) -> None:
        self._kernels: dict[WriteMap, str] = {}

    def __bool__(self) -> bool:
        return bool(self._kernels)

    def add(self, storages: Iterable[Storage], kernel: str) -> None:
        for storage in storages:
            storage.written.mark_all_written()
            self._kernels.setdefault(storage.written, kernel)

    def filter(self, launch: Launch, outcome: Outcome) -> Outcome:
        """List as unchecked the findings that a poisoned argument may explain.

        The outputs of a launch with such an argument are poisoned too.
        """
        for tensor in launch.outputs if outcome.findings else ():
            if any(_leaves_unwritten(finding, tensor) for finding in outcome.findings):
                tensor.storage.written.mark_all_written()
        poisoned = {
            tensor: self._kernels[tensor.storage.written]
            for tensor in launch.tensors
            if tensor.storage.written in self._kernels
        }
        if not poisoned:
            return outcome
        findings, unchecked = [], []
        for finding in outcome.findings:
            anything = finding.kind in _FROM_ANY_VALUE
            if causes := [tensor for tensor in poisoned if anything or "int" in tensor.dtype]:
                unchecked.append(_uncertain(finding, causes[0].name, poisoned[causes[0]]))
            else:
                findings.append(finding)
        self.add(launch.may_write, next(iter(poisoned.values())))
        return replace(outcome, findings=tuple(findings), unchecked=tuple(unchecked))


def _leaves_unwritten(finding: Finding, output: Tensor) -> bool:
    """Whether a fault explains why part of an output is not written."""
    if finding.severity != "error":
        return False
    if finding.kind == "out-of-bounds":
        return finding.tensor is None or finding.tensor.name == output.name
    return finding.kind in ("index-overflow", "hang", "assertion")


def _uncertain(finding: Finding, tensor: str, missing: str) -> Unchecked:
    return Unchecked(
        kernel=finding.kernel,
        reason=f"line {finding.line} seems at fault ({finding.kind}), but `{tensor}` lacks the "
        f"results of `{missing}`, which was not run",
        frames=finding.frames,
    )
