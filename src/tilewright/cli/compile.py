"""`tilewright compile`: what each kernel of a script needs on each GPU."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tilewright.checker import Request, Settings, make_checker
from tilewright.cli import options
from tilewright.cli.output import show, show_table
from tilewright.cli.runs import Runs, Watch
from tilewright.cli.script import Script
from tilewright.finding import Kind, user_frames
from tilewright.launch import Kernel
from tilewright.report import Files
from tilewright.targets import Build, Dot, Target, resources

_KINDS: tuple[Kind, ...] = ("compile", "resources", "grid", "descriptor")
_TROUBLES = ("fails", "too big", "unchecked")
_MISSES = "none (misses the matrix units)"
_HEADS = ("target", "verdict", "shared / limit", "registers", "spills", "occupancy", "matrix")


@dataclass(frozen=True, slots=True, kw_only=True)
class _Compiled:
    """A kernel's build for one target, as plain data that can come from another process."""

    title: str
    constants: str
    options: list[str]
    target: Target
    rows: list[list[str]]
    json: dict[str, Any]

    @classmethod
    def of(cls, kernel: Kernel, target: Target, build: Build) -> "_Compiled":
        return cls(
            title=f"{kernel.name} ({Path(kernel.definition.file).name}:{kernel.definition.line})",
            constants=replace(kernel, options={}).describe(),
            options=replace(kernel, constants={}).describe().split(", "),
            target=target,
            rows=list(_rows(target, build)),
            json=_as_json(kernel, target, build),
        )


def command(
    words: options.Words,
    module: options.Module = False,
    target: options.Targets = None,
    python: options.Python = None,
    kernel: Annotated[
        str | None, Option(metavar="GLOB", help="Compile only kernels whose name matches.")
    ] = None,
    json: options.Json = None,
) -> None:
    """Compile a GPU script's kernels without a GPU, and show what each needs on each target.

    The script runs on the CPU, once for each target, to find its launches. The exit status is that
    of `check`, for the kinds compile, resources, grid and descriptor.
    """
    script = Script.find(words, module)
    flags = {"target": target, "python": python, "kernel": kernel, "compile": True}
    request = Request.parse(flags, script.folder, Path.cwd()).for_gpus("`compile`")
    compiled: list[_Compiled] = []
    with Runs(request.settings, Files.checked(json=json)) as runs:
        for found in runs.each_target(partial(_compile, script)):
            compiled += found
        _print_summary(compiled)
        _print_tables(compiled)
    runs.finish(builds=[each.json for table in _tables(compiled) for each in table])


def _compile(script: Script, settings: Settings, watch: Watch) -> list[_Compiled]:
    checker = watch(make_checker(settings, kinds=_KINDS))
    from tilewright.checker.compiling import Compiling

    (target,) = settings.targets
    with checker.active() as report:
        script.run(report)
        checker.settle()
        compiling = checker.find(Compiling)
        return [
            _Compiled.of(seen.kernel, target, compiling.build(seen, target))
            for seen in ([] if report.interrupted else compiling.specializations)
        ]


def _tables(compiled: list[_Compiled]) -> list[list[_Compiled]]:
    """Put together the builds of one kernel with the same constants, one for each target."""
    tables: dict[tuple[str, str, int], list[_Compiled]] = {}
    earlier = Counter[tuple[str, str, Target]]()
    for each in compiled:
        key = each.title, each.constants
        tables.setdefault((*key, earlier[(*key, each.target)]), []).append(each)
        earlier[(*key, each.target)] += 1
    return list(tables.values())


def _print_summary(compiled: list[_Compiled]) -> None:
    """Give each target a line, with the kernels that need attention there."""
    rows = []
    for target in dict.fromkeys(each.target for each in compiled):
        own = [each.json for each in compiled if each.target == target]
        troubles = {
            **{verdict: [it for it in own if it["verdict"] == verdict] for verdict in _TROUBLES},
            "spills": [each for each in own if each["spill_bytes"]],
            "misses the matrix units": [
                it for it in own if any(_MISSES in dot for dot in it["matrix"])
            ],
        }
        names = {
            what: dict.fromkeys(it["kernel"] for it in some) for what, some in troubles.items()
        }
        listed = (f"{what}: {', '.join(some)}" for what, some in names.items() if some)
        fitting = sum(each["verdict"] == "fits" for each in own)
        rows.append([target.name, f"{fitting} of {len(own)}", "; ".join(listed) or "-"])
    if rows:
        show_table(("target", "builds that fit", "to look at"), rows)
        show()


def _print_tables(compiled: list[_Compiled]) -> None:
    for first, *others in _tables(compiled):
        title = f"{first.title} with {first.json['with']}"
        for each in others:
            if differing := [option for option in each.options if option not in first.options]:
                title += f"; on {each.target.name}, {', '.join(differing)}"
        show(title)
        show_table(_HEADS, (row for each in (first, *others) for row in each.rows))
        show()


def _as_json(kernel: Kernel, target: Target, build: Build) -> dict[str, Any]:
    return {
        "kernel": kernel.name,
        "with": kernel.describe(),
        "target": target.name,
        "verdict": _verdict(target, build),
        "shared_bytes": build.shared_bytes,
        "registers": build.registers,
        "spill_bytes": build.spill_bytes,
        "occupancy": resources.occupancy(build, target),
        "matrix": [_dot(dot) for dot in build.dots],
    }


def _rows(target: Target, build: Build) -> Iterator[list[str]]:
    """Yield a target's row, and one more for each `dot` after the first."""
    occupancy = resources.occupancy(build, target)
    dots = [_dot(dot) for dot in build.dots] or ["-"]
    yield [
        target.name,
        _verdict(target, build),
        f"{_figure(build.shared_bytes)} / {target.shared_bytes_per_block}",
        _figure(build.registers),
        f"{build.spill_bytes} B" if build.spill_bytes else _figure(build.spill_bytes),
        "-" if occupancy is None else f"{occupancy:.0%}",
        dots[0],
    ]
    for dot in dots[1:]:
        yield [""] * (len(_HEADS) - 1) + [dot]


def _verdict(target: Target, build: Build) -> str:
    if build.failure:
        return "unchecked" if build.failure.inconclusive else "fails"
    return "fits" if resources.fits(build, target) else "too big"


def _figure(value: int | None) -> str:
    return "-" if value is None else str(value)


def _dot(dot: Dot) -> str:
    # Only `tcgen05.mma` leaves its shape out of its name.
    names = [
        f"{each.name} m{each.mnk[0]}n{each.mnk[1]}k{each.mnk[2]}"
        if each.vector_types[2] is None
        else each.name
        for each in dot.instructions
    ]
    line = "".join(f"line {frame.line}: " for frame in user_frames(dot.frames)[:1])
    used = ", ".join(names) or _MISSES
    return line + used + (" (emulated)" if dot.emulated else "")
