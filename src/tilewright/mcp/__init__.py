"""`tilewright mcp`: the workbench as tools of the Model Context Protocol, over stdio.

User code never runs in the server's process, so it cannot print into the protocol or crash it.
"""

import contextlib
import sys
from pathlib import Path

from tilewright.errors import UsageError

__all__ = ["main"]


def main(store: Path | None) -> None:
    try:
        from tilewright.mcp.server import build
    except ImportError as error:
        raise UsageError(f"the server needs the MCP SDK, pip install 'mcp>=2': {error}") from None
    from tilewright.judge import Judge

    with contextlib.closing(Judge()) as judge:
        if sys.stdin.isatty():
            print("tilewright: waiting for an MCP client on stdin", file=sys.stderr)
        build(judge, store).run("stdio")
