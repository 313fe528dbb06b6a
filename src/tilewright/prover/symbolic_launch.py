"""A launch whose sizes are terms. One real launch is the special case where all are constants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tilewright.finding import Frame
from tilewright.launch import Argument, Descriptor, Kernel, Launch, Tensor
from tilewright.prover.terms import Term, product, term


@dataclass(frozen=True, slots=True, kw_only=True)
class SymbolicTensor:
    """A tensor argument. Those with one `storage` alias; `start_bytes` is the first element's.

    `source` numbers the example argument whose values these are, if there is one.
    """

    name: str
    dtype: str
    item_bytes: int
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    storage: int
    start_bytes: Term
    storage_bytes: Term
    source: int | None = None

    @property
    def elements(self) -> Term:
        return product(self.shape)


@dataclass(frozen=True, slots=True)
class SymbolicDescriptor:
    """A tensor descriptor that was made on the host."""

    base: SymbolicTensor
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    block_shape: tuple[int, ...]


SymbolicArgument = SymbolicTensor | SymbolicDescriptor | Term | None
"""None stands for any value of the parameter's type, as every float does."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SymbolicLaunch:
    """A kernel with its grid and arguments. `facts` is all that is known of their variables."""

    kernel: Kernel
    grid: tuple[Term, ...]
    arguments: tuple[SymbolicArgument, ...]
    frames: tuple[Frame, ...] = ()
    facts: tuple[Term, ...] = ()

    def views(self) -> Iterator[SymbolicTensor]:
        for argument in self.arguments:
            if isinstance(argument, SymbolicTensor | SymbolicDescriptor):
                yield argument.base if isinstance(argument, SymbolicDescriptor) else argument

    def rewritten(self, change: Callable[[Term], Term]) -> "SymbolicLaunch":
        """Return the launch with `change` applied to every term."""

        def each(terms: tuple[Term, ...]) -> tuple[Term, ...]:
            return tuple(map(change, terms))

        def view(old: SymbolicTensor) -> SymbolicTensor:
            start, size = each((old.start_bytes, old.storage_bytes))
            shape, strides = each(old.shape), each(old.strides)
            return replace(old, shape=shape, strides=strides, start_bytes=start, storage_bytes=size)

        def parameter(old: SymbolicArgument) -> SymbolicArgument:
            if isinstance(old, SymbolicDescriptor):
                return SymbolicDescriptor(
                    view(old.base), each(old.shape), each(old.strides), old.block_shape
                )
            if isinstance(old, SymbolicTensor):
                return view(old)
            return change(old) if isinstance(old, Term) else old

        arguments = tuple(map(parameter, self.arguments))
        return replace(self, grid=each(self.grid), arguments=arguments, facts=each(self.facts))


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
        return SymbolicTensor(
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
            return SymbolicDescriptor(view(argument.base), shape, strides, argument.block_shape)
        if isinstance(argument, Tensor):
            return view(argument)
        return None if isinstance(argument, float) else term(argument)

    return SymbolicLaunch(
        kernel=launch.kernel,
        grid=tuple(map(term, launch.grid)),
        arguments=tuple(map(parameter, launch.arguments)),
        frames=launch.frames,
    )
