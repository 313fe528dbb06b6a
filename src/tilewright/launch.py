"""One launch of one kernel, as plain data: its IR, its grid and its arguments."""

import ctypes
import itertools
import mmap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Literal

from tilewright import ir
from tilewright.finding import Frame, ProgramId, TensorView

if TYPE_CHECKING:  # `tilewright --help` imports this file, and must not wait for NumPy.
    import numpy as np
    from numpy.typing import NDArray

Bounds = Literal["auto", "view", "storage"]
"""When an access outside a view, but inside its storage, is an error: if harmful, always, never."""
Mode = Literal["read", "write", "atomic", "change"]
"""How memory is accessed. A change is a write or an atomic that leaves other values there."""
PYTHON_CALLS = "\n// left out:"
"""Starts a comment in a kernel's TTIR: see `Kernel.python_calls`."""
LITERALS = "\n// literals:"
"""Starts the comment that ends a kernel's TTIR: see `Kernel.literals`."""
next_number = itertools.count().__next__
_LEAST_MAPPED_FLAGS = 2**20


@dataclass(eq=False, slots=True)
class WriteMap:
    """Shadow memory for one storage: which parts of it have been written.

    `flags` has a byte for each `granule` bytes (a power of two), 0 where nothing was written yet.
    It is None when the whole storage counts as written. The host and the executor both set flags,
    but only these methods replace the array. `spilled` has the `corner` of each view whose padding
    a kernel has stored to.
    """

    granule: int
    flags: "NDArray[np.uint8] | None" = None
    allocated_at: Frame | None = None
    spilled: frozenset[Hashable] = frozenset()
    origin: Any = None
    """Which kernel left the gaps, for the finding that PyTorch's use of them gives."""
    number: int = field(default_factory=next_number)
    """Names the storage's memory for good: unlike an address, it is never used again."""
    located: tuple[int, int] = field(default=(0, 0), init=False)
    """The address of `flags` and the logarithm of `granule`, or zeros if there are no flags."""

    def __post_init__(self) -> None:
        if self.flags is not None:
            self.restore(self.granule, self.flags)

    def track(self, size_bytes: int, granule: int, *, written: bool) -> None:
        """Start with new flags, which say that all of the storage is `written`, or none of it."""
        import numpy as np

        count = -(-size_bytes // granule)
        if written or count < _LEAST_MAPPED_FLAGS:
            self.restore(granule, (np.ones if written else np.zeros)(count, np.uint8))
        else:  # Most of them are never touched, and memory from the heap would have to be cleared.
            self.restore(granule, np.frombuffer(mmap.mmap(-1, count, mmap.MAP_PRIVATE), np.uint8))

    def mark_all_written(self) -> None:
        self.flags, self.located = None, (0, 0)

    def restore(self, granule: int, flags: "NDArray[np.uint8] | None") -> None:
        self.granule, self.flags = granule, flags
        self.located = (0, 0) if flags is None else (flags.ctypes.data, granule.bit_length() - 1)


@dataclass(frozen=True, slots=True)
class Storage:
    """One allocation. On the emulated GPU, `address` is a real address of this process.

    A launch keeps its arguments alive. Any other storage may be freed by the next garbage
    collection, so its record holds the memory's `owner`.
    """

    address: int
    size_bytes: int
    written: WriteMap
    owner: object = field(default=None, compare=False, repr=False)

    def bytes(self) -> "NDArray[np.uint8]":
        return memory(self.address, self.size_bytes)


def memory(address: int, size_bytes: int) -> "NDArray[np.uint8]":
    """Return some of this process's memory as an array, without a copy."""
    import numpy as np

    return np.frombuffer(memoryview((ctypes.c_char * size_bytes).from_address(address)), np.uint8)


@dataclass(frozen=True, slots=True)
class Tensor:
    """A view of a storage. `address` is that of its first element; strides count elements."""

    name: str
    address: int
    dtype: str
    item_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    storage: Storage

    @property
    def corner(self) -> Hashable:
        """The offset and strides, which all trimmings of one padded allocation share."""
        return self.address - self.storage.address, self.strides

    @property
    def view(self) -> TensorView:
        return TensorView(name=self.name, dtype=self.dtype, shape=self.shape, strides=self.strides)


@dataclass(frozen=True, slots=True)
class Descriptor:
    """A tensor descriptor that was made on the host."""

    base: Tensor
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block_shape: tuple[int, ...]
    pads_with_nan: bool = False
    rounds_to_tf32: bool = False


Argument = Tensor | Descriptor | int | float


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """One specialization of a kernel. The host makes each only once, so it can key a cache.

    `ttir` is the inlined module in MLIR's generic form, with locations, from before block pointers
    and descriptors are rewritten. `options` holds the compiler's (`num_warps`, `enable_fp_fusion`,
    `backend_name`, ...). `function` is Triton's own object, for the packages that talk to Triton.
    A Gluon kernel's text has layouts, and its `module` is rewritten: see `ir.gluon`.
    A `bare` kernel is run for its numbers alone: see `execute.compute`.
    """

    name: str
    ttir: str
    definition: Frame
    constants: Mapping[str, object] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    function: Any = None
    source: Any = None
    """What the host needs to run the front end again."""
    bare: bool = False
    sketches: ir.Effect | None = None
    """If set, only the addresses of such accesses are computed: see `execute.Sketch`."""
    counts: bool = False
    """Whether it counts its accesses and basic blocks: see `execute.counting`."""
    has_own_signature: bool = False
    """Whether its arguments' types and hints were declared, and not taken from a call."""

    @cached_property
    def module(self) -> ir.Module:
        module = ir.parse(self.ttir)
        return ir.gluon.lower(module, self.ttir) if self.is_gluon else module

    @cached_property
    def is_gluon(self) -> bool:
        return ir.gluon.MARK in self.ttir

    @cached_property
    def effects(self) -> ir.MemoryEffects:
        try:
            return ir.memory_effects(self.module)
        except Exception:  # The executor reports IR that it cannot read. Here, assume the worst.
            anywhere = ir.PointsTo(frozenset(), other_memory=True)
            return ir.MemoryEffects(anywhere, anywhere, ir.PointsTo(frozenset(), False))

    @cached_property
    def accessed(self) -> ir.PointsTo:
        reads, writes = self.effects.reads, self.effects.writes
        is_open = reads.other_memory or writes.other_memory
        return ir.PointsTo(reads.parameters | writes.parameters, is_open)

    @cached_property
    def written_parameters(self) -> tuple[int, ...]:
        return tuple(sorted(self.effects.writes.parameters))

    @cached_property
    def steered_by(self) -> ir.PointsTo:
        """The memory whose contents decide which bytes the kernel touches."""
        try:
            return ir.steering_loads(self.module)
        except Exception:  # As for `effects`.
            return ir.PointsTo(frozenset(), other_memory=True)

    @cached_property
    def is_steered(self) -> bool:
        return bool(self.steered_by.parameters or self.steered_by.other_memory)

    @cached_property
    def overlaps(self) -> ir.Overlaps:
        try:
            return ir.overlaps(self.module)
        except Exception:  # As for `effects`.
            return ir.Overlaps(frozenset(), frozenset(), False)

    @cached_property
    def digest(self) -> str:
        return sha256(self.ttir.encode()).hexdigest()

    @property
    def literals(self) -> list[float]:
        """The floats in the kernel's source, before Triton rounded them to their types."""
        _, found, numbers = self.ttir.rpartition(LITERALS)
        return list(map(float, numbers.split())) if found else []

    @cached_property
    def python_calls(self) -> frozenset[str]:
        """Which of Python's `print` and `breakpoint` are in the source, and left out of the IR."""
        _, found, rest = self.ttir.rpartition(PYTHON_CALLS)
        return frozenset(rest.partition("\n")[0].split() if found else ())

    def rewritten(self, module: ir.Module, *, bare: bool = False) -> "Kernel":
        """Return a kernel with other IR, for the executor alone: `ttir` stays the original's."""
        kernel, text = replace(self, bare=bare), f"{self.digest} {module}"
        vars(kernel).update(module=module, digest=sha256(text.encode()).hexdigest())
        return kernel

    def describe(self) -> str:
        """List the constants, and the options that matter most to the kernel's size."""
        options = {name: self.options.get(name) for name in ("num_warps", "num_stages")}
        settings = {**self.constants, **options}
        return ", ".join(
            f"{name}={value!s:.60}" for name, value in settings.items() if value is not None
        )


@dataclass(slots=True)
class Call:
    """The Python arguments of `kernel[grid](*args, **kwargs)`, valid while the launch lasts."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Directory:
    """Lists the live storages when it is called, and has quicker answers to smaller questions.

    `find` gives the storage around an address. It may overlook one that has moved.
    """

    listed: Callable[[], Sequence[Storage]]
    find: Callable[[int], Storage | None]
    count: Callable[[], int]

    def __call__(self) -> Sequence[Storage]:
        return self.listed()


@dataclass(frozen=True, slots=True)
class Freed:
    """A storage that is gone, and whose address the script has taken."""

    address: int
    size_bytes: int
    allocated_at: Frame | None
    taken_at: Frame | None


@dataclass(frozen=True, slots=True)
class Reached:
    """What one memory operation touched in the storage with a `number`. Each row of `runs` has the
    offset of a first byte and the offset after a last. Rows may overlap."""

    number: int
    mode: Mode
    frames: tuple[Frame, ...]
    runs: "NDArray[np.int64]"


@dataclass(eq=False, slots=True)
class Survey:
    """A request to list all the `accesses` of a launch, or its `changes`, or both.

    `found` stays None if the launch is not run at once.
    """

    accesses: bool = False
    changes: bool = False
    found: list[Reached] | None = None


@dataclass(slots=True)
class Launch:
    """A kernel about to run. It is never changed, but a frozen class would be slow to make.

    `arguments` has one item for each parameter of the module's entry function, in order: none for
    a constant, and a descriptor's shape and strides as integers after it. An integer for a pointer
    is a raw address. `frames` is the user's call stack, from the launching line outwards.
    `allocations` lists the live device storages; a pointer made from an integer is looked up there.
    `trial` marks a launch whose effects autotuning will undo, and all launches of one autotuner
    and key have an equal `tuning`. A trial that is `compile_only` is not to be run. The runner
    fills in a `survey`, and `freed` lists the dead storages that an address may still point to.
    """

    kernel: Kernel
    grid: ProgramId
    arguments: tuple[Argument, ...]
    frames: tuple[Frame, ...] = ()
    allocations: Callable[[], Sequence[Storage]] = tuple
    call: Call | None = None
    trial: bool = False
    tuning: Hashable | None = None
    compile_only: bool = False
    survey: Survey | None = None
    freed: Callable[[], Sequence[Freed]] = tuple

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors among the arguments, with the base of each descriptor."""
        return self._tensors_at(range(len(self.arguments)))

    @property
    def outputs(self) -> list[Tensor]:
        """The tensor arguments that the kernel may write."""
        return self._tensors_at(self.kernel.written_parameters)

    @property
    def uses_addresses(self) -> bool:
        """Whether the kernel may reach memory other than through a tensor that it is given."""
        used = self.kernel.accessed
        if used.other_memory:
            return True
        for at in used.parameters:  # noqa: SIM110  # Every launch asks, and `any` is slower.
            if isinstance(each := self.arguments[at], int) and each:
                return True
        return False

    @property
    def may_read(self) -> set[Storage]:
        return self._storages(self.kernel.effects.reads)

    @property
    def may_write(self) -> set[Storage]:
        return self._storages(self.kernel.effects.writes)

    @property
    def may_update(self) -> set[Storage]:
        """The storages that atomics may write, in an order that varies from run to run."""
        return self._storages(self.kernel.effects.updates)

    @property
    def steered_by(self) -> set[Storage]:
        return self._storages(self.kernel.steered_by)

    def _storages(self, points_to: ir.PointsTo) -> set[Storage]:
        """A pointer that comes from memory or from a raw address may point into any allocation."""
        tensors = self._tensors_at(points_to.parameters)
        is_open = points_to.other_memory or len(tensors) < len(points_to.parameters)
        return {tensor.storage for tensor in tensors}.union(self.allocations() if is_open else ())

    def _tensors_at(self, positions: Iterable[int]) -> list[Tensor]:
        found = []
        for at in positions:
            if isinstance(each := self.arguments[at], Tensor):
                found.append(each)
            elif isinstance(each, Descriptor):
                found.append(each.base)
        return found
