"""Earlier names."""

from tilewright.engine.toolchain import toolchain_python

__all__ = ["toolchain_python"]
