"""Runs source text as a GPU script would be run, and reads the faults marked in it."""

import linecache
import re
import textwrap
from hashlib import sha256

import tilewright
from tilewright import execute, host

PRELUDE = (
    "import torch, triton, triton.language as tl; from triton.language.extra import libdevice; "
    "torch.manual_seed(0)"
)


def file_of(source):
    return f"/scripts/{sha256(source.encode()).hexdigest()[:12]}.py"


def define(source):
    """Execute source text, with the usual imports, and return its globals."""
    text = textwrap.dedent(source)
    name = file_of(source)
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    namespace = {"__name__": "script"}
    exec(PRELUDE, namespace)
    exec(compile(text, name, "exec"), namespace)
    return namespace


def check(source, **options):
    with tilewright.check(**{"compile": False, **options}) as report:
        define(source)
    return report


class Recorder:
    """Runs each launch on the executor alone, and keeps its outcome."""

    def __init__(self, **options):
        self.options, self.outcomes = execute.Options(**options), []

    def launch(self, launch):
        self.last = launch
        self.outcomes.append(execute.run(launch, self.options))


def run(source, **options):
    with host.emulate(tilewright.target("sm_90"), runner := Recorder(**options)):
        runner.globals = define(source)
    return runner


def marks(source):
    return [
        (number, *mark.groups())
        for number, line in enumerate(textwrap.dedent(source).splitlines(), 1)
        if (mark := re.search(r"# (error|warning): (\S+)", line))
    ]


def expect_marked(source, **options):
    """Assert that the findings are those marked `# error: KIND` and `# warning: KIND`."""
    report = check(source, **options)
    assert sorted((f.line, f.severity, f.kind) for f in report.findings) == marks(source), str(
        report
    )
    assert report.launches > 0
    assert not report.unchecked, str(report)
    return report.findings


def marking(source, condition):
    """Keep the marks in source text only if `condition` holds."""
    return source if condition else re.sub(r"# (error|warning): \S+", "", source)
