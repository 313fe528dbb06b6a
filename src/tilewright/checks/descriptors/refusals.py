"""Names the rule for which Triton's front end refused a descriptor operation."""

import contextlib

from tilewright.checks.descriptors import rules
from tilewright.targets import Refusal, refusal_in


def explain(error: BaseException) -> rules.Violation | None:
    """Return the descriptor rule behind a `CompilationError`, or None if it has another cause."""
    refusal = refusal_in(error)
    return broken_rule(refusal) if refusal else None


def broken_rule(refusal: Refusal) -> rules.Violation:
    if refusal.last_stride is None:
        return rules.Violation(
            "a descriptor's last stride must be the constant 1, but it is a run-time value",
            rules.CONTIGUOUS_LAST,
        )
    if refusal.item_bytes:
        geometry = rules.Geometry(
            item_bytes=refusal.item_bytes,
            block_shape=refusal.block_shape,
            shape=refusal.shape,
            strides=refusal.strides,
        )
        checks = (rules.of_form, rules.of_block, rules.of_memory)
        with contextlib.suppress(TypeError, StopIteration):  # a block size may be no constant
            return next(violation for check in checks for violation in check(geometry))
    where = f" on a descriptor of {refusal.dtype}" if refusal.dtype else ""
    return rules.Violation(f"Triton refuses `{refusal.operation}`{where}: {refusal.message}")
