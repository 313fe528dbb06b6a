"""The operations that `ir.gluon` leaves in a Gluon kernel. The runtime does most of their work."""

from tilewright.execute.codegen.context import Lowerings
from tilewright.execute.codegen.gluon import memory, ordering
from tilewright.execute.codegen.gluon.floorplan import on_chip

LOWERINGS: Lowerings = memory.LOWERINGS | ordering.LOWERINGS

__all__ = ["LOWERINGS", "on_chip"]
