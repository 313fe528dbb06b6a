"""The user's share of the Python call stack."""

import enum
import functools
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

from tilewright.finding import Frame

_RUNNERS = {"_pytest", "concurrent", "pluggy", "runpy", "threading", "tilewright", "unittest"}
_LIBRARIES = {"contextlib", "copy", "importlib", "multiprocessing", "subprocess", "torch", "triton"}
_INTERPOSED = (
    *("tilewright.host", "tilewright.support", "tilewright.prover.tracing"),
    *("tilewright.checker.deferral", "tilewright.judge.candidate.dataflow"),
    *("tilewright.judge.candidate.hooks", "tilewright.tuner.runtime", "tilewright.tuner.validate"),
)


class _Role(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    RUNNER = enum.auto()


_places: dict[tuple[str, int, int], Frame] = {}


def user_stack() -> tuple[Frame, ...]:
    """Return the user's frames from the innermost outwards, up to whatever started the script."""
    return tuple(_walk())


def user_line() -> Frame | None:
    return next(_walk(), None)


def _walk() -> Iterator[Frame]:
    frame: FrameType | None = sys._getframe(2)
    seen = False
    while frame is not None:
        role = _role(frame.f_globals.get("__name__"))
        if role is _Role.USER:
            seen = True
            key = (frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)
            if (place := _places.get(key)) is None:
                place = _places[key] = Frame(key[0], key[1], _column(frame.f_code, key[2]))
            yield place
        elif seen and role is _Role.RUNNER:
            return
        frame = frame.f_back


@functools.cache
def _role(module: str | None) -> _Role:
    package = (module or "").partition(".")[0]
    if package in _LIBRARIES or (module or "").startswith(_INTERPOSED):
        return _Role.LIBRARY
    return _Role.RUNNER if package in _RUNNERS else _Role.USER


def _column(code: CodeType, offset: int) -> int:
    if sys.version_info < (3, 11):
        return 0
    column = next(itertools.islice(code.co_positions(), offset // 2, None))[2]
    return 0 if column is None else column + 1
