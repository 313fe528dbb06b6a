"""Prints a command's results to stdout."""

import os
import sys
from collections.abc import Iterable, Sequence

from tilewright.report import visible


def write(text: str) -> None:
    """Print text as it is.

    Once the reader has left, as `head` does, all output is dropped. The command goes on, so that it
    still writes its files and exits with its verdict.
    """
    try:
        print(text, flush=True)
    except BrokenPipeError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


def show(*lines: str) -> None:
    """Print lines with control characters escaped, since the checked code chooses part of them."""
    write("\n".join(map(visible, lines)))


def show_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print columns as wide as their contents. Nothing is wrapped, so `grep` finds whole rows."""
    lines = [[*map(visible, line)] for line in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    write("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))
