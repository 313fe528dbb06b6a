"""A jit function specialized for a call's arguments, and its launches as plain data."""

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import triton
import triton.language as tl

from tilewright.checks.specialization import check_breach
from tilewright.compat import arguments, jit, python_calls
from tilewright.compat.tensors import storage_of, unwatched
from tilewright.errors import UsageError
from tilewright.finding import ProgramId
from tilewright.host import failures
from tilewright.host.device import graphs, places
from tilewright.host.device.memory import REACHABLE, allocation_of
from tilewright.host.device.order import timelines
from tilewright.host.runtime import frontend, placement
from tilewright.host.runtime.arguments import Flattener, on_any_device, on_emulated_gpu
from tilewright.host.runtime.assumptions import Assumptions
from tilewright.host.session import Session, emulation
from tilewright.launch import Call, Kernel, Launch
from tilewright.support.frames import user_stack

FIRST_ARGUMENT = 9
"""The driver's launcher first takes the grid, the stream, the function, metadata and hooks."""
_NEED_LOADING = frozenset({"function", "module", "n_max_threads", "n_regs", "n_spills"})
_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion")
_OVERRIDDEN = "Triton is told to take its IR from a file"


class Specialization(jit.CompiledKernel):  # type: ignore[misc]
    """A jit function for one signature. To the script it is Triton's `CompiledKernel`.

    A launch needs only the front end's result, `checked`. Any other attribute that the script
    asks for runs the real compile.
    """

    def __init__(self, source: Any, backend: Any, options: Any, declared: bool = False) -> None:
        self.src = source
        self._target, self._options = backend.target, options
        self.flatten = Flattener(source)
        self._is_overridden = jit.is_overridden(source, options)
        self.loaded_on: int | None = None
        self.checked = Kernel(
            name=source.name,
            ttir=frontend.ttir(source, backend, options),
            definition=frontend.definition(source.fn),
            constants=_named_constants(source),
            options=dict(vars(options)),
            function=source.fn,
            source=(source, backend, options),
            has_own_signature=declared,
        )
        prints = self.checked.python_calls or '"tt.print"' in self.checked.ttir
        self._allows_python = python_calls.are_allowed() if prints else None

    @property
    def is_stale(self) -> bool:
        """Whether a `print` or a `breakpoint` in it means something else by now."""
        return self._allows_python is not None and self._allows_python != python_calls.are_allowed()

    def launch(
        self,
        session: Session,
        grid: ProgramId,
        values: Sequence[Any],
        call: Call,
        stream: object = None,
    ) -> None:
        """Launch on an emulated GPU, with a value for each parameter of the Python function.

        `stream` is a handle, if the caller has given one.
        """
        if self._is_overridden:
            named = {} if session.trial else arguments.by_name(self.src.fn, values, {})
            skip(session, self.src.name, _OVERRIDDEN, named)
            return
        held: dict[str, int] = {}
        with unwatched():
            flat = self.flatten(values, functools.partial(on_emulated_gpu, held))
        launch = Launch(self.checked, grid, flat, user_stack(2), REACHABLE, call)
        if self.loaded_on is None:
            self.loaded_on = places.current_device()
        if placement.check(session, launch, held, self.loaded_on):
            with placement.repaired(held):
                self._hand_over(session, launch, None)
        else:
            self._hand_over(session, launch, stream)

    def _hand_over(self, session: Session, launch: Launch, stream: object) -> None:
        device = places.current_device()
        if (trial := session.trial) is not None:
            trial(launch)
        elif isinstance(stream, int):
            graphs.launch_on(timelines.of(device, stream), session, launch)
        else:
            graphs.launch_on(timelines.current(device), session, launch)

    def _relaunch(self, grid: Sequence[int], values: Sequence[Any], stream: object) -> None:
        """A library may keep a kernel from one check to the next, so look the session up anew."""
        if (session := emulation()) is None:
            raise UsageError(f"{self.src.name} was compiled under a check that has ended")
        # Triton's launcher never reads a constant, so callers leave out the trailing ones.
        missing = [(at,) for at in range(len(values), len(self.src.fn.arg_names))]
        if all(path in self.src.constants for path in missing):
            values = [*values, *(self.src.constants[path] for path in missing)]
        is_faulty = self._breaks_assumptions(session, values)
        values = [self._constants.get(at, each) for at, each in enumerate(values)]
        names = (name for name in _LAUNCH_OPTIONS if name not in self.src.fn.arg_names)
        options = {name: getattr(self._options, name, None) for name in names}
        given = {name: value for name, value in options.items() if value is not None}
        with session.hooks.launched.calling(excuse_gaps) if is_faulty else contextlib.nullcontext():
            self.launch(
                session, jit.grid_sizes(grid, {}), values, Call(tuple(values), given), stream
            )

    def _breaks_assumptions(self, session: Session, values: Sequence[Any]) -> bool:
        """Report the arguments that this was not compiled for. Return whether any does harm."""
        if len(values) != len(self.src.fn.arg_names):
            return False
        with unwatched():
            breaches = list(self._assumptions.breaches(values))
        findings = [check_breach(self.checked, each, user_stack()) for each in breaches]
        for finding in findings:
            session.observer.finding(finding)
        return any(finding.severity == "error" for finding in findings)

    @functools.cached_property
    def _assumptions(self) -> Assumptions:
        return Assumptions(self.src)

    @functools.cached_property
    def _constants(self) -> dict[int, Any]:
        """The arguments, by position, with which a call gets this kernel's constants again.

        An `ASTSource` may fix a parameter that is not declared as a constant.
        """
        declared = [parameter.is_constexpr for parameter in self.src.fn.params]
        return {
            at: value if declared[at] or value is None else tl.constexpr(value)
            for (at, *inner), value in self.src.constants.items()
            if not inner
        }

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        return lambda *values, stream=None: self._relaunch(grid, values, stream)

    def run(self, *args: Any) -> None:
        self._relaunch(args[:3], args[FIRST_ARGUMENT:], args[3])

    def launch_metadata(self, *args: Any) -> None: ...

    def _init_handles(self) -> None:
        self._compiled._init_handles()

    @functools.cached_property
    def name(self) -> str:
        """The symbol, which `triton.jit(repr=...)` may have chosen."""
        return self.checked.module.entry.name

    @functools.cached_property
    def _compiled(self) -> Any:
        return triton.compile(self.src, target=self._target, options=dict(vars(self._options)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _NEED_LOADING and not hasattr(self._compiled, "n_regs"):
            self._init_handles()
        return getattr(self._compiled, name)

    def __del__(self) -> None:
        """There is no module to unload."""


def specialize(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], gpu: Any = None
) -> tuple[Specialization, dict[str, Any]]:
    """Return the kernel that a call needs on the current GPU, and the call's arguments by name.

    If the kernel does not compile, the exception is Triton's own, with a finding attached.
    """
    with unwatched():
        binding = jit.bind(function, args, kwargs, gpu, places.current_device())
    if (found := binding.kernels.get(binding.key)) is None or found.is_stale:
        found = compile_anew(binding)
    return found, binding.arguments


def compile_anew(binding: jit.Binding) -> Specialization:
    """Run the front end for a call that has no kernel yet, and keep the result."""
    function = binding.function
    try:
        source, options = binding.specialize()
        _ = function.cache_key  # This records the globals that must not change from now on.
    except Exception as error:
        failures.mark(error, function.__name__, {}, user_stack())
        raise
    found = binding.kernels[binding.key] = Specialization(source, binding.backend, options)
    return found


def describe(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any) -> Launch:
    """Return the launch that a call would make, without making it.

    The tensors may be on any device, so their addresses need not be this process's.
    """
    found, named = specialize(function, args, kwargs)
    sizes, call = jit.grid_sizes(grid, named), Call(tuple(args), kwargs)
    with unwatched():
        flat = found.flatten(tuple(named.values()), on_any_device())
    return Launch(found.checked, sizes, flat, user_stack(), call=call)


def with_constants(
    kernel: Kernel, constants: Mapping[str, object], options: Mapping[str, object] | None = None
) -> Kernel | None:
    """Return a kernel with other values for some constants and options of the compiler.

    Return None if that does not compile.
    """
    if kernel.source is None:
        return None
    source, backend, chosen = kernel.source
    source = copy.copy(source)
    source.constants = {
        path: constants.get(arguments.name_at(source.fn, path), value)
        for path, value in source.constants.items()
    }
    try:
        with contextlib.redirect_stdout(None):
            return Specialization(source, backend, replace(chosen, **options or {})).checked
    except (jit.CompilationError, RuntimeError):
        return None


def excuse_gaps(launch: Launch) -> None:
    """What a faulty launch leaves unwritten follows from that fault, and is not another."""
    for tensor in launch.outputs:
        tensor.storage.written.mark_all_written()


def skip(session: Session, kernel: str, reason: str, named: Mapping[str, Any]) -> None:
    """Report a kernel whose IR we do not have. It might have written any of its tensors."""
    with unwatched():
        storages = map(storage_of, arguments.tensors(named).values())
        outputs = [
            known.describe(each)
            for each in storages
            if each is not None and (known := allocation_of(each))
        ]
    session.skip(kernel, f"{reason}, so the kernel did not run", outputs)


def _named_constants(source: Any) -> dict[str, object]:
    return {
        arguments.name_at(source.fn, path): getattr(value, "value", value)
        for path, value in source.constants.items()
    }
