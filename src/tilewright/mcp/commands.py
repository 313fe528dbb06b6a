"""Runs a tool's work outside the event loop: a `tilewright` command, or a function in a thread."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import anyio.to_thread
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

from tilewright.errors import UsageError
from tilewright.report import Status

_T = TypeVar("_T")

_KEPT_BYTES = 16_000
_PROGRESS_SECONDS = 1.0
_OUTCOMES = {Status.CLEAN: "clean", Status.FAILED: "failed", Status.INCOMPLETE: "incomplete"}


async def in_thread(work: Callable[[], _T]) -> _T:
    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except UsageError as error:
        raise ToolError(str(error)) from None


async def on_script(
    context: Context,
    command: str,
    flags: Mapping[str, object],
    path: str | None,
    source: str | None,
    args: Sequence[str],
    seconds: float,
) -> dict[str, Any]:
    """Return the command's JSON, with its `outcome` and the end of its `output`."""
    if (path is None) == (source is None):
        raise ToolError("give either `path` or `source`")
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        script, report = Path(folder, "script.py"), Path(folder, "report.json")
        script.write_text(source or "", encoding="utf-8", errors="replace")
        words = [command, *_as_arguments({"json": report, **flags}), "--", path or script.name]
        status, output = await _run(context, [*words, *args], seconds, None if path else folder)
        if status is None:
            stopped = f"`{command}` was stopped after {seconds:g} s"
            raise ToolError(f"{stopped}; raise `seconds`\n{output}")
        if status == Status.WRONG_CALL:
            raise ToolError(output.strip())
        try:
            outcome, document = _OUTCOMES[Status(status)], json.loads(report.read_text("utf-8"))
        except (KeyError, OSError, ValueError):
            raise ToolError(f"`{command}` ended with status {status}:\n{output}") from None
    return {"outcome": outcome, **document, "output": output}


async def _run(
    context: Context, words: list[str], seconds: float, folder: str | None
) -> tuple[int | None, str]:
    """Return the exit status (None on a timeout) and the output. No process outlives the call."""
    with tempfile.TemporaryFile() as log:
        try:
            process = await anyio.open_process(
                [sys.executable, "-m", "tilewright", *words],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env={**os.environ, "NO_COLOR": "1"},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ToolError(f"cannot start `{words[0]}`: {error}") from None
        try:
            with anyio.move_on_after(seconds):
                for step in itertools.count():
                    await context.report_progress(step, message=f"running {words[0]}")
                    with anyio.move_on_after(_PROGRESS_SECONDS):
                        await process.wait()
                        break
            status = process.returncode
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with anyio.CancelScope(shield=True):
                await process.aclose()
        log.seek(max(0, os.fstat(log.fileno()).st_size - _KEPT_BYTES))
        return status, log.read().decode(errors="replace")


def _as_arguments(flags: Mapping[str, object]) -> Iterator[str]:
    """A value is joined to its flag, so that it can never be taken for another flag."""
    for name, value in flags.items():
        if value is not None and value is not False:
            yield f"--{name}" if value is True else f"--{name}={value}"
