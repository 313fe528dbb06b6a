"""The rules of tensor descriptors, applied to a launch before it runs and to what a run did."""

from tilewright.checks.descriptors.findings import (
    finding_of,
    findings_for_host,
    findings_for_launch,
    findings_for_uses,
    is_used_in,
    values_of,
)
from tilewright.checks.descriptors.refusals import explain
from tilewright.checks.descriptors.rules import ALIGNMENT_BYTES, Geometry, of_block

__all__ = [
    "ALIGNMENT_BYTES",
    "Geometry",
    "explain",
    "finding_of",
    "findings_for_host",
    "findings_for_launch",
    "findings_for_uses",
    "is_used_in",
    "of_block",
    "values_of",
]
