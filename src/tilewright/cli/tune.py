"""`tilewright tune`: tune a script's kernels, or with no GPU, shortlist their configs."""

import ast
import contextlib
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tilewright.checker import Settings, make_checker, parse_targets
from tilewright.cli import options
from tilewright.cli.output import show, show_table
from tilewright.cli.runs import Runs, Watch
from tilewright.cli.script import Script
from tilewright.errors import UsageError
from tilewright.report import Files, Status, write_file
from tilewright.support.patches import Patches

if TYPE_CHECKING:
    from tilewright.tuner.export import Exported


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
        Path | None,
        Option(metavar="FILE", help="Write the configs as a Python module, or as a .json table."),
    ] = None,
    kernel: Annotated[
        str | None,
        Option(
            metavar="GLOB", help="Of the kernels with no autotuner, tune only those that match."
        ),
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Plot the space and the search.")
    ] = None,
    json: options.Json = None,
) -> None:
    """Run a script, and tune its kernels: under an autotuner, or with a config in their keywords.

    With no GPU the script runs on the CPU, and the times of the configs are predicted.
    """
    script, wanted = Script.find(words, module), _settings(why) if why else {}
    gpus = parse_targets(targets or "sm_90")
    Files.checked(html=html, json=json)
    if export and export.suffix == ".json" and len(gpus) > 1:
        raise UsageError("a .json table is for one GPU, so give --export one target at a time")
    export, html = export and export.absolute(), html and html.absolute()
    import torch

    from tilewright.targets.toolchain import Toolchain
    from tilewright.tuner import display
    from tilewright.tuner import export as exporter

    if targets:
        Toolchain.find().require(*gpus)
    if export:
        exporter.check_destination(export, html)
    job = _Job(
        script=script,
        emulates=bool(targets) or not torch.cuda.is_available(),
        ray=ray,
        top=top,
        again=again,
        why=wanted,
        kernel=kernel,
        exports=export is not None,
        plots=html is not None,
    )
    results: list[_Result] = []
    tables: dict[str, str] = {}
    with Runs(Settings.parse(target=gpus, compile=False), files := Files.of(json=json)) as runs:
        for found, tables in runs.each_target(job):  # noqa: B007
            results += found
        for result in results:
            _print(result)
        if export and results and export.suffix == ".json":
            _write_tables(export, tables)
        elif export and results:  # A run that tuned nothing leaves an earlier file alone.
            write_file(export, exporter.render(each for it in results for each in it.exported))
        if html and results:
            write_file(html, display.page([(it.shown, *it.plots) for it in results]))
    report, shown = runs.report, [each.shown for each in results]
    if report.failure or report.interrupted or report.unchecked or report.failing:
        runs.finish(tunings=shown)
    files.write(report, tunings=shown)
    if not results:
        print("no kernel with configs to choose from was launched", file=sys.stderr)
        sys.exit(Status.INCOMPLETE)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Result:
    """A tuning as plain data, which can come from another process."""

    shown: dict[str, Any]
    remarks: list[str]
    plots: tuple[Any, ...]
    exported: list["Exported"]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Job:
    """A run of the script for one target, with its kernels tuned."""

    script: Script
    emulates: bool
    ray: str | None
    top: int
    again: bool
    why: dict[str, Any]
    kernel: str | None
    exports: bool
    plots: bool

    def __call__(self, settings: Settings, watch: Watch) -> tuple[list[_Result], dict[str, str]]:
        """Also return the JSON table of each kernel that was tuned by its keywords."""
        import triton

        from tilewright.support.cluster import Cluster, Requirement
        from tilewright.targets import toolchain
        from tilewright.tuner import context, keywords
        from tilewright.tuner.decorator import autotune

        checker = watch(make_checker(replace(settings, eager=True)))
        with contextlib.ExitStack() as stack:
            cluster = None
            if self.ray:
                needs = Requirement("triton", toolchain.settings, toolchain.Toolchain.find)
                cluster = stack.enter_context(contextlib.closing(Cluster(self.ray, needs)))
            shared = context.TuningContext(cluster=cluster, shortlist=self.top, again=self.again)
            stack.enter_context(context.using(shared))
            with Patches() as patches:
                if self.emulates:
                    patches.enter_context(checker.active())
                else:
                    checker.on_start()
                patches.set(triton, "autotune", autotune)
                (by_keywords := keywords.KeywordTuner(self.kernel)).install(patches)
                self.script.run(checker.report)
            with shared.busy():
                tables = dict(keywords.tables(by_keywords.uses))
                return list(map(self._result, shared.tunings + by_keywords.tunings)), tables

    def _result(self, tuning: Any) -> _Result:
        from tilewright.tuner import display, export

        shown = display.describe(tuning)
        return _Result(
            shown=shown,
            remarks=tuning.explain(self.why).splitlines() if self.why else shown["remarks"],
            plots=display.plots(tuning) if self.plots else (),
            exported=list(export.chosen(tuning)) if self.exports else [],
        )


def _write_tables(path: Path, tables: dict[str, str]) -> None:
    """With several kernels, each gets a file with its name in it."""
    if not tables:
        raise UsageError(f"cannot write {path}: no kernel had its config passed as keywords")
    for kernel, text in tables.items():
        own = path.with_suffix(f".{kernel}.json") if len(tables) > 1 else path
        write_file(own, text)
        show(f"the configs of {kernel} are in {own}")


def _print(result: _Result) -> None:
    from tilewright.tuner.display import HEADS

    shown = result.shown
    show(f"{shown['title']}: {shown['summary']}")
    show_table(HEADS, ([*row.values()] for row in shown["configs"]))
    show(*(f"  {line}" for line in result.remarks), "")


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
