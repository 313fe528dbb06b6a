"""Tells a check that a function makes of its arguments from any other branch."""

import ast
import functools
import linecache
from types import FrameType

from tilewright.support import syntax
from tilewright.support.frames import module_of

_FORWARDERS = ("torch.", "sympy.", "tilewright.prover.", "tilewright.support.")
_TORCH_CHECKS = ("_check", "_assert")


def is_checking(frame: FrameType | None) -> bool:
    """Whether `frame` serves an `assert`, an `if` that raises, or `torch._check`."""
    while frame and f"{module_of(frame)}.".startswith(_FORWARDERS):
        if module_of(frame) == "torch" and frame.f_code.co_name.startswith(_TORCH_CHECKS):
            return True
        frame = frame.f_back
    if frame is None:
        return False
    return check_at(frame.f_code.co_filename, frame.f_lineno) is not None


def check_at(file: str, line: int, *, raises: bool = False) -> int | None:
    """Return the first line of the check that tests, or else `raises`, on this line."""
    return _checks("".join(linecache.getlines(file))).get((line, raises))


@functools.lru_cache(maxsize=64)
def _checks(text: str) -> dict[tuple[int, bool], int]:
    found: dict[tuple[int, bool], int] = {}
    for node in ast.walk(syntax.parse(text)):
        match node:
            case ast.Assert(test):
                raising: ast.stmt = node
            case ast.If(test, body=[*_, ast.Raise() as raising]) | ast.If(
                test, orelse=[*_, ast.Raise() as raising]
            ):
                pass
            case _:
                continue

        for part, raises in ((test, False), (raising, True)):
            first = part.lineno if raises else node.lineno
            found |= {(it, raises): node.lineno for it in range(first, (part.end_lineno or 0) + 1)}
    return found
