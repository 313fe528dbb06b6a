"""Works out, from a memory descriptor's type and layout, the addresses of its elements."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import xor

from tilewright.errors import Unsupported
from tilewright.ir import syntax
from tilewright.ir.gluon.decisions import Layout
from tilewright.ir.gluon.model import ADDRESS_BITS
from tilewright.ir.nodes import Type

_COORDINATE_BITS = 32


def is_memory(kind: Type) -> bool:
    return kind.element.startswith("!ttg.memdesc<")


def combined(steps: Iterable[int], index: int) -> int:
    """The exclusive or of the steps of the bits that are set in an index."""
    return reduce(xor, (step for bit, step in enumerate(steps) if index >> bit & 1), 0)


def echelon(vectors: Iterable[int]) -> list[int]:
    """A basis, under exclusive or, in which no vector has another's highest bit. It is sorted."""
    basis: list[int] = []
    for vector in vectors:
        for known in basis:
            vector = min(vector, vector ^ known)
        if vector:
            basis = [*(min(known, known ^ vector) for known in basis), vector]
    return sorted(basis)


@dataclass(frozen=True)
class Memory:
    """A memory descriptor. `tile` is the tensor that a load of it gives."""

    tile: Type
    is_tensor_memory: bool
    layout: Layout

    @classmethod
    def of(cls, kind: Type, layout: Layout | str) -> "Memory":
        if isinstance(layout, str):
            raise Unsupported(f"memory with a {layout}")
        tile, _, space, *_ = syntax.split(kind.element.partition("<")[2][:-1])
        return cls(syntax.type_(tile), "tensor_memory" in space, layout)

    @property
    def slots(self) -> tuple[int, ...]:
        """The leading axes, which the layout does not cover."""
        return self.tile.shape[: max(0, len(self.tile.shape) - self.layout.rank)]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.slots) * self.layout.size_bytes

    @property
    def cta_copies(self) -> int:
        """The bits of a CTA's number along which the CTAs hold the same elements."""
        return self.layout.copies >> ADDRESS_BITS

    @property
    def holders(self) -> list[list[int]]:
        """What each bit of a CTA's number flips. A slice is shared out as the whole buffer is."""
        along = zip(*(coordinates for _, coordinates in self.layout.bases), strict=True)
        wholes = [1 << max(each).bit_length() for each in along]
        parts = self.tile.shape[len(self.slots) :]
        return [
            [at * part // whole for at, part, whole in zip(each, parts, wholes, strict=True)]
            for bit, each in self.layout.bases
            if bit >> ADDRESS_BITS
        ]

    def with_both_bytes(self) -> "Memory":
        """Padded fp4 in tensor memory has the shape of pairs, but a byte for each element."""
        rows, pairs = self.tile.shape
        bases = [(bit, [row, 2 * pair + (bit == 1)]) for bit, (row, pair) in self.layout.bases]
        layout = replace(self.layout, bases=bases)
        return replace(self, tile=replace(self.tile, shape=(rows, 2 * pairs)), layout=layout)

    def stride(self, axis: int) -> int:
        return math.prod(self.slots[axis + 1 :]) * self.layout.size_bytes

    @cached_property
    def _inverse(self) -> list[int]:
        return echelon(_packed(each) << 32 | bit for bit, each in self.layout.bases if any(each))

    def address(self, coordinates: Sequence[int]) -> int:
        """The address of an element, given its coordinates along the layout's axes."""
        rest = _packed(coordinates) << 32
        for known in (each for each in reversed(self._inverse) if each >> 32):
            rest = min(rest, rest ^ known)
        if rest >> 32:
            raise Unsupported("memory whose layout does not hold all of its elements")
        return rest

    def steps(self) -> list[int]:
        """What each bit of an element's row-major index flips in its address."""
        found, first = [], len(self.slots)
        for axis, extent in reversed(list(enumerate(self.tile.shape))):
            if extent.bit_count() > 1:
                raise Unsupported(f"a tile of the shape {list(self.tile.shape)}")
            for amount in (1 << bit for bit in range(extent.bit_length() - 1)):
                unit = [amount * (at == axis) for at in range(first, len(self.tile.shape))]
                found.append(self.address(unit) if axis >= first else amount * self.stride(axis))
        return found


def _packed(coordinates: Sequence[int]) -> int:
    return sum(each << _COORDINATE_BITS * at for at, each in enumerate(reversed(coordinates)))


def flat_index(coordinates: Sequence[int], shape: Sequence[int]) -> int:
    """The row-major index of coordinates along the last axes, which wrap around."""
    index = 0
    for coordinate, extent in zip(coordinates, shape[-len(coordinates) :], strict=True):
        index = index * extent + coordinate % extent
    return index


def runs(item_bytes: int, steps: Iterable[int]) -> tuple[int, tuple[int, ...]]:
    """The size of the longest runs of adjacent bytes that steps reach, and the steps between."""
    size, basis = item_bytes, echelon(steps)
    while basis and basis[0] == size:
        size, basis = 2 * size, basis[1:]
    return size, tuple(basis)
