"""How a command ends: its report is printed and written, and decides the exit status."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from tilewright.report import Files, Report, as_json, write_file


@contextlib.contextmanager
def interruptible(report: Report) -> Iterator[Report]:
    """Let Ctrl-C end the block early, so that what was found so far is still reported."""
    try:
        yield report
    except KeyboardInterrupt:
        report.interrupted = True


def finish(report: Report, files: Files) -> NoReturn:
    from tilewright.report import text

    try:
        files.write(report)
    finally:
        text.show(report)
    sys.exit(report.exit_status)


def write_json(path: Path | None, report: Report | None, **results: object) -> None:
    """Write a command's own results, after those of its report if it has one."""
    if path is not None:
        document = as_json(report) if report else {}
        write_file(path, json.dumps(document | results, indent=2) + "\n")
