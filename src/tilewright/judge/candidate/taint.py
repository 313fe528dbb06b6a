"""Tracks taint from a call's inputs to its outputs, to find whether Triton computed them.

The taint is kept for each storage, and passes through PyTorch's operators and Triton's launches.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tilewright.compat import modes
from tilewright.compat.tensors import storage_of, tensors_in, unwatched
from tilewright.finding import Frame
from tilewright.judge.lazy import TO_HOST
from tilewright.launch import Launch
from tilewright.support.frames import mark_as_wrapper, user_stack

OpCall = tuple[str, tuple[Frame, ...]]
"""An operator's name, and where it was called."""

_DATA_MOVEMENT = frozenset(
    """_reshape_copy _to_copy _unsafe_view cat clone constant_pad_nd copy fill flip lift_fresh pad
    reflection_pad1d reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d
    replication_pad3d resize roll set stack unsafe_split zero""".split()  # noqa: SIM905
)
_PRINTS = frozenset({"__repr__", "__format__"})
# PyTorch has a budget of a quarter as many elements as the inputs have, as for adding up partial
# sums. An element that has not been through a kernel costs 16 times as much.
_BUDGET_DIVISOR, _UNTOUCHED_COST = 4, 16

mark_as_wrapper(__name__)


@dataclass(frozen=True, slots=True)
class Origin:
    """A storage's taint: whether it depends on the `inputs`, whether it does so through a `kernel`,
    and what PyTorch `computed` on the way, beyond its budget."""

    inputs: bool = False
    kernel: bool = False
    computed: frozenset[OpCall] = frozenset()

    def __or__(self, other: "Origin") -> "Origin":
        return Origin(
            self.inputs or other.inputs, self.kernel or other.kernel, self.computed | other.computed
        )


class TaintTracker(modes.DispatchMode):
    """A dispatch mode that keeps the taint of each storage during one call.

    `allowed` operators count as kernels. `forbidden` is the operator being judged, which counts as
    computing even if it only moves data. `permitted` collects the call sites that fit PyTorch's
    budget. At sizes that are not `usual` the budget means little, so those sites stay permitted,
    as does any work on a kernel's results.
    """

    def __init__(
        self,
        inputs: list[torch.Tensor],
        *,
        allowed: Collection[str],
        forbidden: str,
        permitted: set[OpCall],
        usual: bool,
    ) -> None:
        super().__init__()
        self._origins = {_address(tensor): Origin(inputs=True) for tensor in inputs}
        self._budget = sum(tensor.numel() for tensor in inputs) // _BUDGET_DIVISOR
        self._allowed, self._moves = allowed, _DATA_MOVEMENT - {forbidden}
        self._permitted, self._usual = permitted, usual
        self._on_host: frozenset[OpCall] = frozenset()
        self.printing = False
        self.float_bits: set[int] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if not self.printing:
            with unwatched():
                self._ran_operator(op, args, kwargs, result)
        return result

    def origin(self, tensors: Iterable[torch.Tensor]) -> Origin:
        """Values that the host has read may have gone anywhere, so they taint every tensor."""
        return self._merged(map(_address, tensors)) | Origin(computed=self._on_host)

    def launched(self, launch: Launch) -> None:
        read = self._merged(storage.address for storage in launch.may_read)
        for storage in launch.may_write:
            before = self._merged([storage.address])
            self._origins[storage.address] = before | read | Origin(kernel=read.inputs)

    def _ran_operator(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = op.overloadpacket.__name__.removesuffix("_")
        operands, results = tensors_in((*args, *kwargs.values())), tensors_in([result])
        given = set(map(_address, operands))
        self.float_bits.update(8 * it.element_size() for it in results if it.is_floating_point())
        is_view = modes.is_view(op)
        if is_view and given.issuperset(map(_address, results)):  # `reshape` may copy after all.
            return
        origin = self._merged(given)
        if name.endswith("_like") or name.startswith("new_"):
            origin = Origin()
        elif origin.inputs and name in self._allowed:
            origin |= Origin(kernel=True)
        elif origin.inputs and not is_view and name not in self._moves:
            if not results and not modes.schema(op).is_mutable:
                self.read_on_host("item" if "scalar" in name else name, operands)
                return
            origin |= Origin(computed=self._charge(name, [*operands, *results], origin))
        for tensor in [*results, *tensors_in(modes.written_arguments(op, args, kwargs))]:
            self._origins[_address(tensor)] = origin

    def read_on_host(self, name: str, tensors: list[torch.Tensor]) -> None:
        """Reading a single boolean, as an assertion does, is free: it cannot carry a result."""
        origin = self._merged(map(_address, tensors))
        if origin.inputs and not all(it.dtype is torch.bool and it.numel() == 1 for it in tensors):
            self._on_host |= origin.computed | self._charge(name, tensors, origin)

    def _charge(self, name: str, tensors: list[torch.Tensor], origin: Origin) -> frozenset[OpCall]:
        site = name, user_stack()
        cost = max(tensor.numel() for tensor in tensors) * (1 if origin.kernel else _UNTOUCHED_COST)
        if self._usual and cost <= self._budget:
            self._budget -= cost
            self._permitted.add(site)
        elif self._usual or not (origin.kernel or site in self._permitted):
            return frozenset({site})
        return frozenset()

    def _merged(self, addresses: Iterable[int]) -> Origin:
        merged = Origin()
        for address in filter(None, addresses):
            merged |= self._origins.get(address, merged)
        return merged


class HostReadMode(TorchFunctionMode):
    """A function mode for the reads that bypass the dispatcher, such as `tolist`."""

    def __init__(self, tracker: TaintTracker) -> None:
        self._tracker = tracker

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in TO_HOST:
            with unwatched():
                self._tracker.read_on_host(name, tensors_in(args))
        self._tracker.printing = name in _PRINTS
        try:
            return func(*args, **(kwargs or {}))
        finally:
            self._tracker.printing = False


def _address(tensor: torch.Tensor) -> int:
    try:
        with unwatched():
            storage = storage_of(tensor)
            return 0 if storage is None else storage.data_ptr()
    except RuntimeError:  # A subclass may have a storage with no memory.
        return 0
