"""`torch.cuda` and `torch.accelerator`, answering for the target."""

import contextlib
import uuid
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from tilewright.host.device import names
from tilewright.host.device.memory import DEVICE
from tilewright.host.device.places import names_device
from tilewright.support.patches import Patches
from tilewright.targets import Target

_STATIC_SHARED_BYTES = 48 * 1024


def _properties(target: Target) -> SimpleNamespace:
    major, minor = target.capability
    is_cuda = target.backend == "cuda"
    return SimpleNamespace(
        name=target.product,
        major=major,
        minor=minor,
        gcnArchName=target.product if is_cuda else target.arch,
        total_memory=target.memory_bytes,
        multi_processor_count=target.multiprocessors,
        max_threads_per_block=target.max_threads_per_block,
        max_threads_per_multi_processor=target.max_threads_per_multiprocessor,
        regs_per_multiprocessor=target.registers_per_multiprocessor,
        shared_memory_per_block=_STATIC_SHARED_BYTES if is_cuda else target.shared_bytes_per_block,
        shared_memory_per_block_optin=target.shared_bytes_per_block,
        shared_memory_per_multiprocessor=target.shared_bytes_per_multiprocessor,
        L2_cache_size=target.l2_bytes,
        warp_size=target.warp_size,
        is_integrated=0,
        is_multi_gpu_board=0,
        pci_bus_id=0,
        pci_device_id=0,
        pci_domain_id=0,
        uuid=uuid.UUID(int=0),
    )


class _DeviceGuard(contextlib.ContextDecorator):
    idx = 0

    def __init__(self, device: Any = None) -> None:
        _select(device)

    def __enter__(self) -> None: ...

    def __exit__(self, *error: object) -> None: ...


def _select(device: Any) -> None:
    if device is None or (isinstance(device, int) and device < 0):
        return
    if not isinstance(device, _DeviceGuard) and not names_device(device):
        raise ValueError(f"Expected a cuda device, but got: {device}")


def _bytes_in_use(device: object = None) -> int:
    return sum(storage.size_bytes for storage in DEVICE.storages())


def _returning(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _legacy_type(name: str) -> type:
    """Return a stand-in for `torch.cuda.FloatTensor` or a type like it."""
    on_host = getattr(torch, name)

    class Legacy(type):
        def __call__(cls, *args: Any, device: object = None) -> Any:
            return on_host(*args).cuda()

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, torch.Tensor) and instance.type() == f"torch.cuda.{name}"

    return Legacy(name, (), {"__module__": "torch.cuda", "dtype": on_host.dtype, "is_cuda": True})


def _profile_the_cpu(initialize: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    kwargs.pop("use_cuda", None)
    initialize(*args, **{**kwargs, "use_device": None, "use_cpu": True})


def install(patches: Patches, target: Target) -> None:
    memory = target.memory_bytes
    shared: dict[str, object] = {
        **dict.fromkeys(names.NOTHING_TO_DO, _returning(None)),
        **dict.fromkeys(names.MEMORY_IN_USE, _bytes_in_use),
        "is_available": _returning(True),
        "device_count": _returning(1),
        "memory_stats": lambda device=None: defaultdict(int),
    }
    cuda = shared | {
        "current_device": _returning(0),
        "device": _DeviceGuard,
        "device_of": lambda tensor: _DeviceGuard(),
        "get_arch_list": _returning([target.name]),
        "get_device_capability": _returning(target.capability),
        "get_device_name": _returning(target.product),
        "get_device_properties": _returning(_properties(target)),
        "is_bf16_supported": _returning(True),
        "is_initialized": _returning(True),
        "is_tf32_supported": _returning(True),
        "mem_get_info": lambda device=None: (memory - _bytes_in_use(), memory),
        "memory_summary": _returning(""),
        "set_device": _select,
        "_DeviceGuard": _DeviceGuard,
        "_initialized": True,
        "_lazy_call": lambda call, **kwargs: call(),
        "_is_in_bad_fork": _returning(False),  # Or a forked child's seed would miss the device.
    }
    for kind in names.LEGACY_TYPES:
        cuda[f"{kind}Tensor"] = _legacy_type(f"{kind}Tensor")
    accelerator: dict[str, object] = {
        **shared,
        "current_accelerator": _returning(torch.device("cuda")),
        "current_device_idx": _returning(0),
        "current_device_index": _returning(0),
        "device_index": _DeviceGuard,
        "set_device_idx": _select,
        "set_device_index": _select,
    }
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random):
        patches.replace(module, cuda)
    patches.replace(torch.accelerator, accelerator)
    patches.set(torch.backends.cudnn, "is_acceptable", _returning(False))
    patches.wrap(torch.autograd.profiler.profile, "__init__", _profile_the_cpu)
    patches.replace(
        torch.cuda.nvtx, dict.fromkeys(("mark", "range_pop", "range_push"), _returning(0))
    )
    is_cuda = target.backend == "cuda"
    patches.set(torch.version, "cuda", (torch.version.cuda or "12.8") if is_cuda else None)
    patches.set(torch.version, "hip", None if is_cuda else torch.version.hip or "7.0.0")
