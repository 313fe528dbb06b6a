"""Earlier names."""

from tilewright.engine.checker import NkiChecker as Session
from tilewright.engine.checker import NkiLaunch as Verdict

__all__ = ["Session", "Verdict"]
