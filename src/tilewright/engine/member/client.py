"""`Member`: checks two matrices, and takes them to the process that has the engine."""

import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright import targets
from tilewright.engine import interpreter
from tilewright.engine.chips import CHIPS, find_chip
from tilewright.engine.member import nki_host
from tilewright.engine.member.service import SIMULATOR
from tilewright.errors import UsageError
from tilewright.support.workers import Pool

_INT32 = np.iinfo(np.int32)
_PATIENCE_SECONDS = 600
_SLOWEST_PRODUCTS_PER_SECOND = 1e6


class Member:
    """Multiplies matrices of 32-bit integers exactly, with the same bytes on every target.

    `target` is `simulator`, a Trainium chip (`trn1`, `trn2`, `trn3`) or an NVIDIA GPU (`sm_90`,
    `h100`, ...). The first product starts a worker, which lives until `close`, the end of a `with`
    block, or the end of the member. `TILEWRIGHT_ENGINE_PYTHON` names its interpreter.
    """

    def __init__(self, target: str) -> None:
        self.target, self._on_gpu = _resolve(target)
        python = interpreter.chosen_python()
        if find_chip(self.target):
            python = interpreter.toolchain_python() or python
        self._service = interpreter.service(
            python or sys.executable, "tilewright.engine.member.service", self.target
        )
        self._pool = Pool(1)
        self._stop = weakref.finalize(self, self._pool.close)

    def matmul(self, a: Any, b: Any) -> Any:
        """Return `a @ b` as int64, modulo 2**64. The values must fit in int32.

        The result is a tensor on the same device if either matrix is a torch tensor, and else a
        NumPy array. On a GPU target, GPU tensors are multiplied in this process.
        """
        if not self._stop.alive:
            raise UsageError("this member is closed")
        devices = {x.device for x in (a, b) if _is_tensor(x)}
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

    def __enter__(self) -> "Member":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _multiply(self, a: NDArray[np.int32], b: NDArray[np.int32]) -> NDArray[np.int64]:
        if not a.size or not b.size:
            return np.zeros((len(a), b.shape[1]), np.int64)
        # A check must see the launch, and cannot in a worker.
        if not self._on_gpu and _nki_is_checked():
            return nki_host.matmul(a, b)
        if self._on_gpu and _gpu_is_emulated():
            return np.asarray(self.matmul(_on("cuda", a), _on("cuda", b)).cpu().numpy())
        seconds = _PATIENCE_SECONDS + a.size * b.shape[1] / _SLOWEST_PRODUCTS_PER_SECOND
        with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            np.save(Path(folder, "a.npy"), a)
            np.save(Path(folder, "b.npy"), b)
            reply = self._pool.submit(self._service, folder, seconds=seconds).result()
            if reply.status != "answered":
                reason = interpreter.why_unanswered(reply)
                raise UsageError(f"the {self.target} member cannot multiply: {reason}")
            product: NDArray[np.int64] = np.load(Path(folder, "product.npy"))
            return product


def _resolve(name: str) -> tuple[str, bool]:
    """Return a target's own name, and whether it is a GPU."""
    if name == SIMULATOR:
        return name, False
    if isinstance(name, str) and (chip := find_chip(name)):
        return chip.name, False
    try:
        gpu = targets.target(name)
    except UsageError:
        gpu = None
    if gpu is None or gpu.backend != "cuda":
        raise UsageError(
            f"there is no member for {name!r}; the targets are {SIMULATOR}, "
            f"{', '.join(chip.name for chip in CHIPS)}, and NVIDIA GPUs such as sm_90 or h100"
        )
    return gpu.name, True


def _gpu_is_emulated() -> bool:
    if "tilewright.host.runtime" not in sys.modules:
        return False
    from tilewright.host.runtime.specialization import Specialization

    return Specialization.launcher is not None


def _nki_is_checked() -> bool:
    standin = sys.modules.get("tilewright.engine.standin.kernel")
    return bool(standin and standin.launchers)


def _is_tensor(x: object) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def _matrix(name: str, x: Any) -> Any:
    """Return an int32 matrix with the values of `x`. An int32 tensor stays where it is."""
    if _is_tensor(x) and (x.is_floating_point() or x.is_complex()):
        raise UsageError(f"`{name}` must hold integers, not {x.dtype}")
    if not (_is_tensor(x) and str(x.dtype) == "torch.int32"):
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
    return x.cpu().numpy() if _is_tensor(x) else np.asarray(x)


def _on(device: Any, x: Any) -> Any:
    return (x if _is_tensor(x) else sys.modules["torch"].from_numpy(x.copy())).to(device)
