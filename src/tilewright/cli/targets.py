"""`tilewright targets`: the GPUs, their limits and their matrix instructions."""

import dataclasses
import json
import sys
from typing import Annotated

from typer import Argument, Option

from tilewright.checker import parse_targets
from tilewright.cli import options
from tilewright.cli.output import show, show_table, write
from tilewright.errors import UsageError
from tilewright.targets import ARCHITECTURES, Intrinsic, Target
from tilewright.targets.toolchain import Toolchain


def command(
    names: Annotated[
        str | None, Argument(metavar="[T[,T]]", help="GPUs, such as sm_90 or mi300x (all).")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    python: options.Python = None,
) -> None:
    """List GPUs with their limits, and the matrix instructions that Triton emits for each.

    The instructions are found by compiling, once for each Triton and GPU.
    """
    chosen = list(ARCHITECTURES.values()) if names is None else parse_targets(names)
    if names is None:
        chosen = [each for each in chosen if _can_compile(each, python)]
    if as_json:
        listed = [
            dataclasses.asdict(target)
            | {"intrinsics": [dataclasses.asdict(each) for each in _intrinsics(target, python)]}
            for target in chosen
        ]
        write(json.dumps({"version": 1, "targets": listed}, indent=2))
        return
    heads = ("target", "product", "SMs", "warp", "shared bytes", "threads", "largest grid", "TMA")
    show_table(heads, map(_limits_row, chosen))
    for target in chosen:
        rows = [_intrinsic_row(each) for each in _intrinsics(target, python)]
        show()
        show_table((target.name, "M x N x K", "A, B -> accumulator", "each thread holds"), rows)


def _can_compile(target: Target, python: str | None) -> bool:
    toolchain = Toolchain.find(python)
    try:
        toolchain.require(target)
    except UsageError as error:
        print(f"{target.name} is left out: {error}", file=sys.stderr)
        return False
    return True


def _intrinsics(target: Target, python: str | None) -> tuple[Intrinsic, ...]:
    from tilewright.targets.intrinsics import discover

    def announce() -> None:
        print(f"asking the compiler about {target.name}, this once...", file=sys.stderr)

    return discover(target, python, announce)


def _limits_row(target: Target) -> list[str]:
    return [
        target.name,
        target.product,
        str(target.multiprocessors),
        str(target.warp_size),
        str(target.shared_bytes_per_block),
        str(target.max_threads_per_block),
        " x ".join(map(str, target.max_grid)),
        "yes" if target.has_tma else "no",
    ]


def _intrinsic_row(intrinsic: Intrinsic) -> list[str]:
    a, b, accumulator = intrinsic.element_types
    blocks = f" ({intrinsic.blocks} blocks)" if intrinsic.blocks > 1 else ""
    return [
        intrinsic.name,
        " x ".join(map(str, intrinsic.mnk)) + blocks,
        f"{a}, {b} -> {accumulator}" + (" (scaled)" if intrinsic.scaled else ""),
        ", ".join(vector or "-" for vector in intrinsic.vector_types),
    ]
