"""How long a kernel takes on a GPU."""

__all__ = ["timer"]
