"""Triton's IR as plain frozen data: a parser, the table of operations, and analyses."""

from tilewright.ir import enums, gluon
from tilewright.ir.control_flow import block_order, jumps
from tilewright.ir.def_use import DefUse, closure
from tilewright.ir.dependent_launch import Overlaps, overlaps
from tilewright.ir.effects import (
    MemoryEffects,
    PointsTo,
    branches_by_program,
    memory_effects,
    overwritten_first,
    steering_loads,
    steering_numbers,
)
from tilewright.ir.nodes import Block, Function, Module, Op, Region, Type, Value
from tilewright.ir.operations import OPERATIONS, Effect, Trait, by_name, names_with
from tilewright.ir.parser import ParseError, parse
from tilewright.ir.rewrite import Rewrite
from tilewright.ir.simplify.writer import Writer
from tilewright.ir.updates import InPlace, in_place
from tilewright.ir.waits import Spin, polling_loops, steering, volatile_spins

__all__ = [
    "OPERATIONS",
    "Block",
    "DefUse",
    "Effect",
    "Function",
    "InPlace",
    "MemoryEffects",
    "Module",
    "Op",
    "Overlaps",
    "ParseError",
    "PointsTo",
    "Region",
    "Rewrite",
    "Spin",
    "Trait",
    "Type",
    "Value",
    "Writer",
    "block_order",
    "branches_by_program",
    "by_name",
    "closure",
    "enums",
    "evaluate",
    "gluon",
    "in_place",
    "jumps",
    "memory_effects",
    "names_with",
    "overlaps",
    "overwritten_first",
    "parse",
    "polling_loops",
    "simplify",
    "steering",
    "steering_loads",
    "steering_numbers",
    "volatile_spins",
]
