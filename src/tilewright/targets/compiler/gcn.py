"""Reads AMD's machine code, from the assembly that LLVM prints."""

import re

from tilewright.targets.compiler import amdgcn
from tilewright.targets.compiler.branches import Run
from tilewright.targets.compiler.dots import located
from tilewright.targets.gpus import Target
from tilewright.targets.listings import Instruction, Unit

_LABEL = re.compile(r"(\.LBB\w+):")
_INSTRUCTION = re.compile(r"((?:[sv]|ds|buffer|global|flat|scratch|tensor)_\w+)\s*([^;]*)")
_WAIT = re.compile(r"(vm|lgkm)cnt\((\d+)\)")
# From gfx12 on, each counter has an instruction of its own.
_COUNTERS = {"load": "vm", "ds": "lgkm", "km": "lgkm", "async": "vm", "tensor": "tensor"}
_WIDTH = re.compile(r"dwordx(\d)|_[biuf](8|16|32|64|96|128)(?:_|$)")
_SLOW_BITS = {"f64": 128, "f32": 128}
"""The matrix units take these types at an eighth of the 16-bit rate."""
_GLOBAL = "(?:buffer|global|flat)"
_UNITS = [
    (unit, re.compile(pattern))
    for unit, pattern in {
        Unit.MATRIX: "v_(?:mfma|wmma|smfmac)",
        Unit.SPECIAL: "v_(?:exp|log|rcp|rsq|sqrt|sin|cos|tanh|mul_(?:lo|hi)_[iu]32|mad_[iu]64)",
        Unit.DOUBLE: r"v_\w+_f64",
        Unit.FLOAT: "v_",
        Unit.SHUFFLE: "ds_(?:b?permute|swizzle)",
        Unit.SHARED: "ds_",
        Unit.LOCAL: "scratch_",
        Unit.COPY: rf"{_GLOBAL}_load\w*(?:_lds|.* lds\b)",
        Unit.LOAD: f"{_GLOBAL}_load",
        Unit.STORE: f"{_GLOBAL}_store",
        Unit.ATOMIC: f"{_GLOBAL}_atomic",
        Unit.BULK_LOAD: "tensor_load",
        Unit.BULK_STORE: "tensor_store",
        Unit.BARRIER: r"s_barrier(?:_wait|\b)",
        Unit.CONSTANT: "s_(?:buffer_)?load",
        Unit.CONTROL: "s_(?:wait|nop|c?branch|endpgm|delay|clause|setprio)|buffer_",
        Unit.SCALAR: "",
    }.items()
]
_SIGNALS = {
    **dict.fromkeys((Unit.LOAD, Unit.COPY, Unit.LOCAL, Unit.ATOMIC), "vm"),
    **dict.fromkeys((Unit.SHARED, Unit.SHUFFLE, Unit.CONSTANT), "lgkm"),
    **dict.fromkeys((Unit.BULK_LOAD, Unit.BULK_STORE), "tensor"),
}


def runs(assembly: str, target: Target) -> list[Run]:
    found = [Run()]
    for (_, op_id), text in located(assembly):
        if label := _LABEL.match(text):
            found.append(Run(label[1]))
        elif item := _INSTRUCTION.match(text):
            run, (name, operands) = found[-1], item.groups()
            run.instructions.append(_instruction(name, operands, op_id, target))
            if "branch" in name or name == "s_endpgm":
                run.targets, run.falls_through = operands.split(), "cbranch" in name
                found.append(Run())
    return found


def _instruction(name: str, operands: str, op_id: int, target: Target) -> Instruction:
    text = f"{name} {operands}"
    unit = next(unit for unit, pattern in _UNITS if pattern.match(text))
    # A wave of 64 issues at most once in four cycles, and its stores count with its loads.
    is_wide = target.warp_size == 64
    signals = "vm" if unit == Unit.STORE and is_wide else _SIGNALS.get(unit)
    size_bytes = _size_bytes(name) if Unit.SHARED <= unit <= Unit.ATOMIC else 0
    flops = 0
    if unit == Unit.MATRIX and (product := amdgcn.intrinsic(text, target)):
        (m, n, k), element = product.mnk, product.element_types[0]
        bits = _SLOW_BITS.get(element) or int(re.findall(r"\d+", element)[0])
        flops = 2 * m * n * k * product.blocks * bits // 16
    stall, waits = 4 if is_wide else 1, _waits(name, operands)
    stores = "store" in name or "write" in name
    return Instruction(unit, op_id, stall, signals, waits, size_bytes, flops, stores=stores)


def _waits(name: str, operands: str) -> tuple[tuple[str, int], ...]:
    if name == "s_waitcnt":
        return tuple((counter, int(count)) for counter, count in _WAIT.findall(operands))
    kinds = re.findall("([a-z]+)cnt", name) if name.startswith("s_wait_") else []
    # Two counts share an operand, a byte each.
    counts = (int(operands, 0) >> 8 * at & 63 for at in reversed(range(len(kinds))))
    return tuple((_COUNTERS[k], n) for k, n in zip(kinds, counts, strict=True) if k in _COUNTERS)


def _size_bytes(name: str) -> int:
    pairs = 2 if re.match(r"ds_(?:read2|write2|\w+_2addr)", name) else 1
    if width := _WIDTH.search(name):
        return pairs * (4 * int(width[1]) if width[1] else int(width[2]) // 8)
    return 1 if "byte" in name else 2 if "short" in name else 4
