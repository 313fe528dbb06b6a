"""`tilewright prove`: prove a script's kernels safe for every shape, or find one that is not."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tilewright.checker import Request, Settings, make_checker
from tilewright.cli import options
from tilewright.cli.output import show
from tilewright.cli.runs import Runs, Watch
from tilewright.cli.script import Script
from tilewright.compat.versions import require_supported
from tilewright.errors import UsageError
from tilewright.prover import MAX_ELEMENTS, TIMEOUT_SECONDS, check_limits
from tilewright.report import shorten


def command(
    words: options.Words,
    module: options.Module = False,
    max_elements: Annotated[
        str, Option(metavar="N", help="The largest tensor to cover, such as 2**33.")
    ] = str(MAX_ELEMENTS),
    timeout: Annotated[
        float, Option(metavar="S", help="CPU seconds for each kernel, after which it is unknown.")
    ] = TIMEOUT_SECONDS,
    kernel: Annotated[
        str | None, Option(metavar="GLOB", help="Prove only kernels whose name matches.")
    ] = None,
    strict: Annotated[
        bool | None, Option(help="Fail on a proof that is not complete, and on warnings.")
    ] = None,
    json: options.Json = None,
    sarif: options.Sarif = None,
) -> None:
    """Prove each function that launches a kernel free of bad addresses and races, for all shapes.

    The script runs on the CPU, to give the example arguments. Exits with 0 if all are proved, 1 if
    one is refuted or the script failed, 2 for a wrong call, and 3 if a verdict is unknown. A proof
    is complete if it fixes nothing but what the function itself checks.
    """
    script, limit = Script.find(words, module), _count(max_elements)
    check_limits(limit, timeout)
    flags = {"kernel": kernel, "json": json, "sarif": sarif, "compile": False, "configs": "first"}
    request = Request.parse(flags | {"strict": strict}, script.folder, Path.cwd()).for_gpus(
        "`prove`"
    )
    request.files.probe()
    settings = replace(request.settings, targets=request.settings.targets[:1])
    proofs: list[dict[str, Any]] = []
    with Runs(settings, request.files) as runs:
        runs.each_target(partial(_prove, script, limit, timeout, proofs))
    runs.finish(proofs=proofs)


def _prove(
    script: Script,
    limit: int,
    seconds: float,
    proofs: list[dict[str, Any]],
    settings: Settings,
    watch: Watch,
) -> None:
    """Add each proof to `proofs` as it comes, so that Ctrl-C loses none."""
    require_supported()
    from tilewright.checker.proving import KINDS, Proving, as_json
    from tilewright.checker.symbolic import Decide

    proving = Proving()
    settings = replace(settings, eager=True)  # A proof traces the launcher as it was written.
    # A fault at the script's own sizes is reported too, as `--symbolic` would report it.
    checker = make_checker(settings, runner=Decide(), more_checks=[proving], kinds=KINDS)
    with watch(checker).active() as report:
        script.run(report)
    for place, proof in proving.proofs(report, limit, seconds):
        file = shorten(place.file, report.root)
        proofs.append({"file": file, "line": place.line, **as_json(proof)})
        show(*f"{file}:{place.line}: {proof}".split("\n"), "")


def _count(text: str) -> int:
    if power := re.fullmatch(r"2(?:\*\*|\^)(\d\d?)(-1)?", text.replace(" ", "")):
        return (1 << int(power[1])) - bool(power[2])
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"--max-elements must be a number or a power of 2, not {text!r}") from None
