"""Captures what native code prints."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import IO


@contextlib.contextmanager
def captured_stderr() -> Iterator[IO[str]]:
    """Send what is written to file descriptor 2 to a temporary file."""
    with tempfile.TemporaryFile("w+", errors="replace") as printed:
        real = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield printed
        finally:
            os.dup2(real, 2)
            os.close(real)
