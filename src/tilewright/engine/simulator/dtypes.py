"""NKI's element types, and the conversions between them."""

import sys
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright.engine.simulator.errors import NotSimulated, Rejected

Array = NDArray[Any]


class DType(str):
    """An NKI dtype, which is a string. `numpy` is its storage type: raw bits for `_x4` types."""

    numpy: np.dtype[Any]
    itemsize: int

    def __new__(cls, name: str, stored_as: Any) -> "DType":
        self = super().__new__(cls, name)
        self.numpy = np.dtype(stored_as)
        self.itemsize = self.numpy.itemsize
        return self

    def __eq__(self, other: object) -> bool:
        return str(self) == _name(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_of, (str(self),)

    __hash__ = str.__hash__

    @property
    def is_packed(self) -> bool:
        return self.endswith("_x4")

    @property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iub" and not self.is_packed


_NUMPY = ("bool", "int8", "int16", "int32", "uint8", "uint16", "uint32", "float16", "float32")
_ML_DTYPES = ("bfloat16", "float8_e4m3", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")
_STORED_AS = {
    **{name: name for name in _NUMPY},
    **{name: getattr(ml_dtypes, name) for name in _ML_DTYPES},
    "tfloat32": np.float32,
    "float8_e4m3fn_x4": np.uint32,
    "float8_e5m2_x4": np.uint32,
    "float4_e2m1fn_x4": np.uint16,
}
DTYPES = {name: DType(name, stored_as) for name, stored_as in _STORED_AS.items()}
FLOAT32 = DTYPES["float32"]


def dtype_of(spelling: object) -> DType:
    """Accept NKI's, NumPy's or torch's way to name a dtype."""
    if (found := DTYPES.get(_name(spelling))) is None:
        raise Rejected(f"NKI has no dtype {_name(spelling)}")
    return found


def convert(data: Array, dtype: DType) -> Array:
    """Convert as the engines do: by way of fp32, and to integers with rounding and saturation."""
    if data.dtype == dtype.numpy:
        return data
    if dtype.is_packed:
        raise NotSimulated(f"a conversion to {dtype}")
    wide = data.astype(np.float32, copy=False)
    if dtype.numpy.kind not in "iu":
        return wide.astype(dtype.numpy, copy=False)
    limits = np.iinfo(dtype.numpy)
    rounded: Array = np.rint(wide)
    if not limits.min <= float(rounded.min()) <= float(rounded.max()) <= limits.max:
        rounded = np.clip(np.nan_to_num(rounded).astype(np.float64), limits.min, limits.max)
    return rounded.astype(dtype.numpy)


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _name(spelling: object) -> str:
    return str(getattr(spelling, "__name__", spelling)).removeprefix("torch.")
