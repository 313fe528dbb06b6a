"""Builds the C runtime for this machine, once, and loads it."""

import ctypes
import os
import shlex
from functools import cache as once
from hashlib import sha256
from pathlib import Path

import llvmlite.binding as llvm

from tilewright.execute import abi
from tilewright.support import native

_PACKAGE = Path(__file__).parent
# Each file uses only those before it.
_SOURCES = (
    "abi.h gluon/abi.h runtime.h trace.c records.c order.c turns.c copies.c undo.c queues.c "
    "atomics.c gluon/clocks.c gluon/partitions.c gluon/pieces.c gluon/mbarriers.c gluon/moves.c "
    "gluon/chip.c conflicts.c claims.c overlap.c races.c bounds.c survey.c rows.c written.c "
    "routes.c sketch.c counters.c schedule.c memory.c assertions.c print.c math.c tiles.c team.c "
    "products.c launch.c"
)
_X86_FLAGS = "-march=native -mtune=native -mprefer-vector-width=512"
_FLAGS = (
    "-std=gnu11 -O2 -ftree-vectorize -fno-fast-math -ffp-contract=fast -fno-math-errno "
    "-fno-trapping-math -fno-strict-aliasing -fwrapv -pthread -D_GNU_SOURCE "
    "-U_FORTIFY_SOURCE "  # Its longjmp refuses to leave a fiber's stack.
    + ("-mcpu=native" if os.uname().machine == "aarch64" else _X86_FLAGS)
)


@once
def fingerprint() -> str:
    """Identify all that a compiled kernel depends on: our sources, LLVM and the processor."""
    digest = sha256(f"{llvm.llvm_version_info} {_processor()}".encode() + _runtime_source())
    for source in sorted([*_PACKAGE.rglob("*.py"), *(_PACKAGE.parent / "ir").rglob("*.py")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


def _processor() -> str:
    return f"{llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()}"


@once
def _runtime_source() -> bytes:
    paths = {name.encode(): abi.HEADER.parent / name for name in _SOURCES.split()}
    files = (b'#line 1 "%s"\n%s' % (name, path.read_bytes()) for name, path in paths.items())
    return abi.c_constants().encode() + b"".join(files)


@once
def load() -> ctypes.CDLL:
    # Our flags come last, and win: conda's CFLAGS, for one, name a processor of 2004.
    flags = [*shlex.split(f"{os.environ.get('CFLAGS', '')} {_FLAGS}"), "-lm", "-ldl"]
    source = _runtime_source()
    library = native.load("Tilewright's runtime", source, flags, ctypes.RTLD_GLOBAL, _processor())
    library.tw_run.argtypes = [ctypes.c_char_p]
    library.tw_covers.argtypes = [ctypes.POINTER(abi.structs.BufferBounds), ctypes.c_uint64]
    library.tw_begin_sketch.argtypes = [ctypes.c_void_p, ctypes.c_int64] * 2
    library.tw_begin_sketch.restype = None
    library.tw_begin_counting.argtypes = [ctypes.c_void_p]
    library.tw_begin_counting.restype = None
    library.tw_is_full.argtypes = [ctypes.c_void_p, ctypes.c_int64]
    library.tw_reaches.argtypes = [ctypes.POINTER(abi.structs.Results), ctypes.c_void_p]
    library.tw_reaches.restype = ctypes.c_int64
    library.tw_multiply.argtypes = [ctypes.POINTER(abi.structs.Product), ctypes.c_int64]
    library.tw_results.argtypes = [ctypes.c_int64]
    library.tw_results.restype = ctypes.POINTER(abi.structs.Results)
    return library
