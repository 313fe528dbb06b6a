"""Updates each storage's shadow memory, its `WriteMap`, as PyTorch's operators run.

A tensor's *shadow* is a uint8 tensor of the same shape and strides over its storage's flags. An
operator that only moves values is run again on the shadows, which moves the flags in the same way.
Wherever that cannot be done, memory counts as written.
"""

import ctypes
import mmap
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tilewright.compat.tensors import is_strided_view, tensors_in, unwatched, version
from tilewright.host.device import switch
from tilewright.host.device.memory import DEVICE, Space
from tilewright.host.session import Session
from tilewright.launch import WriteMap, memory
from tilewright.support.frames import user_line

POISON_LIMIT_BYTES = 16 * 2**20
HOST_COPIES = Space()
"""The host's copies of outputs that a kernel left gaps in, and what is computed from them."""
_COMPUTED = 3
_LEAST_SHARED_BYTES, _PAGES_ASKED = 2**21, 4096
_POISONED = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_ONE = torch.ones((), dtype=torch.uint8, device="cpu")
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_mincore = ctypes.CDLL(None).mincore
_mincore.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p)
_empty_on_host: tuple[weakref.ref[torch.Tensor], int] | None = None


def start_unwritten(tensor: torch.Tensor) -> None:
    """Give a tensor from `torch.empty` known contents, and note that nothing has written it."""
    if not is_strided_view(tensor) or (allocation := DEVICE.find(tensor)) is None:
        return
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    if not size or (Session.current and not Session.current.follows_writes):
        return
    if size > POISON_LIMIT_BYTES:
        zero_lazily(storage.data_ptr(), size)
    else:  # All ones is a NaN in every float type but the fnuz ones.
        inexact = tensor.is_floating_point() or tensor.is_complex()
        _set_bytes(storage.data_ptr(), 0xFF if inexact else 0, size)
    allocation.written.track(size, tensor.element_size(), written=False)
    allocation.written.allocated_at = user_line()


def note_empty_on_host(tensor: torch.Tensor) -> None:
    global _empty_on_host
    _empty_on_host = weakref.ref(tensor), switch.calls


def is_empty_on_host(tensor: torch.Tensor) -> bool:
    """Recognize `torch.empty(n).cuda()`. Writes on the host are not followed, so this holds only
    if the previous call made the tensor."""
    if _empty_on_host is None or _empty_on_host[0]() is not tensor:
        return False
    is_untouched = version(tensor) == 0 and not tensor.requires_grad
    return is_untouched and switch.calls == _empty_on_host[1] + 1


def zero_lazily(address: int, size: int) -> None:
    """Zero heap memory, handing its whole pages back to the system instead of touching them."""
    head = min(size, -address % mmap.PAGESIZE)
    pages = (size - head) // mmap.PAGESIZE * mmap.PAGESIZE
    if _is_resident(address + head, pages) or _madvise(address + head, pages, mmap.MADV_DONTNEED):
        pages = 0
    ctypes.memset(address, 0, head)
    _set_bytes(address + head + pages, 0, size - head - pages)


def _set_bytes(address: int, value: int, size: int) -> None:
    if size < _LEAST_SHARED_BYTES or torch._C._is_tracing():
        ctypes.memset(address, value, size)
        return
    # PyTorch fills on all its threads. No mode or transform of the script's may see it.
    with unwatched(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        torch.from_numpy(memory(address, size)).fill_(value)


def _is_resident(address: int, size: int) -> bool:
    """Whether pages are all in memory already. Clearing them is then quicker than new faults."""
    states = ctypes.create_string_buffer(_PAGES_ASKED)
    for start in range(0, size, most := _PAGES_ASKED * mmap.PAGESIZE):
        length = min(most, size - start)
        if _mincore(address + start, length, states) or 0 in states.raw[: length // mmap.PAGESIZE]:
            return False
    return True


def fill(tensor: torch.Tensor) -> None:
    """Note that all of a tensor was written."""
    if (written := map_of(tensor)) is None:
        return
    if (flags := _shadow(tensor)) is None or _is_whole(flags):
        written.mark_all_written()
    else:
        flags.fill_(1)


def assign(target: torch.Tensor, index: Any, source: object) -> None:
    """Follow `target[index] = source`."""
    gaps = _gaps(source) if isinstance(source, torch.Tensor) else None
    written = map_of(target)
    if written is None or (gaps is None and written.flags is None):
        return
    if (gaps is None and index is Ellipsis) or not is_strided_view(target):
        fill(target)
        return
    if gaps is not None:
        if written.flags is None:
            written.track(target.untyped_storage().nbytes(), target.element_size(), written=True)
            written.origin = None
        _inherit(written, source)
    if (flags := _shadow(target)) is None:
        written.mark_all_written()
        return
    try:
        flags[index] = 1 if gaps is None else gaps.clone()
    except (RuntimeError, IndexError):
        written.mark_all_written()


def carry(result: object, data: Any, move: Callable[[Any], torch.Tensor]) -> None:
    """Follow `result = move(data)`, where `data` is a tensor or a sequence of them."""
    single = isinstance(data, torch.Tensor)
    sources = [data] if single else list(data)
    if not isinstance(result, torch.Tensor) or (written := map_of(result)) is None:
        return
    if any(map_of(source) is written for source in sources):
        return  # It is a view.
    gaps = [_gaps(source) for source in sources]
    partial = [source for source, gap in zip(sources, gaps, strict=True) if gap is not None]
    if not partial or not is_strided_view(result):
        return
    shadows = [
        _ONE.expand(source.shape) if gap is None else gap
        for source, gap in zip(sources, gaps, strict=True)
    ]
    written.track(result.untyped_storage().nbytes(), result.element_size(), written=True)
    for source in partial:
        _inherit(written, source)
    try:
        flags = _shadow(result)
        assert flags is not None
        flags.copy_(move(shadows[0] if single else shadows))
    except (RuntimeError, TypeError):
        written.mark_all_written()


def keep_on_host(result: object) -> None:
    """Give the tensors in a result on the host a write map, which they do not have otherwise."""
    for tensor in tensors_in([result]):
        if is_strided_view(tensor) and tensor.is_cpu and DEVICE.find(tensor) is None:
            HOST_COPIES.add(tensor.untyped_storage(), tensor.element_size())


def with_gaps(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [each for each in tensors if (known := map_of(each)) and known.flags is not None]


def garbage(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return which elements were never written or were computed from such, if any were."""
    if (flags := _gaps(tensor)) is None:
        return None
    mask = flags != 1
    if tensor.dtype in _POISONED:  # Other contents come from a write that we did not see.
        mask &= (flags != 0) | tensor.isnan() | (tensor == 0)
    return mask if mask.any() else None


def mark_computed(tensor: torch.Tensor, mask: torch.Tensor, origin: object) -> None:
    """Note which elements were computed from garbage. To a kernel they count as written."""
    if (written := map_of(tensor)) is None or mask.shape != tensor.shape or not mask.any():
        return
    if written.flags is None:
        written.track(tensor.untyped_storage().nbytes(), tensor.element_size(), written=True)
    if (flags := _shadow(tensor)) is not None:
        flags.masked_fill_(mask & (flags != 0), _COMPUTED)
        written.origin = origin


def count_unwritten(tensor: torch.Tensor) -> int:
    """Count the elements of a tensor that nothing has written."""
    with unwatched():
        flags = _shadow(tensor)
        return 0 if flags is None else int((flags == 0).sum())


def map_of(tensor: torch.Tensor) -> WriteMap | None:
    allocation = DEVICE.find(tensor) or HOST_COPIES.find(tensor)
    return None if allocation is None else allocation.written


def _inherit(written: WriteMap, source: Any) -> None:
    if (other := map_of(source)) is not None:
        written.allocated_at = written.allocated_at or other.allocated_at
        written.origin = other.origin or written.origin


def _is_whole(shadow: torch.Tensor) -> bool:
    return shadow.is_contiguous() and shadow.numel() == shadow.untyped_storage().nbytes()


def _shadow(tensor: torch.Tensor) -> torch.Tensor | None:
    written = map_of(tensor)
    if written is None or written.flags is None or not is_strided_view(tensor):
        return None
    was_resized = len(written.flags) * written.granule != tensor.untyped_storage().nbytes()
    if was_resized or written.granule != tensor.element_size():
        return None
    flags = torch.from_numpy(written.flags)
    return flags.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _gaps(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return a tensor's shadow if any of it was never written, or computed from what was not."""
    if (flags := _shadow(tensor)) is None or not flags.numel():
        return None
    if flags.min() != 1 or flags.max() != 1:
        return flags
    if _is_whole(flags):
        fill(tensor)  # There is nothing left to track.
    return None
