"""Generate the lines that apply a scalar formula to a tile."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from tilewright.ops import conversions, dtypes
from tilewright.ops.formula import Formula, reduces
from tilewright.ops.kernels import Parameter, TileProgram, indented
from tilewright.ops.promotion import CallDtypes, Casts, Constexpr, Inputs, RuntimeInput
from tilewright.ops.tiling import TileScheme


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


@functools.cache
def program(spec: KernelSpec) -> TileProgram:
    writer, body = _TileWriter(spec), spec.formula.body
    return TileProgram(
        name=f"{body.__name__}_kernel",
        comment=f"`formula` is {body.__module__}.{body.__qualname__}.",
        parameters=tuple(writer.parameters()),
        integers=tuple(writer.integers()),
        lines=tuple(writer.lines()),
        scope={"formula": body},
        specialized=spec.scheme.specialized,
        int64_indices=spec.scheme.int64_indices,
    )


class _TileWriter:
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
        self.shape = [self.scheme.blocks[axis] for axis in self.tiled]

    def parameters(self) -> Iterator[Parameter]:
        for (name, each), casts in zip(self.inputs.items(), self.spec.types.casts, strict=True):
            yield from conversions.parameters(name, each, casts)
        yield from (Parameter(f"{name}_ptr") for name in self.outputs)

    def integers(self) -> Iterator[str]:
        yield from (f"size{axis}" for axis in self.axes)
        for name, strides in self.strides.items():
            yield from (f"{name}_stride{axis}" for axis in self.axes if strides[axis] is None)

    def lines(self) -> Iterator[str]:
        for axis in reversed(self.axes):
            yield from self._index(axis)
        if self.scheme.unmasked_branch and self.tiled:
            block = self.scheme.blocks[0]
            yield f"if size0 - tile * {block} >= {block}:  # Without a mask, accesses can be wide."
            yield from indented(self._load_compute_store(masked=False))
            yield "else:"
            yield from indented(self._load_compute_store(masked=True))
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
            if not isinstance(each, Constexpr):
                yield from self._input(name, each, casts, masked=masked)
        values = ", ".join(f"{name}_value" for name in self.inputs)
        yield f"{', '.join(f'{name}_result' for name in self.outputs)} = formula({values})"
        for name, result, stored in zip(self.outputs, types.results, self.spec.stored, strict=True):
            value, mask = f"{name}_result", self._mask(name) * masked
            if result in dtypes.FLOAT8 and any(it[-1:] == (result,) for it in types.casts):
                value = conversions.converted(value, result, [stored])  # It has only moved bytes.
            else:
                value = conversions.result(value, result, stored)
            if stored.is_complex:
                yield f"store_complex({name}_ptr, {self._offset(name)}, {value}{mask})"
            else:
                yield f"tl.store({self._address(name)}, {value}{mask})"

    def _input(
        self, name: str, given: RuntimeInput, casts: Casts, *, masked: bool
    ) -> Iterator[str]:
        value = f"{name}_value"
        if not given.loaded:
            yield f"{value} = {conversions.number(name, given, casts)}"
            return
        mask = self._mask(name) * masked
        if mask and reduces(self.spec.formula.body):
            mask += ", other=0"  # A loop that runs until the whole tile is done looks at these too.
        load = f"tl.load({self._address(name)}{mask})"
        if given.dtype.is_complex:
            load = f"load_complex({name}_ptr, {self._offset(name) or 'tl.cast(0, tl.int32)'}{mask})"
        yield f"{value} = {conversions.converted(load, given.dtype, casts)}"
        if any(self.strides[name][axis] == 0 for axis in self.tiled):
            if casts[-1].is_complex:
                yield f"{value} = broadcast_complex({value}, tl.zeros({self.shape}, tl.int1))"
            else:
                yield f"{value} = tl.broadcast_to({value}, {self.shape})"

    def _offset(self, name: str) -> str:
        terms = [
            f"index{axis}" if stride == 1 else f"index{axis} * {name}_stride{axis}"
            for axis, stride in enumerate(self.strides[name])
            if stride != 0
        ]
        return f"({' + '.join(terms)})" if len(terms) > 1 else "".join(terms)

    def _address(self, name: str) -> str:
        return f"{name}_ptr + {offset}" if (offset := self._offset(name)) else f"{name}_ptr"

    def _mask(self, name: str) -> str:
        bounds = [f"inside{axis}" for axis in self.tiled if self.strides[name][axis] != 0]
        return f", mask={' & '.join(bounds)}" if bounds else ""
