"""How a command ends: its report is printed and written, and decides the exit status."""

import json
import sys
from pathlib import Path
from typing import NoReturn

from tilewright.errors import UsageError
from tilewright.report import Files, Report


def finish(report: Report, files: Files) -> NoReturn:
    from tilewright.report import text

    try:
        files.write(report)
    finally:
        text.show(report)
    sys.exit(report.exit_status)


def write_json(path: Path | None, report: Report | None, **results: object) -> None:
    """Write a command's own results, after those of its report if it has one."""
    from tilewright.report import data

    if path is None:
        return
    document = json.loads(data.render(report)) if report else {}
    try:
        path.write_text(json.dumps(document | results, indent=2) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
