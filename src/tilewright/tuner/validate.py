"""`@tilewright.validate`: the descriptor rules at launch, in a form that autotuning can skip."""

import ast
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from triton.compiler import ASTSource, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Heuristics, KernelInterface, driver
from triton.runtime.jit import JITFunction, create_function_from_signature

from tilewright import ir
from tilewright.checks import descriptors
from tilewright.finding import Finding, user_frames
from tilewright.host import failures
from tilewright.host.runtime import frontend
from tilewright.support.frames import user_stack

_FIRST_WITH_TMA = 90


class IllegalDescriptor(CompileTimeAssertionFailure):  # type: ignore[misc]
    """A launch would break a rule of tensor descriptors. `triton.autotune` skips such a config."""

    def _format_message(self) -> str:
        return str(self.error_message)


def validate(kernel: Any) -> Any:
    """Check a kernel's tensor descriptors before each launch, and before it is compiled.

    Put it between `triton.autotune` and `triton.jit`. A launch that breaks a rule raises a
    `CompileTimeAssertionFailure`, so the autotuner goes on to its next config.
    """
    if isinstance(kernel, Heuristics):
        kernel.fn = validate(kernel.fn)
        return kernel
    if not isinstance(kernel, KernelInterface) or hasattr(kernel, "configs"):
        raise TypeError(
            "tilewright.validate goes below triton.autotune and above triton.jit, "
            f"but it was given a {type(kernel).__name__}"
        )
    return _Validated(kernel)


@dataclass(slots=True)
class _Form:
    """One specialization: its IR if it has descriptors, or the rule that its front end enforced."""

    module: ir.Module | None = None
    refusal: Finding | None = None
    last_legal: object = None


class _Validated(KernelInterface):  # type: ignore[misc]
    def __init__(self, kernel: Any) -> None:
        self.fn = kernel
        self._binders: dict[Any, tuple[Any, Any]] = {}
        self._forms: dict[object, _Form] = {}

    def __getattr__(self, name: str) -> Any:
        if name == "fn":
            raise AttributeError(name)
        return getattr(self.fn, name)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if found := self._findings(args, kwargs, None if warmup else grid):
            raise _error(found)
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs)

    def _findings(self, args: Sequence[Any], kwargs: dict[str, Any], grid: Any) -> list[Finding]:
        compiles = isinstance(self.fn, JITFunction)  # not so under TRITON_INTERPRET
        gpu = driver.active.get_current_target() if compiles else None
        tma = gpu is None or (gpu.backend == "cuda" and gpu.arch >= _FIRST_WITH_TMA)
        name = self.fn.fn.__name__
        # An ill-formed descriptor would already stop Triton from binding the arguments.
        found = [
            replace(finding, frames=user_stack())
            for descriptor in _descriptors((*args, *kwargs.values()))
            for finding in descriptors.findings_for_host(descriptor, name, (), tma=tma)
        ]
        if found or gpu is None or self.fn.is_gluon():
            return found
        backend, bind = self._binder(gpu)
        bound, types, options = bind(*args, **kwargs)
        key = gpu, tuple(types), str(options)
        if (form := self._forms.get(key)) is None:
            form = self._forms[key] = self._form(backend, dict(kwargs), bound, types)
        if form.refusal:
            return [form.refusal]
        if form.module is None or not tma or grid is None:
            return []
        x, y, z, *_ = *map(operator.index, grid(bound) if callable(grid) else grid), 1, 1
        values = list(_values([kind for kind, *_ in types], list(bound.values())))
        if form.last_legal != (launch := (values, (x, y, z))):
            found += descriptors.findings_for_values(name, form.module, *launch, user_stack())
            form.last_legal = None if found else launch
        return found

    def _binder(self, gpu: Any) -> tuple[Any, Any]:
        if gpu not in self._binders:
            backend = make_backend(gpu)
            bind = create_function_from_signature(self.fn.signature, self.fn.params, backend)
            self._binders[gpu] = backend, bind
        return self._binders[gpu]

    def _form(self, backend: Any, kwargs: dict[str, Any], bound: Any, types: Any) -> _Form:
        try:
            options, *rest = self.fn._pack_args(backend, kwargs, bound, types, None)
            ttir = frontend.ttir(ASTSource(self.fn, *rest), backend, options)
        except Exception as error:  # Any other fault is for the launch itself to raise.
            rule, found = descriptors.explain(error), failures.finding_of(error)
            if rule is None or found is None:
                return _Form()
            return _Form(refusal=descriptors.finding_of(rule, found.kernel, found.frames))
        return _Form(module=ir.parse(ttir) if descriptors.is_used_in(ttir) else None)


def _descriptors(arguments: Sequence[Any]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _descriptors(argument)
        elif hasattr(argument, "block_shape") and hasattr(argument, "base"):
            yield argument


def _values(kinds: Sequence[Any], arguments: Sequence[Any]) -> Iterator[descriptors.Value]:
    """Yield a value for each parameter of the IR's entry function."""
    for kind, argument in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from _values(kind, argument)
        elif kind.startswith("tensordesc"):
            yield from (descriptors.layout_of(argument), *argument.shape, *argument.strides)
        elif kind != "constexpr" and hasattr(argument, "data_ptr"):
            yield argument.data_ptr() % descriptors.ALIGNMENT_BYTES
        elif kind != "constexpr":
            yield argument if isinstance(argument, int) else None


def _error(findings: list[Finding]) -> IllegalDescriptor:
    lines = []
    for finding in findings:
        place = "".join(f"{at.file}:{at.line}: " for at in user_frames(finding.frames)[:1])
        lines.append(f"{place}in `{finding.kernel}`, {finding.message}")
    error = IllegalDescriptor(None, ast.Pass(), "\n".join(lines))
    failures.attach(error, findings[0])
    return error
