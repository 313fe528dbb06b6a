"""Fake tensors with symbolic sizes, as `torch.compile` uses them."""

import logging
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from tilewright.compat.tensors import unwatched

__all__ = [
    "LOG",
    "FakeMode",
    "FakeTensor",
    "ShapeEnv",
    "is_fake_machinery",
    "new_symfloat",
    "new_symint",
]

LOG = logging.getLogger(fake_tensor.__name__)


class FakeMode(fake_tensor.FakeTensorMode):  # type: ignore[no-untyped-call]
    """A `FakeTensorMode` whose operators run with no torch function mode, and without Dynamo."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Importing it takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with unwatched():
            return self.dispatch(func, types, args, kwargs)


def is_fake_machinery(module: str) -> bool:
    return module.startswith("torch._subclasses")


def new_symint(shapes: ShapeEnv, symbol: Any, hint: int) -> torch.SymInt:
    """Register a sympy symbol whose present value is `hint`."""
    _hints(shapes)[symbol] = sympy.Integer(hint)
    shapes.var_to_range[symbol] = ValueRanges(1 if symbol.is_positive else -int_oo, int_oo)
    return torch.SymInt(SymNode(symbol, shapes, int, hint))  # type: ignore[no-untyped-call]


def new_symfloat(shapes: ShapeEnv, symbol: Any, hint: float) -> torch.SymFloat:
    _hints(shapes)[symbol] = sympy.Float(hint)
    shapes.var_to_range[symbol] = ValueRanges(-sympy.oo, sympy.oo)
    return torch.SymFloat(SymNode(symbol, shapes, float, hint))  # type: ignore[no-untyped-call]


def _hints(shapes: ShapeEnv) -> Any:
    return shapes.backed_var_to_val if hasattr(shapes, "backed_var_to_val") else shapes.var_to_val
