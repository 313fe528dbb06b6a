"""Count the calls on the device that our kernels take, and those that PyTorch runs, with why."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tilewright import host
from tilewright.compat import dispatcher, modes
from tilewright.compat.tensors import tensors_in
from tilewright.host.device import on_device
from tilewright.ops.dispatch import PythonKernel
from tilewright.ops.errors import RejectedCall

_MOVE_NO_DATA = frozenset(
    """_local_scalar_dense _unsafe_view empty empty_like empty_permuted empty_strided is_pinned
    is_same_size new_empty new_empty_strided record_stream resize_ resize_as_ set_""".split()  # noqa: SIM905
)


class Coverage:
    """The calls that were `taken`, by operator, and those that `fell_back`, by operator and reason.

    Views, allocations and `item()` are not counted, nor are the calls that an operator makes.
    """

    def __init__(self) -> None:
        self.taken = collections.Counter[str]()
        self.fell_back = collections.Counter[tuple[str, str]]()

    def __str__(self) -> str:
        taken, others = self.taken.total(), self.fell_back.total()
        lines = [f"tilewright.ops took {taken} of {taken + others} calls"]
        if others:
            lines[0] += ". These fell back to PyTorch:"
            width = max(len(name) for name, _ in self.fell_back)
            lines += [
                f"{count:8}  {name:{width}}  {reason}"
                for (name, reason), count in self.fell_back.most_common()
            ]
        return "\n".join(lines)


class _Thread(threading.local):
    is_inside = False
    """Whether this thread is in a call that has been counted."""


_thread = _Thread()


@contextlib.contextmanager
def _inside() -> Iterator[bool]:
    """Yield whether this is the outermost call."""
    was_inside, _thread.is_inside = _thread.is_inside, True
    try:
        yield not was_inside
    finally:
        _thread.is_inside = was_inside


def counting(
    coverage: Coverage, name: str, kernel: PythonKernel, fall_back: Callable[..., Any]
) -> tuple[PythonKernel, Callable[..., Any]]:
    """Return a kernel and its fallback that count their calls."""

    def counted(*args: Any, **kwargs: Any) -> Any:
        with _inside() as is_outermost:
            try:
                result = kernel(*args, **kwargs)
            except RejectedCall as reason:
                coverage.fell_back.update([(name, str(reason))] * is_outermost)
                raise
        coverage.taken.update([name] * is_outermost)
        return result

    return counted, _inside()(fall_back)


class OtherOperators(modes.DispatchMode):
    """Counts the operators for which `why_not` has a reason, as it has for any without a kernel."""

    def __init__(self, coverage: Coverage, device: str, why_not: Callable[[Any], str]) -> None:
        super().__init__()
        self._coverage, self._device, self._why_not = coverage, device, why_not

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not modes.is_operator(op) or op.namespace != "aten":
            return op(*args, **kwargs)
        name = op.overloadpacket.__name__
        is_free = modes.is_view(op) or name in _MOVE_NO_DATA
        if is_free or not (reason := self._why_not(op)):
            return op(*args, **kwargs)
        if modes.is_composite(op) and not dispatcher.has_own_kernels(
            op
        ):  # Without autograd, it arrives in one piece.
            with modes.reentered(self):
                return modes.decompose(op, args, kwargs)
        with _inside() as is_outermost:
            result = op(*args, **kwargs)
        if is_outermost and self._is_on_device(tensors_in((*args, *kwargs.values(), result))):
            self._coverage.fell_back[name, reason] += 1
        return result

    def _is_on_device(self, tensors: list[torch.Tensor]) -> bool:
        if host.emulation() is None:
            return any(each.device.type == self._device for each in tensors)
        # The autograd engine's own tensors have no emulated device.
        return modes.in_builtin_backward() or any(map(on_device, tensors))
