"""Another name for `serialization`."""

from tilewright.targets.serialization import serialize as pack

__all__ = ["pack"]
