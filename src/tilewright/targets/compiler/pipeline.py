"""Takes a kernel through Triton's stages, as a launch would, but with no driver and no cache."""

import base64
import contextlib
import io
import json
import pickle
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from triton import knobs
from triton.backends.compiler import GPUTarget, Language
from triton.compiler import CompilationError, make_backend
from triton.runtime import driver

from tilewright.compat import jit
from tilewright.targets import resources
from tilewright.targets.builds import Build, Depth, Failure
from tilewright.targets.compiler import (
    amdgcn,
    dots,
    early_stop,
    failures,
    layouts,
    llir,
    machine_code,
    ptx,
)
from tilewright.targets.deserialization import NotSerialized, deserialized
from tilewright.targets.gpus import Target
from tilewright.targets.listings import Listing
from tilewright.targets.serialized import Lowered, SerializedKernel
from tilewright.targets.threads import ThreadMap

_PASSES = ("ttgir", "llir")
_SPECIALIZE = re.compile(r"\btt\.warp_specialize\b")
_LINE_COMMENT = re.compile(r"^(\s*\.loc\b.*?)//.*", re.M)


class Compiler:
    """Triton's backend for one target. A process can have only one, as it sets the driver.

    It always makes a line table. Unless the user's Triton `names_lines` too, `ptxas` is not shown
    the names of the files, which it may refuse.
    """

    names_lines = True

    def __init__(self, target: Target) -> None:
        self._target = target
        self._gpu = GPUTarget(target.backend, target.arch, target.warp_size)
        # The front end asks the active driver for the target, whatever it is compiling for.
        properties = {"max_shared_mem": target.shared_bytes_per_block}
        driver.set_active(
            SimpleNamespace(
                get_current_target=lambda: self._gpu,
                get_current_device=lambda: 0,
                utils=SimpleNamespace(get_device_properties=lambda _: properties),
            )
        )
        knobs.nvidia.dump_ptxas_log = True
        self._backend = make_backend(self._gpu)
        # AMD's own test imports torch, which takes seconds and which a worker need not have.
        type(self._backend).is_within_2gb = staticmethod(lambda pointer: not pointer.large)

    def build(self, serialized: SerializedKernel, depth: Depth) -> Build:
        """Return the kernel's own errors as a `Failure`, and raise any other."""
        if serialized.lowered:
            return self._from_ir(pickle.loads(serialized.lowered)[self._target.name], depth)
        try:
            with deserialized(serialized) as (kernel, args, kwargs):
                try:
                    source, options = jit.bind(kernel, args, kwargs, self._gpu).specialize()
                except (AssertionError, KeyError, ValueError) as error:
                    return Build(failure=failures.of_options(error))
                try:
                    module = jit.front_end(source, self._backend, options)
                except (CompilationError, RuntimeError) as error:
                    return Build(failure=failures.of_front_end(error))
        except NotSerialized as missing:
            return Build.unknown(f"{missing} cannot be sent to the compiler's process")
        if depth == "front end":
            return Build()
        return self._back_end(module, source.language, options, depth)

    def _from_ir(self, lowered: Lowered | Failure, depth: Depth) -> Build:
        if isinstance(lowered, Failure):
            return Build(failure=lowered)
        if depth == "front end":
            return Build()
        module = jit.parse_ir(lowered.ttir, self._backend)
        options = self._backend.parse_options(lowered.options)
        return self._back_end(module, _language(lowered.ttir), options, depth)

    def thread_map(self, ttir: str, settings: dict[str, Any]) -> ThreadMap:
        """Compile TTIR as far as LLVM IR, and read the layouts and the barriers on the way."""
        options = self._backend.parse_options(settings)
        module = jit.parse_ir(layouts.with_op_ids(ttir, debug=bool(options.debug)), self._backend)
        stages, metadata = self._stages(options, _language(ttir))
        module = stages["ttir"](module, metadata) if "ttir" in stages else module
        module, threads = stages["ttgir"](module, metadata), options.num_warps * self._gpu.warp_size
        found = layouts.read(module, threads, options.num_ctas, is_gluon="ttir" not in stages)
        text = stages["llir"](module, metadata)
        return replace(found, blocks=llir.blocks(text), volatile=llir.volatile_loads(text))

    def listing(self, ttir: str, settings: dict[str, Any]) -> Listing:
        """Compile TTIR to machine code in which each instruction names its operation."""
        options = self._backend.parse_options(settings)
        module = jit.parse_ir(layouts.with_op_ids(ttir, debug=bool(options.debug)), self._backend)
        threads = options.num_warps * options.num_ctas * self._gpu.warp_size
        reader = machine_code.Reader(self._target, threads)
        return reader.listing(
            self._back_end(module, _language(ttir), options, "binary", reader.take)
        )

    def _stages(self, options: Any, language: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the backend's stages by name, and the metadata that they fill in."""
        stages: dict[str, Any] = {}
        self._backend.add_stages(stages, options, language)
        return stages, {"target": self._gpu, **vars(options)}

    def _back_end(
        self,
        module: Any,
        language: Any,
        options: Any,
        depth: Depth,
        after_stage: Callable[[str, Any], Any] = lambda stage, output: output,
    ) -> Build:
        stages, metadata = self._stages(options, language)
        products: list[dots.Product] = []
        outputs: dict[str, Any] = {}
        ttir = ""
        with contextlib.redirect_stdout(io.StringIO()) as log:
            for name, stage in stages.items():
                if name == "llir":
                    known = early_stop.allocate(
                        self._backend, module, partial(stage, module, metadata)
                    )
                    sized = _sizes(metadata | known) if "shared" in known else None
                    if sized and (depth == "memory" or not resources.fits(sized, self._target)):
                        return sized
                try:
                    module = stage(module, metadata)
                except (OSError, MemoryError):
                    raise
                except Exception as error:
                    failure = failures.of_back_end(error, outputs.get("ptx", ""))
                    if name in _PASSES and self._compiles_unspecialized(ttir, options):
                        failure = replace(failure, from_specializing=True)
                    return Build(failure=failure)
                module = outputs[name] = after_stage(name, module)
                if name == "ptx" and not self.names_lines:
                    module = _LINE_COMMENT.sub(r"\1", module)
                if name == ("ttir" if "ttir" in stages else "ttgir"):
                    products, ttir = dots.products(module), module.str()
        if self._target.backend == "cuda":
            registers, spill_bytes = ptx.registers(log.getvalue())
            emitted = ptx.instructions(outputs["ptx"])
        else:
            registers, spill_bytes = amdgcn.registers(outputs["amdgcn"])
            emitted = amdgcn.instructions(outputs["amdgcn"], self._target)
        build = replace(
            _sizes(metadata),
            registers=registers,
            spill_bytes=spill_bytes,
            dots=dots.match(products, emitted),
        )
        if depth != "loadable":
            return build
        image = base64.b64encode(outputs[self._backend.binary_ext]).decode()
        return replace(build, image=image, metadata=json.dumps(metadata, default=vars))

    def _compiles_unspecialized(self, ttir: str, options: Any) -> bool:
        """Whether a kernel asks for `warp_specialize`, and gets through the passes without it."""
        if (plain := _SPECIALIZE.sub("tw.unspecialized", ttir)) == ttir:
            return False
        stages, metadata = self._stages(options, Language.TRITON)
        try:
            module = jit.parse_ir(plain, self._backend)
            for name in _PASSES:
                module = stages[name](module, metadata)
        except RuntimeError:
            return False
        return True


def _language(text: str) -> Any:
    """Only Gluon's front end gives a module its warps."""
    return Language.GLUON if '"ttg.num-warps" = ' in text else Language.TRITON


def _sizes(metadata: dict[str, Any]) -> Build:
    return Build(
        warps=int(metadata["num_warps"]),
        cluster_size=int(metadata["num_ctas"]),
        shared_bytes=metadata["shared"],
        tensor_memory_columns=metadata.get("tmem_size") or 0,
        scratch_bytes=metadata.get("global_scratch_size") or 0,
    )
