"""Turn the lines that compute one tile into a kernel, for one call or for a batch of them."""

import functools
import linecache
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.support import cache

IMPORTS = "import triton\nimport triton.language as tl"
_INDENT = "    "
_FORMATS = re.compile(r"\b(\w+_float8|\w+_complex|complex_of|is_nonzero)\(")


class Parameter(NamedTuple):
    """A kernel's parameter. A pointer has no `annotation`, and a number that of its type."""

    name: str
    annotation: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class TileProgram:
    """The `lines` that compute tile number `tile`, from `parameters` and then `integers`.

    `scope` has the globals that they use, beside the functions that `helpers` define.
    `specialized` lets Triton specialize on pointers and integers.
    """

    name: str
    comment: str
    parameters: tuple[Parameter, ...]
    integers: tuple[str, ...]
    lines: tuple[str, ...]
    scope: Mapping[str, Any]
    specialized: bool
    int64_indices: bool
    helpers: tuple[str, ...] = ()


class Batch(NamedTuple):
    """How one launch serves up to `slots` calls.

    It takes the `shared` parameters once. Then for each slot it takes the others, the integers, and
    the number behind the slot's last tile. It leaves out `aliases`, pointers that equal an earlier
    one, as in place. A program computes a `run` of tiles, and a slot starts at a multiple of that.

    `divisors` has a factor of each integer, which Triton would otherwise find for each slot and
    compile a kernel for each combination. So for `aligned` pointers.
    """

    slots: int
    run: int
    shared: frozenset[str]
    aliases: tuple[tuple[str, str], ...]
    divisors: tuple[int, ...]
    aligned: bool


class Kernel(NamedTuple):
    """With `grid_stride` it takes the number of tiles last, and a program computes several."""

    program: TileProgram
    batch: Batch | None = None
    grid_stride: bool = False

    def source(self) -> str:
        """Return a module that needs the globals of `program.scope`."""
        return "".join(f"{line}\n" for line in _module(self))


@functools.cache
def jitted(kernel: Kernel) -> Any:
    return define(kernel.program.name, kernel.source(), kernel.program.scope)


def define(name: str, source: str, scope: Mapping[str, Any], *, saved: bool = True) -> Any:
    """Return a function of a module. It runs from memory: the file is for people and profilers."""
    path = Path(f"<{name} {hash(source)}>")
    if saved:
        path = cache.write_source("pointwise", source, f"{name}_")
    linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))
    defined = {"__name__": path.stem, **scope}
    exec(compile(source, path, "exec"), defined)
    return defined[name]


def name_in(scope: dict[str, Any], value: Any) -> str:
    """Add a global, under a name that ends as no variable of a kernel does."""
    name = f"{getattr(value, '__name__', 'constant').strip('_')}_"
    while scope.setdefault(name, value) is not value:
        name += "_"
    return name


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line for line in lines)


def multiples(names: Iterable[str], divisors: Iterable[int]) -> Iterator[str]:
    """Yield lines that change no value, but tell Triton its factor, so that accesses are wide."""
    for name, divisor in zip(names, divisors, strict=True):
        if divisor > 1:
            yield f"{name} = {name} // {divisor} * {divisor}"


def _module(kernel: Kernel) -> Iterator[str]:
    program = kernel.program
    parameters, unspecialized = _signature(kernel)
    yield from (f"# {program.comment}", IMPORTS)
    if used := sorted(set(_FORMATS.findall("\n".join(program.lines)))):
        yield from ("", f"from tilewright.ops.formats import {', '.join(used)}")
    for helper in program.helpers:
        yield from ("", "", helper)
    yield from ("", "")
    yield f"@triton.jit(do_not_specialize={unspecialized})" if unspecialized else "@triton.jit"
    yield f"def {program.name}("
    yield from indented(f"{name}: tl.{it}," if it else f"{name}," for name, it in parameters)
    yield "):"
    yield from indented(_body(kernel))


def _signature(kernel: Kernel) -> tuple[list[Parameter], list[str]]:
    program, batch = kernel.program, kernel.batch
    specialized = program.specialized and (batch is None or batch.aligned)
    if batch is None:
        integers = [*program.integers, *["tile_count"] * kernel.grid_stride]
        parameters = [*program.parameters, *map(Parameter, integers)]
    else:
        parameters = [each for each in program.parameters if each.name in batch.shared]
        for slot in range(batch.slots):
            parameters += [Parameter(f"{it}_{slot}", kind) for it, kind in _slot(program, batch)]
    return parameters, [
        name
        for name, annotation in parameters
        if annotation != "constexpr" and (annotation or not specialized)
    ]


def _slot(program: TileProgram, batch: Batch) -> list[Parameter]:
    own = [
        each
        for each in program.parameters
        if each.name not in {*batch.shared, *dict(batch.aliases)}
    ]
    return [*own, *(Parameter(name, "int32") for name in (*program.integers, "end_tile"))]


def _body(kernel: Kernel) -> Iterator[str]:
    program, batch = kernel.program, kernel.batch
    first = "tl.program_id(0).to(tl.int64)" if program.int64_indices else "tl.program_id(0)"
    if kernel.grid_stride:
        yield f"for tile_index in range({first}, tile_count, tl.num_programs(0)):"
        yield from indented(["tile = tile_index", *program.lines])
        return
    if batch is None:
        yield from (f"tile = {first}", *program.lines)
        return
    yield f"start = {first} * {batch.run}"
    yield from _slot_of_start([each.name for each in _slot(program, batch)], batch.slots)
    yield from (f"{alias} = {earlier}" for alias, earlier in batch.aliases)
    yield from multiples(program.integers, batch.divisors)
    if batch.run == 1:
        yield from ("tile = start - first_tile", *program.lines)
        return
    yield f"first_tile = tl.cdiv(first_tile, {batch.run}) * {batch.run}"
    yield f"for tile_index in range(start, tl.minimum(start + {batch.run}, end_tile)):"
    yield from indented(["tile = tile_index - first_tile", *program.lines])


def _slot_of_start(names: list[str], slots: int) -> Iterator[str]:
    """Take the arguments of the program's slot. Parameters cannot be indexed.

    A bisection is slower: the compiler merges its branches, and then holds all arguments at once.
    """

    def take(slot: int, first: str) -> str:
        own = ", ".join(f"{name}_{slot}" for name in names)
        return f"{', '.join(names)}, first_tile = {own}, {first}"

    yield take(0, "tl.cast(0, tl.int32)")
    for slot in range(1, slots):
        yield f"if start >= end_tile_{slot - 1}:"
        yield _INDENT + take(slot, f"end_tile_{slot - 1}")
