"""Compiles kernels to machine code with LLVM, and caches them in memory and on disk."""

import ctypes
import itertools
import math
import pickle
from dataclasses import dataclass, replace
from functools import cache as once
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

import llvmlite.binding as llvm

from tilewright import ir
from tilewright.errors import Unsupported
from tilewright.execute import library
from tilewright.execute.abi import structs
from tilewright.execute.compiled import Compiled, Variant
from tilewright.launch import Kernel, Launch
from tilewright.support import cache

# Unoptimized code compiles three times sooner and runs about as much slower. A long kernel on
# small tensors gets it, until it has run for long enough to repay a second compile.
_LONG_LINES, _SMALL_ELEMENTS, _PATIENCE_SECONDS = 2700, 1 << 21, 0.5
# It also gives values stack slots of their own, which beyond this might not fit in 8 MiB.
_STACK_LIMIT_LINES = 50_000


@dataclass(eq=False, slots=True)
class LoadedKernel:
    """A kernel that is ready to call, and has run for some `seconds` unoptimized.

    `address` is that of its `struct`, and `owner` keeps its code alive.
    """

    compiled: Compiled
    address: int
    struct: Any
    owner: object
    seconds: float = 0.0


_loaded = WeakKeyDictionary[Kernel, dict[tuple[bool, bool], LoadedKernel | Unsupported]]()
_library_numbers = itertools.count()


@once
def _machine(optimized: bool) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return llvm.Target.from_default_triple().create_target_machine(
        cpu, features, opt=int(optimized), reloc="pic", codemodel="small"
    )


@once
def linker() -> Any:
    library.load()
    _machine(True)
    return llvm.create_lljit_compiler(use_jit_link=True)


def load(launch: Launch, *, tracks_taint: bool, finds_nans: bool) -> LoadedKernel:
    kernel, key = launch.kernel, (tracks_taint, finds_nans)
    variants = _loaded.get(kernel) or _loaded.setdefault(kernel, {})
    found = variants.get(key)
    if isinstance(found, Unsupported):
        raise Unsupported(str(found), found.frames)
    if found and found.compiled.optimized:
        return found
    small = sum(math.prod(tensor.shape) for tensor in launch.tensors) < _SMALL_ELEMENTS
    quickly = small and (found is None or found.seconds < _PATIENCE_SECONDS)
    if found and quickly:
        return found
    variant = Variant.of(kernel.options, tracks_taint=tracks_taint, finds_nans=finds_nans)
    variant = replace(variant, bare=kernel.bare, sketches=kernel.sketches, counts=kernel.counts)
    try:
        fresh = variants[key] = _link(*_build(kernel, variant, quickly=quickly))
    except Unsupported as error:
        variants[key] = Unsupported(str(error), error.frames)
        raise
    return fresh


def reset(kernel: Kernel) -> None:
    """Have the runtime try its quickest checks on a kernel again."""
    for each in _loaded.get(kernel, {}).values():
        if isinstance(each, LoadedKernel):
            each.struct.revisited = each.struct.contested = each.struct.habits = 0


def generate(module: ir.Module, variant: Variant) -> tuple[str, Compiled]:
    from tilewright.execute.codegen import kernel  # A run whose kernels are cached does without it.

    return kernel.generate(module, variant)


def supported_operations() -> frozenset[str]:
    from tilewright.execute.codegen import kernel

    return kernel.supported_operations()


def _build(kernel: Kernel, variant: Variant, *, quickly: bool) -> tuple[Compiled, bytes]:
    key = sha256(f"{library.fingerprint()} {variant} {kernel.digest}".encode()).hexdigest()
    entry = cache.directory("kernels") / key[:2] / key[2:34]
    if stored := cache.read(entry):
        compiled, code = pickle.loads(stored)
        if compiled.optimized or quickly:
            return compiled, code
    try:
        text, compiled = generate(kernel.module, variant)
        quickly &= _LONG_LINES <= text.count("\n") < _STACK_LIMIT_LINES
        compiled = replace(compiled, optimized=not quickly)
        code = _assemble(text, _machine(compiled.optimized))
    except ir.ParseError as error:
        raise Unsupported(f"IR of an unknown form ({error})") from error
    except Unsupported:
        raise
    except Exception as error:  # A fault of ours must not end the user's run, nor pass for clean.
        raise Unsupported(f"something that trips its code generator ({error!r:.300})") from error
    cache.write(entry, pickle.dumps((compiled, code)))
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


def _link(compiled: Compiled, code: bytes) -> LoadedKernel:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    linked = builder.export_symbol("kernel").link(linker(), f"kernel{next(_library_numbers)}")
    sites = (structs.Site * len(compiled.sites))()
    for target, site in zip(sites, compiled.sites, strict=True):
        for name, _ in structs.Site._fields_:
            setattr(target, name, getattr(site, name))
    kernel = structs.Kernel(
        entry=linked["kernel"],
        sites=sites,
        scratch_bytes=compiled.scratch_bytes,
        site_count=len(sites),
        counter_count=compiled.counter_count,
        basic_block_count=len(compiled.basic_blocks),
        tracks_taint=compiled.tracks_taint,
        synchronizes=compiled.synchronizes,
        cancels=compiled.cancels,
    )
    return LoadedKernel(compiled, ctypes.addressof(kernel), kernel, linked)
