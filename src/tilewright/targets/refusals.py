"""Reads, from an error of Triton's front end, which descriptor operation it refused."""

import contextlib
import traceback
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Refusal:
    """A descriptor operation that the front end refused with `message`.

    Only `make_tensor_descriptor` has the fields from `item_bytes` on, where None is a run-time
    value.
    """

    operation: str
    message: str
    dtype: str | None
    item_bytes: int = 0
    block_shape: tuple[Any, ...] = ()
    shape: tuple[int | None, ...] = ()
    strides: tuple[int | None, ...] = ()
    last_stride: int | None = 1


def refusal_in(error: BaseException) -> Refusal | None:
    """Return the operation behind a `CompilationError`, or None if it has another cause."""
    while error.__cause__ is not None:
        error = error.__cause__
    for frame, _ in traceback.walk_tb(error.__traceback__):
        code, variables = frame.f_code, frame.f_locals
        if "descriptor" in code.co_name and code.co_filename.endswith("semantic.py"):
            dtype = getattr(variables.get("desc"), "dtype", None)
            refusal = Refusal(
                operation=code.co_name.removeprefix("descriptor_"),
                message=str(error),
                dtype=str(dtype) if dtype else None,
            )
            if code.co_name == "make_tensor_descriptor":
                with contextlib.suppress(LookupError, AttributeError, TypeError):
                    return _with_arguments(refusal, variables)
            return refusal
    return None


def _with_arguments(refusal: Refusal, variables: dict[str, Any]) -> Refusal:
    return replace(
        refusal,
        item_bytes=max(1, variables["base"].dtype.element_ty.primitive_bitwidth // 8),
        block_shape=tuple(map(_constant, variables["block_shape"])),
        shape=tuple(map(_constant, variables["shape"])),
        strides=tuple(map(_constant, variables["strides"])),
        last_stride=_constant(variables.get("last_stride", 1)),
    )


def _constant(value: Any) -> int | None:
    value = getattr(value, "value", value)
    return int(value) if isinstance(value, int) else None
