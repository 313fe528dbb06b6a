"""The files that a report is written to."""

import errno
import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from tilewright.errors import UsageError
from tilewright.report.baseline import Baseline
from tilewright.report.model import Report

_RENDERERS = {"json": "data", "sarif": "sarif", "html": "page"}


@dataclass(frozen=True, slots=True)
class Files:
    """Paths by format: `json`, `sarif`, `html` or `baseline`."""

    paths: dict[str, Path]

    @classmethod
    def of(cls, **paths: str | Path | None) -> "Files":
        """Pin the paths down, since a script may change its directory."""
        return cls(
            {form: Path(path).absolute() for form, path in paths.items() if path is not None}
        )

    @classmethod
    def checked(cls, **paths: str | Path | None) -> "Files":
        files = cls.of(**paths)
        files.probe()
        return files

    def probe(self) -> None:
        """Refuse now, before a long run, a path that could not be written after it."""
        for path in self.paths.values():
            if problem := _obstacle(path):
                raise UsageError(f"cannot write {path}: {problem}")
            if list(self.paths.values()).count(path) > 1:
                raise UsageError(f"two reports cannot both be written to {path}")

    def write(self, report: Report) -> None:
        """Write all the files that can be written, then complain of the others."""
        problems = []
        for form, path in self.paths.items():
            if form == "baseline" and report.interrupted:
                continue  # Half a baseline must not replace a whole one.
            try:
                path.write_text(_render(form, report), encoding="utf-8", errors="backslashreplace")
            except OSError as error:
                problems.append(f"cannot write {path}: {error.strerror}")
        if problems:
            raise UsageError("; ".join(problems))


def _render(form: str, report: Report) -> str:
    if form == "baseline":
        return Baseline.of(report.known).text()
    return str(import_module(f"tilewright.report.{_RENDERERS[form]}").render(report))


def _obstacle(path: Path) -> str | None:
    if path.suffix == ".py":
        return "a report would replace Python source (is the option's file name missing?)"
    try:
        if not path.exists():
            path.resolve().touch(exist_ok=False)
            path.resolve().unlink()
        elif path.is_dir():
            return os.strerror(errno.EISDIR)
        elif not os.access(path, os.W_OK):
            return os.strerror(errno.EACCES)
    except OSError as error:
        return error.strerror
    return None
