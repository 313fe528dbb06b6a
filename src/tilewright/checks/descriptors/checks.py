"""Applies the rules to what is known of a launch, and makes findings of what they say."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tilewright import ir
from tilewright.checks.descriptors import padding, rules
from tilewright.checks.descriptors.foresight import Use, Value, foresee
from tilewright.checks.descriptors.rules import ALIGNMENT_BYTES, Geometry, Violation
from tilewright.finding import DescriptorUse, Finding, Frame, ProgramId

if TYPE_CHECKING:  # It needs numpy, which a worker may not have.
    from tilewright.launch import Launch, Tensor


def is_used_in(ttir: str) -> bool:
    return "!tt.tensordesc" in ttir


def layout_of(descriptor: Any) -> Geometry:
    """Read a `TensorDescriptor` as it is now: its constructor does not see later changes."""
    dtype = descriptor.base.dtype
    return Geometry(
        item_bytes=getattr(dtype, "itemsize", None) or max(1, dtype.primitive_bitwidth // 8),
        block_shape=tuple(descriptor.block_shape),
        base_address=descriptor.base.data_ptr() % ALIGNMENT_BYTES,
        shape=tuple(descriptor.shape),
        strides=tuple(descriptor.strides),
    )


def values_of(launch: "Launch", address_modulus: int = ALIGNMENT_BYTES) -> list[Value]:
    """Return all of a launch's arguments that decides whether it breaks a rule."""
    return [_value(argument, address_modulus) for argument in launch.arguments]


def tensors_of(launch: "Launch") -> list["Tensor"]:
    bases: list[Any] = [getattr(argument, "base", argument) for argument in launch.arguments]
    return [base for base in bases if hasattr(base, "storage")]


def findings_for_launch(launch: "Launch") -> tuple[Finding, ...]:
    """Check a launch that is about to run, for a target with TMA."""
    kernel, values = launch.kernel, values_of(launch, 2**64)
    return findings_for_values(
        kernel.name, kernel.module, values, launch.grid, launch.frames, tensors_of(launch)
    )


def findings_for_host(
    descriptor: Any, kernel: str, frames: tuple[Frame, ...], *, tma: bool = True
) -> tuple[Finding, ...]:
    """Check a `TensorDescriptor`. A target with no `tma` only needs it to be well formed."""
    layout = layout_of(descriptor)
    broken = _of_host(layout) if tma else rules.of_form(layout)
    return tuple(finding_of(violation, kernel, frames) for violation in broken)


def findings_for_values(
    name: str,
    module: ir.Module,
    values: list[Value],
    grid: ProgramId,
    frames: tuple[Frame, ...],
    tensors: Sequence["Tensor"] = (),
) -> tuple[Finding, ...]:
    """Check what follows from a kernel's IR and its arguments, for a target with TMA."""
    given = (
        finding_of(violation, name, frames)
        for value in values
        if isinstance(value, Geometry)
        for violation in _of_host(value)
    )
    return (*given, *_of_uses(foresee(module, values, grid), name, frames, tensors))


def findings_for_uses(launch: "Launch", seen: Iterable[DescriptorUse]) -> tuple[Finding, ...]:
    """Check what the executor saw, for a target with TMA."""
    uses = []
    for use in seen:
        layout = Geometry(
            item_bytes=use.item_bytes,
            block_shape=use.block_shape,
            base_address=use.base_address,
            shape=use.shape,
            strides=use.strides,
        )
        own = use.frames[: len(use.frames) - len(launch.frames)]
        frames = own if use.frames[len(own) :] == launch.frames else use.frames
        uses.append(Use(use.action, frames, layout, use.inner_offset, use.program))
    return _of_uses(uses, launch.kernel.name, launch.frames, tensors_of(launch))


def _value(argument: Any, modulus: int) -> Value:
    if hasattr(argument, "block_shape"):
        return Geometry(
            item_bytes=argument.base.item_bytes,
            block_shape=argument.block_shape,
            base_address=argument.base.address % modulus,
            shape=argument.shape,
            strides=argument.strides,
        )
    if hasattr(argument, "address"):
        return int(argument.address % modulus)
    return argument if isinstance(argument, int) else None


def _of_host(layout: Geometry) -> list[Violation]:
    return [*rules.of_form(layout)] or [
        *rules.of_block(layout),
        *rules.of_memory(layout),
        *rules.of_shape(layout),
    ]


def _of_uses(
    uses: Iterable[Use], kernel: str, launch: tuple[Frame, ...], tensors: Sequence["Tensor"]
) -> tuple[Finding, ...]:
    """Give each line the findings of its first use with an error, or else its warnings."""
    found: dict[tuple[Frame, ...], list[Finding]] = {}
    for use in uses:
        if any(each.severity == "error" for each in found.get(use.frames, ())):
            continue
        findings = []
        for violation in _of_use(use):
            finding = finding_of(violation, kernel, use.frames + launch, use.program)
            if violation.overruns and padding.is_spare(use.layout, tensors):
                note = "what lies there is the tensor's own, and holds nothing yet"
                finding = replace(finding, severity="warning", notes=(note,))
            findings.append(finding)
        found[use.frames] = findings or found.get(use.frames, [])
    return tuple(finding for findings in found.values() for finding in findings)


def _of_use(use: Use) -> Iterator[Violation]:
    # The GPU itself never reads the stride of a dimension of 1. Only the driver minds it.
    strides = zip(use.layout.strides, use.layout.shape, strict=True)
    layout = replace(use.layout, strides=tuple(None if n in (1, None) else s for s, n in strides))
    if use.action == "make_tensor_descriptor":
        yield from rules.of_memory(layout)
    # A descriptor that is itself at fault is reported where it was made, and only there.
    elif not any((*rules.of_memory(layout), *rules.of_block(layout))):
        yield from rules.of_shape(layout)
        yield from rules.of_access(layout, use.action, use.inner_offset)


def finding_of(
    violation: Violation,
    kernel: str,
    frames: tuple[Frame, ...],
    program: ProgramId | None = None,
) -> Finding:
    return Finding(
        kind="descriptor",
        severity="error",
        message=violation.message,
        kernel=kernel,
        frames=frames,
        help=violation.help,
        program=program,
    )
