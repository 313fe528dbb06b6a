"""Loads a candidate, runs its code under audit hooks, and maps its errors to its source lines."""

import contextlib
import importlib.util
import inspect
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from tilewright import host
from tilewright.compat.tensors import pytree
from tilewright.finding import Finding, Frame
from tilewright.judge.candidate.audit import AuditHooks
from tilewright.judge.models import ModelSpec
from tilewright.judge.problems.aten import FunctionModule
from tilewright.judge.submission import Submission
from tilewright.judge.verdict import Reason
from tilewright.support import cache

_COMPILE_KINDS = ("compile", "resources", "grid", "descriptor")
_LONGEST_MESSAGE = 600
_NEEDS_CUDA = re.compile(
    "not compiled with CUDA|Found no NVIDIA driver|PyTorch is not linked with support for cuda"
    "|without ATen_cuda|dummy base class|attempted to call the dummy function|libcud"
    r"|'torch\._C' has no attribute '_cu|with arguments from the 'CPU' backend",
    re.IGNORECASE,
)
"""What PyTorch says when it reaches for CUDA itself, past the emulation."""


class _NoEntry(Exception):
    pass


class Candidate:
    """A candidate's module. `reasons` collects the rules it breaks, until `take` is called."""

    def __init__(self, submission: Submission) -> None:
        source = submission.candidate
        self._options, self._folder = submission.options, source.folder
        self._file = _source_file(source.text or "")
        self._audit = AuditHooks(self._is_candidate_frame)
        self._module: Any = None
        self.model: Any = None
        self.reasons: list[Reason] = []
        if source.folder:
            sys.path.append(source.folder)

    def take(self) -> list[Reason]:
        taken, self.reasons[:] = list(self.reasons), []
        return taken

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Run the candidate's code. An exception ends the block, and becomes a reason."""
        try:
            with self._audit.watching(self.reasons), torch.no_grad():
                yield
        except _NoEntry as error:
            self.reasons.append(Reason(rule="defines-entry", message=str(error)))
        except BaseException as error:
            self.reasons.append(self._explain(error))

    def build(self, entry: str, spec: ModelSpec) -> None:
        self.entry, self.model = entry, None
        with self.running():
            self.model = spec.build(self._maker(entry), "cuda")

    def _maker(self, entry: str) -> Callable[..., Any]:
        """Return the model's constructor. For an operator, a function of its name is enough."""
        if self._module is None:
            spec = importlib.util.spec_from_file_location("candidate", self._file)
            assert spec
            module = sys.modules["candidate"] = importlib.util.module_from_spec(spec)
            exec(compile(Path(self._file).read_text("utf-8"), self._file, "exec"), vars(module))
            self._module = module
        scope = vars(self._module)
        if entry != "ModelNew" and callable(function := scope.get(entry)):
            return lambda: FunctionModule(self._as_override(entry, function))
        if not callable(made := scope.get("ModelNew")):
            no = "no" if entry == "ModelNew" else f"neither a function `{entry}`, nor"
            raise _NoEntry(f"it defines {no} `ModelNew`")
        return made  # type: ignore[no-any-return]

    def tensors(self, result: object) -> list[torch.Tensor] | None:
        """Return a call's outputs if all are plain tensors. A subclass could compute lazily."""
        found = [each for each in pytree.tree_leaves(result) if each is not None]
        found = [each for each in found if type(each) not in (int, float, bool)]
        for each in found:
            if type(each) not in (torch.Tensor, torch.nn.Parameter):
                what = f"a `{type(each).__name__}`, not a plain tensor"
            elif not each.is_cuda or each.layout is not torch.strided:
                what = "a tensor that is not a dense one on the GPU"
            else:
                continue
            self.reasons.append(Reason(rule="returns-tensors", message=f"it returns {what}"))
            return None
        return found

    def line(self, frames: Iterable[Frame]) -> int | None:
        return next((frame.line for frame in frames if frame.file == self._file), None)

    def reason_for(self, finding: Finding) -> Reason:
        related = (f"line {each.frame.line}: {each.note}" for each in finding.related)
        return Reason(
            rule="compiles" if finding.kind in _COMPILE_KINDS else "no-findings",
            kind=finding.kind,
            message="; ".join([f"{finding.kind}: {finding.message}", *related, *finding.notes]),
            help=finding.help,
            line=self.line(finding.frames),
        )

    def _explain(self, error: BaseException) -> Reason:
        if finding := host.finding_of(error):
            return self.reason_for(finding)
        stack = traceback.walk_tb(error.__traceback__)
        line = self.line(Frame(it.f_code.co_filename, at) for it, at in reversed(list(stack)))
        if isinstance(error, SyntaxError) and error.filename == self._file:
            return Reason(rule="runs", message=f"SyntaxError: {error.msg}", line=error.lineno)
        text = f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_MESSAGE]
        is_oom = isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate mem" in text
        if _NEEDS_CUDA.search(text):
            message = f"it needs a part of CUDA that is not emulated: {text}"
            return Reason(rule="checkable", message=message, line=line)
        rule = "within-limits" if is_oom else "runs"
        return Reason(rule=rule, message=f"it raises {text}", line=line)

    def _as_override(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Call a back-end module through `tilewright.ops`, which does its type promotion."""
        if inspect.isfunction(function):  # The usual case, which need not import the library.
            return function
        from tilewright import ops

        if not isinstance(function, ops.Generated) or name not in ops.OPERATORS:
            return function
        os.environ["TILEWRIGHT_OVERRIDES"] = self._file
        if backend := self._options.backend or vars(self._module).get("BACKEND"):
            os.environ["TILEWRIGHT_BACKEND"] = str(backend)
        return ops.OPERATORS[name]

    def _is_candidate_frame(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return (
            file == self._file
            or frame.f_globals.get("__name__") == "candidate"
            or os.path.dirname(file) == self._folder
        )


def _source_file(text: str) -> str:
    """Triton needs a file. One named by its contents lets a second verdict reuse the compiles."""
    if (path := cache.write_source("candidates", text)).exists():
        return str(path.absolute())
    with tempfile.NamedTemporaryFile(suffix=".py", delete=False) as file:
        file.write(text.encode(errors="replace"))
    return file.name
