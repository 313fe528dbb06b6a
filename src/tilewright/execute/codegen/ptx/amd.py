"""AMD's instructions on one lane's registers, each written as the PTX that gives the same result.

They follow AMD's CDNA4 manual and LLVM's ROCDL dialect. Any other is left as it is, and so is
reported as unsupported.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial

_OPERAND = r"(?:\$\d+|-?\d+\.\d+|0)"
_INSTRUCTION = re.compile(
    rf"v_(?:dual_)?(\w+?)(?:_e32|_e64)? ({_OPERAND}(?: ?, ?{_OPERAND})+)(?: op_sel:\[([01, ]+)\])?"
)
_PLAIN = {
    "mov_b32": "mov.b32",
    "rcp_f32": "rcp.approx.ftz.f32",
    "rsq_f32": "rsqrt.approx.ftz.f32",
    "exp_f32": "ex2.approx.ftz.f32",
    "log_f32": "lg2.approx.ftz.f32",
    **{f"{name}{suffix}_f32": f"{name}.f32" for name in ("min", "max") for suffix in ("", "_num")},
    **{f"{name}_f32": f"{name}.rn.f32" for name in ("add", "sub", "mul", "fma")},
    **{f"pk_{name}_f16": f"{name}.rn.f16x2" for name in ("add", "mul", "fma")},
}
_SMALL = {"fp4": ("e2m1x2", 8), "fp8": ("e4m3x2", 16), "bf8": ("e5m2x2", 16)}
# Only a scale's exponent counts, and the least stands for 2 ** -127.
_SCALE = ".reg .b32 s, t, x, y; and.b32 s, {}, 0x7F800000; max.u32 s, s, 0x00400000;"


def _pack(result: str, low: str, high: str, select: int) -> str:
    """Each bit of `select` takes the upper half of one operand."""
    picks = 0x5410 + (0x22 if select & 1 else 0) + (0x2200 if select & 2 else 0)
    return f"prmt.b32 {result}, {low}, {high}, {picks};"


def _to_fp4(result: str, low: str, high: str, scale: str, select: int) -> str:
    return (
        f"{_SCALE.format(scale)} div.rn.f32 x, {low}, s; div.rn.f32 y, {high}, s;"
        "cvt.rn.satfinite.e2m1x2.f32 t, y, x;"
        f"bfi.b32 {result}, t, {result}, {8 * (select >> 2)}, 8;"
    )


def _to_halves(wide: str, small: str, result: str, packed: str, scale: str, select: int) -> str:
    form, bits = _SMALL[small]
    return (
        f"{_SCALE.format(scale)} bfe.u32 t, {packed}, {bits * select % 32}, {bits};"
        f"cvt.rn.f16x2.{form} t, t; mov.b32 {{x, y}}, t; cvt.f32.f16 x, x; cvt.f32.f16 y, y;"
        f"mul.rn.f32 x, x, s; mul.rn.f32 y, y, s; cvt.rn.{wide}x2.f32 {result}, y, x;"
    )


# The number of operands, and a function of them and of the bits of `op_sel`.
_SELECTING: dict[str, tuple[int, Callable[..., str]]] = {
    "pack_b32_f16": (3, _pack),
    "cvt_scalef32_pk_fp4_f32": (4, _to_fp4),
    **{
        f"cvt_scalef32_pk_{wide}_{small}": (3, partial(_to_halves, wide, small))
        for wide in ("f16", "bf16")
        for small in _SMALL
    },
}


def in_ptx(assembly: str) -> str:
    """A line has one instruction, or two that are issued together. A semicolon begins a comment."""
    lines = (" ".join(line.partition(";")[0].split()) for line in assembly.splitlines())
    return "\n".join(_line(line) or f"{line};" for line in lines)


def _line(line: str) -> str | None:
    translated: list[str] = []
    written: list[str] = []
    for text in line.split(" :: "):
        if not (found := _INSTRUCTION.fullmatch(text)):
            return None
        operands = found[2].replace(" ", "").split(",")
        ptx = _instruction(found[1], operands, re.findall("[01]", found[3] or ""))
        if ptx is None or any(each in written for each in operands):
            return None
        translated.append(f"{{ {ptx} }}")
        written.append(operands[0])
    return " ".join(translated)


def _instruction(name: str, operands: Sequence[str], op_sel: Sequence[str]) -> str | None:
    select = sum(int(bit) << at for at, bit in enumerate(op_sel))
    if name in _PLAIN and not select:
        return f"{_PLAIN[name]} {', '.join(operands)};"
    if name in _SELECTING and len(operands) == _SELECTING[name][0]:
        return _SELECTING[name][1](*operands, select)
    return None
