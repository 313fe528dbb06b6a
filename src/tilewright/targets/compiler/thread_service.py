"""A worker that compiles a kernel's TTIR as far as LLVM IR, and reads a ThreadMap from it.

Each operation's location is first replaced by its serial, so that every layout, access and barrier
of the output can be traced to one operation, even where a helper is inlined many times.
"""

import dataclasses
import re
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

from tilewright.targets.compiler import llir
from tilewright.targets.gpus import Target, target
from tilewright.targets.threads import LinearLayout, ThreadMap

_LOCATION = re.compile(r" loc\((#loc\d*)\)$")
_ALIAS = re.compile(r'^(#loc\d*) = loc\("serial":(\d+):\d+\)', re.M)
_MEMORY = r"[\w.]*(?:load|store|atomic|async_copy_global|tma_(?:copy|gather|scatter|reduce))\w*"
_ACCESS = re.compile(rf"^\s*(?:%[^=]*= )?({_MEMORY}) .* loc\((#loc\d*)\)$", re.M)
_ON_CHIP = re.compile("local_load$|local_store|tmem_|_wait")
_BY_THREADS = re.compile(r"tt\.(load|store|atomic)|ttg\.async_copy_global|amdg\w*\.buffer_")
_READS = re.compile("load|global_to_local|gather")
_TMA_LOAD = re.compile(
    r"async_tma_(?:copy_global_to_local|gather) .* loc\((#loc\d*)\)\n(\s*ttng\.wait_barrier )?"
)
_SHAPE = re.compile(r"tensor<((?:\d+x)+)")


def start(name: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    warnings.simplefilter("ignore")
    return lambda request: dataclasses.asdict(
        _compile(target(name), request["ttir"], request["options"])
    )


def _renumbered(ttir: str, *, debug: bool) -> str:
    lines = [
        _LOCATION.sub(f' loc("serial":{serial}:1)', line)
        for serial, line in enumerate(ttir.split("\n"), 1)
        if debug or not line.lstrip().startswith('"tt.assert"')
    ]
    # The attribute is what made the module print in the generic form: it fails verification.
    return "\n".join(lines).replace("\n}) {generic} :", "\n}) :")


def _compile(chosen: Target, ttir: str, settings: dict[str, Any]) -> ThreadMap:
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget, Language
    from triton.compiler import make_backend

    gpu = GPUTarget(chosen.backend, chosen.arch, chosen.warp_size)
    backend = make_backend(gpu)
    options = backend.parse_options(settings)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    with tempfile.NamedTemporaryFile("w", suffix=".ttir", encoding="utf-8") as file:
        file.write(_renumbered(ttir, debug=bool(options.debug)))
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, Language.TRITON)
    metadata = {"target": gpu, **vars(options)}
    module = stages["ttgir"](stages["ttir"](module, metadata), metadata)
    text = module.str()
    serials = {alias: int(serial) for alias, serial in _ALIAS.findall(text)}
    # With clusters or specialized warps, a layout's threads are not the program's.
    plain = options.num_ctas == 1 and "ttg.warp_specialize" not in text
    threads = options.num_warps * chosen.warp_size if plain else None
    layouts, writers = _layouts(module, text, serials, threads)
    blocks = llir.blocks(stages["llir"](module, metadata))
    return ThreadMap(layouts, blocks, writers, _awaited(text, serials) if plain else ())


def _awaited(text: str, serials: dict[str, int]) -> list[int]:
    """The pipeliner parts a copy from its wait, and other accesses may then come between them."""
    copies = [(serials.get(alias), wait) for alias, wait in _TMA_LOAD.findall(text)]
    parted = {serial for serial, wait in copies if not wait}
    return [serial for serial, _ in copies if serial is not None and serial not in parted]


def _layouts(
    module: Any, text: str, serials: dict[str, int], threads: int | None
) -> tuple[dict[int, LinearLayout | None], list[int]]:
    ops: list[Any] = []
    module.walk(lambda op: ops.append(op) if re.fullmatch(_MEMORY, op.get_name()) else None)
    layouts: dict[int, LinearLayout | None] = {}
    writers = []
    for op, (name, alias) in zip(ops, _ACCESS.findall(text), strict=True):
        if alias in serials and not _ON_CHIP.search(name):
            layout = _layout(module, op, threads) if threads and _BY_THREADS.match(name) else None
            # The pipeliner makes copies of an access, which should all agree.
            agrees = layouts.get(serials[alias], layout) == layout
            layouts[serials[alias]] = layout if agrees else None
            if not _READS.search(name):
                writers.append(serials[alias])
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
                _flat([*linear.lane_bases, *linear.warp_bases], shape),
            )
    return LinearLayout([], [0] * (threads.bit_length() - 1))


def _flat(bases: list[list[int]], shape: list[int]) -> list[int]:
    flat = [0] * len(bases)
    for axis, extent in enumerate(shape):
        flat = [index * extent + basis[axis] for index, basis in zip(flat, bases, strict=True)]
    return flat
