"""A module whose attributes the kernels in `tuned.py` read."""

import enum

import triton
import triton.language as tl

OFFSET = tl.constexpr(3)


class Mode(enum.Enum):
    PLAIN = 1
    DOUBLE = 2


@triton.jit
def negate(x):
    return -x
