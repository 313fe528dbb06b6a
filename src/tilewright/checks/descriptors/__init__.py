"""The rules of tensor descriptors, and the ways of learning what a kernel does with them."""

from tilewright.checks.descriptors.checks import (
    finding_of,
    findings_for_host,
    findings_for_launch,
    findings_for_uses,
    findings_for_values,
    is_used_in,
    layout_of,
    tensors_of,
    values_of,
)
from tilewright.checks.descriptors.foresight import Value
from tilewright.checks.descriptors.front_end import explain
from tilewright.checks.descriptors.rules import ALIGNMENT_BYTES, Violation

__all__ = [
    "ALIGNMENT_BYTES",
    "Value",
    "Violation",
    "explain",
    "finding_of",
    "findings_for_host",
    "findings_for_launch",
    "findings_for_uses",
    "findings_for_values",
    "is_used_in",
    "layout_of",
    "tensors_of",
    "values_of",
]
