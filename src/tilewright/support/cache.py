"""The disk cache, which processes share without locks. Any of it can be deleted at any time.

A file's modification time is its last use. Writing may evict the least recently used files;
reading never does.
"""

import contextlib
import hashlib
import math
import os
import re
import stat
import tempfile
import time
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

# Release 0.1.0 leaves entries in `threads`.
Folder = Literal[
    "builds", "candidates", "intrinsics", "kernels", "pointwise", "runtime", "threads", "ttir"
]

_NAME = re.compile(r"[0-9a-f]{24,64}|(?:\w+_)?(?P<hash>[0-9a-f]{16,24})\.py")
_DEFAULT_GIGABYTES = 2
_BLOCK_BYTES = 4096
# Evicting stops at this share of the limit, and runs about once for each `_INTERVAL` of it written.
_KEPT, _INTERVAL = 3 / 4, 1 / 32
# A process may still need a source file after it has written it.
_SOURCE_SECONDS = 3600


def directory(name: Folder) -> Path:
    """Return the cache's folder `name`, which may not exist yet."""
    if chosen := os.environ.get("TILEWRIGHT_CACHE_DIR"):
        return Path(chosen) / name
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home) / "tilewright" / name


def read(path: Path) -> bytes | None:
    """Return an entry, or None if it is absent or damaged."""
    data = None
    with contextlib.suppress(OSError):
        if (data := _verified(path.read_bytes())) is not None:
            os.utime(path)
    return data


def write(path: Path, data: bytes) -> None:
    """Store an entry, named by 24 to 64 hex digits. An unwritable cache only costs time."""
    with contextlib.suppress(OSError):
        _replace(path, _checksum(data) + data)


def write_source(folder: Folder, text: str, prefix: str = "") -> Path:
    """Return a Python file that is named by its text. It is absent if it cannot be written."""
    data = text.encode(errors="replace")
    path = directory(folder) / f"{prefix}{hashlib.sha256(data).hexdigest()[:16]}.py"
    with contextlib.suppress(OSError):
        if path.exists() and path.read_bytes() == data:
            os.utime(path)
        else:
            _replace(path, data)
    return path


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(data)
    os.replace(partial.name, path)
    # Evicting lists every file. So a write does it with a chance in proportion to its size, which
    # needs no count shared between processes. The name is a hash, and serves as the random number.
    limit = _limit_bytes()
    if zlib.crc32(os.fsencode(path.name)) / 2**32 * limit * _INTERVAL < _on_disk(len(data)):
        _evict(limit * _KEPT)


def _evict(kept_bytes: float) -> None:
    """Delete the least recently used files beyond `kept_bytes`. Others may be doing so too."""
    total, now = 0, time.time()
    for used, size, path in sorted(_listing(), reverse=True):
        total += size
        if total > kept_bytes and (path.suffix != ".py" or now - used > _SOURCE_SECONDS):
            with contextlib.suppress(OSError):
                if _is_ours(path):
                    path.unlink()


def _listing() -> Iterator[tuple[float, int, Path]]:
    """Yield the last use and the size of each plain file that is named like ours."""
    for folder in map(directory, get_args(Folder)):
        for path in (*folder.glob("*"), *folder.glob("[0-9a-f][0-9a-f]/*")):
            with contextlib.suppress(OSError):
                if _NAME.fullmatch(path.name) and stat.S_ISREG((status := path.lstat()).st_mode):
                    yield status.st_mtime, _on_disk(status.st_size), path


def _is_ours(path: Path) -> bool:
    """Go by the contents, since `TILEWRIGHT_CACHE_DIR` may name a folder with the user's files."""
    data, name = path.read_bytes(), _NAME.fullmatch(path.name)
    if name and name["hash"]:
        return hashlib.sha256(data).hexdigest().startswith(name["hash"])
    return _verified(data) is not None


def _limit_bytes() -> float:
    text = os.environ.get("TILEWRIGHT_CACHE_GIGABYTES") or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text) * 2**30
    message = f"TILEWRIGHT_CACHE_GIGABYTES must be a positive number, not {text!r}"
    warnings.warn(message, stacklevel=1)
    return _DEFAULT_GIGABYTES * 2**30


def _on_disk(size: int) -> int:
    return math.ceil(size / _BLOCK_BYTES) * _BLOCK_BYTES


def _verified(stored: bytes) -> bytes | None:
    return stored[4:] if stored[:4] == _checksum(stored[4:]) else None


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(b"entry" + data).to_bytes(4, "little")
