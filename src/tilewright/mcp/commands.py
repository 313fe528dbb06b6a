"""Runs a tool's work outside the event loop: a `tilewright` command, or a function in a thread."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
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
    context: Context[Any, Any],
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
        words = [
            command,
            f"--json={report}",
            *_as_arguments(flags),
            "--",
            path or script.name,
            *args,
        ]
        status, output = await _run(context, words, seconds, None if path else folder)
        try:
            document = json.loads(report.read_text("utf-8"))
        except (OSError, ValueError):
            raise ToolError(f"`{command}` ended with status {status}:\n{output}") from None
    return {"outcome": _OUTCOMES.get(Status(status), "incomplete"), **document, "output": output}


async def _run(
    context: Context[Any, Any], words: list[str], seconds: float, folder: str | None
) -> tuple[int, str]:
    """Return the exit status and the output. A call that is cancelled leaves no process behind."""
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
        output = log.read().decode(errors="replace")
    if status is None:
        raise ToolError(f"`{words[0]}` was stopped after {seconds:g} s; raise `seconds`\n{output}")
    if status == Status.WRONG_CALL:
        raise ToolError(output.strip())
    if status not in _OUTCOMES:
        raise ToolError(f"`{words[0]}` ended with status {status}:\n{output}")
    return status, output


def _as_arguments(flags: Mapping[str, object]) -> list[str]:
    """A value is joined to its flag, so that it can never be taken for another flag."""
    given = {
        name: value for name, value in flags.items() if value is not None and value is not False
    }
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
