"""A submission: a problem, a candidate and options. It is sent to a worker as JSON."""

import hashlib
import json
import re
import tokenize
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tilewright.checker import parse_targets
from tilewright.errors import UsageError
from tilewright.judge.verdict import TOLERANCES

_OPERATOR = re.compile(r"(?:(?:torch\.ops\.)?aten(?:::|\.))?([A-Za-z_]\w*(?:\.(?!py$)\w+)?)")
_RUN_FILE = re.compile(r"level_(\d+)_problem_(\d+)_")
"""How KernelBench names a generated file."""


@dataclass(frozen=True, slots=True)
class Source:
    """A Python file, or with no `text` an ATen operator. Its imports may come from `folder`."""

    name: str
    text: str | None = None
    folder: str | None = None

    @classmethod
    def read(cls, path: Path) -> "Source":
        try:
            with tokenize.open(path) as file:
                return cls(str(path), file.read(), str(path.absolute().parent))
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except (SyntaxError, ValueError) as error:
            raise UsageError(f"{path} is not Python source: {error}") from None

    @classmethod
    def of_problem(cls, word: str) -> "Source":
        """Read a KernelBench file, or recognize the name of an ATen operator."""
        operator = _OPERATOR.fullmatch(word)
        return cls(operator[1]) if operator and not Path(word).is_file() else cls.read(Path(word))

    @property
    def digest(self) -> str:
        return _digest(self.name if self.text is None else self.text)


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The judge's options. Stored digests depend on the fields' names, order and defaults.

    `allow` names operators that may be left to PyTorch. `max_elements` bounds each tensor on the
    CPU. `backend` is the one that a back-end module is loaded for. `kernelbench` is the precision
    of that harness whose tolerance applies.
    """

    targets: tuple[str, ...] = ("sm_90",)
    general: bool = False
    allow: tuple[str, ...] = ()
    seconds: float = 120.0
    gigabytes: float = 8.0
    max_elements: int = 2**22
    speed: bool = True
    backend: str | None = None
    kernelbench: str | None = None

    def __post_init__(self) -> None:
        if not parse_targets(self.targets):
            raise UsageError("name at least one target")
        if self.kernelbench not in (None, *TOLERANCES):
            precisions = ", ".join(TOLERANCES)
            raise UsageError(f"KernelBench's precisions are {precisions}, not {self.kernelbench}")
        for name in ("seconds", "gigabytes", "max_elements"):
            if not 0 < (value := getattr(self, name)) < 2**62:
                raise UsageError(f"{name.replace('_', '-')} must be above zero, not {value}")


@dataclass(frozen=True, slots=True)
class Submission:
    problem: Source
    candidate: Source
    options: Options

    @property
    def digest(self) -> str:
        """Equal for submissions that get the same verdict."""
        options = asdict(self.options)
        if self.options.kernelbench is None:  # Digests without it are in users' stores.
            del options["kernelbench"]
        return _digest(json.dumps([self.problem.digest, self.candidate.digest, options]))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Submission":
        options = data["options"] | {it: tuple(data["options"][it]) for it in ("targets", "allow")}
        return cls(Source(**data["problem"]), Source(**data["candidate"]), Options(**options))


def submissions_in(problem: str, folder: Path, options: Options) -> list[Submission]:
    """Pair a folder's candidates with one `problem`, or each with its own from that directory."""
    shared = None if Path(problem).is_dir() else Source.of_problem(problem)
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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
