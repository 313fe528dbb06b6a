"""Findings, gathered into a report and rendered as terminal text, JSON, SARIF or HTML.

The submodules `text`, `timing_text` and `page` import rich and Jinja, so they load only where they
are asked for.
"""

from tilewright.report.baseline import Baseline
from tilewright.report.data import as_json
from tilewright.report.files import Files, write_file
from tilewright.report.model import Report, Status
from tilewright.report.source import shorten
from tilewright.report.terminal import Terminal
from tilewright.report.unwritten import Unwritten
from tilewright.report.words import counted, describe_unchecked, duration, listed, visible

__all__ = [
    "Baseline",
    "Files",
    "Report",
    "Status",
    "Terminal",
    "Unwritten",
    "as_json",
    "counted",
    "describe_unchecked",
    "duration",
    "listed",
    "page",
    "shorten",
    "text",
    "timing_text",
    "timings",
    "visible",
    "write_file",
]
