"""Why the kernels do not take a call. Nothing has been written when one of these is raised."""


class RejectedCall(Exception):
    """A call that the library passes to PyTorch, which runs it or raises its own error."""


class UnsupportedCall(RejectedCall, TypeError):
    """A call with an argument whose type, dtype or device the kernels do not take."""


class InvalidCall(RejectedCall, RuntimeError):
    """A call whose arguments do not fit together. The message is the same as PyTorch's."""


class InvalidAxis(RejectedCall, IndexError):
    """A call that names an axis which its tensors lack."""
