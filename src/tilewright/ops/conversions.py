"""The source that brings a formula's arguments into a kernel, and converts between dtypes."""

import functools
import math
from collections.abc import Iterator, Sequence

import torch

from tilewright.ops import dtypes
from tilewright.ops.kernels import Parameter
from tilewright.ops.promotion import Casts, Constexpr, RuntimeInput


def parameters(name: str, given: RuntimeInput | Constexpr, casts: Casts) -> Iterator[Parameter]:
    """Yield the kernel's parameters for one input. A complex number takes two."""
    if isinstance(given, Constexpr):
        yield Parameter(f"{name}_value", "constexpr")
    elif given.loaded:
        yield Parameter(f"{name}_ptr")
    else:
        annotation = dtypes.TRITON_NAMES[_passed_as(given, casts).to_real()]
        parts = ("real", "imaginary") if given.dtype.is_complex else ("number",)
        yield from (Parameter(f"{name}_{part}", annotation) for part in parts)


def number(name: str, given: RuntimeInput, casts: Casts) -> str:
    """Return the value of an input that is passed by value."""
    value = f"({name}_real, {name}_imaginary)" if given.dtype.is_complex else f"{name}_number"
    return converted(value, _passed_as(given, casts), casts)


def result(value: str, dtype: torch.dtype, stored: torch.dtype) -> str:
    """Convert what a formula returns, in any dtype, to that of its result and then its output."""
    if dtype.is_complex:
        return converted(f"cast_complex({value}, {name_of(dtype.to_real())})", dtype, [stored])
    first = torch.float32 if dtype in dtypes.FLOAT8 else dtype
    return converted(f"tl.cast({value}, {name_of(first)})", first, [dtype, stored])


def converted(value: str, dtype: torch.dtype, casts: Sequence[torch.dtype]) -> str:
    """Convert a value to each of `casts` in turn, as PyTorch would."""
    for target in casts:
        value, dtype = _converted(value, dtype, target), target
    return value


def name_of(dtype: torch.dtype) -> str:
    return f"tl.{dtypes.TRITON_NAMES[dtype]}"


def _converted(value: str, dtype: torch.dtype, target: torch.dtype) -> str:
    if target is dtype:
        return value
    if dtype in dtypes.FLOAT8:
        return _converted(f"from_float8({value}, {_decoding(dtype)})", torch.float32, target)
    if dtype.is_complex:
        if target.is_complex:
            return f"cast_complex({value}, {name_of(target.to_real())})"
        if target is torch.bool:
            return f"is_nonzero({value})"
        return _converted(f"{value}[0]", dtype.to_real(), target)
    if target.is_complex:
        return f"complex_of({_converted(value, dtype, target.to_real())})"
    if target in dtypes.FLOAT8:
        return f"to_float8({_converted(value, dtype, torch.float32)}, {_encoding(target)})"
    if target in dtypes.HALVES and dtype is not torch.float32:
        value += ".to(tl.float32)"  # PyTorch rounds twice too.
    elif dtype.is_floating_point and target in (torch.uint8, torch.int8, torch.int16):
        value += ".to(tl.int32)"  # So that -1.0 wraps to 255, where the hardware would saturate.
    return f"{value}.to({name_of(target)})"


def _passed_as(given: RuntimeInput, casts: Casts) -> torch.dtype:
    """Return the type in which a number is passed, which loses nothing that its casts keep."""
    first = casts[0].to_real()
    if first in dtypes.INTEGRAL:
        first = torch.float64 if dtypes.category(given.dtype) > 1 else torch.int64
    first = dtypes.widened(first)
    return first.to_complex() if given.dtype.is_complex else first


def _shape(dtype: torch.dtype) -> tuple[int, int]:
    """Return the bits of an fp8 format's mantissa, and its exponent's bias."""
    return (3 if "e4m3" in str(dtype) else 2), 1 - round(math.log2(torch.finfo(dtype).tiny))


def _code(value: float, dtype: torch.dtype) -> int:
    return int(torch.tensor(value, device="cpu").to(dtype).view(torch.uint8))


@functools.cache
def _decoding(dtype: torch.dtype) -> str:
    mantissa, bias = _shape(dtype)
    return f"{mantissa}, {bias}, {_code(torch.finfo(dtype).max, dtype) + 1:#x}"


@functools.cache
def _encoding(dtype: torch.dtype) -> str:
    """PyTorch is asked what an overflow gives: float8_e4m3fn saturates only in later releases."""
    (mantissa, bias), overflow = _shape(dtype), _code(math.inf, dtype)
    whole, steps = divmod(overflow, 2**mantissa)
    limit = (1 + steps / 2**mantissa) * 2.0 ** (whole - bias)
    return f"{mantissa}, {bias}, {limit}, {_code(math.nan, dtype):#x}"
