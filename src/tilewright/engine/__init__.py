"""Tensor engines: checks for NKI kernels, and exact integer products on floating-point units.

Only `Member` is public.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilewright.engine.member.client import Member

__all__ = ["Member", "checker", "chips", "compiler", "toolchain"]


def __getattr__(name: str) -> Any:
    """Import `Member` lazily: it loads NumPy, and every command imports `chips`."""
    if name != "Member":
        raise AttributeError(f"module 'tilewright.engine' has no attribute {name!r}")
    from tilewright.engine.member.client import Member

    return Member
