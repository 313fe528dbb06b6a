"""`tilewright judge`: accept or reject a generated kernel, or a directory of them."""

import contextlib
import json
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option
from typer.core import TyperCommand

from tilewright.cli import options
from tilewright.cli.output import show
from tilewright.errors import UsageError
from tilewright.judge import (
    JSON_VERSION,
    Batch,
    Judge,
    Options,
    Source,
    Submission,
    Summary,
    Version,
    VersionStore,
    check_target,
    submissions_in,
)
from tilewright.report import Files, Status, write_file

_DEFAULTS = Options()
_MOST_JOBS = 16

StoreFile = Annotated[
    Path | None,
    Option("--store", metavar="FILE", help="Keep versions here, not in ~/.local/share/tilewright."),
]
TargetSpeedup = Annotated[
    float | None, Option(metavar="X", help="Say whether this speed-up is met, or can be.")
]
Jobs = Annotated[int | None, Option(min=1, max=256, metavar="N", help="Judge this many at a time.")]


class Command(TyperCommand):
    """A command whose `--ray` may be given without an address."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--ray" in args:
            after = args.index("--ray") + 1
            if not any(":" in word or word in ("auto", "local") for word in args[after:][:1]):
                args.insert(after, os.environ.get("RAY_ADDRESS") or "local")
        return super().parse_args(ctx, args)


def command(
    problem: Annotated[
        str,
        Argument(
            metavar="PROBLEM", help="A KernelBench file, a directory of them, or an ATen operator."
        ),
    ],
    candidate: Annotated[
        Path | None, Argument(metavar="CANDIDATE", help="A Python file, or a directory of them.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(metavar="T[,T]", help="GPUs to compile for (sm_90).")
    ] = None,
    general: Annotated[
        bool, Option("--general", help="Reject for a failure at other shapes and layouts too.")
    ] = False,
    allow: Annotated[
        str, Option(metavar="OP[,OP]", help="Operators that PyTorch may run, such as convolution.")
    ] = "",
    seconds: Annotated[
        float, Option(metavar="S", help="A candidate's time limit.")
    ] = _DEFAULTS.seconds,
    gigabytes: Annotated[
        float, Option(metavar="G", help="Its memory limit, on the host.")
    ] = _DEFAULTS.gigabytes,
    max_elements: Annotated[
        int, Option(metavar="N", help="Shrink a problem until no tensor is larger.")
    ] = _DEFAULTS.max_elements,
    kernelbench: Annotated[
        str | None,
        Option(metavar="fp32|fp16|bf16", help="Use KernelBench's tolerance, at this precision."),
    ] = None,
    speed: Annotated[bool, Option(help="Measure speed, if there is a GPU.")] = True,
    target_speedup: TargetSpeedup = None,
    store: StoreFile = None,
    history: Annotated[
        bool, Option("--history", help="List the problem's versions, and judge nothing.")
    ] = False,
    jobs: Jobs = None,
    ray: Annotated[
        str | None, Option(metavar="[ADDRESS]", help="Judge a directory on a Ray cluster.")
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Judge a directory again, ignoring stored verdicts.")
    ] = False,
    json_file: options.Json = None,
) -> None:
    """Judge a generated kernel against a problem's reference, and store it as the next version.

    Exits with 0 if it is accepted, 1 if it is rejected, 2 for a wrong call, and 3 if it could not
    be checked. This is no security sandbox.
    """
    if history == (candidate is not None):
        raise UsageError("give either a CANDIDATE or --history")
    Files.checked(json=json_file)
    check_target(target_speedup)
    chosen = Options(
        targets=tuple(target or _DEFAULTS.targets),
        general=general,
        allow=tuple(filter(None, map(str.strip, allow.split(",")))),
        seconds=seconds,
        gigabytes=gigabytes,
        max_elements=max_elements,
        speed=speed,
        kernelbench=kernelbench,
    )
    if candidate is None:
        versions = VersionStore(store).history(Source.of_problem(problem))
        summary = Summary.of(versions, target_speedup)
        show(*map(str, versions), str(summary))
        _write(json_file, versions=[it.to_json() for it in versions], summary=summary.to_json())
        return
    if candidate.is_dir():
        submissions = submissions_in(problem, candidate, chosen)
        versions = _judge_all(submissions, VersionStore(store), jobs, ray, again)
        counts = Counter(version.verdict.verdict for version in versions)
        show(", ".join(f"{counts[it]} {it}" for it in ("accepted", "rejected", "unchecked")))
        _write(json_file, verdicts=[it.to_json() for it in versions])
        statuses = {version.verdict.exit_status for version in versions}
        raise Exit(Status.FAILED if Status.FAILED in statuses else max(statuses))
    submission = Submission(Source.of_problem(problem), Source.read(candidate), chosen)
    kept = VersionStore(store)
    with contextlib.ExitStack() as stack:
        version = kept.add(submission, _new_judge(stack, 1, ray).decide(submission))
    summary = Summary.of(kept.history(submission.problem), target_speedup)
    show(*str(version.verdict).split("\n"), f"stored as {version.name}; {summary}")
    _write(json_file, **version.to_json(), summary=summary.to_json())
    raise Exit(version.verdict.exit_status)


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_JOBS)


def _judge_all(
    submissions: list[Submission],
    store: VersionStore,
    jobs: int | None,
    ray: str | None,
    again: bool,
) -> list[Version]:
    """Each verdict is stored as it comes, so a run that is stopped loses none."""
    batch = Batch(submissions, store, again)
    if done := len(batch.done):
        show(f"{done} of {len(submissions)} were judged before; --again judges them again")

    def on_waiting(count: int) -> None:
        show(f"waiting for {count} that another judge is working on")

    if batch.pending:
        with contextlib.ExitStack() as stack:
            versions = batch.run(_new_judge(stack, jobs, ray), on_waiting)
            for version in stack.enter_context(contextlib.closing(versions)):
                show(str(version))
    return [batch.done[each].of(each) for each in submissions]


def _new_judge(stack: contextlib.ExitStack, jobs: int | None, ray: str | None) -> Judge:
    if ray is None:
        return stack.enter_context(contextlib.closing(Judge(jobs or default_jobs())))
    from tilewright.support.cluster import Cluster, Requirement
    from tilewright.targets import toolchain

    triton = Requirement("triton", toolchain.settings, toolchain.Toolchain.find)
    cluster = stack.enter_context(contextlib.closing(Cluster(ray, triton)))
    pool = cluster.gpu_pool() if cluster.gpus else cluster.cpu_pool()
    judge = Judge(jobs or cluster.gpus or cluster.processors, pool)
    return stack.enter_context(contextlib.closing(judge))


def _write(path: Path | None, **document: Any) -> None:
    if path is not None:
        write_file(path, json.dumps({"version": JSON_VERSION} | document, indent=2) + "\n")
