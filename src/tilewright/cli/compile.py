"""`tilewright compile`: what each kernel of a script needs on each GPU."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tilewright.checker import Request, make_checker
from tilewright.cli import options
from tilewright.cli.ending import finish, write_json
from tilewright.cli.script import Script
from tilewright.cli.targets import print_table
from tilewright.finding import Kind, user_frames
from tilewright.report import Files
from tilewright.targets import Build, Dot, Target, resources

if TYPE_CHECKING:
    from tilewright.checker.compiling import Compiling

_KINDS: tuple[Kind, ...] = ("compile", "resources", "grid", "descriptor")
_HEADS = ("target", "verdict", "shared / limit", "registers", "spills", "occupancy", "matrix")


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

    The script runs on the CPU, to find its launches. The exit status is that of `check`, for the
    kinds compile, resources, grid and descriptor.
    """
    script = Script.find(words, module)
    flags = {"target": target, "python": python, "kernel": kernel, "compile": True}
    request = Request.parse(flags, script.folder, Path.cwd()).for_gpus("`compile`")
    json = Files.checked(json=json).paths.get("json")
    report, builds = request.settings.new_report(), []
    try:
        checker = make_checker(request.settings, report, kinds=_KINDS)
        from tilewright.checker.compiling import Compiling

        with checker.active():
            script.run(report)
            if not report.interrupted:
                _print_builds(checker.find(Compiling))
                builds = list(_described(checker.find(Compiling)))
    except KeyboardInterrupt:
        report.interrupted = True
    write_json(json, report, builds=builds)
    finish(report, request.files)


def _print_builds(compiling: "Compiling") -> None:
    from tilewright.checks.builds import describe

    from tilewright.report import visible

    for seen in compiling.specializations:
        builds = {target: compiling.build(seen, target) for target in compiling.targets}
        place = f"{Path(seen.kernel.definition.file).name}:{seen.kernel.definition.line}"
        print(visible(f"{seen.kernel.name} ({place}) with {describe(seen.kernel)}"))
        print_table(_HEADS, (row for each in builds.items() for row in _rows(*each)))
        print(flush=True)


def _described(compiling: "Compiling") -> Iterator[dict[str, Any]]:
    from tilewright.checks.builds import describe

    for seen in compiling.specializations:
        for target in compiling.targets:
            build = compiling.build(seen, target)
            yield {
                "kernel": seen.kernel.name,
                "with": describe(seen.kernel),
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
    used = ", ".join(names) or "none (misses the matrix units)"
    return line + used + (" (emulated)" if dot.emulated else "")
