"""What PyTorch records of ATen's operators: their names, overloads and flop formulas."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

__all__ = ["aten_names", "aten_overloads", "decomposition_of", "flop_registry"]


def aten_names() -> list[str]:
    every = (name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())
    return sorted({name.removeprefix("aten::") for name in every if name.startswith("aten::")})


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """Return the function that computes an operator from simpler ones, or None."""
    from torch._decomp import decomposition_table

    return decomposition_table.get(op)


def aten_overloads(name: str) -> dict[str, Any]:
    """Return an operator's overloads by name, or none if there is no such operator."""
    packet: Any = getattr(torch.ops.aten, name, None)
    names = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else ()  # type: ignore[no-untyped-call]
    return {each: getattr(packet, each) for each in names}
