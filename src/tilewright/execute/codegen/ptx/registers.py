"""PTX registers, which hold bits, and the operands that name them."""

import re
import struct
from collections.abc import Sequence

from tilewright.execute.codegen.builder import IRBuilder, Reg, constant

_WIDTHS = {"pred": 1, "f16x2": 32, "bf16x2": 32, "e4m3x2": 16, "e5m2x2": 16, "e2m1x2": 8}
_INTEGER = re.compile(r"(-?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|[1-9]\d*|0))U?")
_FLOAT_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_DECIMAL = re.compile(r"-?\d+\.\d*(?:[eE][-+]?\d+)?")


class Unknown(Exception):
    """A statement has a form that is not modelled."""


def width_of(kind: str) -> int:
    return _WIDTHS.get(kind) or int(kind.lstrip("bsuft"))


def concatenate(b: IRBuilder, parts: Sequence[Reg], bits: int | None = None) -> Reg:
    """Join values of `bits` each into one integer, the first in the low bits."""
    bits = bits or parts[0].bits
    kind = f"i{bits * len(parts)}"
    whole = constant(0, kind)
    for index, part in enumerate(parts):
        own = b.resize(b.as_bits(part), kind, signed=False)
        whole = b.op("or", whole, b.op("shl", own, index * bits))
    return whole


def slices(b: IRBuilder, whole: Reg, bits: int, count: int) -> list[Reg]:
    return [b.cast("trunc", b.op("lshr", whole, at * bits), f"i{bits}") for at in range(count)]


class Registers:
    """The register file. A write takes effect only where `guard`, if there is one, is true."""

    def __init__(self, b: IRBuilder, values: dict[str, Reg]) -> None:
        self._b, self._values = b, values
        self.guard: Reg | None = None

    def read(self, operand: str, kind: str) -> Reg:
        """An operand's bits, as an integer as wide as the PTX type `kind`."""
        b, bits = self._b, width_of(kind)
        if operand.startswith("!"):
            return b.invert(self.read(operand[1:], kind))
        if operand.startswith("{"):
            names = _names(operand)
            return concatenate(b, [self.read(name, f"b{bits // len(names)}") for name in names])
        if operand in self._values:
            return b.resize(self._values[operand], f"i{bits}", signed=False)
        return constant(_immediate(operand, kind), f"i{bits}")

    def write(self, operand: str, value: Reg) -> None:
        b = self._b
        if operand.startswith("{"):
            names = _names(operand)
            parts = slices(b, value, value.bits // len(names), len(names))
            for name, part in zip(names, parts, strict=True):
                self.write(name, part)
            return
        if self.guard is not None and operand in self._values:
            value = b.select(self.guard, value, self.read(operand, f"b{value.bits}"))
        self._values[operand] = value


def _names(operand: str) -> list[str]:
    return [name.strip() for name in operand[1:-1].split(",")]


def _immediate(text: str, kind: str) -> int:
    if integer := _INTEGER.fullmatch(text):
        if kind[0] != "f":
            return int(integer[1], 0)
    elif bits := _FLOAT_BITS.fullmatch(text):
        if len(bits[1] or bits[2]) * 4 == width_of(kind):
            return int(bits[1] or bits[2], 16)
    elif _DECIMAL.fullmatch(text) and kind in ("f32", "f64"):
        return int.from_bytes(struct.pack("<f" if kind == "f32" else "<d", float(text)), "little")
    raise Unknown
