"""The dtypes that kernels take, and their names in Triton."""

import torch

HALVES = frozenset({torch.float16, torch.bfloat16})
FLOATS = HALVES | {torch.float32, torch.float64}
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
INTEGRAL = INTEGERS | {torch.bool}
NUMBERS = INTEGERS | FLOATS
ALL = INTEGRAL | FLOATS
"""The dtypes that Triton computes in. A kernel holds fp8 as bytes, and complex numbers as pairs."""

FLOAT8 = frozenset(
    {torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz}
)
COMPLEX = frozenset({torch.complex64, torch.complex128})
STORED = ALL | FLOAT8 | COMPLEX

TRITON_NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in sorted(ALL, key=str)}
TRITON_NAMES[torch.bool] = "int1"

BY_TRITON_NAME = {name: dtype for dtype, name in TRITON_NAMES.items()} | {
    "float8e4nv": torch.float8_e4m3fn,
    "float8e5": torch.float8_e5m2,
    "float8e4b8": torch.float8_e4m3fnuz,
    "float8e5b16": torch.float8_e5m2fnuz,
}


def category(dtype: torch.dtype) -> int:
    """Order bools, integers, floats and complex numbers."""
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype is not torch.bool)


def widened(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which PyTorch does arithmetic on this one."""
    return torch.float32 if dtype in HALVES or dtype in FLOAT8 else dtype
