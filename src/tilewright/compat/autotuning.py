"""What an autotuner needs of Triton's private interfaces."""

import collections
import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any

from triton.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import driver

from tilewright.support.patches import Patches


class SkippedConfig(CompileTimeAssertionFailure):  # type: ignore[misc]
    """An error for which `triton.autotune` skips a config. Its message quotes no source."""

    def _format_message(self) -> str:
        return str(self.error_message)


def custom_do_bench(autotuner: Any) -> Any:
    """Return the user's `do_bench`, or the one made from `warmup`, `rep` and `use_cuda_graph`."""
    return autotuner._do_bench


def use_binary(patches: Patches, function: Any, binary: bytes, metadata: dict[str, Any]) -> None:
    """Make a jit function load this binary instead of compiling, with a cache of its own."""

    def load(source: Any, target: Any, options: Any) -> Any:
        extension = "cubin" if target.backend == "cuda" else "hsaco"
        name = hashlib.sha256(binary).hexdigest()
        described = json.dumps({"hash": name, **metadata})
        files = {f"kernel.{extension}": binary, "kernel.json": described.encode()}
        with tempfile.TemporaryDirectory() as folder:
            for file, data in files.items():
                Path(folder, file).write_bytes(data)
            return CompiledKernel(source, {file: str(Path(folder, file)) for file in files}, name)

    patches.set(function, "device_caches", collections.defaultdict(function.create_binder))
    function.device_caches[driver.active.get_current_device()]  # This sets `compile`.
    patches.set(function, "compile", load)
