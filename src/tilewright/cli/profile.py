"""`tilewright profile`: how long a script's kernels would take on a GPU, and why."""

import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from tilewright.checker import Request, Settings, make_checker
from tilewright.cli import interpreter, options, output
from tilewright.cli.runs import Runs, Watch
from tilewright.cli.script import Script
from tilewright.compat.versions import require_supported
from tilewright.finding import Kind
from tilewright.report import Files, Report

_KINDS: tuple[Kind, ...] = ("compile", "resources", "grid", "descriptor", "hang")


def command(
    words: options.Words,
    module: options.Module = False,
    target: options.Targets = None,
    kernel: Annotated[
        str | None, Option(metavar="GLOB", help="Profile only kernels whose name matches.")
    ] = None,
    configs: Annotated[
        str | None,
        Option(metavar="first|all", help="Which autotuning configs to choose from (all)."),
    ] = None,
    advice: Annotated[bool, Option(help="Try changes to the slow kernels (the default).")] = True,
    json: options.Json = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write it as a page, with a roofline.")
    ] = None,
) -> None:
    """Predict each launch's time on a GPU, and show the lines that make it slow. It needs no GPU.

    Exits with 0 if every launch got a time, 1 if the script failed or a kernel cannot be launched,
    2 for a wrong call, and 3 if some launch got no time or no kernel was launched.
    """
    script = Script.find(words, module)
    flags = {"target": target, "kernel": kernel, "configs": configs, "compile": False}
    request = Request.parse(flags, script.folder, Path.cwd()).for_gpus("`profile`")
    files = Files.checked(json=json, html=html)
    require_supported()
    from tilewright.targets.toolchain import Toolchain

    Toolchain.find().require(*request.settings.targets)
    settings = replace(request.settings, comparisons=False, float64=False, nan=False)
    with Runs(settings, files) as runs:
        runs.each_target(partial(_profile, script, advice))
    report = runs.report
    _print(report)
    runs.finish(profiles=_as_json(report))


def _profile(script: Script, advises: bool, settings: Settings, watch: Watch) -> None:
    with interpreter.importing_torch():
        from tilewright.checker.profiling import Profile

    runner = Profile(advises=advises)
    with watch(make_checker(settings, runner=runner, kinds=_KINDS)).active() as report:
        script.run(report)
        runner.finish()


def _print(report: Report) -> None:
    from tilewright.report import text, timing_text

    for paragraph in timing_text.paragraphs(report.timings, report.root):
        output.write(text.string(paragraph, color=text.has_color(sys.stdout)) + "\n")


def _as_json(report: Report) -> list[object]:
    """Each target had its own run. Their first launches come first, then their second."""
    from tilewright.report import timings

    earlier, ranked = Counter[str](), []
    for each in report.timings:
        ranked.append((earlier[each.product], each))
        earlier[each.product] += 1
    return [timings.as_json(each, report.root) for _, each in sorted(ranked, key=lambda it: it[0])]
