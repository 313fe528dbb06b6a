"""The table of subcommands."""

import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

from tilewright.errors import UsageError
from tilewright.report import Status

# Everything after the script's name belongs to the script.
_RUNS_A_SCRIPT = {"context_settings": {"allow_interspersed_args": False}}
_COMMANDS: dict[str, dict[str, Any]] = {
    "check": _RUNS_A_SCRIPT,
    "debug": _RUNS_A_SCRIPT,
    "compare": {**_RUNS_A_SCRIPT, "hidden": True},
    "record": {**_RUNS_A_SCRIPT, "hidden": True},
    "compile": _RUNS_A_SCRIPT,
    "profile": _RUNS_A_SCRIPT,
    "prove": _RUNS_A_SCRIPT,
    "targets": {},
    "tune": _RUNS_A_SCRIPT,
    "judge": {},
    "generate": {},
    "mcp": {},
}


def make_app(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    """Each subcommand takes time to load, so a call that names one gets only that."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    for name in names:
        module = import_module(f"tilewright.cli.{name}")
        app.command(name, cls=getattr(module, "Command", None), **_COMMANDS[name])(module.command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tilewright {version('tilewright')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run, check, profile, prove and compile Triton GPU kernels on a CPU."""


def run(arguments: Sequence[str] | None) -> None:
    named = _COMMANDS.keys() & (sys.argv[1:] if arguments is None else arguments)[:1]
    try:
        make_app(named or _COMMANDS)(arguments, prog_name="tilewright")
    except UsageError as error:
        print(f"tilewright: error: {error}", file=sys.stderr)
        sys.exit(Status.WRONG_CALL)
