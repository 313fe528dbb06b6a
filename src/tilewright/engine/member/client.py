"""`Member`: validates two matrices, and sends them to the worker that multiplies them."""

import sys
import tempfile
import weakref
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright import host, targets
from tilewright.engine import toolchain
from tilewright.engine.chips import CHIPS, find_chip
from tilewright.engine.member import nki_host, service
from tilewright.engine.simulator import kernel
from tilewright.engine.simulator.dtypes import is_torch
from tilewright.errors import UsageError
from tilewright.support.workers import Pool

_INT32 = np.iinfo(np.int32)
_BASE_TIMEOUT_SECONDS = 600
_SLOWEST_PRODUCTS_PER_SECOND = 1e6


class Member(AbstractContextManager["Member"]):
    """Multiplies matrices of 32-bit integers exactly, with the same bytes on every target.

    `target` is `simulator`, a Trainium chip (`trn1`, `trn2`, `trn3`) or an NVIDIA GPU (`sm_90`,
    `h100`, ...). The first product starts a worker, which lives until `close`, the end of a `with`
    block, or garbage collection. `TILEWRIGHT_ENGINE_PYTHON` names its interpreter.
    """

    def __init__(self, target: str) -> None:
        self.target, self._on_gpu = _resolve(target)
        python = toolchain.chosen_python()
        if find_chip(self.target):
            python = toolchain.toolchain_python() or python
        self._service = toolchain.service(python or sys.executable, service.__name__, self.target)
        self._pool = Pool(1)
        self._stop = weakref.finalize(self, self._pool.close)

    def matmul(self, a: Any, b: Any) -> Any:
        """Return `a @ b` as int64, modulo 2**64. The values must fit in int32.

        The result is a tensor on the same device if either matrix is a torch tensor, and else a
        NumPy array. On a GPU target, GPU tensors are multiplied in this process.
        """
        if not self._stop.alive:
            raise UsageError("this member is closed")
        devices = {x.device for x in (a, b) if is_torch(x)}
        if len(devices) > 1:
            raise UsageError(f"`a` is on {a.device}, but `b` is on {b.device}")
        a, b = _matrix("a", a), _matrix("b", b)
        if a.shape[1] != b.shape[0]:
            raise UsageError(f"cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)}")
        if not devices:
            return self._multiply(a, b)
        import torch

        (device,) = devices
        if self._on_gpu and device.type == "cuda":
            from tilewright.engine.member import triton_kernel

            return triton_kernel.matmul(_on(device, a), _on(device, b))
        return torch.from_numpy(self._multiply(_array(a), _array(b))).to(device)

    def close(self) -> None:
        self._stop()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _multiply(self, a: NDArray[np.int32], b: NDArray[np.int32]) -> NDArray[np.int64]:
        if not a.size or not b.size:
            return np.zeros((len(a), b.shape[1]), np.int64)
        # Under a check, launch in this process: the check cannot see into a worker.
        if not self._on_gpu and kernel.handlers:
            return nki_host.matmul(a, b)
        if self._on_gpu and host.emulation():
            return np.asarray(self.matmul(_on("cuda", a), _on("cuda", b)).cpu().numpy())
        seconds = _BASE_TIMEOUT_SECONDS + a.size * b.shape[1] / _SLOWEST_PRODUCTS_PER_SECOND
        with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            np.save(Path(folder, "a.npy"), a)
            np.save(Path(folder, "b.npy"), b)
            reply = self._pool.submit(self._service, folder, seconds=seconds).result()
            if reply.status != "answered":
                reason = toolchain.failure_reason(reply)
                raise UsageError(f"the {self.target} member cannot multiply: {reason}")
            product: NDArray[np.int64] = np.load(Path(folder, "product.npy"))
            return product


def _resolve(name: str) -> tuple[str, bool]:
    """Return a target's canonical name, and whether it is a GPU."""
    if name == service.SIMULATOR:
        return name, False
    if isinstance(name, str) and (chip := find_chip(name)):
        return chip.name, False
    try:
        gpu = targets.target(name)
    except UsageError:
        gpu = None
    if gpu is None or gpu.backend != "cuda":
        raise UsageError(
            f"there is no member for {name!r}; the targets are {service.SIMULATOR}, "
            f"{', '.join(chip.name for chip in CHIPS)}, and NVIDIA GPUs such as sm_90 or h100"
        )
    return gpu.name, True


def _matrix(name: str, x: Any) -> Any:
    """Return an int32 matrix with the values of `x`. An int32 tensor stays where it is."""
    if is_torch(x) and (x.is_floating_point() or x.is_complex()):
        raise UsageError(f"`{name}` must hold integers, not {x.dtype}")
    if not (is_torch(x) and str(x.dtype) == "torch.int32"):
        try:
            x = _array(x)
        except ValueError:
            raise UsageError(f"the rows of `{name}` differ in length") from None
        if x.size and x.dtype.kind not in "iub":
            raise UsageError(f"`{name}` must hold 32-bit integers, not {x.dtype}")
        for extreme in (x.min(), x.max()) if x.size and x.dtype != np.int32 else ():
            if not _INT32.min <= int(extreme) <= _INT32.max:
                raise UsageError(f"`{name}` holds {extreme}, which does not fit in int32")
        x = x.astype(np.int32, copy=False)
    if x.ndim != 2:
        raise UsageError(f"`{name}` must be a matrix, but has shape {tuple(x.shape)}")
    return x


def _array(x: Any) -> Any:
    return x.cpu().numpy() if is_torch(x) else np.asarray(x)


def _on(device: Any, x: Any) -> Any:
    return (x if is_torch(x) else sys.modules["torch"].from_numpy(x.copy())).to(device)
