"""A launch whose sizes are terms. One real launch is the special case where all are constants."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from tilewright.finding import Frame
from tilewright.launch import Argument, Descriptor, Kernel, Launch, Tensor
from tilewright.prover.terms import Term, product, term

Number = TypeVar("Number")


@dataclass(frozen=True, slots=True, kw_only=True)
class TensorArgument(Generic[Number]):
    """A tensor argument. Those with one `storage` alias; `start_bytes` is the first element's.

    `source` numbers the example argument whose values it holds, if any, and `input` the one whose
    storage it is in. A `captured` tensor is a
    real one that the function uses but was not given, such as a weight. `uninitialized` numbers
    its storage, if that came from `torch.empty` or the like.
    """

    name: str
    dtype: str
    item_bytes: int
    shape: tuple[Number, ...]
    strides: tuple[Number, ...]
    storage: int
    start_bytes: Number
    storage_bytes: Number
    source: int | None = None
    input: int | None = None
    captured: bool = False
    uninitialized: int | None = None

    @property
    def elements(self: "SymbolicTensor") -> Term:
        return product(self.shape)


@dataclass(frozen=True, slots=True)
class DescriptorArgument(Generic[Number]):
    """A tensor descriptor that was made on the host."""

    base: TensorArgument[Number]
    shape: tuple[Number, ...]
    strides: tuple[Number, ...]
    block_shape: tuple[int, ...]


SymbolicTensor = TensorArgument[Term]
SymbolicArgument = SymbolicTensor | DescriptorArgument[Term] | Term | None
"""None stands for any value of the parameter's type, as every float does."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SymbolicLaunch:
    """A kernel with its grid and arguments. `facts` is all that is known of their variables.

    A proof is about any floats. `floats` are those of one call, for a replay.
    """

    kernel: Kernel
    grid: tuple[Term, ...]
    arguments: tuple[SymbolicArgument, ...]
    frames: tuple[Frame, ...] = ()
    facts: tuple[Term, ...] = ()
    floats: tuple[float, ...] = field(default=(), compare=False)

    def views(self) -> Iterator[SymbolicTensor]:
        return views_in(self.arguments)

    def rewritten(self, change: Callable[[Term], Term]) -> "SymbolicLaunch":
        """Return the launch with `change` applied to every term."""
        return replace(
            self,
            arguments=tuple(map_numbers(change, each) for each in self.arguments),
            grid=tuple(map(change, self.grid)),
            facts=tuple(map(change, self.facts)),
        )


def views_in(arguments: Iterable[object]) -> Iterator[TensorArgument[Any]]:
    bases = (each.base if isinstance(each, DescriptorArgument) else each for each in arguments)
    return (each for each in bases if isinstance(each, TensorArgument))


def map_numbers(change: Callable[[Any], Any], argument: object) -> Any:
    """Apply `change` to a scalar argument, or to each size, stride and offset of another."""
    if not isinstance(argument, TensorArgument | DescriptorArgument):
        return None if argument is None else change(argument)
    shape, strides = tuple(map(change, argument.shape)), tuple(map(change, argument.strides))
    if isinstance(argument, DescriptorArgument):
        base = map_numbers(change, argument.base)
        return replace(argument, base=base, shape=shape, strides=strides)
    start, size = change(argument.start_bytes), change(argument.storage_bytes)
    return replace(argument, shape=shape, strides=strides, start_bytes=start, storage_bytes=size)


def of_launch(launch: Launch) -> SymbolicLaunch:
    storages = {tensor.storage.address: tensor.storage for tensor in launch.tensors}
    blocks: dict[int, tuple[int, int]] = {}
    start = end = 0
    for address, storage in sorted(storages.items()):  # Distinct storages may share memory.
        start = start if address < end else address
        end = max(end, address + storage.size_bytes)
        blocks[address] = (start, address + storage.size_bytes - start)

    numbers: dict[int, int] = {}

    def view(tensor: Tensor) -> SymbolicTensor:
        start, size_bytes = blocks[tensor.storage.address]
        return TensorArgument(
            name=tensor.name,
            dtype=tensor.dtype,
            item_bytes=tensor.item_bytes,
            shape=tuple(map(term, tensor.shape)),
            strides=tuple(map(term, tensor.strides)),
            storage=numbers.setdefault(start, len(numbers)),
            start_bytes=term(tensor.address - start),
            storage_bytes=term(size_bytes),
        )

    def parameter(argument: Argument) -> SymbolicArgument:
        if isinstance(argument, Descriptor):
            shape, strides = tuple(map(term, argument.shape)), tuple(map(term, argument.strides))
            return DescriptorArgument(view(argument.base), shape, strides, argument.block_shape)
        if isinstance(argument, Tensor):
            return view(argument)
        return None if isinstance(argument, float) else term(argument)

    return SymbolicLaunch(
        kernel=launch.kernel,
        grid=tuple(map(term, launch.grid)),
        arguments=tuple(map(parameter, launch.arguments)),
        frames=launch.frames,
    )
