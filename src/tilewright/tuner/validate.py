"""`@tilewright.validate`: the descriptor rules at launch, in a form that autotuning can skip."""

import ast
from dataclasses import replace
from typing import Any

from tilewright.checks import descriptors
from tilewright.compat import arguments, jit
from tilewright.compat.autotuning import SkippedConfig
from tilewright.finding import Finding, user_frames
from tilewright.host import failures, runtime
from tilewright.launch import Kernel
from tilewright.support import frames

frames.mark_as_wrapper(__name__)

_FIRST_WITH_TMA = 90


class IllegalDescriptor(SkippedConfig):
    """A launch would break a rule of tensor descriptors. `triton.autotune` skips such a config."""


def validate(kernel: Any) -> Any:
    """Check a kernel's tensor descriptors before each launch, and before it is compiled.

    Put it between `triton.autotune` and `triton.jit`. A launch that breaks a rule raises a
    `CompileTimeAssertionFailure`, so the autotuner goes on to its next config.
    """
    if isinstance(kernel, jit.Heuristics):
        kernel.fn = validate(kernel.fn)
        return kernel
    if not isinstance(kernel, jit.KernelInterface) or hasattr(kernel, "configs"):
        raise TypeError(
            "tilewright.validate goes below triton.autotune and above triton.jit, "
            f"but it was given a {type(kernel).__name__}"
        )
    return _Validated(kernel)


class _Validated(jit.KernelInterface):  # type: ignore[misc]
    def __init__(self, kernel: Any) -> None:
        self.fn = kernel
        self._last_legal: dict[Kernel, object] = {}

    def __getattr__(self, name: str) -> Any:
        if name == "fn":
            raise AttributeError(name)
        return getattr(self.fn, name)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if found := self._findings(args, kwargs, None if warmup else grid):
            raise _error(found)
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs)

    def _findings(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> list[Finding]:
        # Under TRITON_INTERPRET there is no GPU, and no IR to read.
        gpu = jit.current_gpu() if isinstance(self.fn, jit.JITFunction) else None
        tma = gpu is None or (gpu.backend == "cuda" and gpu.arch >= _FIRST_WITH_TMA)
        name = self.fn.fn.__name__
        # These come first, since an ill-formed descriptor stops Triton from binding the arguments.
        found = [
            replace(finding, frames=frames.user_stack())
            for value in arguments.leaves(arguments.by_name(self.fn, args, kwargs)).values()
            if arguments.is_descriptor(value)
            for finding in descriptors.findings_for_host(value, name, (), tma=tma)
        ]
        if found or gpu is None:
            return found
        try:
            kernel = runtime.specialize(self.fn, args, kwargs, gpu)[0].checked
        except Exception as error:  # Any other fault is for the launch itself to raise.
            refusal = failures.finding_of(error)
            return [refusal] if refusal and refusal.kind == "descriptor" else []
        if not (tma and grid is not None and descriptors.is_used_in(kernel.ttir)):
            return []
        launch = runtime.describe(self.fn, args, kwargs, grid)
        if self._last_legal.get(kernel) != (values := (descriptors.values_of(launch), launch.grid)):
            found += descriptors.findings_for_launch(launch)
            self._last_legal[kernel] = None if found else values
        return found


def _error(findings: list[Finding]) -> IllegalDescriptor:
    lines = []
    for finding in findings:
        place = "".join(f"{at.file}:{at.line}: " for at in user_frames(finding.frames)[:1])
        lines.append(f"{place}in `{finding.kernel}`, {finding.message}")
    error = IllegalDescriptor(None, ast.Pass(), "\n".join(lines))
    failures.attach(error, findings[0])
    return error
