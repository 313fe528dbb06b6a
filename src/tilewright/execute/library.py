"""Builds the C runtime for this machine, once, and loads it."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from functools import cache as once
from hashlib import sha256
from pathlib import Path

from tilewright.errors import UsageError
from tilewright.execute import abi
from tilewright.support import cache

_PACKAGE = Path(__file__).parent
_CLOSE_ON_EXEC = 1
_FLAGS = (
    "-std=gnu11 -O2 -ftree-vectorize -ffp-contract=fast -fno-math-errno -fno-trapping-math "
    "-fno-strict-aliasing -fwrapv -fPIC -shared -pthread"
)


@once
def fingerprint() -> str:
    """Identify all that native code depends on: our sources, LLVM and the processor."""
    import llvmlite.binding as llvm

    digest = sha256(repr((llvm.llvm_version_info, llvm.get_host_cpu_name())).encode())
    digest.update(llvm.get_host_cpu_features().flatten().encode())
    for source in sorted([*_PACKAGE.rglob("*.py"), *(_PACKAGE.parent / "ir").rglob("*.py")]):
        digest.update(source.read_bytes())
    digest.update(_runtime_source())
    return digest.hexdigest()[:24]


@once
def _runtime_source() -> bytes:
    folder = _PACKAGE / "runtime"
    sources = [folder / "runtime.h", *sorted(folder.glob("*.c"))]
    return b"".join(
        b'#line 1 "%s"\n%s' % (path.name.encode(), path.read_bytes()) for path in sources
    )


@once
def load() -> ctypes.CDLL:
    import llvmlite.binding as llvm

    processor = llvm.get_host_cpu_name() + llvm.get_host_cpu_features().flatten()
    key = sha256(_runtime_source() + (_FLAGS + processor).encode()).hexdigest()[:24]
    entry = cache.directory("runtime") / key
    image = cache.read(entry)
    if image is None:
        cache.write(entry, image := _build())
    # Loading from memory works where the cache or /tmp is read-only or mounted noexec. The
    # descriptor stays open because the loader tells libraries apart by their path.
    # Some builds of Python lack `os.memfd_create`.
    descriptor = ctypes.CDLL(None).memfd_create(b"tilewright-runtime", _CLOSE_ON_EXEC)
    os.write(descriptor, image)
    library = ctypes.CDLL(f"/proc/self/fd/{descriptor}", mode=ctypes.RTLD_GLOBAL)
    library.tw_run.argtypes = [ctypes.c_char_p]
    library.tw_is_full.argtypes = [ctypes.c_void_p, ctypes.c_int64]
    library.tw_results.argtypes = [ctypes.c_int64]
    library.tw_results.restype = ctypes.POINTER(abi.Results)
    return library


def _build() -> bytes:
    chosen = shlex.split(os.environ.get("CC", ""))
    compiler = chosen or list(filter(None, map(shutil.which, ("gcc", "clang", "cc"))))[:1]
    if not compiler or not shutil.which(compiler[0]):
        missing = f"CC names {chosen[0]!r}, which was not found" if chosen else "none is on PATH"
        raise UsageError(f"the first run needs a C compiler (gcc or clang), but {missing}")
    native = "-mcpu=native" if os.uname().machine == "aarch64" else "-march=native"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "runtime.so"
        command = [
            *compiler,
            *_FLAGS.split(),
            native,
            "-x",
            "c",
            "-",
            "-lm",
            "-ldl",
            "-o",
            str(output),
        ]
        done = subprocess.run(command, input=_runtime_source(), capture_output=True, check=False)
        if done.returncode:
            message = done.stderr.decode(errors="replace").strip()
            raise UsageError(f"{compiler[0]} could not build Tilewright's runtime:\n{message}")
        return output.read_bytes()
