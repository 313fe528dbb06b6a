"""A plugin for `suites.py`, with which aiter's tests of its Gluon kernels run without ROCm.

It stands in for the modules that need aiter's C++, and keeps the smallest cases of each test.
`python benchmarks/gluon_aiter.py RESULTS...` then counts how the tests of each Gluon kernel ended.
docs/gluon-measurements.md has the commands.
"""

import json
import math
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import pytest

from tilewright.host import Session

CASES = 2
"""For each test, and each choice of its strings and flags."""
ATTENTION = "aiter.ops.triton._triton_kernels.flash_attn_triton_amd"
LAUNCHED = "gluon_kernels.jsonl"


def pytest_collection() -> None:
    import torch
    import triton

    arch = triton.runtime.driver.active.get_current_target().arch
    units = torch.cuda.get_device_properties(0).multi_processor_count
    os.environ["AITER_TRITON_ONLY"] = "1"
    sys.modules["aiter.jit.utils.chip_info"] = SimpleNamespace(
        get_gfx=lambda: arch, get_gfx_runtime=lambda: arch, get_cu_num=lambda: units
    )
    for name in ("aiter.ops.enum", "aiter.ops.quant", "aiter.jit.core"):
        sys.modules[name] = mock.MagicMock()
    # Triton 3.9 refuses the autotuning keys of aiter's flash attention, which is not in Gluon.
    for name in ("interface_v2", "interface_v3"):
        sys.modules[f"{ATTENTION}.{name}"] = mock.MagicMock()
    import aiter
    from aiter.utility import dtypes

    aiter.dtypes = dtypes


def pytest_collection_modifyitems(items: list[Any]) -> None:
    def parameters(item: Any) -> list[Any]:
        given = item.callspec.params.values() if hasattr(item, "callspec") else ()
        return [x for each in given for x in (each if isinstance(each, tuple) else (each,))]

    def size(item: Any) -> int:
        return math.prod(each + 16 for each in parameters(item) if type(each) is int and each > 0)

    groups = defaultdict(list)
    for item in sorted(items, key=size):
        choices = (each for each in parameters(item) if isinstance(each, str | bool))
        if "triton" not in parameters(item):  # That is the other backend.
            groups[item.path, item.originalname, tuple(choices)].append(item)
    # The very smallest often take a path with no Gluon in it.
    kept = {each for group in groups.values() for each in group[:: len(group) // 4 or 1][:CASES]}
    items[:] = [item for item in items if item in kept]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: Any) -> Any:
    def note(launch: Any) -> None:
        if launch.kernel.is_gluon:
            path = Path(launch.kernel.definition.file)
            kernels.add(f"{path.parent.name}/{path.name}: {launch.kernel.function.__name__}")

    kernels, matches = set[str](), False
    try:
        with Session.current.hooks.launching.calling(note):
            result = yield
        matches = True
        return result
    finally:
        with (item.config.option.suite_results / LAUNCHED).open("a") as file:
            print(json.dumps([item.nodeid, [sorted(kernels), matches]]), file=file)


def main() -> None:
    from suites_ledger import Ledger

    endings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for folder in map(Path, sys.argv[1:]):
        launched = dict(map(json.loads, (folder / LAUNCHED).read_text().splitlines()))
        for result in Ledger(folder).results().values():
            kernels, matches = launched.get(result.name, ((), False))
            faulty = {each["kernel"] for each in result.findings if each["severity"] == "error"}
            for kernel in kernels:
                ending = "unchecked" if result.unchecked else "matches" if matches else "differs"
                is_faulty = any(name.startswith(kernel.partition(": ")[2]) for name in faulty)
                endings[f"{folder.name} {kernel}"]["error" if is_faulty else ending] += 1
    for kernel, counts in sorted(endings.items()):
        print(f"{kernel}  {dict(counts)}")
    passing = sum(counts.keys() == {"matches"} for counts in endings.values())
    print(f"{passing} of {len(endings)} kernels match their references in each test, with no error")


if __name__ == "__main__":
    main()
