"""Where derived files are kept. Everything here can be deleted at any time."""

import contextlib
import os
import tempfile
import zlib
from pathlib import Path


def directory(name: str) -> Path:
    """Return the cache's folder `name`, which may not exist yet."""
    if chosen := os.environ.get("TILEWRIGHT_CACHE_DIR"):
        return Path(chosen) / name
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home) / "tilewright" / name


def read(path: Path) -> bytes | None:
    """Return an entry, or None if it is absent or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    return stored[4:] if stored[:4] == _checksum(stored[4:]) else None


def write(path: Path, data: bytes) -> None:
    """Store an entry whole or not at all. A cache that cannot be written only costs time."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(_checksum(data) + data)
        os.replace(partial.name, path)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(b"entry" + data).to_bytes(4, "little")
