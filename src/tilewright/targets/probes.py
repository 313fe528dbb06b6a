"""Kernels of one matrix product, from which the compiler's choice of instruction is read.

Their operands are a single value repeated, and their result is summed, since loading and storing
whole tiles would take most of the time to compile.
"""

# Triton reads a kernel's annotations, so its run-time parameters can have none.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import triton.language as tl
from triton.runtime.jit import JITFunction

from tilewright.targets.builds import Architecture
from tilewright.targets.serialization import serialize
from tilewright.targets.serialized import Pointer, SerializedKernel

# The K to start from, by the width of an element. More would only take longer.
_DEPTHS = {8: 128, 16: 64}
_SCALED_FORMATS = ("e4m3", "e5m2", "e2m1")


@dataclass(frozen=True, slots=True, kw_only=True)
class Probe:
    """A `dot` to compile. With a `group` it is a `dot_scaled`, and `a` and `b` name formats."""

    a: str
    b: str
    accumulator: str = "fp32"
    precision: str | None = None
    group: int = 0
    mnk: tuple[int, int, int]

    def serialized(self) -> SerializedKernel:
        tile = dict(zip("MNK", self.mnk, strict=True), num_warps=4)
        if self.group:
            scale = "fp8e4nv" if self.group == 16 else "uint8"
            types = ["uint8", "uint8", scale, self.accumulator]
            kernel, rest = _scaled_dot, {"A": self.a, "B": self.b, "GROUP": self.group}
        else:
            types = [self.a, self.b, self.accumulator]
            kernel, rest = _dot, {"PRECISION": self.precision}
        pointers = tuple(Pointer(name, aligned=True, large=False) for name in types)
        return serialize(kernel, pointers, tile | rest)


def first_probes(target: Architecture) -> Iterator[Probe]:
    """Yield a probe for each way to type a product, with a tile that any instruction fits in."""
    # An instruction that spans warps is as wide as the tile. The others only repeat in a large one.
    m, n = (128, 256) if target.has_tma else (64, 64)
    floats = [name for name in tl.dtype.FP_TYPES if not name.startswith("fp8")]
    eight_bit = [name for name in tl.dtype.FP_TYPES if name.startswith("fp8")]
    plain = [(name, name, "fp64" if name == "fp64" else "fp32") for name in floats]
    plain += [("fp16", "fp16", "fp16"), ("int8", "int8", "int32")]
    plain += [(a, b, out) for a, b in product(eight_bit, repeat=2) for out in ("fp32", "fp16")]
    for a, b, out in plain:
        k = _DEPTHS.get(tl.dtype(a).primitive_bitwidth, 16)
        for precision in ("tf32", "ieee") if a == "fp32" else (None,):
            yield Probe(a=a, b=b, accumulator=out, precision=precision, mnk=(m, n, k))
    for a, b in product(_SCALED_FORMATS, repeat=2):
        for group in (32, 16) if a == b == "e2m1" else (32,):
            yield Probe(a=a, b=b, group=group, mnk=(m, n, 128))


@JITFunction
def _dot(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, PRECISION: tl.constexpr):
    left = tl.load(a).broadcast_to(M, K)
    right = tl.load(b).broadcast_to(K, N)
    result = tl.dot(left, right, input_precision=PRECISION, out_dtype=out.dtype.element_ty)
    tl.store(out, tl.sum(result))


@JITFunction
def _scaled_dot(
    a,
    b,
    scale,
    out,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    GROUP: tl.constexpr,
):
    left = tl.load(a).broadcast_to(M, K // 2 if A == "e2m1" else K)
    right = tl.load(b).broadcast_to(K // 2 if B == "e2m1" else K, N)
    left_scale = tl.load(scale).broadcast_to(M, K // GROUP)
    right_scale = tl.load(scale).broadcast_to(N, K // GROUP)
    tl.store(out, tl.sum(tl.dot_scaled(left, left_scale, A, right, right_scale, B)))
