"""Activation functions, and the derivatives of the common ones."""

import math
from typing import Any

import torch
import triton.language as tl
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops.aten import aten
from tilewright.ops.dtypes import FLOATS, NUMBERS
from tilewright.ops.formula import Promotion
from tilewright.ops.library.common import dtype_of
from tilewright.ops.library.functions import sigmoid
from tilewright.ops.library.rounding import clamp

_SQRT_HALF = tl.constexpr(math.sqrt(0.5))
_SQRT_2_BY_PI = tl.constexpr(math.sqrt(2 / math.pi))
_GELU_CUBIC = tl.constexpr(0.044715)


@aten(NUMBERS)
def relu(x: tensor) -> tensor:
    return tl.where(x < 0, 0, x)


@aten(FLOATS)
def leaky_relu(x: tensor, negative_slope: tensor = 0.01) -> tensor:
    return tl.where(x > 0, x, x * negative_slope)


@aten(FLOATS)
def elu(x: tensor, alpha: tensor = 1, scale: tensor = 1, input_scale: tensor = 1) -> tensor:
    return scale * tl.where(x > 0, x, alpha * libdevice.expm1(x * input_scale))


@aten(FLOATS, unless=lambda x, alpha: type(alpha) not in (int, float) or alpha == 0)
def celu(x: tensor, alpha: tl.constexpr = 1.0) -> tensor:
    return tl.where(x > 0, x, alpha * libdevice.expm1(x * (1 / alpha)))


def _is_unknown_gelu(*args: Any) -> bool:
    return args[-1] not in ("none", "tanh")


@aten(FLOATS, unless=_is_unknown_gelu)
def gelu(x: tensor, approximate: tl.constexpr = "none") -> tensor:
    if approximate == "tanh":
        curve = libdevice.tanh((x + x * x * x * _GELU_CUBIC) * _SQRT_2_BY_PI)
    else:
        curve = libdevice.erf(x * _SQRT_HALF)
    return 0.5 * x * (1 + curve)


@aten(FLOATS)
def silu(x: tensor) -> tensor:
    return x * sigmoid(x)


@aten(FLOATS)
def mish(x: tensor) -> tensor:
    return x * libdevice.tanh(libdevice.log1p(libdevice.exp(x)))


@aten(FLOATS)
def softplus(x: tensor, beta: tensor = 1, threshold: tensor = 20) -> tensor:
    return tl.where(x * beta > threshold, x, libdevice.log1p(libdevice.exp(x * beta)) / beta)


@aten(NUMBERS)
def hardtanh(x: tensor, min_val: tensor = -1, max_val: tensor = 1) -> tensor:
    return clamp(x, min_val, max_val)


@aten(FLOATS)
def hardsigmoid(x: tensor) -> tensor:
    return tl.where(x <= -3, 0, tl.where(x >= 3, 1, (x + 3) * (1 / 6)))


@aten(FLOATS)
def hardswish(x: tensor) -> tensor:
    return x * hardsigmoid(x)


@aten(FLOATS, Promotion.NO_OPMATH)
def hardshrink(x: tensor, lambd: tensor = 0.5) -> tensor:
    return tl.where(tl.abs(x) <= lambd, 0, x)


@aten(FLOATS, unless=lambda x, lambd: lambd < 0)
def softshrink(x: tensor, lambd: tensor = 0.5) -> tensor:
    return tl.where(tl.abs(x) <= lambd, 0, tl.where(x > 0, x - lambd, x + lambd))


@aten(NUMBERS, Promotion.NO_OPMATH, operands=(0,))
def threshold(x: tensor, threshold: tensor, value: tensor) -> tensor:
    return tl.where(x <= threshold, value, x)


@aten(FLOATS, Promotion.NO_OPMATH, operands=(0, 1), mixed_dtypes=False)
def threshold_backward(grad_output: tensor, x: tensor, threshold: tensor) -> tensor:
    return tl.where(x <= threshold, 0, grad_output)


@aten(FLOATS, mixed_dtypes=False, unless=_is_unknown_gelu)
def gelu_backward(grad_output: tensor, x: tensor, approximate: tl.constexpr = "none") -> tensor:
    if approximate == "tanh":
        curve = libdevice.tanh((x + x * x * x * _GELU_CUBIC) * _SQRT_2_BY_PI)
        steepness = (1 - curve * curve) * (1 + x * x * (3 * _GELU_CUBIC))
    else:
        curve, steepness = libdevice.erf(x * _SQRT_HALF), libdevice.exp(-0.5 * x * x)
    return grad_output * 0.5 * (1 + curve + x * steepness * _SQRT_2_BY_PI)


@aten(FLOATS, mixed_dtypes=False)
def silu_backward(grad_output: tensor, x: tensor) -> tensor:
    gate = sigmoid(x)
    return grad_output * gate * (1 + x * (1 - gate))


@aten(FLOATS, mixed_dtypes=False)
def sigmoid_backward(grad_output: tensor, output: tensor) -> tensor:
    return grad_output * (1 - output) * output


@aten(FLOATS, mixed_dtypes=False)
def tanh_backward(grad_output: tensor, output: tensor) -> tensor:
    return grad_output * (1 - output * output)


@aten(FLOATS, operands=(0, 1), unless=lambda grad, mask, scale: dtype_of(mask) is not torch.bool)
def native_dropout_backward(grad_output: tensor, mask: tensor, scale: tensor) -> tensor:
    return grad_output * mask * scale
