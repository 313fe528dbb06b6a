"""Follows a call's inputs through PyTorch's operators and Triton's launches, storage by storage."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tilewright.compat.modes import DispatchMode
from tilewright.compat.tensors import storage_of, tensors_in, unwatched
from tilewright.finding import Frame
from tilewright.launch import Launch
from tilewright.support.frames import mark_as_wrapper, user_stack

Use = tuple[str, tuple[Frame, ...]]
"""An operator's name, and where it was called."""

_MOVES = frozenset(
    """_reshape_copy _to_copy _unsafe_view cat clone constant_pad_nd copy fill flip lift_fresh pad
    reflection_pad1d reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d
    replication_pad3d resize roll set stack unsafe_split zero""".split()  # noqa: SIM905
)
_TO_HOST = frozenset({"numpy", "tolist", "__array__", "__dlpack__"})
_PRINTS = frozenset({"__repr__", "__format__"})
# PyTorch may finish a quarter as many elements as the inputs have, such as partial sums. What no
# kernel has touched yet counts many times over.
_SHARE, _UNTOUCHED = 4, 16

mark_as_wrapper(__name__)


@dataclass(frozen=True, slots=True)
class Origin:
    """Whether a storage depends on the inputs, whether through a kernel, and what PyTorch
    computed on the way."""

    inputs: bool = False
    kernel: bool = False
    computed: frozenset[Use] = frozenset()

    def __or__(self, other: "Origin") -> "Origin":
        return Origin(
            self.inputs or other.inputs, self.kernel or other.kernel, self.computed | other.computed
        )


class Flow:
    """One call. `allowed` operators count as kernels, and `forbidden` is no mere move.

    `excused` collects the work that was small enough to leave to PyTorch. If the sizes are not
    `usual` ones, shares say little, and the same work is excused as before.
    """

    def __init__(
        self,
        inputs: list[torch.Tensor],
        *,
        allowed: Collection[str],
        forbidden: str,
        excused: set[Use],
        usual: bool,
    ) -> None:
        self._origins = {_address(tensor): Origin(inputs=True) for tensor in inputs}
        self._allowance = sum(tensor.numel() for tensor in inputs) // _SHARE
        self._allowed, self._moves = allowed, _MOVES - {forbidden}
        self._excused, self._usual = excused, usual
        self._on_host: frozenset[Use] = frozenset()
        self.printing = False
        self.float_bits: set[int] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with _Functions(self), _Operators(self):
            yield

    def origin(self, tensors: Iterable[torch.Tensor]) -> Origin:
        """What was read on the host may have gone anywhere, so it is part of every origin."""
        return self._merged(map(_address, tensors)) | Origin(computed=self._on_host)

    def launched(self, launch: Launch) -> None:
        read = self._merged(storage.address for storage in launch.may_read)
        for storage in launch.may_write:
            before = self._merged([storage.address])
            self._origins[storage.address] = before | read | Origin(kernel=read.inputs)

    def operated(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = op.overloadpacket.__name__.removesuffix("_")
        operands, results = tensors_in((*args, *kwargs.values())), tensors_in([result])
        given = set(map(_address, operands))
        self.float_bits.update(8 * it.element_size() for it in results if it.is_floating_point())
        is_view = op.is_view or torch.Tag.inplace_view in op.tags
        if is_view and given.issuperset(map(_address, results)):  # `reshape` may copy after all.
            return
        origin = self._merged(given)
        if name.endswith("_like") or name.startswith("new_"):
            origin = Origin()
        elif origin.inputs and name in self._allowed:
            origin |= Origin(kernel=True)
        elif origin.inputs and not is_view and name not in self._moves:
            if not results and not op._schema.is_mutable:
                self.read_on_host("item" if "scalar" in name else name, operands)
                return
            origin |= Origin(computed=self._charge(name, [*operands, *results], origin))
        names = (argument.name for argument in op._schema.arguments)
        values = dict(zip(names, args, strict=False)) | kwargs
        written = [values.get(it.name) for it in op._schema.arguments if it.is_write]
        for tensor in [*results, *tensors_in(written)]:
            self._origins[_address(tensor)] = origin

    def read_on_host(self, name: str, tensors: list[torch.Tensor]) -> None:
        """One truth value, as for an assertion, carries no result."""
        origin = self._merged(map(_address, tensors))
        if origin.inputs and not all(it.dtype is torch.bool and it.numel() == 1 for it in tensors):
            self._on_host |= origin.computed | self._charge(name, tensors, origin)

    def _charge(self, name: str, tensors: list[torch.Tensor], origin: Origin) -> frozenset[Use]:
        use = name, user_stack()
        cost = max(tensor.numel() for tensor in tensors) * (1 if origin.kernel else _UNTOUCHED)
        if self._usual and cost <= self._allowance:
            self._allowance -= cost
            self._excused.add(use)
        elif self._usual or not (origin.kernel or use in self._excused):
            return frozenset({use})
        return frozenset()

    def _merged(self, addresses: Iterable[int]) -> Origin:
        merged = Origin()
        for address in filter(None, addresses):
            merged |= self._origins.get(address, merged)
        return merged


class _Operators(DispatchMode):
    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self._flow = flow

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if not self._flow.printing:
            with unwatched():
                self._flow.operated(op, args, kwargs, result)
        return result


class _Functions(TorchFunctionMode):
    """Sees the ways out of a tensor that are no operators."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _TO_HOST:
            with unwatched():
                self._flow.read_on_host(name, tensors_in(args))
        self._flow.printing = name in _PRINTS
        try:
            return func(*args, **(kwargs or {}))
        finally:
            self._flow.printing = False


def _address(tensor: torch.Tensor) -> int:
    try:
        with unwatched():
            storage = storage_of(tensor)
            return 0 if storage is None else storage.data_ptr()
    except RuntimeError:  # A subclass may have a storage with no memory.
        return 0
