"""The installed releases of Triton and PyTorch. Both are imported only when asked about."""

import re
from importlib import import_module

from tilewright.errors import UsageError

Release = tuple[int, ...]
"""A major and a minor version."""


def triton_release() -> Release:
    return _release("triton")


def torch_release() -> Release:
    return _release("torch")


def require_supported() -> None:
    _require("torch", oldest=(2, 9))
    _require("triton", oldest=(3, 6), newest=(3, 9))


def _release(package: str) -> Release:
    return tuple(map(int, re.findall(r"\d+", import_module(package).__version__)[:2]))


def _require(package: str, oldest: Release, newest: Release | None = None) -> None:
    try:
        release = _release(package)
    except ImportError as error:
        raise UsageError(f"{package} cannot be imported: {error}") from None
    if release < oldest or (newest and release > newest):
        last = "to {}.{}".format(*newest) if newest else "or newer"
        raise UsageError(
            f"{package} {import_module(package).__version__} is not supported: "
            f"Tilewright needs {oldest[0]}.{oldest[1]} {last}"
        )
