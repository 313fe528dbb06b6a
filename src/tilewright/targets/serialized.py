"""A kernel in transit: what `packing` writes, and `compiler.unpacking` reads in a worker.

Bytecode and Triton's own objects differ between interpreters, so functions travel as source. Each
function, class and module is an item in a table, and other values are pickles that refer to items
by their place in it.
"""

import sys
from dataclasses import dataclass
from typing import Any

Pickle = bytes
PROTOCOL = 4


def is_shared(module: object) -> bool:
    """Whether every worker has its own copy of the module of this name."""
    root = str(module).partition(".")[0]
    return root == "triton" or root in sys.stdlib_module_names


@dataclass(frozen=True, slots=True, kw_only=True)
class FunctionItem:
    """`source` starts at the `def`, on `line`, and has had `indent` columns taken off.

    `wrapper` is the Triton class that the function was given to, with `wrapper_options`.
    """

    module: str
    qualified_name: str
    file: str
    line: int
    indent: int
    source: str
    annotations: dict[str, str]
    defaults: Pickle
    attributes: Pickle
    scope: dict[str, Pickle]
    wrapper: Pickle
    wrapper_options: dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassItem:
    """`fields` are the annotations of an aggregate or a dataclass, or the members of an enum."""

    style: str
    module: str
    name: str
    bases: Pickle
    fields: Pickle
    members: Pickle


@dataclass(frozen=True, slots=True, kw_only=True)
class ModuleItem:
    """The attributes that kernels use. For a shared module, only those that someone put there."""

    name: str
    attributes: dict[str, Pickle]


Item = FunctionItem | ClassItem | ModuleItem


@dataclass(frozen=True, slots=True)
class Pointer:
    """Stands in for a tensor, with just what Triton specializes on."""

    dtype: str
    aligned: bool
    large: bool

    def data_ptr(self) -> int:
        return 0 if self.aligned else 1


@dataclass(frozen=True, slots=True)
class SerializedKernel:
    """`items` is a pickle of the table, and `call` one of `(kernel, args, kwargs)`."""

    items: Pickle
    call: Pickle
