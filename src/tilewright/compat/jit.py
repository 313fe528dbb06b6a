"""Triton's JIT: binding a launch's arguments, specializing the kernel, and the front end.

Compile workers use this too, so it imports only Triton and the standard library.
"""

import functools
import inspect
import operator
import os
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from triton import knobs
from triton._C.libtriton import ir
from triton._utils import type_canonicalisation_dict
from triton.compiler import ASTSource, CompilationError, CompiledKernel, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.language import str_to_ty
from triton.runtime import Autotuner, Heuristics, JITFunction, KernelInterface, _allocation, driver
from triton.runtime.cache import get_override_manager
from triton.runtime.jit import compute_cache_key

from tilewright.support.patches import Patches

__all__ = [
    "ASTSource",
    "Autotuner",
    "Binding",
    "CompilationError",
    "CompileTimeAssertionFailure",
    "CompiledKernel",
    "Heuristics",
    "JITFunction",
    "KernelInterface",
    "LaunchHandler",
    "added_attributes",
    "bind",
    "current_gpu",
    "element_type",
    "front_end",
    "grid_sizes",
    "has_allocator",
    "intercept_launches",
    "is_overridden",
    "jit_function",
    "make_backend",
    "parse_ir",
]

LaunchHandler = Callable[[Any, tuple[Any, ...], dict[str, Any], Any, bool], Any]
"""Takes the place of `JITFunction.run`: (function, args, kwargs, grid, warmup)."""


@dataclass(slots=True)
class Binding:
    """A call's `arguments` by name, with the `types` that Triton specializes them to.

    Calls with an equal `key` need the same kernel. `kernels` is a cache for those, which belongs to
    the function, the target and the device.
    """

    function: Any
    backend: Any
    kwargs: Mapping[str, Any]
    arguments: dict[str, Any]
    types: list[Any]
    key: Hashable
    kernels: dict[Hashable, Any]

    @property
    def options(self) -> dict[str, Any]:
        """The call's keywords, with the options that `JITFunction.run` adds to them."""
        return {
            **self.kwargs,
            "debug": self.kwargs.get("debug", self.function.debug) or knobs.runtime.debug,
            "instrumentation_mode": knobs.compilation.instrumentation_mode,
        }

    def specialize(self) -> tuple[Any, Any]:
        """Return the `ASTSource` and the compiler's options, as `JITFunction.run` makes them."""
        function, kwargs = self.function, self.options
        options, *rest = function._pack_args(self.backend, kwargs, self.arguments, self.types, None)
        return function.ASTSource(function, *rest), options

    def call_hook(self, name: str, warmup: bool) -> bool:
        """Call one of the hooks in `knobs.runtime` that a compile calls, and return its answer.

        Triton would not compile a kernel that `preload` has put into its own cache.
        """
        if not (hook := getattr(knobs.runtime, name)):
            return False
        function, device = self.function, driver.active.get_current_device()
        given = self.options
        if hasattr(knobs.compilation, "fpsan_homomorphic_casts"):
            given["fpsan_homomorphic_casts"] = knobs.compilation.fpsan_homomorphic_casts
        given = {key: value for key, value in given.items() if key not in function.arg_names}
        key = compute_cache_key({}, self.types, given)
        if key in function.device_caches[device][0]:
            return False
        source, options = self.specialize()
        has_target = "target" in inspect.signature(function._call_hook).parameters
        place = (self.backend.target, device) if has_target else (device,)
        rest = source.constants, options, [source.attrs], warmup
        return bool(function._call_hook(hook, key, source.signature, *place, *rest))


def bind(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], gpu: Any = None, device: int = 0
) -> Binding:
    """Bind a call for the active driver's target. A caller that knows that `gpu` saves a query."""
    gpu = gpu or current_gpu()
    # Triton keys this cache by device number, so our entries stay apart from its own.
    cache = "tilewright", gpu.backend, gpu.arch, device
    kernels, _, _, backend, binder = function.device_caches[cache]
    arguments, types, options = binder(*args, **kwargs)
    key = tuple(types), str(options) if options else ""
    return Binding(function, backend, kwargs, arguments, types, key, kernels)


def current_gpu() -> Any:
    """Return the `GPUTarget` of the active driver."""
    return driver.active.get_current_target()


@functools.cache
def element_type(dtype: Any) -> Any:
    """Return the `tl.dtype` for a dtype of PyTorch's or a signature's name, or None."""
    name = str(dtype).removeprefix("torch.")
    try:
        return str_to_ty(type_canonicalisation_dict.get(name, name), None)
    except KeyError:
        return None


def front_end(source: Any, backend: Any, options: Any) -> Any:
    """Return the MLIR module of an `ASTSource`, before any pass has run."""
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    return source.make_ir(backend.target, options, codegen, modules, context)


def parse_ir(text: str, backend: Any) -> Any:
    """Return the MLIR module of some IR that this Triton printed."""
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    with tempfile.NamedTemporaryFile("w", suffix=".ttir", encoding="utf-8") as file:
        # Triton prints the WMMA layout of a single warp in a form that it cannot read.
        file.write(text.replace("ctaLayout = {}", "ctaLayout = {warp = []}"))
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


def is_overridden(source: Any, options: Any) -> bool:
    """Whether Triton would take a stage of this kernel from a file, and not from its source."""
    if knobs.compilation.override:
        folder = get_override_manager(source.hash()).cache_dir
        return os.path.isdir(folder) and bool(os.listdir(folder))
    return bool(getattr(options, "ir_override", None))


def added_attributes(function: Any) -> dict[str, Any]:
    """Return the attributes that a script has given to a jit function, which kernels can read."""
    names = sorted(vars(function).keys() - _stock_attributes())
    return {name: vars(function)[name] for name in names}


@functools.cache
def _stock_attributes() -> set[str]:
    return {*vars(JITFunction(has_allocator)), "ASTSource", "CompiledKernel", "compile"}


def grid_sizes(grid: Any, arguments: Mapping[str, Any]) -> tuple[int, int, int]:
    """Return all three sizes of a grid, which may be a function of the arguments."""
    sizes, index = grid(arguments) if callable(grid) else grid, operator.index
    count = len(sizes)
    return index(sizes[0]), index(sizes[1]) if count > 1 else 1, index(sizes[2]) if count > 2 else 1


def intercept_launches(patches: Patches, handler: LaunchHandler) -> Callable[..., Any]:
    """Send each `kernel[grid](...)` to `handler`. Return the `JITFunction.run` that it replaces."""

    def run(function: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        return handler(function, args, kwargs, grid, warmup)

    replaced: Callable[..., Any] = JITFunction.run
    patches.set(JITFunction, "run", run)
    return replaced


def jit_function(kernel: Any) -> Any:
    """Return the `JITFunction` under any decorators, or None, as under `TRITON_INTERPRET`."""
    while kernel is not None and not isinstance(kernel, JITFunction):
        kernel = getattr(kernel, "fn", None)
    return kernel


def has_allocator() -> bool:
    """Tell if the program has called `triton.set_allocator`, which some kernels need."""
    return not isinstance(_allocation._allocator.get(), _allocation.NullAllocator)
