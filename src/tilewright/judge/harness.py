"""What KernelBench's own harness would say. It makes one `allclose` on the problem's own inputs."""

from collections.abc import Iterable

import torch

from tilewright.judge.verdict import TOLERANCES, Harness, Reason

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_RAISING = ("defines-entry", "compiles", "runs", "within-limits")


def precision_of(outputs: Iterable[torch.Tensor]) -> str:
    """The precision that a problem's results have."""
    dtypes = {each.dtype for each in outputs}
    return next((name for name in reversed(DTYPES) if DTYPES[name] in dtypes), "fp32")


def outcome(reasons: Iterable[Reason], is_close: bool | None) -> bool | None:
    """Whether a call that broke some rules passes. A kernel's fault may or may not show."""
    rules = {each.rule for each in reasons}
    if rules.intersection(_RAISING):
        return False
    return None if is_close and "no-findings" in rules else is_close


def compared(precision: str, passes: bool | None, verdict: str) -> Harness:
    is_known = passes is not None and verdict != "unchecked"
    agrees = passes == (verdict == "accepted") if is_known else None
    return Harness(
        precision=precision, tolerance=TOLERANCES[precision], passes=passes, agrees=agrees
    )
