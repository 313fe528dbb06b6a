"""What generated kernels call to load, convert and store fp8 and complex numbers.

fp8 is converted with integer arithmetic. So all four formats work on every GPU, and round and
overflow as in PyTorch, which the hardware's conversions do not.
"""

from typing import TypeAlias

import triton.language as tl
from triton.language import tensor

from tilewright.ops.formula import jit

Pair: TypeAlias = tl.tuple
"""A complex number's real and imaginary parts."""


@jit
def from_float8(
    code: tensor, mantissa: tl.constexpr, bias: tl.constexpr, first_special: tl.constexpr
) -> tensor:
    """`first_special` is the lowest code that is not finite. 0x80 takes the place of -0."""
    wide = code.to(tl.int32)
    bits = ((wide & 0x7F) << (23 - mantissa)) | ((wide & 0x80) << 24)
    if first_special == 0x80:
        bits = tl.where(wide == 0x80, 0x7FC00000, bits)
    else:
        bits = tl.where((wide & 0x7F) >= first_special, bits | 0x7F800000, bits)
    return bits.to(tl.float32, bitcast=True) * 2.0 ** (127 - bias)


@jit
def to_float8(
    x: tensor, mantissa: tl.constexpr, bias: tl.constexpr, limit: tl.constexpr, nan: tl.constexpr
) -> tensor:
    """Magnitudes above `limit` get its code, which may be that of infinity or NaN."""
    dropped: tl.constexpr = 23 - mantissa
    lowest: tl.constexpr = (128 - bias) << 23
    magnitude = tl.minimum(tl.abs(x), limit)
    exponent = tl.maximum(magnitude.to(tl.int32, bitcast=True) & 0x7F800000, lowest)
    # The last bit of this sum is worth one step of the format, so the addition does the rounding.
    rounded = magnitude + (exponent + (dropped << 23)).to(tl.float32, bitcast=True)
    code = rounded.to(tl.int32, bitcast=True) + ((exponent - lowest) >> dropped)
    code = tl.where(x != x, nan, code)
    sign = (x.to(tl.int32, bitcast=True) >> 24) & 0x80
    if nan == 0x80:
        sign = tl.where((code & 0xFF) == 0, 0, sign)
    return (code | sign).to(tl.uint8)


@jit
def load_complex(
    pointer: tensor, offset: tensor, mask: tensor = None, other: tl.constexpr = None
) -> Pair:
    parts = pointer + tl.expand_dims(offset * 2, -1) + tl.arange(0, 2)
    pairs = tl.load(parts) if mask is None else tl.load(parts, tl.expand_dims(mask, -1), other)
    real, imaginary = tl.split(pairs)
    return real, imaginary


@jit
def store_complex(pointer: tensor, offset: tensor, z: Pair, mask: tensor = None) -> None:
    parts = pointer + tl.expand_dims(offset * 2, -1) + tl.arange(0, 2)
    if mask is None:
        tl.store(parts, tl.join(z[0], z[1]))
    else:
        tl.store(parts, tl.join(z[0], z[1]), tl.expand_dims(mask, -1))


@jit
def broadcast_complex(z: Pair, tile: tensor) -> Pair:
    return tl.broadcast(z[0], tile)[0], tl.broadcast(z[1], tile)[0]


@jit
def complex_of(x: tensor) -> Pair:
    return x, tl.zeros_like(x)


@jit
def cast_complex(z: Pair, part: tl.constexpr) -> Pair:
    return tl.cast(z[0], part), tl.cast(z[1], part)


@jit
def is_nonzero(z: Pair) -> tensor:
    return (z[0] != 0) | (z[1] != 0)
