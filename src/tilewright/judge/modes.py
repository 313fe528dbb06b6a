"""Dispatch modes for a reference: one counts its work, and one gives it the error of tf32."""

from typing import Any

import torch
from torch.utils import _pytree
from torch.utils.flop_counter import flop_registry

from tilewright.compat.modes import DispatchMode
from tilewright.compat.tensors import tensors_in

leaves = _pytree.tree_leaves
map_tensors = _pytree.tree_map_only

_TF32_MASK = -(1 << 13)
_OTHER_PRODUCTS = {"mv", "addmv", "dot", "mkldnn_rnn_layer", "_trilinear"}


class _Mode(DispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(op, args, kwargs or {})

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Counting(_Mode):
    elements = 0
    flops = 0

    def __enter__(self) -> "Counting":
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        for tensor in tensors_in([args, result]):
            self.elements = max(self.elements, tensor.numel())
        if count := flop_registry.get(op.overloadpacket):
            self.flops += count(*args, **kwargs, out_val=result)
        return result


class InTf32(_Mode):
    """Cuts the operands of matrix products to tf32, as the matrix units do."""

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if op.overloadpacket in flop_registry or name in _OTHER_PRODUCTS or "attention" in name:
            args = map_tensors(torch.Tensor, _to_tf32, args)
        return op(*args, **kwargs)


def _to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype is not torch.float32:
        return tensor
    return (tensor.view(torch.int32) & _TF32_MASK).view(torch.float32)
