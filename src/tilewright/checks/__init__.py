"""Rules about descriptors, barriers, resources and outputs: pure functions of facts."""

__all__ = ["barriers", "builds", "descriptors", "limits", "outputs"]
