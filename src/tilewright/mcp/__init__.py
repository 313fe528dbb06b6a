"""`tilewright mcp`: the workbench as tools of the Model Context Protocol, over stdio.

User code never runs in the server's process, so it cannot print into the protocol or crash it.
"""

import contextlib
import sys
from pathlib import Path

from tilewright.errors import UsageError

__all__ = ["main"]

_INSTRUCTIONS = """\
Tilewright runs, checks, proves and compiles Triton kernels without a GPU. Write scripts as for a
GPU, with device="cuda". Use `check` to find faults at their lines, `compare` to learn why numbers
differ from a reference, and `record` to see the values of a kernel's variables. `profile` predicts
a kernel's time, and says what would make it faster. To solve a KernelBench problem or an ATen
operator, `submit` a version, repair what its `reasons` name, and submit again until it is accepted.
The tools run the code that they are given, and are no sandbox."""


def main(store: Path | None) -> None:
    try:
        from tilewright.mcp.server import READS, RUNS_CODE, StrictServer
    except ImportError as error:
        raise UsageError(f"the server needs the MCP SDK, pip install 'mcp>=2': {error}") from None
    from importlib.metadata import version

    from tilewright.judge import Judge
    from tilewright.mcp import scripts, versions

    server = StrictServer(
        "tilewright", instructions=_INSTRUCTIONS, version=version("tilewright"), log_level="WARNING"
    )
    with contextlib.closing(Judge()) as judge:
        judged = versions.VersionTools(judge, store)
        debugging = scripts.check, scripts.compare, scripts.record
        on_scripts = *debugging, scripts.prove, scripts.compile, scripts.profile, scripts.tune
        for tool in (*on_scripts, judged.submit):
            server.add_tool(tool, annotations=RUNS_CODE)
        server.add_tool(scripts.targets, annotations=READS)
        server.add_tool(judged.history, annotations=READS)
        if sys.stdin.isatty():
            print("tilewright: waiting for an MCP client on stdin", file=sys.stderr)
        server.run("stdio")
