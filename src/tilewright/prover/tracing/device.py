"""Makes fake tensors answer as CUDA tensors.

To PyTorch they are on the CPU, since a build without CUDA cannot run autograd on any other device.
"""

import builtins
import functools
import math
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
import triton
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tilewright.compat import modes
from tilewright.compat.fake import FakeMode, FakeTensor, is_fake_machinery
from tilewright.compat.tensors import pytree, storage_key, unwatched
from tilewright.host.device import (
    CPU,
    CUDA,
    EMPTY,
    names_device,
    replaced_by,
    wrap_custom_functions,
)
from tilewright.prover.tracing.reads import Reads
from tilewright.prover.tracing.requires import Listed
from tilewright.prover.tracing.sizes import SYMBOLIC, ConcolicShapeEnv
from tilewright.prover.tracing.trace import ALIGNMENT_BYTES, OFFSET_SUFFIX
from tilewright.support import frames
from tilewright.support.patches import Patches

frames.mark_as_wrapper(__name__)

_CUDA_ATTRIBUTES: dict[Any, Any] = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.get_device: 0,
    Tensor.record_stream: None,
}
_builtin_len = len
_ADDRESS_BITS = 48


class FakeDevice(TorchFunctionMode):
    """A mode that replaces real tensors by fake ones, and their contents by fresh symbols."""

    def __init__(self, sizes: ConcolicShapeEnv) -> None:
        super().__init__()
        self.sizes, self.reads = sizes, Reads(sizes)
        self.input_names: dict[int, tuple[str, int]] = {}
        """By its storage, each input's name and the bytes of its elements."""
        self._strides: dict[int, object] = {}
        self._addressed: dict[int, tuple[int, Tensor]] = {}
        self.fakes = FakeMode(shape_env=sizes, allow_non_fake_inputs=True)
        self.fakes.cache_enabled = False
        self.captured: dict[int, tuple[Tensor, Tensor]] = {}
        self._empty: dict[int, tuple[int, Tensor]] = {}
        self._storages: dict[Any, Tensor] = {}

    def fake(self, tensor: Tensor) -> Tensor:
        """Return a fake for a real tensor that the function captured, so that it is not changed."""
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self.captured:
            with unwatched(), torch.no_grad():
                with modes.without_dispatch_modes():
                    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
                    key = (storage_key(tensor), tensor.dtype)
                if key not in self._storages:
                    items = storage.nbytes() // tensor.element_size()
                    self._storages[key] = torch.empty(items, dtype=tensor.dtype, device=CPU)
                made = self._storages[key].as_strided(tensor.shape, tensor.stride(), offset)
                made = made.detach()
                self.captured[id(tensor)] = (tensor, made.requires_grad_(tensor.requires_grad))
        return self.captured[id(tensor)][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _CUDA_ATTRIBUTES and not is_fake_machinery(frames.module_of(sys._getframe(1))):
            return _CUDA_ATTRIBUTES[func]
        args, kwargs = pytree.tree_map_only(Tensor, self.fake, (args, kwargs or {}))
        if func is Tensor.data_ptr:
            return self._address(args[0])
        if func in (Tensor.cuda, Tensor.cpu):
            return args[0]
        if func is Tensor.to and len(args) > 1 and isinstance(args[1], str | torch.device):
            args = (args[0], CPU, *args[2:])
        if names_device(kwargs.get("device")):
            kwargs["device"] = CPU
        before, self.sizes.in_operator = self.sizes.in_operator, True
        try:
            result = self.reads.call(func, args, kwargs)
        finally:
            self.sizes.in_operator = before
        if func is Tensor.stride:
            self._strides |= {id(it): it for it in pytree.tree_leaves(result)}
        if getattr(func, "__name__", "") in EMPTY:
            self._empty[storage_key(result)] = (len(self._empty), result)
        return result

    def is_stride(self, number: object) -> bool:
        """Whether this very object came from `stride`, and not from `shape`, which may equal it."""
        return id(number) in self._strides

    def _address(self, tensor: Tensor) -> Any:
        """Storages lie far apart. A new one is aligned, but an input may be a slice of another."""
        key = storage_key(tensor)
        number, _ = self._addressed.setdefault(key, (len(self._addressed) + 1, tensor))
        address = (number << _ADDRESS_BITS) + tensor.storage_offset() * tensor.element_size()
        if key in self.input_names:
            name, item_bytes = self.input_names[key]
            offset = self.sizes.unknown(name + OFFSET_SUFFIX) % (ALIGNMENT_BYTES // item_bytes)
            address += offset * item_bytes
        return address

    def uninitialized(self, tensor: Tensor) -> int | None:
        """Return the number of a tensor's storage, if that came from `torch.empty` or the like."""
        return self._empty.get(storage_key(tensor), (None,))[0]


def _is_torch(frame: FrameType) -> bool:
    return frames.module_of(frame).startswith(("torch.", "sympy."))


def install(patches: Patches, device: FakeDevice) -> None:
    """Take the place of the emulated device, inside `emulate`."""
    patches.enter_context(modes.without_dispatch_modes())
    patches.enter_context(device.fakes)
    patches.enter_context(replaced_by(device))
    wrap_custom_functions(patches, lambda it: device.fake(it) if isinstance(it, Tensor) else it)

    def power_of_two(original: Callable[..., Any], helper: Any, *args: Any, **kwargs: Any) -> Any:
        if helper is triton.next_power_of_2 and args and isinstance(args[0], torch.SymInt):
            return device.sizes.power_of_two(args[0])
        return original(helper, *args, **kwargs)

    def square_root(original: Callable[[Any], Any], value: Any) -> Any:
        return torch.sym_sqrt(value) if isinstance(value, SYMBOLIC) else original(value)

    def hashed(original: Callable[[Any], int], value: torch.SymInt) -> int:
        """Specialize a size that user code hashes. PyTorch relies on that raising an error."""
        return original(value) if _is_torch(sys._getframe(2)) else hash(int(value))

    def length(value: Any, /) -> Any:
        """Python's own `len` must return an `int`, which would specialize the size."""
        if type(value) is FakeTensor and not _is_torch(sys._getframe(1)) and value.dim():
            return value.shape[0]
        return _builtin_len(value)

    def divided(original: Callable[[Any, Any], Any], *operands: Any, divisor: int) -> Any:
        """Without a guard, a `ZeroDivisionError` would seem to end every run that gets here."""
        if isinstance(operands[divisor], torch.SymInt) and operands[divisor] == 0:
            raise ZeroDivisionError("division by zero")
        return original(*operands)

    def listed(original: Callable[[Tensor], Any], tensor: Tensor) -> Any:
        return Listed(tensor) if device.sizes.in_requires and tensor.dim() else original(tensor)

    def device_of(tensor: FakeTensor) -> Any:
        return original_device(tensor) if _is_torch(sys._getframe(1)) else CUDA

    original_device = vars(FakeTensor)["device"].fget
    patches.set(FakeTensor, "device", property(device_of))
    patches.set(builtins, "len", length)
    patches.set(torch.SymInt, "__divmod__", lambda a, b: (a // b, a % b))
    patches.set(torch.SymInt, "__rdivmod__", lambda b, a: (a // b, a % b))
    patches.wrap(type(triton.next_power_of_2), "__call__", power_of_two)
    for name in ("floordiv", "truediv", "mod"):
        patches.wrap(torch.SymInt, f"__{name}__", functools.partial(divided, divisor=1))
        patches.wrap(torch.SymInt, f"__r{name}__", functools.partial(divided, divisor=0))
    patches.wrap(FakeTensor, "tolist", listed)
    patches.wrap(math, "sqrt", square_root)
    patches.wrap(torch.SymInt, "__hash__", hashed)
