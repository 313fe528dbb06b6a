"""Computes a few elements of a call whose tensors are too large for this machine.

A `Recording` makes the call without computing anything: each tensor is untouched virtual memory,
and each operator and launch becomes a step. To get some elements, it goes back through the steps
to find the slices and the programs that they depend on, and then runs only those.
"""

from tilewright.judge.lazy.recording import TO_HOST, ConvolvingInPieces, Recording
from tilewright.judge.lazy.steps import Budget, OutOfReach, Way

__all__ = ["TO_HOST", "Budget", "ConvolvingInPieces", "OutOfReach", "Recording", "Way"]
