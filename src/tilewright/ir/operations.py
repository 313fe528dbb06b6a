"""The table of operations: the names of their operands, their effects on memory, their traits.

Names are those of MLIR's and Triton's own definitions, in snake case for operands and regions.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Flag, IntEnum, auto
from typing import Any, TypeVar

from tilewright.ir import enums

T = TypeVar("T")


class Effect(Flag):
    """What an operation may do to global memory."""

    NONE = 0
    READ = 1
    WRITE = 2
    ATOMIC = 4
    UPDATE = READ | WRITE | ATOMIC


class Trait(Flag):
    NONE = 0
    PURE = auto()  # It does nothing but compute its results (its regions aside).
    ELEMENTWISE = auto()  # An element of the result depends only on the same one of each operand.
    REARRANGES = auto()  # Each element of a result is a copy of some element of an operand.
    CAST = auto()  # It converts its operand to another type.
    SIGNED = auto()  # It reads its integer operands as signed.
    UNSIGNED = auto()
    WRAPS = auto()  # Its integer result wraps around if it does not fit.
    CONTROL_FLOW = auto()  # It runs its regions or a callee, and copies values in and out.
    LOOP = auto()
    TERMINATOR = auto()
    BARRIER = auto()


@dataclass(frozen=True, slots=True)
class OpInfo:
    """A row of the table.

    An operand's name ends in `?` if it is optional and in `*` if it is variadic. `effect` is a
    function where attributes decide it. It applies to the operand named `address`, or, without
    one, to any memory that the operands can reach.
    """

    operands: tuple[str, ...]
    traits: Trait
    regions: tuple[str, ...]
    effect: Effect | Callable[[Mapping[str, Any]], Effect]
    address: str | None
    enums: Mapping[str, type[IntEnum]]


def _row(
    operands: str = "",
    traits: Trait = Trait.NONE,
    effect: Effect | Callable[[Mapping[str, Any]], Effect] = Effect.NONE,
    regions: str = "",
    **decoded: type[IntEnum],
) -> OpInfo:
    names = tuple(operands.split())
    address = names[0] if effect and names[0] in ("ptr", "desc") else None
    return OpInfo(names, traits, tuple(regions.split()), effect, address, decoded)


def by_name(rows: Mapping[str, T]) -> dict[str, T]:
    """Expand a table whose keys may list several operations of a dialect: `arith.addi subi`."""
    found: dict[str, T] = {}
    for key, row in rows.items():
        dialect, names = key.split(".", 1)
        found |= {f"{dialect}.{name}": row for name in names.split()}
    return found


_ASSEMBLY_READS = re.compile(r"\bldu?\.|\b(global|buffer|flat|s)_load")
_ASSEMBLY_WRITES = re.compile(
    r"\b(st|atom|red|cp|multimem)\.|\b(global|buffer|flat|s)_(store|atomic)"
)


def _foreign_effect(attributes: Mapping[str, Any]) -> Effect:
    """Inline assembly is often declared pure although it has a memory instruction."""
    assembly = attributes.get("asm_string", "")
    if not attributes["pure"] or _ASSEMBLY_WRITES.search(assembly):
        return Effect.UPDATE
    return Effect.READ if _ASSEMBLY_READS.search(assembly) else Effect.NONE


_PURE, _TERMINATOR = Trait.PURE, Trait.TERMINATOR
_ELEMENTWISE = _PURE | Trait.ELEMENTWISE
_SIGNED, _UNSIGNED = _ELEMENTWISE | Trait.SIGNED, _ELEMENTWISE | Trait.UNSIGNED
_CAST = _ELEMENTWISE | Trait.CAST
_REARRANGES = _PURE | Trait.REARRANGES
_LOOP = Trait.CONTROL_FLOW | Trait.LOOP
_ATOMIC_READ, _ATOMIC_WRITE = Effect.READ | Effect.ATOMIC, Effect.WRITE | Effect.ATOMIC
_ORDERED: dict[str, Any] = {"sem": enums.MemSemantic, "scope": enums.MemSyncScope}
_SCALED: dict[str, Any] = dict.fromkeys(("a_elem_type", "b_elem_type"), enums.ScaleDotElemType)

_ROWS = {
    # Values from nothing
    "arith.constant": _row("", _PURE),
    "ub.poison": _row("", _PURE),
    "tt.make_range get_program_id get_num_programs": _row("", _PURE),
    # Integers
    "arith.addi subi muli": _row("lhs rhs", _ELEMENTWISE | Trait.WRAPS),
    "arith.andi ori xori shli": _row("lhs rhs", _ELEMENTWISE),
    "arith.divsi ceildivsi floordivsi remsi minsi maxsi shrsi": _row("lhs rhs", _SIGNED),
    "arith.divui remui minui maxui shrui": _row("lhs rhs", _UNSIGNED),
    "arith.cmpi": _row("lhs rhs", _ELEMENTWISE, predicate=enums.IntPredicate),
    "arith.select": _row("condition true_value false_value", _ELEMENTWISE),
    "math.absi": _row("operand", _SIGNED),
    "tt.mulhiui": _row("x y", _UNSIGNED),
    "tt.addptr": _row("ptr offset", _ELEMENTWISE),
    # Floats
    "arith.addf subf mulf divf remf": _row("lhs rhs", _ELEMENTWISE),
    "arith.minimumf maximumf minnumf maxnumf": _row("lhs rhs", _ELEMENTWISE),
    "arith.negf": _row("operand", _ELEMENTWISE),
    "arith.cmpf": _row("lhs rhs", _ELEMENTWISE, predicate=enums.FloatPredicate),
    "math.absf floor ceil sqrt rsqrt": _row("operand", _ELEMENTWISE),
    "math.exp exp2 log log2 sin cos tanh erf": _row("operand", _ELEMENTWISE),
    "math.copysign": _row("lhs rhs", _ELEMENTWISE),
    "math.fma": _row("a b c", _ELEMENTWISE),
    "tt.precise_divf approx_divf": _row("x y", _ELEMENTWISE),
    "tt.precise_sqrt": _row("x", _ELEMENTWISE),
    "tt.clampf": _row("x min max", _ELEMENTWISE),
    # Casts. `arith` calls their operand `in`, which Python reserves.
    "arith.bitcast extf truncf fptosi fptoui": _row("src", _CAST),
    "arith.extsi sitofp": _row("src", _CAST | Trait.SIGNED),
    "arith.extui uitofp": _row("src", _CAST | Trait.UNSIGNED),
    "arith.trunci": _row("src", _CAST | Trait.WRAPS),
    "tt.bitcast int_to_ptr ptr_to_int": _row("src", _CAST),
    "tt.fp_to_fp": _row("src", _CAST, rounding=enums.RoundingMode),
    # Whole tensors
    "tt.splat unsplat broadcast expand_dims reshape trans split": _row("src", _REARRANGES),
    "tt.join cat": _row("lhs rhs", _REARRANGES),
    "tt.gather": _row("src indices", _PURE),
    "tt.histogram": _row("src mask?", _PURE),
    "tt.dot": _row("a b c", _PURE, inputPrecision=enums.InputPrecision),
    "tt.dot_scaled": _row("a b c a_scale? b_scale?", _PURE, **_SCALED),
    "tt.reduce scan": _row("srcs*", _PURE, regions="combine_op"),
    "tt.map_elementwise": _row("srcs*", _PURE, regions="scalar_op"),
    # Memory. The `ptr` of a load or a store may be a block pointer.
    "tt.load": _row("ptr mask? other?", effect=Effect.READ, padding=enums.PaddingOption),
    "tt.store": _row("ptr value mask?", effect=Effect.WRITE),
    "tt.atomic_load": _row("ptr mask?", effect=_ATOMIC_READ, **_ORDERED),
    "tt.atomic_poll": _row("ptr expected timeout?", effect=_ATOMIC_READ, **_ORDERED),
    "tt.atomic_store": _row("ptr value mask?", effect=_ATOMIC_WRITE, **_ORDERED),
    "tt.atomic_rmw": _row(
        "ptr val mask?", effect=Effect.UPDATE, atomic_rmw_op=enums.RMWOp, **_ORDERED
    ),
    "tt.atomic_cas": _row("ptr cmp val", effect=Effect.UPDATE, **_ORDERED),
    "tt.make_tensor_ptr": _row("base shape* strides* offsets*", _PURE),
    "tt.advance": _row("ptr offsets*", _PURE),
    "tt.make_tensor_descriptor": _row("base shape* strides*", _PURE, padding=enums.PaddingOption),
    "tt.descriptor_load": _row("desc indices*", effect=Effect.READ),
    "tt.descriptor_gather": _row("desc x_offsets y_offset", effect=Effect.READ),
    "tt.descriptor_store": _row("desc src indices*", effect=Effect.WRITE),
    "tt.descriptor_scatter": _row("desc x_offsets y_offset src", effect=Effect.WRITE),
    "tt.descriptor_reduce": _row(
        "desc src indices*", effect=Effect.UPDATE, kind=enums.DescriptorReduceKind
    ),
    # Foreign code. Assembly may work on several packed elements at once.
    "tt.extern_elementwise": _row("srcs*", Trait.ELEMENTWISE, _foreign_effect),
    "tt.elementwise_inline_asm": _row("args*", effect=_foreign_effect),
    # Control flow
    "scf.for": _row("lb ub step init_args*", _LOOP, regions="body"),
    "scf.while": _row("inits*", _LOOP, regions="before after"),
    "scf.if": _row("condition", Trait.CONTROL_FLOW, regions="then_region else_region"),
    "tt.call": _row("operands*", Trait.CONTROL_FLOW),
    "scf.condition": _row("condition args*", _TERMINATOR),
    "scf.yield": _row("srcs*", _TERMINATOR),
    "tt.return reduce.return scan.return map_elementwise.return": _row("srcs*", _TERMINATOR),
    "cf.br": _row("dest_operands*", _TERMINATOR),
    "cf.cond_br": _row("condition true_dest_operands* false_dest_operands*", _TERMINATOR),
    # Debugging and synchronization
    "tt.assert": _row("condition"),
    "llvm.intr.assume": _row("condition"),
    "tt.print": _row("args*"),
    "gpu.barrier": _row("", Trait.BARRIER),
    "ttg.barrier local_barrier": _row("", Trait.BARRIER),
    "tt.grid_dependency_wait grid_dependency_launch_dependents": _row(),
    # Our own, which `simplify` writes and describes
    "tw.access": _row(
        "ptr mask? other? value? cmp?", effect=lambda attributes: attributes["access"].effect
    ),
    "tw.inline": _row("", Trait.CONTROL_FLOW, regions="body"),
    "tw.unreachable": _row("", _TERMINATOR),
    "tw.round_to_tf32": _row("src", _ELEMENTWISE),
    "tw.descriptor": _row("base inner_offset shape* strides* least_offset"),
    "tw.hint": _row("src"),
    "tw.executed": _row(),
    # Our own, which `gluon` writes and describes
    "tw.allocate order scratch cancel": _row(),
    "tw.view": _row("handle index?", _PURE),
    "tw.chip_load": _row("handle"),
    "tw.chip_store": _row("handle value barrier?"),
    "tw.chip_elements": _row("handle positions picks value? mask?"),
    "tw.mbarrier": _row("handle phase?"),
    "tw.in_flight landed": _row("src"),
    "tw.partition": _row("", Trait.CONTROL_FLOW, regions="body"),
    "tw.advance_descriptor": _row("desc offsets* bounds*", _PURE),
    "tw.unsupported": _row("operands*", effect=Effect.UPDATE),
    # A marker shows values to the debugger, and must not count as something that a program does.
    "tw.mark": _row("args*", _PURE),
}
OPERATIONS: Mapping[str, OpInfo] = by_name(_ROWS)
UNKNOWN = _row("operands*", effect=Effect.UPDATE)
"""The row of any operation that the table lacks. It may do anything."""

NEVER_RUN: Mapping[str, str] = {
    "builtin.module": "the parser makes a `Module` of it",
    "tt.func": "the parser makes a `Function` of it",
}
"""Triton's operations that deliberately have no row and no rule, each with the reason."""


def names_with(traits: Trait) -> frozenset[str]:
    """Return the names of the operations that have all of these traits."""
    return frozenset(name for name, info in OPERATIONS.items() if traits in info.traits)
