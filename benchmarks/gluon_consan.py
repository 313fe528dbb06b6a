"""Runs the tests of Triton's concurrency sanitizer, ConSan, with Tilewright in its place.

    python benchmarks/gluon_consan.py TRITON/python/test/gluon/test_consan.py [--target T] [-k K]

Each test runs a kernel in a child process, and then looks for ConSan's message in its output, or
for no output. Here the kernel runs under a check, whose findings are put into ConSan's words. So a
faulty twin passes only with a finding of the right class, and a correct one only with none.
"""

import argparse
import os
import re
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import pytest

import tilewright

# These test how ConSan is switched on, where it keeps its state and how it poisons memory.
NOT_TWINS = "cache_miss or uses_profile_scratch or initializes_allocations"
PENDING = "Accessing buffer with pending access. Pending access type: "
# What ConSan prints for a fault, by our message for it. It words a hazard by how it tracks it.
MESSAGES = {
    "never returns": "Deadlock detected",
    "arrivals? pending": "Barrier arrive underflow",
    "before its `init`|after it is invalidated": (
        "Barrier used before initialization or after invalidation"
    ),
    "initializes the mbarrier": "Barrier re-initialized without prior invalidation",
    "overwrites the mbarrier": "Shared memory reused before barrier invalidation",
    "no proxy fence": "Async shared-memory access is missing fence_async_shared",
    "may still be|in flight|may come before": (
        "Buffer being accessed has outstanding writes. Buffer being accessed has outstanding reads"
    ),
    "wgmma": f"{PENDING}warpgroup_mma operand read",
    "asynchronous copy": f"{PENDING}async_copy_global_to_shared",
    "TMA store": f"{PENDING}async_copy_shared_to_global",
}


class Adapter:
    def __init__(self, target: str) -> None:
        self._target = target
        self._report: Any = None
        self.outcomes: dict[str, tuple[str, str]] = {}

    def run_in_process(self, function: Any, args: Any = (), kwargs: Any = None, **_: Any) -> Any:
        with mock.patch.dict(os.environ), self._check() as self._report:
            function(*args, **(kwargs or {}))
        found = [text for each in self._findings() for text in _in_consans_words(each)]
        error = RuntimeError("device-side assert") if found else None
        return SimpleNamespace(exc=error, driver_stderr_output="\n".join(found))

    def _check(self) -> Any:
        return tilewright.check(self._target, compile=False)

    def _findings(self) -> list[str]:
        """ConSan does not look for unwritten memory, or for work in flight at a kernel's end."""
        messages = (each.message for each in self._report.findings) if self._report else ()
        return [each for each in messages if not re.search("never written|program may end", each)]

    def pytest_runtest_setup(self, item: Any) -> None:
        item.module.run_in_process, self._report = self.run_in_process, None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Any:
        """Some correct twins launch in the test's own process."""
        try:
            with self._check() as own:
                yield
        finally:
            self._report = self._report or own
        assert self._report is not own or not self._findings()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "call" or report.skipped:
            return
        unchecked = [each.reason for each in self._report.unchecked] if self._report else []
        outcome = "unchecked" if unchecked else "agrees" if report.passed else "differs"
        reasons = unchecked or self._findings() or [report.longreprtext.rpartition("\nE ")[2][:200]]
        self.outcomes[report.nodeid.partition("::")[2]] = outcome, reasons[0].partition("\n")[0]


class Fixtures:
    """What Triton's own conftest.py gives these tests, without its pool of processes."""

    @pytest.fixture
    def process_pool(self) -> None: ...

    @pytest.fixture
    def device(self) -> str:
        return "cuda"


def _in_consans_words(message: str) -> list[str]:
    return [text for pattern, text in MESSAGES.items() if re.search(pattern, message)] or [message]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--target", default="sm_100")
    parser.add_argument("-k", default="test", help="as for pytest")
    options = parser.parse_args()
    adapter = Adapter(options.target)
    quiet = [
        "--noconftest",
        "-p",
        "no:cacheprovider",
        "-qq",
        "--tb=no",
        "-rN",
        "--disable-warnings",
    ]
    chosen = f"({options.k}) and not ({NOT_TWINS})"
    with tilewright.check(options.target, compile=False):  # The tests' marks ask for the GPU.
        pytest.main([str(options.file), *quiet, "-k", chosen], plugins=[adapter, Fixtures()])
    for name, (outcome, reason) in adapter.outcomes.items():
        if outcome != "agrees":
            print(f"{outcome:9}  {name}: {reason}")
    counts = Counter(outcome for outcome, _ in adapter.outcomes.values())
    if not counts:
        sys.exit("no test ran")
    print(f"{options.target}: {dict(counts)}, {counts['agrees'] / counts.total():.1%} agree")


if __name__ == "__main__":
    main()
