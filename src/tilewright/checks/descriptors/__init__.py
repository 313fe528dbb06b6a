"""The rules of tensor descriptors, applied to a launch before it runs and to what a run did."""

from tilewright.checks.descriptors.findings import (
    finding_of,
    findings_for_host,
    findings_for_launch,
    findings_for_uses,
    findings_for_values,
    geometry_of,
    is_used_in,
    tensors_of,
    values_of,
)
from tilewright.checks.descriptors.refusals import explain
from tilewright.checks.descriptors.rules import ALIGNMENT_BYTES
from tilewright.checks.descriptors.uses import Argument

Value = Argument
layout_of = geometry_of

__all__ = [
    "ALIGNMENT_BYTES",
    "Argument",
    "explain",
    "finding_of",
    "findings_for_host",
    "findings_for_launch",
    "findings_for_uses",
    "findings_for_values",
    "geometry_of",
    "is_used_in",
    "tensors_of",
    "values_of",
]
