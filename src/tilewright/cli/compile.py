"""`tilewright compile`: what each kernel of a script needs on each GPU."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tilewright.checker import Request, make_checker
from tilewright.cli import options
from tilewright.cli.ending import finish, interruptible, write_json
from tilewright.cli.script import Script
from tilewright.cli.targets import print_table
from tilewright.finding import Kind, user_frames
from tilewright.launch import Kernel
from tilewright.report import Files, visible
from tilewright.targets import Build, Dot, Target, resources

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
    builds: list[dict[str, Any]] = []
    with interruptible(request.settings.new_report()) as report:
        checker = make_checker(request.settings, report, kinds=_KINDS)
        from tilewright.checker.compiling import Compiling

        with checker.active():
            script.run(report)
            compiling = checker.find(Compiling)
            for seen in [] if report.interrupted else compiling.specializations:
                built = {target: compiling.build(seen, target) for target in compiling.targets}
                _print_builds(seen.kernel, built)
                builds += (_as_json(seen.kernel, *each) for each in built.items())
    write_json(json, report, builds=builds)
    finish(report, request.files)


def _print_builds(kernel: Kernel, builds: dict[Target, Build]) -> None:
    place = f"{Path(kernel.definition.file).name}:{kernel.definition.line}"
    print(visible(f"{kernel.name} ({place}) with {kernel.describe()}"))
    print_table(_HEADS, (row for each in builds.items() for row in _rows(*each)))
    print(flush=True)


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
    used = ", ".join(names) or "none (misses the matrix units)"
    return line + used + (" (emulated)" if dot.emulated else "")
