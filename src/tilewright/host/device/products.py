"""Sums PyTorch's 16-bit matrix products in the order of K, as a kernel's loop over `tl.dot` does.

On a GPU, cuBLAS and such a kernel often give the same bits, and tests with a tolerance below one
rounding count on it. A CPU's BLAS adds up blocks of K apart, and so now and then rounds the other
way.
"""

import contextlib
from typing import Any

import torch

from tilewright.compat import modes
from tilewright.compat.guards import is_addressable
from tilewright.host.device import names
from tilewright.host.session import Multiply, emulation

_aten = torch.ops.aten
_RANKS = {_aten.mm.default: 2, _aten.addmm.default: 2}
_RANKS |= {_aten.bmm.default: 3, _aten.baddbmm.default: 3}
_LEAST_SIDE = 16
"""A smaller result is not worth a `tl.dot`, and BLAS is much faster for a batch of them."""


def in_order_of_k(name: str) -> contextlib.AbstractContextManager[None]:
    """For a call of this name, whose operands have been widened to fp32."""
    session = emulation()
    if name not in names.MATRIX_PRODUCTS or session is None or session.multiply is None:
        return contextlib.nullcontext()
    return modes.beneath_others(_InOrder(session.multiply))


class _InOrder(modes.DispatchMode):
    """Works below autograd, so a result has the same bits whether or not it needs a gradient."""

    def __init__(self, multiply: Multiply) -> None:
        super().__init__()
        self._multiply = multiply

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if modes.is_composite(op) and not modes.has_subclass(types):  # As in inference mode.
            with modes.reentered(self):
                return modes.decompose(op, args, kwargs)
        if op not in _RANKS or modes.has_subclass(types) or not _is_plain(_RANKS[op], *args):
            return op(*args, **kwargs)
        *addend, a, b = args
        out = a.new_empty(*a.shape[:-1], b.shape[-1])
        sizes = (1, *out.shape, a.shape[-1])[-4:]
        self._multiply(_factor(a), _factor(b), out.data_ptr(), sizes)
        return _finished(out, *addend, **kwargs) if addend else out


def _is_plain(rank: int, *operands: torch.Tensor) -> bool:
    """Anything else is left to PyTorch, which also words the errors."""
    *addend, a, b = operands
    if not all(it.dtype is torch.float32 and it.is_cpu and is_addressable(it) for it in operands):
        return False
    if not (a.dim() == b.dim() == rank and a.numel() and b.numel()):
        return False
    if max(a.shape[-2], b.shape[-1]) < _LEAST_SIDE:
        return False
    sizes = (b.shape[-1], *reversed(a.shape[:-1]))
    return (*a.shape[:-2], a.shape[-1]) == b.shape[:-1] and all(
        each.dim() <= rank
        and all(has in (1, size) for has, size in zip(reversed(each.shape), sizes, strict=False))
        for each in addend
    )


def _factor(matrices: torch.Tensor) -> tuple[int, ...]:
    strides = (0, *matrices.stride())[-3:]
    return matrices.data_ptr(), *(stride * matrices.itemsize for stride in strides)


def _finished(
    product: torch.Tensor, addend: torch.Tensor, *, alpha: float = 1, beta: float = 1
) -> torch.Tensor:
    """The addend comes last, as in an epilogue. With `beta=0` even its NaNs are ignored."""
    product = product if alpha == 1 else product.mul_(alpha)
    return product.add_(addend, alpha=beta) if beta else product
