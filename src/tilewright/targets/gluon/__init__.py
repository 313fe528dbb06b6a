"""Asks Triton's compiler what a run of a Gluon kernel depends on.

That takes only its first, cheap passes, which run in this process.
"""

from typing import Any

from tilewright.ir.gluon import Decisions
from tilewright.targets.gluon import insertions, layouts


def decide(module: Any, text: str, backend: Any, options: Any, *, compiles: bool) -> Decisions:
    """`text` is the module's generic form. Unless it `compiles`, only layouts are asked for."""
    decisions = Decisions(
        backend=backend.target.backend,
        ctas=options.num_ctas,
        warps=options.num_warps,
        warp_size=backend.target.warp_size,
    )
    layouts.read(module, text, decisions)
    if compiles and decisions.layouts:
        insertions.read(text, backend, options, decisions)
    return decisions


__all__ = ["decide"]
