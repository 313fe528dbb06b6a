"""Rules about descriptors, barriers and resources: pure functions from facts to findings."""

__all__ = ["barriers", "builds", "descriptors", "limits"]
