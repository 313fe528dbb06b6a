"""Pairs each `dot` with the instructions that the assembly's line table gives to its line."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tilewright.finding import Frame
from tilewright.targets.builds import Dot, Intrinsic

_POSITION = re.compile(r'"([^"]*)":(\d+):(\d+)')
_FILE = re.compile(r'\.file\s+(\d+)\s+(?:"[^"]*"\s+)?"([^"]*)"')
_LOC = re.compile(r"\.loc\s+(\d+)\s+(\d+)")

Line = tuple[str, int]


class Product(NamedTuple):
    frames: tuple[Frame, ...]
    element_types: tuple[str, ...]
    scaled: bool


def products(module: Any) -> list[Product]:
    """List the matrix products of a TTIR module."""
    found: list[Product] = []

    def visit(op: Any) -> None:
        if op.get_name() in ("tt.dot", "tt.dot_scaled"):
            places = _POSITION.findall(str(op.get_result(0).get_loc()))
            frames = tuple(Frame(file, int(line), int(column)) for file, line, column in places)
            types = (str(op.get_operand(i).get_type()) for i in (0, 1))
            elements = tuple(re.split("[,>]", text)[0].rpartition("x")[2] for text in types)
            found.append(Product(frames, elements, op.get_name() == "tt.dot_scaled"))

    module.walk(visit)
    return list(dict.fromkeys(found))


def located(assembly: str) -> Iterator[tuple[Line, str]]:
    """Yield each line of PTX or AMDGCN text, with the source line that it came from."""
    files = {number: os.path.basename(name) for number, name in _FILE.findall(assembly)}
    line: Line = ("", 0)
    for text in map(str.strip, assembly.splitlines()):
        if place := _LOC.match(text):
            line = (files.get(place[1], ""), int(place[2]))
        else:
            yield line, text


def match(found: list[Product], emitted: Iterable[tuple[Line, Intrinsic]]) -> tuple[Dot, ...]:
    pairs = list(dict.fromkeys(emitted))
    lines = [
        (os.path.basename(each.frames[0].file), each.frames[0].line) if each.frames else None
        for each in found
    ]
    # The optimizer drops some line numbers, so a `dot` with no match gets all unmatched ones.
    unmatched = tuple(dict.fromkeys(each for line, each in pairs if line not in lines))
    if unmatched and not found:
        return (Dot(frames=(), element_types=(), instructions=unmatched),)
    return tuple(
        Dot(
            frames=product.frames,
            element_types=product.element_types,
            scaled=product.scaled,
            instructions=tuple(each for line, each in pairs if line == own) or unmatched,
        )
        for product, own in zip(found, lines, strict=True)
    )
