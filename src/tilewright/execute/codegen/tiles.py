"""Lazy tensors. A tile is a recipe for computing its elements, and gets a buffer only when asked.

Every dimension is a power of two, so an element's row-major index is a string of bits, and every
change of shape only permutes bits. A `Point` says where each bit of an index comes from: a
constant, a loop counter or the SIMD lane.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Literal

from tilewright.execute.abi import WIDEST_LOAD
from tilewright.execute.codegen.builder import IRBuilder, Reg, constant, constants

VECTOR_BITS = 4
_LONG_CHAIN, _AHEAD_BYTES = 24, 2048

Bit = tuple[Reg | Literal["lane", "fixed"], int]
Point = tuple[Bit, ...]
ZERO: Bit = ("fixed", 0)


@dataclass(frozen=True, slots=True, eq=False)
class Tile:
    """2^`bits` elements of an LLVM `type`.

    The elements differ only along the index bits in the mask `varies`. `cost` is roughly the
    instructions that reading a vector takes. A `uniform` tile is one value, and a tile with an
    `address` lies there in row-major order.
    """

    type: str
    bits: int
    varies: int
    cost: int
    recipe: Callable[[IRBuilder, Point], Reg]
    uniform: Reg | None = None
    address: Reg | None = None

    @property
    def numel(self) -> int:
        return 1 << self.bits

    def at(self, b: IRBuilder, point: Point) -> Reg:
        """Read a vector at a point. The result is a scalar if all lanes have the same element."""
        if self.uniform is not None:
            return self.uniform
        point = tuple(bit if self.varies >> index & 1 else ZERO for index, bit in enumerate(point))
        return b.remember((self, point, b.vector_width), lambda: self.recipe(b, point))

    def first(self, b: IRBuilder) -> Reg:
        return self.at(b, (ZERO,) * self.bits)


def log2(count: int) -> int:
    return count.bit_length() - 1


def bits_of(counter: Reg, count: int) -> Point:
    return tuple((counter, index) for index in range(count))


def lane_bits(count: int) -> Point:
    return tuple(("lane", index) for index in range(count))


def locate(b: IRBuilder, point: Point) -> tuple[Reg, list[int]]:
    """Split a point's index into a scalar, and the constant that each lane of a vector adds."""
    fixed, lanes = 0, {}
    fields: dict[tuple[Reg, int], int] = {}
    for index, (source, position) in enumerate(point):
        if source == "fixed":
            fixed |= position << index
        elif source == "lane":
            lanes[position] = index
        else:
            key = source, index - position
            fields[key] = fields.get(key, 0) | 1 << position
    scalar = constant(fixed, "i64")
    for (counter, shift), mask in fields.items():
        field = counter if b.counts_within(counter, mask) else b.op("and", counter, mask)
        scalar = b.op("add", scalar, b.op("shl" if shift > 0 else "lshr", field, abs(shift)))
    width = b.vector_width if lanes else 1
    return scalar, [sum((lane >> j & 1) << i for j, i in lanes.items()) for lane in range(width)]


def uniform(value: Reg, bits: int = 0) -> Tile:
    return Tile(value.type, bits, 0, 0, lambda b, point: value, uniform=value)


def zeros(kind: str, bits: int) -> Tile:
    return uniform(constant(0, kind), bits)


def stored(address: Reg, kind: str, bits: int, *, streams: bool = False) -> Tile:
    """If it `streams`, it may be a long row of a tensor, and what follows it is wanted next."""

    def read(b: IRBuilder, point: Point) -> Reg:
        scalar, lanes = locate(b, point)
        # A load may run on past the tile, into the margin that scratch memory ends with.
        start, reach = b.at(address, kind, scalar), 1 << max(lanes).bit_length()
        if streams and reach > 1:
            b.prefetch(start, _AHEAD_BYTES)
        if reach > WIDEST_LOAD:
            return b.gather(start, kind, constants(lanes, "i32"))
        return b.shuffle(b.load(start, kind, reach), lanes) if reach > 1 else b.load(start, kind)

    return Tile(kind, bits, (1 << bits) - 1, 1, read, address=address)


def loaded(b: IRBuilder, address: Reg, kind: str, bits: int, *, streams: bool = False) -> Tile:
    """Like `stored`, but a scalar is read now."""
    return stored(address, kind, bits, streams=streams) if bits else uniform(b.load(address, kind))


def counting(start: int, bits: int) -> Tile:
    def read(b: IRBuilder, point: Point) -> Reg:
        scalar, lanes = locate(b, point)
        offsets = constants([start + lane for lane in lanes], "i32")
        return b.op("add", b.cast("trunc", scalar, "i32"), offsets)

    return Tile("i32", bits, (1 << bits) - 1, 2, read)


def computed(kind: str, function: Callable[..., Reg], *inputs: Tile, cost: int = 1) -> Tile:
    """Apply `function` to each element. Uniform inputs give a uniform result at once."""
    bits = max(tile.bits for tile in inputs)
    if all(tile.uniform is not None for tile in inputs):
        return uniform(function(*(tile.uniform for tile in inputs)), bits)
    varies = reduce(int.__or__, (tile.varies for tile in inputs))
    cost += sum(tile.cost for tile in set(inputs))
    return Tile(kind, bits, varies, cost, lambda b, at: function(*(x.at(b, at) for x in inputs)))


def cast(b: IRBuilder, name: str, tile: Tile, kind: str) -> Tile:
    return computed(kind, lambda x: b.cast(name, x, kind), tile)


def moved(tile: Tile, bits: int, origins: Sequence[int | Bit]) -> Tile:
    """Rearrange a tile. Bit i of its index is bit `origins[i]` of the new one, or is that Bit."""
    if tile.uniform is not None:
        return uniform(tile.uniform, bits)
    if list(origins) == list(range(bits)):
        return tile
    kept = (origin for index, origin in enumerate(origins) if tile.varies >> index & 1)
    varies = sum(1 << origin for origin in kept if isinstance(origin, int))

    def read(b: IRBuilder, point: Point) -> Reg:
        return tile.at(b, tuple(point[at] if isinstance(at, int) else at for at in origins))

    return Tile(tile.type, bits, varies, tile.cost, read)


def interleaved(first: Tile, second: Tile, position: int) -> Tile:
    """Put two tiles together; a new index bit at `position` chooses between them."""

    def read(b: IRBuilder, point: Point) -> Reg:
        rest = point[:position] + point[position + 1 :]
        scalar, lanes = locate(b, point[position : position + 1])
        if scalar.known is not None and len(lanes) == 1:
            return (second if scalar.known else first).at(b, rest)
        which = constants(lanes, "i1") if len(lanes) > 1 else b.cast("trunc", scalar, "i1")
        return b.select(which, second.at(b, rest), first.at(b, rest))

    varies, low = first.varies | second.varies, (1 << position) - 1
    varies = (varies & ~low) << 1 | 1 << position | varies & low
    return Tile(first.type, first.bits + 1, varies, first.cost + second.cost + 1, read)


@contextmanager
def sweep(b: IRBuilder, bits: int, vector_bits: int = VECTOR_BITS) -> Iterator[Point]:
    """Loop over all elements of a shape, a vector at a time."""
    vector_bits = min(bits, vector_bits)
    with b.vectors(1 << vector_bits), b.repeat(1 << bits - vector_bits) as counter:
        yield lane_bits(vector_bits) + bits_of(counter, bits - vector_bits)


def put(b: IRBuilder, address: Reg, point: Point, value: Reg) -> None:
    """Store at a point whose lanes are adjacent."""
    width = 1 << sum(source == "lane" for source, _ in point)
    b.store(b.at(address, value.type, locate(b, point)[0]), b.splat(value, width))


def write(b: IRBuilder, tile: Tile, address: Reg, *, streams: bool = False) -> Reg:
    # A long chain of dependent instructions goes quicker with more of its kind beside it.
    with sweep(b, tile.bits, VECTOR_BITS + (tile.cost >= _LONG_CHAIN)) as point:
        if streams:
            b.prefetch(b.at(address, tile.type, locate(b, point)[0]), _AHEAD_BYTES)
        put(b, address, point, tile.at(b, point))
    return address


def in_memory(b: IRBuilder, tile: Tile, purpose: str) -> Reg:
    """The address of a tile's elements, to be used before the next operation."""
    return tile.address or write(b, tile, b.temporary(purpose, tile.type, tile.numel))


def distinct(tile: Tile) -> tuple[Tile, list[int]]:
    """Drop the index bits along which a tile repeats itself, and say which are left."""
    left = [index for index in range(tile.bits) if tile.varies >> index & 1]
    origins = [left.index(index) if index in left else ZERO for index in range(tile.bits)]
    return moved(tile, len(left), origins), left


def kept(b: IRBuilder, tile: Tile) -> Tile:
    """Compute a tile's distinct elements now, so that later reads are cheap."""
    if tile.address is not None or tile.uniform is not None:
        return tile
    compact, left = distinct(tile)
    if not left:
        return uniform(compact.at(b, ()), tile.bits)
    address = write(b, compact, b.buffer(tile.type, compact.numel))
    return moved(stored(address, tile.type, compact.bits), tile.bits, left)
