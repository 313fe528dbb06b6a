"""Prints IR for people, with operands' names, decoded enums and source lines.

`nodes` imports this file for its `__str__` methods, so the nodes are typed `Any` here.
"""

import os
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

_HIDDEN_ATTRIBUTES = ("operandSegmentSizes", "fastmath", "overflowFlags")


class Printer:
    """Yields lines of text. Values are numbered in the order in which they first appear."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}

    def function(self, function: Any) -> Iterator[str]:
        yield f"{'public' if function.public else 'private'} func {function.name}"
        yield from _indented(self._region(function.body))

    def block(self, block: Any, label: str = "") -> Iterator[str]:
        arguments = ", ".join(f"{self._value(each)}: {each.type}" for each in block.arguments)
        yield f"{label}({arguments}):" if arguments else f"{label}:"
        for op in block.ops:
            yield from _indented(self.op(op))

    def op(self, op: Any) -> Iterator[str]:
        words = [", ".join(map(self._value, op.results)), "="] if op.results else []
        words.append(op.name)
        for name, given in vars(op.named(op.operands)).items():
            if given and isinstance(given, tuple):
                words.append(f"{name}=[{', '.join(map(self._value, given))}]")
            elif given:
                words.append(f"{name}={self._value(given)}")
        words += (f"-> ^{successor}" for successor in op.successors)
        if shown := [name for name in op.attributes if name not in _HIDDEN_ATTRIBUTES]:
            words.append(f"{{{', '.join(f'{name}={_attribute(op, name)}' for name in shown)}}}")
        if op.results:
            words += ":", ", ".join(str(result.type) for result in op.results)
        if op.frames:
            places = (f"{os.path.basename(frame.file)}:{frame.line}" for frame in op.frames)
            words += " //", " from ".join(places)
        yield " ".join(words)
        names = op.info.regions or ("region",) * len(op.regions)
        for name, region in zip(names, op.regions, strict=True):
            yield from _indented(self._region(region, f"{name} "))

    def _region(self, region: Any, prefix: str = "") -> Iterator[str]:
        for index, block in enumerate(region):
            yield from self.block(block, f"{prefix}^{index}")

    def _value(self, value: Any) -> str:
        return f"%{self._numbers.setdefault(value, len(self._numbers))}"


def _attribute(op: Any, name: str) -> str:
    value = getattr(op, name) if name in op.info.enums else op.attributes[name]
    if isinstance(value, Enum):
        return value.name.lower()
    return repr(value) if isinstance(value, str) else str(value)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
