"""Shapes and strides: broadcasting, PyTorch's choice of output layout, and coalescing of axes.

Sizes may be symbols, under the prover. They are only compared, added and multiplied.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.ops.errors import InvalidCall

Sizes = tuple[int, ...]

_CHANNELS_LAST = (1, 3, 2, 0)


class TensorGeometry(NamedTuple):
    """A tensor's shape and strides. Strides count elements."""

    shape: Sizes
    strides: Sizes

    def broadcast_strides(self, shape: Sizes) -> Sizes:
        """Return the strides that this tensor has when it is broadcast to `shape`."""
        missing = len(shape) - len(self.shape)
        own = zip(self.shape, self.strides, shape[missing:], strict=True)
        return (0,) * missing + tuple(stride if size == full else 0 for size, stride, full in own)

    def slowest_first(self) -> list[int]:
        """Return the axes that are longer than 1, by decreasing stride."""
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        return sorted(axes, key=self.strides.__getitem__, reverse=True)

    def is_packed(self, fastest_first: Sequence[int]) -> bool:
        """Whether the elements follow each other without a gap, in this order of axes."""
        packed = _packed(self.shape, fastest_first)
        return any(size == 0 for size in self.shape) or all(
            size == 1 or stride == expected
            for size, stride, expected in zip(self.shape, self.strides, packed, strict=True)
        )

    def is_dense(self) -> bool:
        return self.is_packed(self.slowest_first()[::-1])


def same(first: Sizes, second: Sizes) -> bool:
    """Compare ranks first: under the prover, a comparison of sizes may split the proof."""
    return len(first) == len(second) and first == second


def broadcast(shapes: Sequence[Sizes]) -> Sizes:
    rank = max(map(len, shapes))
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != result[axis] and size != 1:
                raise InvalidCall(
                    f"The size of tensor a ({result[axis]}) must match the size of tensor b"
                    f" ({size}) at non-singleton dimension {axis}"
                )
    return tuple(result)


def output_strides(shape: Sizes, operands: Sequence[TensorGeometry]) -> Sizes:
    """Return the strides that PyTorch gives the result. A number counts as a 0-dim tensor."""
    row_major = list(reversed(range(len(shape))))
    if all(same(each.shape, shape) for each in operands):
        if all(each.is_packed(row_major) for each in operands):
            return contiguous(shape).strides
        if len(shape) == 4 and all(each.is_packed(_CHANNELS_LAST) for each in operands):
            return _packed(shape, _CHANNELS_LAST)
        first = operands[0]
        if first.is_dense() and all(each.strides == first.strides for each in operands):
            return first.strides
    order = _axis_order(shape, [each.broadcast_strides(shape) for each in operands])
    return contiguous(shape).strides if order == row_major else _packed(shape, order)


def coalesce(
    output: TensorGeometry, tensors: Sequence[TensorGeometry]
) -> tuple[Sizes, list[Sizes]]:
    """Sort the axes as in `output`, slowest first, and merge those contiguous in all `tensors`.

    Returns the new sizes, of which there is at least one, and each tensor's strides.
    """
    strides = [each.broadcast_strides(output.shape) for each in tensors]
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis in output.slowest_first():
        size, inner = output.shape[axis], [each[axis] for each in strides]
        if steps and all(a == b * size for a, b in zip(steps[-1], inner, strict=True)):
            sizes[-1], steps[-1] = sizes[-1] * size, inner
        else:
            sizes.append(size)
            steps.append(inner)
    if not sizes:
        return (1,), [(1,)] * len(strides)
    return tuple(sizes), list(zip(*steps, strict=True))


def contiguous(shape: Sequence[int]) -> TensorGeometry:
    sizes = tuple(1 if size == 0 else size for size in shape)
    return TensorGeometry(tuple(shape), _packed(sizes, range(len(shape))[::-1]))


def _packed(shape: Sizes, fastest_first: Sequence[int]) -> Sizes:
    strides, step = [1] * len(shape), 1
    for axis in fastest_first:
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def _axis_order(shape: Sizes, strides: Sequence[Sizes]) -> list[int]:
    """Sort the axes, fastest first. The first operand that orders a pair of axes decides."""

    def is_slower(a: int, b: int) -> bool | None:
        for each in strides:
            if each[a] == 0 or each[b] == 0:
                continue
            if each[a] != each[b]:
                return bool(each[a] > each[b])
            if shape[a] > shape[b]:
                return True
        return None

    # The relation is not transitive, so only an insertion sort gives PyTorch's answer.
    order = list(reversed(range(len(shape))))
    for start in range(1, len(order)):
        moving = start
        for other in reversed(range(start)):
            slower = is_slower(order[other], order[moving])
            if slower:
                order[other], order[moving] = order[moving], order[other]
                moving = other
            elif slower is False:
                break
    return order
