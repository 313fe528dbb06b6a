"""Compiles kernels to machine code with LLVM, and caches them in memory and on disk."""

import itertools
import json
import math
from array import array
from dataclasses import asdict, dataclass, replace
from functools import cache as once
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

import llvmlite.binding as llvm

from tilewright import ir
from tilewright.errors import Unsupported
from tilewright.execute import library
from tilewright.execute.codegen import generate
from tilewright.execute.compiled import Compiled, Parameter, Site, Usage, Variant, Work
from tilewright.finding import Frame
from tilewright.ir.simplify import BasicBlock
from tilewright.launch import Descriptor, Kernel, Launch, Tensor
from tilewright.support import cache

# Unoptimized code compiles three times sooner and runs about as much slower. A long kernel on
# small tensors gets it, until it has run for long enough to repay a second compile.
_LONG_LINES, _SMALL_ELEMENTS, _PATIENCE_SECONDS = 2500, 1 << 21, 0.5
# It also gives values stack slots of their own, which beyond this might not fit in 8 MiB.
_STACK_LIMIT_LINES = 50_000

_loaded: WeakKeyDictionary[Kernel, dict[tuple[bool, bool], "Native | Unsupported"]] = (
    WeakKeyDictionary()
)
_serial_numbers = itertools.count()


@dataclass(eq=False, slots=True)
class Native:
    """A kernel that is ready to call. It remembers if it needed the fixed schedule, and for how
    many `seconds` it has run."""

    compiled: Compiled
    header: tuple[int, ...]
    owns: tuple[object, ...]
    ordered: bool
    seconds: float = 0.0


@once
def _machine(optimized: bool) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=features,
        opt=int(optimized),
        reloc="pic",
        codemodel="small",
    )


@once
def linker() -> Any:
    library.load()
    _machine(True)
    return llvm.create_lljit_compiler(use_jit_link=True)


def load(launch: Launch, *, traced: bool, finds_nans: bool) -> Native:
    kernel, key = launch.kernel, (traced, finds_nans)
    variants = _loaded.get(kernel) or _loaded.setdefault(kernel, {})
    found = variants.get(key)
    if isinstance(found, Unsupported):
        raise Unsupported(str(found), found.frames)
    if found and found.compiled.optimized:
        return found
    hurries = _is_small(launch) and (found is None or found.seconds < _PATIENCE_SECONDS)
    if found and hurries:
        return found
    variant = Variant(
        traced=found.compiled.traced if found else traced,
        finds_nans=finds_nans,
        fuses=bool(kernel.options.get("enable_fp_fusion", True)),
        flushes=bool(kernel.options.get("enable_reflect_ftz", False)),
    )
    try:
        fresh = variants[key] = _link(*_build(kernel, variant, hurries=hurries))
    except Unsupported as error:
        variants[key] = Unsupported(str(error), error.frames)
        raise
    return fresh


def _is_small(launch: Launch) -> bool:
    tensors = (each.base if isinstance(each, Descriptor) else each for each in launch.arguments)
    return sum(math.prod(x.shape) for x in tensors if isinstance(x, Tensor)) < _SMALL_ELEMENTS


def prefer(kernel: Kernel, native: Native) -> None:
    """Start with a traced variant from now on: a kernel that needed it once usually does again."""
    _loaded[kernel][False, False] = native


def _build(kernel: Kernel, variant: Variant, *, hurries: bool) -> tuple[Compiled, bytes]:
    key = sha256(f"{library.fingerprint()} {variant} {kernel.digest}".encode()).hexdigest()
    entry = cache.directory("kernels") / key[:2] / key[2:34]
    if stored := cache.read(entry):
        description, _, code = stored.partition(b"\n")
        compiled = _restore(json.loads(description))
        if compiled.optimized or hurries:
            return compiled, code
    try:
        text, compiled = generate(kernel.module, variant)
        hurries &= _LONG_LINES <= text.count("\n") < _STACK_LIMIT_LINES
        compiled = replace(compiled, optimized=not hurries)
        code = _assemble(text, _machine(compiled.optimized))
    except ir.ParseError as error:
        raise Unsupported(f"IR of an unknown form ({error})") from error
    except Unsupported:
        raise
    except Exception as error:  # A fault of ours must not end the user's run, nor pass for clean.
        raise Unsupported(f"something that trips its code generator ({error!r:.300})") from error
    cache.write(entry, json.dumps(asdict(compiled)).encode() + b"\n" + code)
    return compiled, code


def _assemble(text: str, machine: Any) -> bytes:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The code is written as vectors already, so LLVM's optimizer has little to find.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return bytes(machine.emit_object(module))


def _link(compiled: Compiled, code: bytes) -> Native:
    builder = (
        llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("kernel")
    )
    linked = builder.link(linker(), f"kernel{next(_serial_numbers)}")
    sites, program_ns = array("q"), array("q", [0])
    for site in compiled.sites:
        sites.extend(
            (
                site.action,
                site.item_bytes,
                math.prod(site.shape),
                site.update,
                site.flags,
                site.depth,
                site.bit,
                site.follows,
            )
        )
    header = (
        linked["kernel"],
        compiled.scratch_bytes,
        sites.buffer_info()[0],
        len(compiled.sites),
        compiled.block_count,
        len(compiled.stretches),
        compiled.traced,
        compiled.synchronizes,
        program_ns.buffer_info()[0],
    )
    return Native(compiled, header, (linked, sites, program_ns), compiled.synchronizes)


def _restore(fields: dict[str, Any]) -> Compiled:
    def located(each: dict[str, Any], **others: Any) -> dict[str, Any]:
        return each | others | {"frames": tuple(Frame(**frame) for frame in each["frames"])}

    def usage(each: dict[str, int] | None) -> Usage | None:
        return Usage(**each) if each else None

    restored: dict[str, Any] = {
        "parameters": tuple(
            Parameter(each["element"], usage(each["usage"])) for each in fields["parameters"]
        ),
        "rebuilt_usage": usage(fields["rebuilt_usage"]),
        "sites": tuple(
            Site(**located(each, shape=tuple(each["shape"]))) for each in fields["sites"]
        ),
        "stretches": tuple(BasicBlock(**each) for each in fields["stretches"]),
        "work": tuple(Work(**located(each)) for each in fields["work"]),
    }
    return Compiled(**fields | restored)
