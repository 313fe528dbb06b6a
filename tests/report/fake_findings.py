"""Findings that need no kernel."""

from tilewright.finding import Finding, Frame
from tilewright.report import Report


def finding(file="kernel.py", line=1, column=0, **changes):
    fields = {
        "kind": "out-of-bounds",
        "severity": "error",
        "message": "it is outside",
        "kernel": "copy",
        "frames": (Frame(str(file), line, column),),
        "program": (0, 0, 0),
    }
    return Finding(**fields | changes)


def report_of(*findings, **settings):
    report = Report(**{"launches": 1} | settings)
    for each in findings:
        report.add(each)
    return report
