"""Reads registers and matrix instructions from AMDGCN assembly."""

import re
from collections.abc import Iterator

from tilewright.targets.builds import Intrinsic
from tilewright.targets.compiler.dots import Line, located
from tilewright.targets.gpus import Target

_MATRIX = re.compile(
    r"(?P<name>v_(?:mfma|wmma)_(?:scale(?:16)?_)?(?P<accumulator>[a-z]+\d+)_"
    r"(?P<m>\d+)x(?P<n>\d+)x(?P<k>\d+)_?(?:\d+b_)?(?P<inputs>\w+))\s+(?P<operands>.*)"
)
_RANGE = re.compile(r"\[(\d+):(\d+)\]")
_TYPES = {
    "xf32": "tf32",
    "iu8": "i8",
    "iu4": "i4",
    "fp8": "f8E4M3FN",
    "bf8": "f8E5M2",
    "f4": "f4E2M1FN",
}
_FNUZ_TYPES = _TYPES | {"fp8": "f8E4M3FNUZ", "bf8": "f8E5M2FNUZ"}
# An `f8f6f4` instruction takes the type of A from its `cbsz` field, and that of B from `blgp`.
# WMMA has the same formats, and spells them out in `matrix_a_fmt` and `matrix_b_fmt`.
_FORMATS = ("f8E4M3FN", "f8E5M2", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN")
_FORMAT_NAMES = ("FP8", "BF8", "FP6", "BF6", "FP4")


def registers(assembly: str) -> tuple[int, int]:
    """Return a thread's vector and accumulation registers, and the bytes of those it spills."""
    return _field(assembly, r"\.vgpr_count"), 4 * _field(assembly, r"\.vgpr_spill_count")


def instructions(assembly: str, target: Target) -> Iterator[tuple[Line, Intrinsic]]:
    for line, text in located(assembly):
        if found := intrinsic(text, target):
            yield line, found


def intrinsic(text: str, target: Target) -> Intrinsic | None:
    """Describe a line of assembly, if it is a matrix instruction."""
    if not (found := _MATRIX.match(text)):
        return None
    if found["inputs"] == "f8f6f4":
        inputs = [_format(found["operands"], *names) for names in (("a", "cbsz"), ("b", "blgp"))]
    else:
        names = _FNUZ_TYPES if target.has_fnuz_fp8 else _TYPES
        inputs = [names.get(name, name) for name in found["inputs"].removesuffix("_1k").split("_")]
    types = (inputs[0], inputs[-1], found["accumulator"])
    result, left, right, *_ = found["operands"].split(",")
    a, b, accumulator = map(_elements, (left, right, result), types)
    m, n, k = int(found["m"]), int(found["n"]), int(found["k"])
    return Intrinsic(
        name=found["name"],
        mnk=(m, n, k),
        element_types=types,
        vector_types=(
            f"vector<{a}x{types[0]}>",
            f"vector<{b}x{types[1]}>",
            f"vector<{accumulator}x{types[2]}>",
        ),
        blocks=accumulator * target.warp_size // (m * n) if "mfma" in found["name"] else 1,
        scaled="_scale" in found["name"],
    )


def _format(operands: str, matrix: str, field: str) -> str:
    named = re.search(rf"matrix_{matrix}_fmt:MATRIX_FMT_(\w+)", operands)
    return _FORMATS[_FORMAT_NAMES.index(named[1]) if named else _field(operands, field)]


def _elements(operand: str, element: str) -> int:
    """Return how many elements fill an operand's registers, such as `v[4:7]`."""
    span = _RANGE.search(operand)
    count = int(span[2]) - int(span[1]) + 1 if span else 1
    return count * 32 // int(re.findall(r"\d+", element)[0])


def _field(text: str, name: str) -> int:
    found = re.search(rf"{name}:\s*(\d+)", text)
    return int(found[1]) if found else 0
