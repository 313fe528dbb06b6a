"""What ATen's schemas say of an operator's required arguments."""

from collections.abc import Callable
from typing import Any

import torch

Overload = tuple[Callable[..., Any], list[tuple[str, str]]]
"""An overload, with the name and type of each argument that has no default."""


def names() -> list[str]:
    every = torch._C._dispatch_get_all_op_names()
    return sorted({name[6:].partition(".")[0] for name in every if name.startswith("aten::")})


def overloads(name: str, only: str = "") -> list[Overload]:
    """Return those without an `out`, the plainest first and of those the ones on tensors."""
    packet = getattr(torch.ops.aten, name, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return []
    found: list[Overload] = []
    for each in packet.overloads():  # type: ignore[no-untyped-call]
        arguments = getattr(packet, each)._schema.arguments
        required = [it for it in arguments if not it.has_default_value()]
        if only in ("", each) and not any(it.kwarg_only for it in required):
            # `clamp` has defaults for both bounds, and yet needs one.
            bounds = [
                it for it in arguments if it.name in ("min", "max") and it.has_default_value()
            ]
            listed = [(it.name, str(it.type)) for it in required + bounds]
            found.append((getattr(packet, each), listed))
    return sorted(found, key=lambda it: (len(it[1]), sum(kind != "Tensor" for _, kind in it[1])))
