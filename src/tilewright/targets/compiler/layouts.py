"""Reads, from a kernel's TTGIR, which threads make each access to global memory.

Each operation's location is first replaced by its id, so that every layout, access and barrier of
the output can be traced to one operation, even where a helper is inlined many times.
"""

import re
from collections import defaultdict
from typing import Any

from tilewright.targets.threads import LinearLayout, ThreadMap

_LOCATION = re.compile(r" loc\((#loc\d*)\)$")
_ALIAS = re.compile(r'^(#loc\d*) = loc\("op":(\d+):\d+\)', re.M)
_MEMORY = r"[\w.]*(?:load|store|atomic|async_copy_global|tma_(?:copy|gather|scatter|reduce))\w*"
_ACCESS = re.compile(rf"^\s*(?:%[^=]*= )?({_MEMORY}) .* loc\((#loc\d*)\)$", re.M)
_ON_CHIP = re.compile("local_load$|local_store|tmem_|_wait")
_BY_THREADS = re.compile(r"tt\.(load|store|atomic)|ttg\.async_copy_global|amdg\w*\.buffer_")
_READS = re.compile("load|global_to_local|gather")
_TMA_LOAD = re.compile(
    r"async_tma_(?:copy_global_to_local|gather) .* loc\((#loc\d*)\)\n(\s*ttng\.wait_barrier )?"
)
_PARTITION = re.compile(r"(\s*)partition(\d+)\(.*\) num_warps\((\d+)\)")
_SHAPE = re.compile(r"tensor<((?:\d+x)+)")


def with_op_ids(ttir: str, *, debug: bool) -> str:
    lines = [
        _LOCATION.sub(f' loc("op":{op_id}:1)', line)
        for op_id, line in enumerate(ttir.split("\n"), 1)
        if debug or not line.lstrip().startswith('"tt.assert"')
    ]
    # Our front end adds this invalid attribute to make MLIR print the generic form.
    return "\n".join(lines).replace("\n}) {generic} :", "\n}) :")


def read(module: Any, threads: int, cluster_size: int, *, is_gluon: bool) -> ThreadMap:
    """Return a map with no `blocks`, which only the LLVM IR has."""
    text = module.str()
    op_ids = _op_ids(text)
    # With specialized warps, a layout's threads are not the program's. In Gluon that does no harm:
    # only accesses by one partition are compared.
    plain = is_gluon or "ttg.warp_specialize" not in text
    layouts, writers = _layouts(module, text, op_ids, threads * cluster_size if plain else None)
    awaited = _awaited(text, op_ids) if plain and cluster_size == 1 else ()
    accesses = _ACCESS.findall(text)
    by_tma = {op_ids[alias] for name, alias in accesses if "tma_" in name and alias in op_ids}
    return ThreadMap(layouts, (), writers, awaited, by_tma & layouts.keys())


def of_accesses(module: Any, threads: int) -> tuple[dict[int, LinearLayout | None], list[int]]:
    """Return the layout of each global access, over the threads of its own partition, and the
    accesses that write."""
    text = module.str()
    return _layouts(module, text, _op_ids(text), threads)


def partitions(text: str) -> dict[int, tuple[int, int]]:
    """Return the number and the warps of the partition of each operation that is in just one."""
    op_ids = _op_ids(text)
    owners: defaultdict[int, set[tuple[int, int] | None]] = defaultdict(set)
    current, closing = None, ""
    for line in text.split("\n"):
        if start := _PARTITION.match(line):
            current, closing = (int(start[2]) + 1, int(start[3])), f"{start[1]}}}"
        elif current and line.startswith(closing):
            current = None
        elif (location := _LOCATION.search(line)) and location[1] in op_ids:
            owners[op_ids[location[1]]].add(current)
    return {at: only for at, (only, *others) in owners.items() if only and not others}


def _op_ids(text: str) -> dict[str, int]:
    return {alias: int(op_id) for alias, op_id in _ALIAS.findall(text)}


def _awaited(text: str, op_ids: dict[str, int]) -> list[int]:
    """List the TMA loads whose wait follows at once. The pipeliner moves the two apart."""
    copies = [(op_ids.get(alias), wait) for alias, wait in _TMA_LOAD.findall(text)]
    separated = {op_id for op_id, wait in copies if not wait}
    return [op_id for op_id, _ in copies if op_id is not None and op_id not in separated]


def _layouts(
    module: Any, text: str, op_ids: dict[str, int], threads: int | None
) -> tuple[dict[int, LinearLayout | None], list[int]]:
    ops: list[Any] = []
    module.walk(lambda op: ops.append(op) if re.fullmatch(_MEMORY, op.get_name()) else None)
    layouts: dict[int, LinearLayout | None] = {}
    writers = []
    for op, (name, alias) in zip(ops, _ACCESS.findall(text), strict=True):
        if alias in op_ids and not _ON_CHIP.search(name):
            layout = _layout(module, op, threads) if threads and _BY_THREADS.match(name) else None
            # The pipeliner makes copies of an access, which should all agree.
            agrees = layouts.get(op_ids[alias], layout) == layout
            layouts[op_ids[alias]] = layout if agrees else None
            if not _READS.search(name):
                writers.append(op_ids[alias])
    return layouts, writers


def _layout(module: Any, op: Any, threads: int) -> LinearLayout:
    from triton._C.libtriton import gluon_ir

    builder = gluon_ir.GluonOpBuilder(module.context)
    for operand in map(op.get_operand, range(op.get_num_operands())):
        if tensor := _SHAPE.match(str(operand.get_type())):
            shape = [int(extent) for extent in tensor[1].split("x")[:-1]]
            encoding = builder.get_gluon_layout_from_tensor(operand)._to_ir(builder)
            linear = builder.to_linear_layout(encoding, shape)
            return LinearLayout(
                _flat(linear.reg_bases, shape),
                _flat([*linear.lane_bases, *linear.warp_bases, *linear.block_bases], shape),
            )
    return LinearLayout([], [0] * (threads.bit_length() - 1))


def _flat(bases: list[list[int]], shape: list[int]) -> list[int]:
    flat = [0] * len(bases)
    for axis, extent in enumerate(shape):
        flat = [index * extent + basis[axis] for index, basis in zip(flat, bases, strict=True)]
    return flat
