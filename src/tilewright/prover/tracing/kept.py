"""The compiled kernel that `warmup` or a launch returns during a trace."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.compat import arguments
from tilewright.prover.tracing.sizes import ConcolicShapeEnv, hint

_MAX_REGISTERS = 256
_MAX_BYTES = 2**18
_traces: list[ConcolicShapeEnv] = []


class NotTraced(AttributeError):
    """A part of a compiled kernel that has no symbolic value."""


@contextlib.contextmanager
def tracing(sizes: ConcolicShapeEnv) -> Iterator[None]:
    _traces.append(sizes)
    try:
        yield
    finally:
        _traces.pop()


@dataclass(frozen=True, slots=True)
class _Metadata:
    kernel: "KeptKernel"

    def __getattr__(self, name: str) -> Any:
        if name != "shared":
            raise NotTraced(f"`metadata.{name}` of a compiled kernel")
        return self.kernel.resource(lambda it: it.metadata.shared, _MAX_BYTES)


class KeptKernel:
    """It launches through its jit function, so it still works if a cache keeps it for later.

    What the compiler decides, such as the registers, may be any number.
    """

    def __init__(
        self,
        function: Any,
        given: Mapping[str, Any],
        options: Mapping[str, Any],
        compiled: Callable[[], Any],
    ) -> None:
        self._function, self._options, self._compiled = function, options, compiled
        self._given = arguments.map_leaves(_without_tensors, given)
        self._made_in = _traces[-1]

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return lambda *values, stream=None: self._launch(grid, values)

    def _launch(self, grid: Any, values: tuple[Any, ...]) -> Any:
        function, sizes = self._function, _traces[-1] if _traces else None
        named = arguments.by_name(function, values, {})
        given = self._given
        if sizes is not self._made_in:
            given = arguments.map_leaves(lambda _, value: hint(value), given)
        constants = {it.name: given[it.name] for it in function.params if it.is_constexpr}
        changed = (
            it.name
            for it in function.params
            if not (it.is_constexpr or it.do_not_specialize)
            and isinstance(hint(given[it.name]), int)
            and str(given[it.name]) != str(named.get(it.name))
        )
        if sizes and (sizes is not self._made_in or any(changed)):
            sizes.held[f"a kept {function.__name__} was compiled for arguments like its own"] = None
        return function[grid](**(named | constants), **self._options)

    def resource(self, of: Callable[[Any], int], limit: int) -> Any:
        """Return a number below `limit`. Only a run on real contents pays for the compile."""
        sizes = _traces[-1]
        return sizes.read(of(self._compiled()) if sizes.is_actual else None) % limit

    def _init_handles(self) -> None: ...

    def __getattr__(self, name: str) -> Any:
        if not _traces:
            return getattr(self._compiled(), name)
        if name == "n_regs":
            return 1 + self.resource(lambda it: it.n_regs - 1, _MAX_REGISTERS)
        if name == "n_spills":
            return self.resource(lambda it: it.n_spills, _MAX_BYTES)
        if name == "metadata":
            return _Metadata(self)
        raise NotTraced(f"`{name}` of a compiled kernel")


def _without_tensors(name: str, value: Any) -> Any:
    return None if arguments.tensor_of(value) is not None else value
