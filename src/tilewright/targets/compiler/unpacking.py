"""Another name for `deserialization`."""

from tilewright.targets.deserialization import deserialized as unpacked

__all__ = ["unpacked"]
