"""Finds where the compiler puts a Gluon kernel's buffers, and which fences and barriers it adds.

Both differ between releases. So the installed Triton's own `llir` stage picks the passes, and is
stopped where it would convert to LLVM. Locations say where in the text an operation came from.
"""

import contextlib
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from triton.backends.compiler import Language

from tilewright.ir.gluon import TENSOR_PITCH, Decisions
from tilewright.support.patches import Patches
from tilewright.support.streams import captured_stderr

SUFFIX = ".snapshot"
"""Of the file that the locations name."""
_ALIAS = re.compile(rf'^(#loc\d*) = loc\(".*{SUFFIX}":(\d+):\d+\)', re.M)
_NAME = re.compile(r'\s*(?:%[^=]*= )?"?([\w.]*)')
_NUMBER = re.compile(r"(allocation\.offset|allocation\.size|tensor_memory_\w+_offset) = (\d+)")
_ALLOCATIONS = ("ttg.local_alloc", "ttng.tmem_alloc")
_CLUSTER_BARRIERS = ("ttng.cluster_barrier", "ttng.cluster_wait")
_LEAST_SCRATCH_BYTES = 4


class _Line(NamedTuple):
    """A line of the compiled kernel. `name` is empty for a label, or where a region ends."""

    name: str
    op_id: str | None
    numbers: dict[str, int]


class _Stopped(Exception):
    """The passes that matter have run."""


def read(module: Any, text: str, backend: Any, options: Any, decisions: Decisions) -> None:
    """Fill in the decisions. A kernel that does not compile leaves them open."""
    try:
        with captured_stderr():
            compiled, has_barriers = _compile(module, backend, options)
    except RuntimeError:  # The compile for the target reports this.
        return
    ends = _last_lines(text)
    op_ids = {alias: ends.get(int(line), int(line)) for alias, line in _ALIAS.findall(compiled)}
    lines = [_line(each, op_ids) for each in compiled.split("\n")]
    decisions.fenced = [x.op_id for x in lines if x.name == "ttng.fence_async_shared" and x.op_id]
    if has_barriers:
        _place_barriers(lines, decisions)
    if any(line.name == "tt.call" for line in lines):  # A callee's addresses depend on its caller.
        return
    counts = Counter(line.op_id for line in lines if line.numbers)
    for name, op_id, numbers in lines:
        if not op_id or not numbers or counts[op_id] > 1:
            continue
        if "tensor_memory_col_offset" in numbers:
            row, column = numbers["tensor_memory_row_offset"], numbers["tensor_memory_col_offset"]
            decisions.places[op_id] = row * TENSOR_PITCH + 4 * column
        elif name in _ALLOCATIONS:
            decisions.places[op_id] = numbers["allocation.offset"]
        elif name != "ttg.warp_specialize" and "allocation.offset" in numbers:
            size_bytes = numbers.get("allocation.size", _LEAST_SCRATCH_BYTES)
            decisions.scratch[op_id] = numbers["allocation.offset"], size_bytes


def _last_lines(text: str) -> dict[int, int]:
    """An operation's id is its last line. Give it for the first line of each that has regions."""
    found: dict[int, int] = {}
    open_lines: list[int] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith("})"):
            found[open_lines.pop()] = number
        elif line.endswith("({"):
            open_lines.append(number)
    return found


def _line(text: str, op_ids: dict[str, int]) -> _Line:
    alias = text.rpartition(" loc(")[2][:-1]
    numbers = {name: int(number) for name, number in _NUMBER.findall(text)}
    return _Line(_NAME.findall(text)[0], str(op_ids[alias]) if alias in op_ids else None, numbers)


def _place_barriers(lines: list[_Line], decisions: Decisions) -> None:
    """Tie each barrier across the cluster to a neighbour in its block, if it has one."""

    def neighbours(onward: list[_Line]) -> Iterator[str]:
        for line in onward:
            if not line.name or line.name.startswith(("cf.", "ttg.warp_yield", "ttg.warp_return")):
                return
            is_added = line.name in _CLUSTER_BARRIERS or "fence" in line.name
            if line.op_id and not is_added and line.name not in ("ttg.barrier", "arith.constant"):
                yield line.op_id

    before = []
    for at in (at for at, line in enumerate(lines) if line.name in _CLUSTER_BARRIERS):
        if following := next(neighbours(lines[at + 1 :]), None):
            before.append(following)
        elif preceding := next(neighbours(lines[at - 1 :: -1]), None):
            decisions.met_after.append(preceding)
        elif own := lines[at].op_id:
            before.append(own)
    decisions.met_before = before


def _compile(module: Any, backend: Any, options: Any) -> tuple[str, bool]:
    """Return the IR, and whether it shows the barriers. Older releases add those as they lower."""
    options = replace(options, instrumentation_mode="")
    source = sys.modules[type(backend).__module__]
    passes = (source.nvidia if backend.target.backend == "cuda" else source.amd).passes.ttgpuir
    has_barriers = hasattr(passes, "add_membar") and options.num_ctas > 1
    has_barriers &= backend.target.backend == "cuda"
    thread = threading.get_ident()

    def stop(add: Callable[..., Any], manager: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return add(manager, *args, **kwargs)
        manager.run(module, "allocate")
        raise _Stopped

    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, Language.GLUON)
    metadata = {"target": backend.target, **vars(options)}
    with Patches() as patches, contextlib.suppress(_Stopped):
        patches.wrap(passes, "add_to_llvmir", stop)
        if hasattr(passes, "add_membar") and not has_barriers:
            patches.wrap(passes, "add_membar", stop)
        stages["llir"](stages["ttgir"](module, metadata), metadata)
    return str(module.str()), has_barriers
