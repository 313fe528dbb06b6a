"""Rewrites a Gluon kernel in Triton's core operations, and in a few of our own.

A TMA load becomes a `tt.descriptor_load` and a store to shared memory, and a wgmma becomes two
loads and a `tt.dot`. So every analysis of Triton kernels applies. An asynchronous operation takes
effect at once, and names the `Engine` that makes it, so that a run can tell what it follows.

A memory descriptor becomes a handle: see `model`. The operations of our own are:

- `tw.allocate`: makes a `Buffer` in shared or tensor memory;
- `tw.view`: indexes, slices or reinterprets a handle;
- `tw.chip_load`, `tw.chip_store`: move a whole tile, as its `View` says;
- `tw.chip_elements`: gathers, scatters or updates the elements at some positions of a tile;
- `tw.mbarrier`: does what its `Signal` says;
- `tw.order`: a commit, a wait for groups, a fence or the like: see `Order`;
- `tw.scratch`: notes that the compiler uses some shared memory for the next operation;
- `tw.in_flight`, `tw.landed`: the result of an asynchronous wgmma, and a use of it;
- `tw.partition`: starts its region beside the code that follows, until the next `Order.JOIN`;
- `tw.cancel`: takes over a program that has not started, and gives its index, or -1;
- `tw.advance_descriptor`: moves the corner of one of AMD's descriptors;
- `tw.unsupported`: stands for something that cannot be expressed, which its `what` names.
"""

from tilewright.ir.gluon import copies, memory, products, registers, synchronization
from tilewright.ir.gluon.decisions import MARK, Decisions, Layout, is_gluon
from tilewright.ir.gluon.lowering import Lowering, Rules
from tilewright.ir.gluon.model import (
    ADDRESS_BITS,
    BUFFER_SHIFT,
    FLIPS_SHIFT,
    MAX_CTAS,
    TENSOR_PITCH,
    BarrierAction,
    Buffer,
    Engine,
    Order,
    Signal,
    View,
)
from tilewright.ir.nodes import Module
from tilewright.ir.operations import by_name

RULES: Rules = {}
for _module in (copies, memory, products, registers, synchronization):
    RULES |= by_name(_module.RULES)


def lower(module: Module, text: str) -> Module:
    """Rewrite the `module` that was parsed from a Gluon kernel's `text`."""
    return Lowering(module, text, RULES).run(module)


__all__ = [
    "ADDRESS_BITS",
    "BUFFER_SHIFT",
    "FLIPS_SHIFT",
    "MARK",
    "MAX_CTAS",
    "RULES",
    "TENSOR_PITCH",
    "BarrierAction",
    "Buffer",
    "Decisions",
    "Engine",
    "Layout",
    "Order",
    "Signal",
    "View",
    "is_gluon",
    "lower",
]
