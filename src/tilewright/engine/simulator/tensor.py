"""The views of `nl.NkiTensor`. No method here reads or writes an element."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.engine.simulator.dtypes import DType, dtype_of
from tilewright.engine.simulator.errors import NotSimulated, Rejected
from tilewright.engine.simulator.run import core
from tilewright.engine.simulator.storage import Ints, MemoryRegion, NkiStorage, dense_strides


@dataclass(eq=False, slots=True)
class VirtualRegister:
    value: int = 0

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value)


@dataclass(frozen=True, slots=True)
class Indirection:
    """A run-time index, in units of `scale` elements: one for the whole view, or one per row."""

    index: "NkiView | VirtualRegister"
    scale: int
    per_row: bool


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class NkiView:
    """A strided view of a storage. An `out_of_bounds` one reads as zeros, and ignores writes."""

    storage: NkiStorage
    dtype: DType
    shape: Ints
    strides: Ints
    offset: int = 0
    indirection: Indirection | None = None
    out_of_bounds: bool = False

    __iter__ = None  # Python would iterate by indexing, and a bad index raises nothing.

    @property
    def buffer(self) -> MemoryRegion:
        return self.storage.allocation.region

    @property
    def name(self) -> str:
        return self.storage.allocation.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"NkiTensor(shape={self.shape}, dtype={self.dtype}, buffer={self.buffer.value})"

    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in axes)

    def is_indirect(self) -> bool:
        return self.indirection is not None

    def get_pattern(self) -> list[list[int]]:
        return [[stride, size] for size, stride in zip(self.shape, self.strides, strict=True)]

    def __getitem__(self, key: Any) -> "NkiView":
        shape, strides, offset, outside = [], [], self.offset, self.out_of_bounds
        for axis, item in enumerate(self._one_per_axis(key)):
            taken = _indices(item, self.shape[axis])
            if not outside and (taken[0] < 0 or taken[-1] >= self.shape[axis]):
                outside = True
                self._report_outside(axis, taken)
            offset += taken.start * self.strides[axis]
            if isinstance(item, slice) or (axis == 0 and self.buffer.on_chip):
                shape.append(len(taken))
                strides.append(self.strides[axis] * taken.step)
        padding = [1] * (1 + self.buffer.on_chip - len(shape))
        shaped = (*shape, *padding), (*strides, *padding)
        return type(self)(self.storage, self.dtype, *shaped, offset, self.indirection, outside)

    def slice(self, dim: int, start: int, end: int, step: int = 1) -> "NkiView":
        return self[(*[slice(None)] * self._axis(dim), slice(start, end, step))]

    def select(self, dim: int, index: Any) -> "NkiView":
        dynamic = isinstance(index, NkiView)
        view = self[(*[slice(None)] * self._axis(dim), 0 if dynamic else index)]
        if not dynamic:
            return view
        return replace(view, indirection=Indirection(index, self.strides[dim], per_row=False))

    def vector_select(self, dim: int, vector_offset: "NkiView") -> "NkiView":
        if dim != 0:
            raise Rejected(f"`vector_select` works on axis 0, not {dim}")
        indirection = Indirection(vector_offset, self.strides[0], per_row=True)
        shape = (vector_offset.shape[0], *self.shape[1:])
        return replace(self, shape=shape, indirection=indirection)

    def ap(
        self,
        pattern: Sequence[Sequence[int]],
        offset: int | None = None,
        scalar_offset: Any = None,
        vector_offset: Any = None,
        indirect_dim: int = 0,
        dtype: object = None,
    ) -> "NkiView":
        strides = integers([pair[0] for pair in pattern], "an access pattern")
        shape = integers([pair[1] for pair in pattern], "an access pattern")
        if min(shape, default=0) < 1:
            raise Rejected(f"the counts of an access pattern must be positive, not {list(shape)}")
        kind = self.dtype if dtype is None else dtype_of(dtype)
        start = self._rescale(self.offset, kind) + integers([offset or 0], "an offset")[0]
        index = scalar_offset if vector_offset is None else vector_offset
        indirection = None
        if index is not None:
            scale = self._rescale(self.strides[self._axis(indirect_dim or 0)], kind)
            indirection = Indirection(index, scale, per_row=vector_offset is not None)
        return type(self)(
            self.storage, kind, shape, strides, start, indirection, self.out_of_bounds
        )

    def view(self, dtype: object) -> "NkiView":
        kind = dtype_of(dtype)
        if kind.itemsize == self.dtype.itemsize:
            return replace(self, dtype=kind)
        if self.indirection or (self.strides[-1] != 1 and self.shape[-1] != 1):
            raise Rejected(f"only a direct view with a dense last axis can be seen as {kind}")
        shape = (*self.shape[:-1], self._rescale(self.shape[-1], kind))
        strides = (*(self._rescale(stride, kind) for stride in self.strides[:-1]), 1)
        offset = self._rescale(self.offset, kind)
        return replace(self, dtype=kind, shape=shape, strides=strides, offset=offset)

    reinterpret_cast = view

    def reshape(self, shape: Sequence[int]) -> "NkiView":
        new = _infer_shape(integers(shape, "a shape"), self.size)
        return replace(self, shape=new, strides=_reshape_strides(self.shape, self.strides, new))

    def reshape_dim(self, dim: int, shape: Sequence[int]) -> "NkiView":
        axis = self._axis(dim)
        return self.reshape((*self.shape[:axis], *shape, *self.shape[axis + 1 :]))

    def flatten_dims(self, start_dim: int, end_dim: int) -> "NkiView":
        first, last = self._axis(start_dim), self._axis(end_dim)
        return self.reshape((*self.shape[:first], -1, *self.shape[last + 1 :]))

    def expand_dim(self, dim: int) -> "NkiView":
        return self.reshape((*self.shape[:dim], 1, *self.shape[dim:]))

    def squeeze_dim(self, dim: int) -> "NkiView":
        return self.reshape_dim(dim, ())

    def permute(self, dims: Sequence[int]) -> "NkiView":
        if sorted(dims) != list(range(self.ndim)):
            raise Rejected(f"{list(dims)} is not an order of {self.ndim} axes")
        shape, strides = (tuple(old[dim] for dim in dims) for old in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, dim: int, size: int) -> "NkiView":
        axis = self._axis(dim)
        if self.shape[axis] != 1:
            raise Rejected(f"axis {axis} of shape {list(self.shape)} is not 1, so cannot broadcast")
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], 0, *self.strides[axis + 1 :])
        return replace(self, shape=shape, strides=strides)

    def rearrange(
        self,
        src_pattern: Sequence[Any],
        dst_pattern: Sequence[Any],
        fixed_sizes: Mapping[str, int] | None = None,
    ) -> "NkiView":
        before, after = (
            [(group,) if isinstance(group, str) else group for group in pattern]
            for pattern in (src_pattern, dst_pattern)
        )
        sizes: dict[str, int] = {}
        for group, size in zip(before, self.shape, strict=True):
            parts = tuple((fixed_sizes or {}).get(name, -1) for name in group)
            sizes.update(zip(group, _infer_shape(parts, size), strict=True))
        order = [list(sizes).index(name) for group in after for name in group]
        merged = [math.prod(sizes[name] for name in group) for group in after]
        return self.reshape(list(sizes.values())).permute(order).reshape(merged)

    def indirect(self, index: "NkiView", num_elem: int | None = None) -> "NkiView":
        raise NotSimulated("`NkiTensor.indirect`")

    def _axis(self, dim: int) -> int:
        if not -self.ndim <= dim < self.ndim:
            raise Rejected(f"a tensor of shape {list(self.shape)} has no axis {dim}")
        return dim % self.ndim

    def _rescale(self, elements: int, kind: DType) -> int:
        count, rest = divmod(elements * self.dtype.itemsize, kind.itemsize)
        if rest:
            raise Rejected(f"{elements} elements of {self.dtype} are not a whole number of {kind}")
        return count

    def _one_per_axis(self, key: Any) -> list[Any]:
        items = list(key) if isinstance(key, tuple) else [key]
        gap = next((at for at, item in enumerate(items) if item is ...), len(items))
        before, after = items[:gap], items[gap + 1 :]
        if len(before) + len(after) > self.ndim:
            raise Rejected(f"too many indices for a tensor of shape {list(self.shape)}")
        return [*before, *[slice(None)] * (self.ndim - len(before) - len(after)), *after]

    def _report_outside(self, axis: int, taken: range) -> None:
        self.storage.gaps_expected = True
        alloc = self.storage.allocation
        whole = alloc if self.shape == alloc.shape else f"a view of {alloc}"
        which = f"indices {taken[0]} to {taken[-1]} are" if taken[1:] else f"index {taken[0]} is"
        core().run.report(
            "out-of-bounds",
            f"axis {axis} of {whole} has length {self.shape[axis]:,}, but {which} taken",
            about=alloc,
            help="NKI has no masks: end the last tile at `min(start + size, length)`",
        )


def _indices(item: Any, size: int) -> range:
    """Return what an index or a slice asks for. Unlike NumPy, do not clip it to the axis."""

    def position(value: Any, default: int) -> int:
        try:
            index = default if value is None else operator.index(value)
        except TypeError:
            raise Rejected(f"a tensor is indexed by integers and slices, not {value!r}") from None
        return index + size if index < 0 else index

    if not isinstance(item, slice):
        start = position("None" if item is None else item, 0)
        return range(start, start + 1)
    (step,) = integers([1 if item.step is None else item.step], "a slice")
    taken = range(position(item.start, 0), position(item.stop, size), max(step, 1))
    if taken.start >= size:
        return taken or range(taken.start, taken.start + 1)
    if step < 1 or not taken:
        raise Rejected(f"the slice {taken.start}:{taken.stop}:{step} is empty or runs backwards")
    return taken


def integers(values: Iterable[Any], what: str) -> Ints:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise Rejected(f"{what} must be made of integers, not {values!r}") from None


def _infer_shape(shape: Ints, count: int) -> Ints:
    """Fill in a size of -1, and check that `shape` holds `count` elements."""
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        shape = tuple(count // known if size == -1 else size for size in shape)
    if math.prod(shape) != count or min(shape, default=0) < 0:
        raise Rejected(f"{count:,} elements cannot take the shape {list(shape)}")
    return shape


def _reshape_strides(shape: Ints, strides: Ints, new_shape: Ints) -> Ints:
    """Return the strides that visit the same elements in the same order with another shape."""
    left = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    found: list[int] = []
    count, step = 1, 1  # What remains of the run of evenly spaced elements that is being divided.
    for wanted in reversed(new_shape):
        while left and (count % wanted or count == 1 < wanted):
            size, stride = left.pop()
            if count == 1:
                step = stride
            elif stride != count * step:
                raise Rejected(f"a view with gaps cannot be reshaped to {list(new_shape)}")
            count *= size
        found.append(step)
        count, step = count // wanted, step * wanted
    return tuple(reversed(found))
