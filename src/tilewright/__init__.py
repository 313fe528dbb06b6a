"""Run, check, prove and compile Triton GPU kernels on a CPU.

Only the names in ``__all__`` are public. They load on first use, so importing the package costs
nothing.

PYTEST_DONT_REWRITE: `tilewright check -m pytest` imports this package before pytest can.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "UsageError": "tilewright.errors",
    "autotune": "tilewright.tuner.decorator",
    "check": "tilewright.checker",
    "compare": "tilewright.checker.compare",
    "enable": "tilewright.ops.switch",
    "engine": "tilewright.engine",
    "ops": "tilewright.ops",
    "pointwise": "tilewright.ops.decorator",
    "prove": "tilewright.prover",
    "record": "tilewright.debugger",
    "rowwise": "tilewright.ops.decorator",
    "target": "tilewright.targets",
    "validate": "tilewright.tuner.validate",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
    home = import_module(_HOMES[name])
    return home if home.__name__ == f"{__name__}.{name}" else getattr(home, name)


def __dir__() -> list[str]:
    return __all__
