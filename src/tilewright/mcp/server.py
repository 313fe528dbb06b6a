"""The server: its instructions, and its tools."""

from importlib.metadata import version
from pathlib import Path

from mcp.server.mcpserver import MCPServer

from tilewright.judge import Judge
from tilewright.mcp import scripts
from tilewright.mcp.versions import VersionTools

_INSTRUCTIONS = """\
Tilewright runs, checks, proves and compiles Triton kernels without a GPU. Write scripts as for a
GPU, with device="cuda". Use `check` to find faults at their lines. To solve a KernelBench problem
or an ATen operator, `submit` a version, repair what its `reasons` name, and submit again until it
is accepted. The tools run the code that they are given, and are no sandbox."""


def build(judge: Judge, store: Path | None) -> MCPServer:
    server = MCPServer(
        "tilewright", instructions=_INSTRUCTIONS, version=version("tilewright"), log_level="WARNING"
    )
    versions = VersionTools(judge, store)
    tools = scripts.check, scripts.prove, scripts.compile, scripts.targets, scripts.tune
    for tool in (*tools, versions.submit, versions.history):
        server.add_tool(tool)
    return server
