"""Gives device operators CUDA's autocast rules."""

from collections.abc import Callable
from typing import Any

import torch

from tilewright.compat import interception
from tilewright.host.device import overrides, precision

_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)
_CUDNN_RNNS = ("gru", "lstm", "rnn_relu", "rnn_tanh")
"""Autocast runs these in fp16 whatever its dtype, by a rule that only a CUDA build has."""


def call(name: str, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Make a call under CUDA's autocast, if that is on, and never under the CPU's."""
    if torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return call(name, func, *args, **kwargs)
    if not torch.is_autocast_enabled("cuda"):
        return func(*args, **kwargs)
    if name in _CUDNN_RNNS:
        halves = precision.convert(args, kwargs, _CASTABLE, torch.half)
        return precision.in_float32(func, *halves, torch.half, False)
    with _INTERCEPTOR.active():
        return func(*args, **kwargs)


def _cast(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    op, args, kwargs = interception.after_cuda_autocast(op, args, kwargs)
    name = op.overloadpacket.__name__
    if (dtype := precision.poor_dtype(name, args, kwargs)) and not overrides.ATEN.any():
        return precision.accurately(name, op, args, kwargs, dtype)
    return op(*args, **kwargs)


_INTERCEPTOR = interception.Interceptor("IPU", interception.cuda_autocast_names, _cast)
