"""The dtypes that kernels take, with their names in Triton and in PyTorch's error messages."""

import torch

_NAMES = {
    torch.bool: ("int1", "Bool"),
    torch.uint8: ("uint8", "Byte"),
    torch.int8: ("int8", "Char"),
    torch.int16: ("int16", "Short"),
    torch.int32: ("int32", "Int"),
    torch.int64: ("int64", "Long"),
    torch.float16: ("float16", "Half"),
    torch.bfloat16: ("bfloat16", "BFloat16"),
    torch.float32: ("float32", "Float"),
    torch.float64: ("float64", "Double"),
}
TRITON_NAMES = {dtype: name for dtype, (name, _) in _NAMES.items()}
ATEN_NAMES = {dtype: name for dtype, (_, name) in _NAMES.items()}

ALL = frozenset(_NAMES)
HALVES = frozenset({torch.float16, torch.bfloat16})
FLOATS = frozenset(dtype for dtype in ALL if dtype.is_floating_point)
NUMBERS = ALL - {torch.bool}
INTEGERS = NUMBERS - FLOATS
INTEGRAL = ALL - FLOATS
