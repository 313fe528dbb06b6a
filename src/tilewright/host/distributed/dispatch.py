"""Sends PyTorch's `c10d` operators to `collectives`. Python, DDP and DTensor all call those.

A collective is complete when its call returns. Only sends and receives go on in the background.
"""

import _thread
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C import DispatchKey

from tilewright.compat import modes
from tilewright.compat.tensors import has_plain_storage, tensors_in, unwatched
from tilewright.host.device import written
from tilewright.host.device.places import CPU
from tilewright.host.distributed.collectives import Collectives, Reduction
from tilewright.host.session import Session
from tilewright.support.patches import Patches

_c10d: Any = torch._C._distributed_c10d
_KINDS = {int(kind): name for name, kind in _c10d.ReduceOp.RedOpType.__members__.items()}
_FLUSH_SECONDS = 60.0


class _Thread(threading.local):
    factor: Any = 1
    """That of the `PREMUL_SUM` that is being called. An operator cannot read it."""


_call = _Thread()
_groups: dict[str, bool] = {}
"""Whether each group of ours stands for NCCL, by its name."""
_unsent: set[Any] = set()


def take_over(patches: Patches, group: Any, *, is_nccl: bool) -> None:
    if not _groups:
        library = torch.library.Library("c10d", "IMPL")  # type: ignore[no-untyped-call]
        for name in (*_COLLECTIVES, *_POINT_TO_POINT):
            kernel = functools.partial(_kernel, name)
            library.impl(name, kernel, "BackendSelect", with_keyset=True)  # type: ignore[no-untyped-call]
        patches.callback(library._destroy)
        patches.callback(_groups.clear)
        patches.set(dist.ProcessGroup, "_start_coalescing", lambda group, device: None)
        patches.set(dist.ProcessGroup, "_end_coalescing", lambda group, device: _done([]))
        patches.wrap(dist.ProcessGroup, "shutdown", _after_flushing)
        patches.callback(_flush)
    _groups[group.group_name] = is_nccl


def noting_factor(reduce: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    for each in (*args, *kwargs.values()):
        if isinstance(op := getattr(each, "reduceOp", each), _c10d.ReduceOp):
            _call.factor = op.__getstate__()[1]
    return reduce(*args, **kwargs)


def _kernel(name: str, keys: Any, *args: Any) -> Any:
    op = getattr(torch.ops.c10d, name).default
    named = modes.by_name(op, args, {})
    group = dist.ProcessGroup.unbox(named["process_group"])
    outputs, tensors = tensors_in(args[:1]), tensors_in(args)
    if Session.current is not None:
        Session.current.hooks.memory_needed()
    with unwatched(), torch.no_grad():
        is_ours = _groups.get(group.group_name) and all(map(has_plain_storage, tensors))
        is_kept = name == "send" or (name == "broadcast_" and group.rank() == named["root_rank"])
        for tensor in () if is_kept else outputs:
            written.fill(tensor)
        if not is_ours or name == "recv_any_source_":
            return op.redispatch(keys.remove(DispatchKey.BackendSelect), *args)
        peers = Collectives(group._get_backend(CPU))
        if name in _POINT_TO_POINT:
            return _transfer(peers, name, *args)
        given = [_plain(each) for key, each in named.items() if key not in _UNUSED]
        _COLLECTIVES[name](peers, *given)
    work = _done(outputs).boxed()
    return (args[0], work) if len(op._schema.returns) == 2 else work


def _plain(argument: Any) -> Any:
    if isinstance(argument, torch.ScriptObject):
        return Reduction(_KINDS[argument.op()], _call.factor)  # type: ignore[attr-defined]
    return argument


def _done(result: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return _c10d._create_work_from_future(future)


def _transfer(peers: Collectives, name: str, tensors: Any, group: Any, peer: int, tag: int) -> Any:
    """NCCL's work may be polled, waited for twice, or dropped. Gloo's needs exactly one wait."""
    finish = (peers.send if name == "send" else peers.receive)(tensors[0], peer, tag)
    future: Any = torch.futures.Future()
    in_flight = threading.Lock()
    in_flight.acquire()
    if name == "send":
        _unsent.add(in_flight)

    def wait() -> None:
        try:
            finish()
            future.set_result(tensors)
        except Exception as error:
            future.set_exception(error)
        finally:
            _unsent.discard(in_flight)
            in_flight.release()

    _thread.start_new_thread(wait, ())
    return _c10d._create_work_from_future(future).boxed()


def _flush() -> None:
    for in_flight in list(_unsent):
        in_flight.acquire(timeout=_FLUSH_SECONDS)


def _after_flushing(shut_down: Callable[[Any], None], group: Any) -> None:
    _flush()
    shut_down(group)


def _each(collective: Callable[..., None], lists: int) -> Callable[..., None]:
    """Apply a collective to each item of an operator's first `lists` arguments."""

    def run(peers: Collectives, *args: Any) -> None:
        for items in zip(*args[:lists], strict=True):
            collective(peers, *items, *args[lists:])

    return run


_UNUSED = ("process_group", "async_op", "timeout", "root_tensor", "sparse_indices")
_POINT_TO_POINT = ("recv_", "recv_any_source_", "send")
_COLLECTIVES: dict[str, Callable[..., None]] = {
    "_allgather_base_": Collectives.all_gather_into,
    "_reduce_scatter_base_": Collectives.reduce_scatter_from,
    "allgather_": _each(Collectives.all_gather, 2),
    "allgather_coalesced_": lambda peers, outputs, inputs: _each(Collectives.all_gather, 2)(
        peers, list(zip(*outputs, strict=True)), inputs
    ),
    "allgather_into_tensor_coalesced_": _each(Collectives.all_gather_into, 2),
    "allreduce_": _each(Collectives.all_reduce, 1),
    "allreduce_coalesced_": _each(Collectives.all_reduce, 1),
    "alltoall_": Collectives.all_to_all,
    "alltoall_base_": Collectives.all_to_all_split,
    "broadcast_": _each(Collectives.broadcast, 1),
    "gather_": lambda peers, outputs, inputs, root: peers.gather(
        outputs[0] if outputs else [], inputs[0], root
    ),
    "reduce_": _each(Collectives.reduce, 1),
    "reduce_scatter_": _each(Collectives.reduce_scatter, 2),
    "reduce_scatter_tensor_coalesced_": _each(Collectives.reduce_scatter_from, 2),
    "scatter_": lambda peers, outputs, inputs, root: peers.scatter(
        outputs[0], inputs[0] if inputs else [], root
    ),
}
