"""The member's worker. It reads `a.npy` and `b.npy` from a folder, and writes `product.npy`."""

import importlib
import math
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tilewright.engine.chips import TRN1, find_chip
from tilewright.engine.toolchain import COMPILER, PYTHON_VARIABLE, select_target
from tilewright.errors import UsageError

SIMULATOR = "simulator"
Multiply = Callable[[Any, Any], Any]


def start(target: str) -> Callable[[str], None]:
    np = _require("numpy", "NumPy")
    if target == SIMULATOR:
        multiply = _in_simulator()
    else:
        multiply = _on_trainium(target) if find_chip(target) else _on_gpu()

    def answer(folder: str) -> None:
        a, b = (np.load(Path(folder, name)) for name in ("a.npy", "b.npy"))
        np.save(Path(folder, "product.npy"), multiply(a, b))

    return answer


def _in_simulator() -> Multiply:
    for module in ("ml_dtypes", "threadpoolctl"):
        _require(module, "NumPy, ml_dtypes and threadpoolctl")
    from tilewright.engine.checker import NkiChecker, NkiLaunch
    from tilewright.engine.member import nki_host

    def multiply(a: Any, b: Any) -> Any:
        launches: list[NkiLaunch] = []
        with NkiChecker([TRN1], launches.append, math.inf).active():  # The smallest chip.
            product = nki_host.matmul(a, b)
        if faults := [found.message for each in launches for found in each.findings]:
            raise RuntimeError(faults[0])
        return product

    return multiply


def _on_trainium(target: str) -> Multiply:
    select_target(target)
    _require("nki.language", "AWS's Neuron toolchain")
    if shutil.which(COMPILER) is None:
        raise UsageError(f"{COMPILER} is neither beside {sys.executable} nor on PATH")
    from tilewright.engine.member import nki_host

    return nki_host.matmul


def _on_gpu() -> Multiply:
    torch = _require("torch", "torch and Triton")
    if not torch.cuda.is_available() or torch.version.hip:
        raise UsageError(f"the torch of {sys.executable} sees no NVIDIA GPU")
    _require("triton", "torch and Triton")
    from tilewright.engine.member import triton_kernel

    def multiply(a: Any, b: Any) -> Any:
        product = triton_kernel.matmul(torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda())
        return product.cpu().numpy()

    return multiply


def _require(module: str, toolchain: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{sys.executable} cannot import {module} ({error}); "
            f"set {PYTHON_VARIABLE} to an interpreter with {toolchain}"
        ) from None
