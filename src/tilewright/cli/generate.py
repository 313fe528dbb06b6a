"""`tilewright generate`: write a back end's module for an operator."""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tilewright.cli.judge import Jobs, StoreFile, TargetSpeedup, default_jobs
from tilewright.cli.output import show
from tilewright.judge import Judge, Options, Summary, VersionStore, best_of, check_target

_TARGETS = {"amd": "gfx942"}


def command(
    operator: Annotated[str, Argument(metavar="OP", help="An operator of tilewright.ops.")],
    backend: Annotated[
        str | None, Option(metavar="B", help="Such as nvidia, amd or iluvatar (the one present).")
    ] = None,
    target_speedup: TargetSpeedup = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write here (the back end's name and _ops).")
    ] = None,
    versions: Annotated[int, Option(min=1, metavar="N", help="Try at most this many.")] = 10,
    target: Annotated[
        list[str] | None, Option(metavar="T[,T]", help="GPUs to compile for (sm_90, or gfx942).")
    ] = None,
    jobs: Jobs = None,
    store: StoreFile = None,
) -> None:
    """Judge an operator's formulations and tilings, and write the best with a test and a summary.

    No language model is used. Exits with 0 if a module was written, even if it misses the target.
    """
    from tilewright.judge.generate import OutputFiles, search, subject_of
    from tilewright.ops import backends

    asked, operator = operator, subject_of(operator)
    check_target(target_speedup)
    if operator != asked:
        show(f"{asked} runs the formula of {operator}, so the module is written for {operator}")
    name = (backends.named(backend) if backend else backends.current()).name
    targets = tuple(target or [_TARGETS.get(name, "sm_90")])
    options = Options(targets=targets, general=True, backend=name)
    kept, output = VersionStore(store), OutputFiles(out or Path(f"{name}_ops"), operator, options)
    tried = []
    with contextlib.closing(Judge(jobs or max(1, default_jobs() // 2))) as judge:
        for version in search(operator, options, target_speedup, versions, judge, kept):
            tried.append(version)
            show(str(version))
    best, summary = best_of(tried), Summary.of(tried, target_speedup)
    show("", *str((best or tried[0]).verdict).split("\n"), str(summary))
    if best is None:
        raise Exit(min(version.verdict.exit_status for version in tried))
    output.write(best, tried, summary)
    show(
        f"wrote {output.module}, {output.test} and {output.summary}",
        f"to use it: TILEWRIGHT_BACKEND={name} TILEWRIGHT_OVERRIDES={output.module.parent}",
    )
