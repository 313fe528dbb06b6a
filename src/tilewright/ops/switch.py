"""`enable()`: put the library's kernels in the place of PyTorch's."""

import contextlib
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from torch.library import Library

from tilewright.compat import dispatcher, modes
from tilewright.errors import UsageError
from tilewright.ops import backends, coverage, dispatch, overrides
from tilewright.ops.coverage import Coverage
from tilewright.ops.library import OPERATORS
from tilewright.ops.operators import AtenOperator, forms
from tilewright.support.spelling import did_you_mean


class Enabled:
    """A set of replaced `operators`, active until `disable()` or the end of its `with` block.

    If several are active, only the newest applies.
    """

    def __init__(
        self, operators: tuple[str, ...], known: Mapping[str, AtenOperator], *, report: bool
    ) -> None:
        self.operators, self._known = operators, known
        self._backend = backends.current()
        self._coverage = Coverage() if report else None
        self._replaced: set[Any] = set()
        self._watching = contextlib.ExitStack()
        self.__enter__()

    @property
    def report(self) -> Coverage:
        """Which calls the kernels took so far, which fell back to PyTorch, and why."""
        if self._coverage is None:
            raise UsageError("calls are counted only after enable(report=True)")
        return self._coverage

    def disable(self) -> None:
        with _lock:
            if self in _stack:
                _stack.remove(self)
                _register_newest()
                self._watching.close()

    def __enter__(self) -> "Enabled":
        with _lock:
            if self not in _stack:
                _stack.append(self)
                _register_newest()
                if self._coverage is not None:
                    mode = coverage.OtherOperators(
                        self._coverage, self._backend.device, self._why_not
                    )
                    self._watching.enter_context(modes.beneath_others(mode))
        return self

    def __exit__(self, *exception: object) -> None:
        self.disable()

    def _register(self, library: Library) -> None:
        key = self._backend.dispatch_key
        for name in self.operators:
            for overload, kernel in self._known[name].kernels():
                fall_back = dispatch.original(overload, key)
                if self._coverage is not None:
                    kernel, fall_back = coverage.counting(self._coverage, name, kernel, fall_back)
                dispatch.replace_kernel(library, key, overload, kernel, fall_back)
                self._replaced.add(overload.op)

    def _why_not(self, op: Any) -> str:
        """Say why an overload has no kernel of ours, or nothing if it is counted elsewhere."""
        name = op.overloadpacket.__name__
        if op in self._replaced or _stack[-1:] != [self]:
            return ""
        if name not in self._known:
            return "the library lacks it"
        return f"the library lacks {op}" if name in self.operators else "it is not enabled"


_lock = threading.Lock()
_stack: list[Enabled] = []
_libraries: list[Library] = []


def enable(
    *,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    report: bool = False,
) -> Enabled:
    """Make PyTorch run `tilewright.ops` on the GPU, on all threads. Also a context manager.

    It takes the operators in `include`, or all, but none in `exclude`. `"add"` means all forms of
    it, and `"add_"` the in-place form alone. With `report`, the result's `report` counts the calls
    that fall back to PyTorch, which slows every call.
    """
    known = OPERATORS | overrides.find(backends.current()).added
    chosen = set(known) if include is None else _forms("include", include, known)
    return Enabled(tuple(sorted(chosen - _forms("exclude", exclude, known))), known, report=report)


def _forms(
    option: str, names: str | Iterable[str] | None, known: Mapping[str, AtenOperator]
) -> set[str]:
    if not isinstance(names, Iterable | None):
        raise UsageError(f"{option} must list operators by name, but is {names!r}")
    found = set()
    for name in [names] if isinstance(names, str) else names or ():
        if not isinstance(name, str) or name not in known:
            hint = did_you_mean(str(name), known)
            raise UsageError(f"{option} has {name!r}, which is not in tilewright.ops{hint}")
        found |= {*forms(name), *known[name].stands_for} & known.keys()
    return found


def _register_newest() -> None:
    while _libraries:
        dispatcher.unregister(_libraries.pop())
    for newest in _stack[-1:]:
        _libraries.append(library := Library("aten", "IMPL"))  # type: ignore[no-untyped-call]
        newest._register(library)
