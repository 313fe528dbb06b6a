"""The tools `submit` and `history`. Their docstrings are what a model reads."""

import contextlib
import itertools
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio.from_thread
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from tilewright.judge import Judge, Options, Source, Submission, Summary, Version, VersionStore
from tilewright.mcp.commands import in_thread
from tilewright.mcp.scripts import Result, Seconds, Targets

ProblemArgument = Annotated[
    str,
    Field(description="A KernelBench file's path or its whole text, or an ATen operator's name."),
]
Speedup = Annotated[float | None, Field(gt=0, description="The speed-up to aim for.")]

_DEFAULTS = Options()


class VersionTools:
    def __init__(self, judge: Judge, store: Path | None) -> None:
        self._judge, self._store = judge, store

    async def submit(
        self,
        context: Context,
        problem: ProblemArgument,
        source: Annotated[
            str | None,
            Field(description="Defines `ModelNew`, or a function named as the operator."),
        ] = None,
        path: Annotated[str | None, Field(description="A file, instead of `source`.")] = None,
        general: Annotated[
            bool, Field(description="Reject for a failure at other shapes and layouts too.")
        ] = False,
        allow: Annotated[
            tuple[str, ...], Field(description="Operators that PyTorch may run, like convolution.")
        ] = (),
        target: Targets = None,
        target_speedup: Speedup = None,
        seconds: Seconds = _DEFAULTS.seconds,
        kernelbench: Annotated[
            Literal["fp32", "fp16", "bf16"] | None,
            Field(description="Use KernelBench's own tolerance, at this precision."),
        ] = None,
    ) -> Result:
        """Judge a Triton kernel against a problem's reference, and store it as the next version.
        `verdict` is accepted, rejected or unchecked. Each of `reasons` has a rule, a message and a
        `help`. The result must be computed in Triton, in every call. `speed` needs a GPU.
        """
        if (path is None) == (source is None):
            raise ToolError("give either `path` or `source`")
        steps = itertools.count(1)

        def report(step: str) -> None:
            with contextlib.suppress(Exception):  # The version is stored even if the client left.
                anyio.from_thread.run(context.report_progress, next(steps), None, step)

        def decide() -> Result:
            targets = (target,) if target else _DEFAULTS.targets
            submission = Submission(
                _problem(problem),
                Source("candidate.py", source) if path is None else Source.read(Path(path)),
                Options(
                    targets=targets,
                    general=general,
                    allow=allow,
                    seconds=seconds,
                    kernelbench=kernelbench,
                ),
            )
            store = VersionStore(self._store)
            report("starting")
            version = store.add(submission, self._judge.decide(submission, report))
            summary = Summary.of(store.history(submission.problem), target_speedup)
            return {**_described(version), "summary": summary.to_json()}

        return await in_thread(decide)

    async def history(
        self,
        problem: ProblemArgument,
        target_speedup: Speedup = None,
        sources: Annotated[bool, Field(description="Include each version's source.")] = False,
    ) -> Result:
        """List a problem's versions with their verdicts. `summary` names the best one, its
        accuracy tests, and whether the target speed-up is met or beyond the hardware's limit.
        """

        def read() -> Result:
            versions = VersionStore(self._store).history(_problem(problem))
            listed = [_described(x) | ({"source": x.source} if sources else {}) for x in versions]
            return {"versions": listed, "summary": Summary.of(versions, target_speedup).to_json()}

        return await in_thread(read)


def _problem(word: str) -> Source:
    return Source("problem.py", word) if "\n" in word else Source.of_problem(word)


def _described(version: Version) -> dict[str, Any]:
    return {**version.to_json(), "submitted": version.submitted}
