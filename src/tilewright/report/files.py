"""The files that a report is written to."""

import errno
import json
import os
from dataclasses import dataclass
from pathlib import Path

from tilewright.errors import UsageError
from tilewright.report.baseline import Baseline
from tilewright.report.data import as_json
from tilewright.report.model import Report


@dataclass(frozen=True, slots=True)
class Files:
    """The output paths of a report, by format: `json`, `sarif`, `html` or `baseline`."""

    paths: dict[str, Path]

    @classmethod
    def of(cls, **paths: str | Path | None) -> "Files":
        """Make the paths absolute, since a script may change the working directory."""
        return cls(
            {form: Path(path).absolute() for form, path in paths.items() if path is not None}
        )

    @classmethod
    def checked(cls, **paths: str | Path | None) -> "Files":
        files = cls.of(**paths)
        files.probe()
        return files

    def probe(self) -> None:
        """Check that each path can be written, so that a long run does not end in that error."""
        for path in self.paths.values():
            if problem := _why_unwritable(path):
                raise UsageError(f"cannot write {path}: {problem}")
            if list(self.paths.values()).count(path) > 1:
                raise UsageError(f"two reports cannot both be written to {path}")

    def write(self, report: Report) -> None:
        """Write all the files that can be written, then raise an error that lists the others."""
        problems = []
        for form, path in self.paths.items():
            if form == "baseline" and report.interrupted:
                continue  # A partial baseline must not replace a complete one.
            try:
                write_file(path, _render(form, report))
            except UsageError as error:
                problems.append(str(error))
        if problems:
            raise UsageError("; ".join(problems))


def write_file(path: Path, text: str) -> None:
    """Write a file that the user asked for, or raise `UsageError` with the reason."""
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _render(form: str, report: Report) -> str:
    if form == "baseline":
        return Baseline.of(report.known).text()
    if form == "json":
        return json.dumps(as_json(report), indent=2) + "\n"
    if form == "sarif":
        from tilewright.report import sarif

        return sarif.render(report)
    from tilewright.report import page

    return page.render(report)


def _why_unwritable(path: Path) -> str | None:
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
