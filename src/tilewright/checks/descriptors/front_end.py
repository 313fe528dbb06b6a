"""Recognises the rules that Triton's front end enforces, in the errors that it raises."""

import contextlib
import traceback
from typing import Any

from tilewright.checks.descriptors import rules
from tilewright.checks.descriptors.rules import Geometry, Violation


def explain(error: BaseException) -> Violation | None:
    """Return the descriptor rule behind a `CompilationError`, or None if it has another cause."""
    while error.__cause__ is not None:
        error = error.__cause__
    for frame, _ in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if "descriptor" in code.co_name and code.co_filename.endswith("semantic.py"):
            if code.co_name == "make_tensor_descriptor":
                with contextlib.suppress(LookupError, AttributeError, TypeError, StopIteration):
                    return _first_violation(frame.f_locals)
            held = getattr(frame.f_locals.get("desc"), "dtype", None)
            what = f"`{code.co_name.removeprefix('descriptor_')}`"
            where = f" on a descriptor of {held}" if held else ""
            return Violation(f"Triton refuses {what}{where}: {error}")
    return None


def _first_violation(variables: dict[str, Any]) -> Violation:
    layout = Geometry(
        item_bytes=max(1, variables["base"].dtype.element_ty.primitive_bitwidth // 8),
        block_shape=tuple(getattr(size, "value", size) for size in variables["block_shape"]),
        base_address=None,
        shape=tuple(map(_constant, variables["shape"])),
        strides=tuple(map(_constant, variables["strides"])),
    )
    if _constant(variables.get("last_stride", 1)) is None:
        return Violation(
            "a descriptor's last stride must be the constant 1, but it is a run-time value",
            rules.CONTIGUOUS_LAST,
        )
    checks = (rules.of_form, rules.of_block, rules.of_memory)
    return next(violation for check in checks for violation in check(layout))


def _constant(value: Any) -> int | None:
    value = getattr(value, "value", value)
    return value if isinstance(value, int) else None
