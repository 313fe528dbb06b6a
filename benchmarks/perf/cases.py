"""The form of the problems that the time model is fitted to and judged on."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
import triton

from tilewright import host

CASES = {}


@dataclass(frozen=True)
class Case:
    """`make()` returns the grid and the arguments. `group` is the file that defines the case."""

    name: str
    group: str
    family: str
    kernel: triton.JITFunction
    make: Callable
    configs: list[dict]


def case(family, kernel, *shapes, where=lambda **config: True, **space):
    """Register a function of a shape, with every config of the space that `where` accepts."""
    every = (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))
    configs = [config for config in every if where(**config)]

    def register(make):
        for shape in shapes:
            name = f"{make.__name__.lstrip('_')} {'x'.join(map(str, shape))}".strip()

            def seeded(shape=shape):
                torch.manual_seed(0)
                return make(*shape)

            CASES[name] = Case(name, make.__module__, family, kernel, seeded, configs)
        return make

    return register


def per_thread(*names, least=1, most=128):
    """Keep the configs whose tile gives a thread a number of elements that someone might choose."""

    def where(num_warps, **config):
        elements = 1
        for name in names:
            elements *= config[name] if isinstance(name, str) else name
        return least <= elements / (32 * num_warps) <= most

    return where


def data(*shape, dtype=torch.bfloat16):
    """Values that steer nothing. Only a real GPU needs them."""
    if host.emulation():
        return torch.empty(shape, device="cuda", dtype=dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, device="cuda").to(dtype)
    return torch.randint(0, 100, shape, device="cuda", dtype=dtype)


def floats(*shape):
    return data(*shape, dtype=torch.float32)


def indices(values):
    """Values that are drawn on the CPU, so that they are the same with and without a GPU."""
    return torch.as_tensor(values).to(torch.int32).cuda()


def tiles(*axes):
    """A grid whose axes are numbers, or pairs of a size and the name of its tile."""
    return lambda meta: tuple(
        axis if isinstance(axis, int) else triton.cdiv(axis[0], meta[axis[1]]) for axis in axes
    )
