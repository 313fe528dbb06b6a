"""Gives device operators 16-bit arithmetic that is fast on a CPU, and as exact as a GPU's."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from tilewright.compat.tensors import tensors_in
from tilewright.host.device import names, products, switch

Args = tuple[Any, ...]
Kwargs = Mapping[str, Any]

_HALVES = (torch.float16, torch.bfloat16)
_NARROW: tuple[torch.dtype, ...] = (*_HALVES, torch.float8_e4m3fn, torch.float8_e5m2)
_NARROW += (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)


def poor_dtype(name: str, args: Args, kwargs: Kwargs) -> torch.dtype | None:
    """Return the 16-bit dtype of a call that the CPU computes slowly or inexactly in that."""
    if name not in names.POOR_IN_HALF or switch.script_watches_operators():
        return None
    return dtype if (dtype := narrow_dtype(name, args, kwargs)) in _HALVES else None


def _has_out_dtype(name: str, args: Args, kwargs: Kwargs) -> bool:
    """Whether this is a product that names its result's dtype, which only CUDA has."""
    last = kwargs.get("out_dtype", args[-1] if args else None)
    return name in names.PRODUCTS and isinstance(last, torch.dtype)


def narrow_dtype(name: str, args: Args, kwargs: Kwargs) -> torch.dtype | None:
    """Return the 8- or 16-bit dtype that the floating operands share, if they do."""
    operands = tensors_in((*args, *kwargs.values()))
    if name == "scaled_dot_product_attention":
        operands = operands[:3]  # The mask may be wider.
    dtypes = {tensor.dtype for tensor in operands if tensor.is_floating_point()}
    if _has_out_dtype(name, args, kwargs):
        return None
    return dtype if len(dtypes) == 1 and (dtype := dtypes.pop()) in _NARROW else None


def in_float32(
    func: Callable[..., Any], args: Args, kwargs: Kwargs, dtype: torch.dtype, in_place: bool
) -> Any:
    """Compute in fp32 and round once, as a GPU does. Gradients are then computed in fp32 too."""
    kwargs = dict(kwargs)
    out = args[0] if in_place else kwargs.pop("out", None)
    args, kwargs = convert(args, kwargs, (dtype,), torch.float32)
    result = _map(func(*args, **kwargs), (torch.float32,), dtype)
    if out is None:
        return result
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def accurately(
    name: str,
    func: Callable[..., Any],
    args: Args,
    kwargs: Kwargs,
    dtype: torch.dtype,
    in_place: bool = False,
) -> Any:
    """Make a call that has a `poor_dtype` in fp32, with a product summed in the order of K."""
    with products.in_order_of_k(name):
        return in_float32(func, args, kwargs, dtype, in_place)


def convert(
    args: Args, kwargs: Kwargs, dtypes: Collection[torch.dtype], to: torch.dtype
) -> tuple[Args, Kwargs]:
    return _map(args, dtypes, to), {key: _map(arg, dtypes, to) for key, arg in kwargs.items()}


def _map(value: Any, dtypes: Collection[torch.dtype], to: torch.dtype) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(to) if value.dtype in dtypes else value
    if isinstance(value, (tuple, list)) and tensors_in(value):
        return type(value)([_map(item, dtypes, to) for item in value])
    return value
