"""Keeps what went wrong in one launch from being reported again as faults of later ones."""

from dataclasses import replace

from tilewright import host, ir
from tilewright.finding import Finding, Outcome, Unchecked
from tilewright.launch import Descriptor, Launch, Tensor, WriteMap

# These follow from any wrong number. Other kinds need a wrong index or length.
_FROM_ANY_VALUE = frozenset({"nan", "assertion"})


class PoisonedBuffers:
    """Remembers which storages lack the results of a kernel that was not run."""

    def __init__(self) -> None:
        self._missing: dict[WriteMap, str] = {}

    def __bool__(self) -> bool:
        return bool(self._missing)

    def not_run(self, launch: Launch) -> None:
        self._spoil(launch, launch.kernel.name)

    def judge(self, launch: Launch, outcome: Outcome) -> Outcome:
        """Turn the findings that missing results may explain into things that are unchecked."""
        for tensor in _outputs(launch) if outcome.findings else ():
            if any(_cuts_short(finding, tensor) for finding in outcome.findings):
                tensor.storage.written.flags = None
        spoiled = [tensor for tensor in _tensors(launch) if tensor.storage.written in self._missing]
        if not spoiled:
            return outcome
        findings, unchecked = [], list(outcome.unchecked)
        for finding in outcome.findings:
            anything = finding.kind in _FROM_ANY_VALUE
            if causes := [tensor for tensor in spoiled if anything or "int" in tensor.dtype]:
                missing = self._missing[causes[0].storage.written]
                unchecked.append(_doubted(finding, causes[0].name, missing))
            else:
                findings.append(finding)
        self._spoil(launch, self._missing[spoiled[0].storage.written])
        return replace(outcome, findings=tuple(findings), unchecked=tuple(unchecked))

    def _spoil(self, launch: Launch, kernel: str) -> None:
        for tensor in _outputs(launch):
            tensor.storage.written.flags = None
            self._missing.setdefault(tensor.storage.written, kernel)


def _cuts_short(finding: Finding, output: Tensor) -> bool:
    """Whether a fault explains why part of an output is not written."""
    if finding.severity != "error":
        return False
    if finding.kind == "out-of-bounds":
        return finding.tensor is None or finding.tensor.name == output.name
    return finding.kind in ("index-overflow", "hang", "assertion")


def _tensors(launch: Launch) -> list[Tensor]:
    bases = (each.base if isinstance(each, Descriptor) else each for each in launch.arguments)
    return [each for each in bases if isinstance(each, Tensor)]


def _outputs(launch: Launch) -> list[Tensor]:
    try:
        return host.outputs(launch)
    except ir.ParseError:
        return _tensors(launch)


def _doubted(finding: Finding, tensor: str, missing: str) -> Unchecked:
    return Unchecked(
        kernel=finding.kernel,
        reason=f"line {finding.line} seems at fault ({finding.kind}), but `{tensor}` lacks the "
        f"results of `{missing}`, which was not run",
        frames=finding.frames,
    )
