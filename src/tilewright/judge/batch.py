"""Pairs the candidates in a directory with their problems."""

import re
from pathlib import Path

from tilewright.errors import UsageError
from tilewright.judge.submission import Options, Source, Submission

_RUN_FILE = re.compile(r"level_(\d+)_problem_(\d+)_")
"""How KernelBench names a generated file."""


def submissions(problem: str, folder: Path, options: Options) -> list[Submission]:
    """`problem` names one problem for all candidates, or a directory with one for each."""
    problems = Path(problem) if Path(problem).is_dir() else None
    shared = None if problems else Source.of_problem(problem)
    files = [
        file
        for file in sorted(folder.glob("*.py"))
        if not file.name.startswith("_") and file.resolve() != Path(problem).resolve()
    ]
    if not files:
        raise UsageError(f"{folder} has no candidates: no file in it ends in .py")
    return [
        Submission(shared or _problem_of(file, Path(problem)), Source.read(file), options)
        for file in files
    ]


def _problem_of(candidate: Path, problems: Path) -> Source:
    found = [problems / candidate.name]
    if named := _RUN_FILE.match(candidate.name):
        for folder in (problems / f"level{named[1]}", problems):
            found += sorted(folder.glob(f"{named[2]}_*.py"))
    if path := next(filter(Path.is_file, found), None):
        return Source.read(path)
    raise UsageError(f"{problems} has no problem for {candidate}, neither by name nor by number")
