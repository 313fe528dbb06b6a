"""The small grammars inside a line of MLIR: strings, types, attributes and locations."""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from tilewright.finding import Frame
from tilewright.ir.nodes import Type

_PUNCTUATION = re.compile(r'"(?:[^"\\]|\\.)*"|->|[(\[{<>}\]),]')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_SHAPED = re.compile(r"((?:\d+x)*)(.*)", re.DOTALL)
_NUMBER = re.compile(r"-?(?:0x[0-9A-Fa-f]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_ALIAS = re.compile(r"(#loc\d*) = loc\((.*)\)")
_POSITION = re.compile(r":(\d+)(?::(\d+))?")


def split(text: str) -> list[str]:
    """Split at the commas that are outside all brackets and strings."""
    parts, depth, start = [], 0, 0
    for token in _PUNCTUATION.finditer(text):
        if token[0] in "([{<":
            depth += 1
        elif token[0] in ")]}>":
            depth -= 1
        elif token[0] == "," and depth == 0:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    last = text[start:].strip()
    return [*parts, last] if last else parts


def bracketed(text: str) -> tuple[str, str]:
    """Return what is inside the bracket that `text` starts with, and what follows it."""
    depth = 0
    for token in _PUNCTUATION.finditer(text):
        if token[0] in "([{<":
            depth += 1
        elif token[0] in ")]}>":
            depth -= 1
            if depth == 0:
                return text[1 : token.start()], text[token.end() :].lstrip()
    raise ValueError("a bracket is never closed")


def string(literal: str) -> str:
    def unescape(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        if len(code) == 2:
            return bytes([int(code, 16)])
        return {b"n": b"\n", b"t": b"\t"}.get(code, code)

    return _ESCAPE.sub(unescape, literal[1:-1].encode()).decode(errors="replace")


@lru_cache(maxsize=4096)
def type_(text: str) -> Type:
    head, _, rest = text.partition("<")
    if head == "tensor":
        return type_(split(rest[:-1])[0])
    if head in ("!tt.ptr", "!tt.tensordesc"):
        return Type(head.removeprefix("!tt."), (), type_(split(rest[:-1])[0]))
    shaped = _SHAPED.fullmatch(text)
    if shaped and shaped[1]:
        scalar = type_(shaped[2])
        return Type(scalar.element, tuple(map(int, shaped[1][:-1].split("x"))), scalar.pointee)
    return Type(text)


def dictionary(text: str) -> dict[str, Any]:
    """Read the inside of `{name = value, flag}`."""
    entries = (entry.partition(" = ") for entry in split(text))
    return {name.strip('"'): attribute(value) if value else True for name, _, value in entries}


def attribute(text: str) -> Any:
    """Read an attribute. One of an unknown dialect stays text."""
    if text in ("true", "false"):
        return text == "true"
    if literal := _STRING.match(text, int(text[0] == "@")):
        return string(literal[0])
    if text[0] == "@":
        return text[1:]
    if text[0] == "[":
        return tuple(attribute(item) for item in split(text[1:-1]))
    if text[0] == "{":
        return dictionary(text[1:-1])
    if text.startswith("array<"):
        return tuple(attribute(item) for item in split(text[6:-1].partition(":")[2]))
    if text.startswith("dense<"):
        elements, rest = bracketed(text[5:])
        return _dense(elements, type_(rest.removeprefix(": ")))
    digits, _, kind = text.partition(" : ")
    if _NUMBER.fullmatch(digits):
        return _number(digits, type_(kind or ("f64" if "." in digits else "i64")))
    return text


def _dense(text: str, kind: Type) -> Any:
    if text[0] == '"':
        raw, size = bytes.fromhex(text[3:-1]), kind.item_bytes
        items = ["0x" + raw[at : at + size][::-1].hex() for at in range(0, len(raw), size)]
    else:
        items = split(text.replace("[", "").replace("]", ""))
    elements = tuple(_number(item, kind) for item in items)
    return elements[0] if len(elements) == 1 else elements


def _number(text: str, kind: Type) -> int | float:
    if text in ("true", "false"):
        return int(text == "true")
    if not kind.is_float:
        return int(text, 0)
    if not text.startswith("0x"):
        return float(text)
    bits = int(text, 16)
    if kind.bits == 8:  # Printed as bits only when not finite, and only E5M2 has infinities.
        infinite = kind.element == "f8E5M2" and bits & 0x7F == 0x7C
        return math.copysign(math.inf, 0x7F - bits) if infinite else math.nan
    if kind.element == "bf16":
        bits <<= 16
    layout = {"f16": "<e", "f64": "<d"}.get(kind.element, "<f")
    return float(struct.unpack(layout, bits.to_bytes(struct.calcsize(layout), "little"))[0])


def _call_site(text: str) -> tuple[str, str]:
    inside = text[9:-1]
    masked = _STRING.sub(lambda literal: "_" * len(literal[0]), inside)
    cut = next(
        at.start()
        for at in re.finditer(" at ", masked)
        if masked.count("(", 0, at.start()) == masked.count(")", 0, at.start())
    )
    return inside[:cut], inside[cut + 4 :]


class Locations:
    """Resolves the inside of `loc(...)` to frames, innermost first."""

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self._aliases = aliases
        self._known: dict[str, tuple[Frame, ...]] = {}

    @classmethod
    def of(cls, lines: Iterable[str]) -> "Locations":
        aliases = filter(None, (_ALIAS.fullmatch(line) for line in lines if line[:1] == "#"))
        return cls({alias[1]: alias[2] for alias in aliases})

    def names(self, text: str) -> Iterator[tuple[str, Frame]]:
        """Yield the variables that a location names, each with its place, innermost first."""
        if text.startswith("#"):
            yield from self.names(self._aliases[text])
        elif text.startswith("callsite("):
            for part in _call_site(text):
                yield from self.names(part)
        elif (literal := _STRING.match(text)) and text[literal.end() :].startswith("("):
            yield from self.names(text[literal.end() + 1 : -1])
            yield from ((string(literal[0]), frame) for frame in self.frames(text)[:1])

    def frames(self, text: str) -> tuple[Frame, ...]:
        if text not in self._known:
            self._known[text] = self._resolve(text)
        return self._known[text]

    def _resolve(self, text: str) -> tuple[Frame, ...]:
        if text.startswith("#"):
            return self.frames(self._aliases[text])
        if text.startswith("callsite("):
            callee, caller = _call_site(text)
            return self.frames(callee) + self.frames(caller)
        if text.startswith("fused"):
            parts = split(text[text.index("[") + 1 : -1])
            return next(filter(None, map(self.frames, parts)), ())
        if literal := _STRING.match(text):
            rest = text[literal.end() :]
            if position := _POSITION.match(rest):
                return (Frame(string(literal[0]), int(position[1]), int(position[2] or 0)),)
            return self.frames(rest[1:-1]) if rest else ()
        return ()
