"""`tilewright tune`: tune a script's kernels, or with no GPU, shortlist their configs."""

import ast
import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tilewright.checker import Settings, make_checker, parse_targets
from tilewright.cli import options
from tilewright.cli.ending import finish, write_json
from tilewright.cli.script import Script
from tilewright.cli.targets import print_table
from tilewright.errors import UsageError
from tilewright.report import Files, Report, Status, visible, write_file
from tilewright.support.patches import Patches
from tilewright.targets import Target, target


def command(
    words: options.Words,
    module: options.Module = False,
    targets: Annotated[
        list[str] | None,
        Option(
            "--target",
            metavar="T[,T]",
            help="Emulate these GPUs in turn. The default is the real one, or else sm_90.",
        ),
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Compile and measure on this Ray cluster.")
    ] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="List this many configs.")] = 8,
    why: Annotated[
        str | None,
        Option(
            metavar="NAME=VALUE[,...]", help="Say what became of the configs with these values."
        ),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Measure again, ignoring stored results.")
    ] = False,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write the configs as a Python module.")
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Plot the space and the search.")
    ] = None,
    json: options.Json = None,
) -> None:
    """Run a script, and tune its kernels under tilewright.autotune or triton.autotune.

    With no GPU the script runs on the CPU, and configs are compiled and ranked, but not timed.
    """
    script, wanted = Script.find(words, module), why and _settings(why)
    gpus = parse_targets(targets) if targets else ()
    json = Files.checked(html=html, json=json).paths.get("json")
    export, html = export and export.absolute(), html and html.absolute()
    import torch

    from tilewright.support.cluster import Cluster, Requirement
    from tilewright.targets import toolchain
    from tilewright.tuner import context, display
    from tilewright.tuner import export as exporter

    if export:
        exporter.check_destination(export, html)
    with contextlib.ExitStack() as stack:
        triton = Requirement("triton", toolchain.settings, toolchain.Toolchain.find)
        cluster = stack.enter_context(contextlib.closing(Cluster(ray, triton))) if ray else None
        shared = context.TuningContext(cluster=cluster, shortlist=top, again=again)
        tunings = stack.enter_context(context.using(shared)).tunings
        for gpu in gpus or [None if torch.cuda.is_available() else target("sm_90")]:
            if _is_bad(report := _run(script, gpu)):
                break
        with shared.busy():
            for tuning in tunings:
                shown = display.describe(tuning)
                print(visible(f"{tuning.title}: {tuning.summary}"))
                rows = ([*map(visible, row.values())] for row in shown["configs"])
                print_table(display.HEADS, rows)
                for line in tuning.explain(wanted).splitlines() if wanted else shown["remarks"]:
                    print(visible(f"  {line}"))
                print(flush=True)
    for path, render in ((export, exporter.render), (html, display.page)):
        if path and tunings:  # A run that tuned nothing leaves an earlier file alone.
            write_file(path, render(tunings))
    write_json(json, report, tunings=list(map(display.describe, tunings)))
    if _is_bad(report):
        finish(report, Files.of())
    if not tunings:
        print("no kernel with configs to choose from was launched", file=sys.stderr)
        sys.exit(Status.INCOMPLETE)


def _run(script: Script, gpu: Target | None) -> Report:
    import triton

    from tilewright.tuner.decorator import autotune

    settings = Settings.parse(target=gpu or "sm_90", compile=False)
    report = settings.new_report()
    with Patches() as patches:
        if gpu:
            patches.enter_context(make_checker(settings, report).active())
        patches.set(triton, "autotune", autotune)
        script.run(report)
    return report


def _is_bad(report: Report) -> bool:
    return bool(report.failure or report.interrupted or report.unchecked or report.failing)


def _settings(text: str) -> dict[str, Any]:
    settings = {}
    for item in text.split(","):
        name, _, value = map(str.strip, item.partition("="))
        if not name or not value:
            raise UsageError(f"--why takes settings such as BM=64,num_warps=4, not {text!r}")
        try:
            settings[name] = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            settings[name] = value
    return settings
