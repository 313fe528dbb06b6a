"""Runs a reference with tf32 matrix products, to find how much error tf32 may cause."""

from typing import Any

import torch

from tilewright.compat.modes import DispatchMode
from tilewright.compat.schemas import flop_registry
from tilewright.compat.tensors import pytree

_TF32_MASK = -(1 << 13)
_OTHER_PRODUCTS = {"mv", "addmv", "dot", "mkldnn_rnn_layer", "_trilinear"}


class Tf32Mode(DispatchMode):
    """A dispatch mode that truncates the operands of matrix products, as tensor cores do."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if op.overloadpacket in flop_registry or name in _OTHER_PRODUCTS or "attention" in name:
            args = pytree.tree_map_only(torch.Tensor, _to_tf32, args)
        return op(*args, **(kwargs or {}))


def _to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype is not torch.float32:
        return tensor
    return (tensor.view(torch.int32) & _TF32_MASK).view(torch.float32)
