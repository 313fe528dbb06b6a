"""Generate the Triton kernel that applies a formula to tiles."""

import functools
import linecache
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.ops import dtypes
from tilewright.ops.formula import Formula
from tilewright.ops.promotion import CallDtypes, Casts, Constexpr, Inputs
from tilewright.ops.tiling import TileScheme
from tilewright.support import cache

_INDENT = "    "


@dataclass(frozen=True)
class KernelSpec:
    """All that a kernel's source depends on.

    The kernel takes the formula's inputs, the outputs and then `TileGrid.integers`. `stored` has
    the dtype of each output tensor, which with `out=` may differ from the result's.
    """

    formula: Formula
    inputs: Inputs
    types: CallDtypes
    stored: tuple[torch.dtype, ...]
    scheme: TileScheme

    @property
    def name(self) -> str:
        return f"{self.formula.body.__name__}_kernel"

    def source(self) -> str:
        """Return a module that needs one more global: `formula`."""
        return "".join(f"{line}\n" for line in _KernelWriter(self).module())


@functools.cache
def kernel(spec: KernelSpec) -> Any:
    """Return the jit function. It runs from memory: the file is for people and profilers."""
    source = spec.source()
    path = cache.write_source("pointwise", source, f"{spec.name}_")
    linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))
    scope = {"__name__": path.stem, "formula": spec.formula.body}
    exec(compile(source, path, "exec"), scope)
    return scope[spec.name]


class _KernelWriter:
    """Writes a kernel's lines. The user's names get a suffix, so none clashes with one of ours."""

    def __init__(self, spec: KernelSpec) -> None:
        self.spec, self.scheme = spec, spec.scheme
        self.inputs = dict(zip(spec.formula.parameters.names, spec.inputs, strict=True))
        count = len(spec.stored)
        self.outputs = [f"out{at}" for at in range(count)] if count > 1 else ["out"]
        loaded = [name for name, it in self.inputs.items() if it.loaded]
        self.strides = dict(zip([*loaded, *self.outputs], self.scheme.strides, strict=True))
        self.axes = range(len(self.scheme.blocks))
        self.tiled = [axis for axis in self.axes if self.scheme.blocks[axis] > 1]

    def module(self) -> Iterator[str]:
        body = self.spec.formula.body
        parameters = list(self._parameters())
        unspecialized = [
            name
            for name, annotation in parameters
            if annotation != "constexpr" and (annotation or not self.scheme.specialized)
        ]
        yield f"# `formula` is {body.__module__}.{body.__qualname__}."
        yield from ("import triton", "import triton.language as tl", "", "")
        yield f"@triton.jit(do_not_specialize={unspecialized})" if unspecialized else "@triton.jit"
        yield f"def {self.spec.name}("
        yield from _indented(f"{name}: tl.{it}," if it else f"{name}," for name, it in parameters)
        yield "):"
        yield from _indented(self._program())

    def _parameters(self) -> Iterator[tuple[str, str]]:
        for (name, each), casts in zip(self.inputs.items(), self.spec.types.casts, strict=True):
            if isinstance(each, Constexpr):
                yield f"{name}_value", "constexpr"
            elif each.loaded:
                yield f"{name}_ptr", ""
            else:
                yield f"{name}_number", dtypes.TRITON_NAMES[_passed_as(casts)]
        yield from ((f"{name}_ptr", "") for name in self.outputs)
        yield from ((f"size{axis}", "") for axis in self.axes)
        for name, strides in self.strides.items():
            yield from ((f"{name}_stride{axis}", "") for axis in self.axes if strides[axis] is None)
        if self.scheme.grid_stride:
            yield "tile_count", ""

    def _program(self) -> Iterator[str]:
        first = "tl.program_id(0).to(tl.int64)" if self.scheme.int64_indices else "tl.program_id(0)"
        if self.scheme.grid_stride:
            yield f"for tile_index in range({first}, tile_count, tl.num_programs(0)):"
            yield from _indented(["tile = tile_index", *self._tile()])
        else:
            yield f"tile = {first}"
            yield from self._tile()

    def _tile(self) -> Iterator[str]:
        for axis in reversed(self.axes):
            yield from self._index(axis)
        if self.scheme.unmasked_branch and self.tiled:
            block = self.scheme.blocks[0]
            yield f"if size0 - tile * {block} >= {block}:  # Without a mask, accesses can be wide."
            yield from _indented(self._load_compute_store(masked=False))
            yield "else:"
            yield from _indented(self._load_compute_store(masked=True))
        else:
            yield from self._load_compute_store(masked=True)

    def _index(self, axis: int) -> Iterator[str]:
        block, place = self.scheme.blocks[axis], "tile"
        tiles = f"tiles{axis}" if block > 1 else f"size{axis}"
        if axis:
            place = f"tile % {tiles}"
            if block > 1:
                yield f"{tiles} = (size{axis} - 1) // {block} + 1"
        if block > 1:
            subscript = ", ".join(":" if other == axis else "None" for other in self.tiled)
            place += f" * {block} + tl.arange(0, {block})"
            place += f"[{subscript}]" if len(self.tiled) > 1 else ""
        yield f"index{axis} = {place}"
        if block > 1:
            yield f"inside{axis} = index{axis} < size{axis}"
        if axis:
            yield f"tile = tile // {tiles}"

    def _load_compute_store(self, *, masked: bool) -> Iterator[str]:
        types = self.spec.types
        for (name, each), casts in zip(self.inputs.items(), types.casts, strict=True):
            if isinstance(each, Constexpr):
                continue
            if not each.loaded:
                yield f"{name}_value = {name}_number{_cast(_passed_as(casts), casts)}"
                continue
            load = f"tl.load({self._address(name)}{self._mask(name) * masked})"
            yield f"{name}_value = {load}{_cast(each.dtype, casts)}"
            if any(self.strides[name][axis] == 0 for axis in self.tiled):
                tile = [self.scheme.blocks[axis] for axis in self.tiled]
                yield f"{name}_value = tl.broadcast_to({name}_value, {tile})"
        values = ", ".join(f"{name}_value" for name in self.inputs)
        yield f"{', '.join(f'{name}_result' for name in self.outputs)} = formula({values})"
        for name, result, stored in zip(self.outputs, types.results, self.spec.stored, strict=True):
            value = f"tl.cast({name}_result, tl.{dtypes.TRITON_NAMES[result]})"
            value += _cast(result, [stored])
            yield f"tl.store({self._address(name)}, {value}{self._mask(name) * masked})"

    def _address(self, name: str) -> str:
        terms = [
            f"index{axis}" if stride == 1 else f"index{axis} * {name}_stride{axis}"
            for axis, stride in enumerate(self.strides[name])
            if stride != 0
        ]
        offset = f"({' + '.join(terms)})" if len(terms) > 1 else "".join(terms)
        return f"{name}_ptr + {offset}" if terms else f"{name}_ptr"

    def _mask(self, name: str) -> str:
        bounds = [f"inside{axis}" for axis in self.tiled if self.strides[name][axis] != 0]
        return f", mask={' & '.join(bounds)}" if bounds else ""


def _passed_as(casts: Casts) -> torch.dtype:
    """Return the type of a number's parameter, which loses nothing that its casts keep."""
    if casts[0] is torch.float64:
        return torch.float64
    return torch.float32 if casts[0].is_floating_point else torch.int64


def _cast(dtype: torch.dtype, casts: Sequence[torch.dtype]) -> str:
    text = ""
    for target in casts:
        if target is not dtype:
            if target in dtypes.HALVES and dtype is not torch.float32:
                text += ".to(tl.float32)"  # PyTorch rounds twice too.
            text, dtype = f"{text}.to(tl.{dtypes.TRITON_NAMES[target]})", target
    return text


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line for line in lines)
