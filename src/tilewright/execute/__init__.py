"""Runs a launch as native code on all cores, with every check on."""

from tilewright.execute.driver import compute, prepare, rehearse, run, trace
from tilewright.execute.explain.writers import Computed, Writer
from tilewright.execute.native import supported_operations
from tilewright.execute.options import Options
from tilewright.execute.products import multiply
from tilewright.execute.sketch import Sketch
from tilewright.execute.tracing import Operand, Trace

__all__ = [
    "Computed",
    "Operand",
    "Options",
    "Sketch",
    "Trace",
    "Writer",
    "compute",
    "counting",
    "multiply",
    "prepare",
    "rehearse",
    "run",
    "scratch",
    "supported_operations",
    "trace",
]
