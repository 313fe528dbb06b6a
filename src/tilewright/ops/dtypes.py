"""The dtypes that kernels take, and their names in Triton."""

import torch

HALVES = frozenset({torch.float16, torch.bfloat16})
FLOATS = HALVES | {torch.float32, torch.float64}
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
INTEGRAL = INTEGERS | {torch.bool}
NUMBERS = INTEGERS | FLOATS
ALL = INTEGRAL | FLOATS

TRITON_NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in sorted(ALL, key=str)}
TRITON_NAMES[torch.bool] = "int1"
