"""A kernel for one signature. To the script it is Triton's CompiledKernel."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import triton
from triton.compiler import CompiledKernel

from tilewright.errors import UsageError
from tilewright.host import failures
from tilewright.host.runtime import frontend
from tilewright.host.runtime.arguments import Flattener
from tilewright.launch import Call, Kernel
from tilewright.support.frames import user_stack

_NEED_LOADING = frozenset({"function", "module", "n_max_threads", "n_regs", "n_spills"})
_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion")


class Specialization(CompiledKernel):  # type: ignore[misc]
    """Launches need only `checked`. Anything else that a script asks for runs the real compile."""

    launcher: ClassVar[Any] = None
    """The current emulation's. A library may keep a kernel from one emulation to the next."""

    def __init__(self, source: Any, backend: Any, options: Any) -> None:
        self.src = source
        self._target, self._options = backend.target, options
        function = source.fn
        self.checked: Kernel | None = None
        if function.is_gluon():
            return
        self.checked = Kernel(
            name=source.name,
            ttir=frontend.ttir(source, backend, options),
            definition=frontend.definition(function),
            constants=_named_constants(source),
            options=dict(vars(options)),
            function=function,
        )
        self.flatten = Flattener(source.signature, function.arg_names)

    @classmethod
    def of(
        cls,
        function: Any,
        backend: Any,
        settings: dict[str, Any],
        bound: Mapping[str, Any],
        types: list[Any],
    ) -> "Specialization":
        """Specialize as `JITFunction.run` does, from what its binder gave."""
        try:
            options, *rest = function._pack_args(backend, settings, bound, types, None)
            _ = function.cache_key  # this finds the globals that must not change from now on
        except Exception as error:
            failures.mark(error, function.__name__, {}, user_stack())
            raise
        return cls(function.ASTSource(function, *rest), backend, options)

    def relaunch(self, grid: Sequence[int], values: Sequence[Any]) -> None:
        if self.launcher is None:
            raise UsageError(f"{self.src.name} was compiled under a check that has ended")
        # Triton's launcher never reads a constant, so callers leave out the trailing ones.
        missing = [(at,) for at in range(len(values), len(self.src.fn.arg_names))]
        if all(path in self.src.constants for path in missing):
            values = [*values, *(self.src.constants[path] for path in missing)]
        options = {name: getattr(self._options, name, None) for name in _LAUNCH_OPTIONS}
        given = {name: value for name, value in options.items() if value is not None}
        self.launcher.launch(self, grid, values, Call(tuple(values), given))

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        return lambda *values, stream=None: self.relaunch(grid, values)

    def run(self, x: int, y: int, z: int, *rest: Any) -> None:
        self.relaunch((x, y, z), rest[6:])

    def launch_metadata(self, *args: Any) -> None: ...

    def _init_handles(self) -> None:
        self._compiled._init_handles()

    @cached_property
    def name(self) -> str:
        """The symbol, which `triton.jit(repr=...)` may have chosen."""
        return str(self.checked.module.entry.name if self.checked else self._compiled.name)

    @cached_property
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


def _named_constants(source: Any) -> dict[str, object]:
    names = source.fn.arg_names
    return {
        names[first] + "".join(f"[{at}]" for at in rest): getattr(value, "value", value)
        for (first, *rest), value in source.constants.items()
    }
