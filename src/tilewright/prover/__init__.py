"""Decides `out-of-bounds`, `index-overflow` and `race` without running a kernel.

Importing this package imports neither torch nor z3.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tilewright.errors import UsageError
from tilewright.prover.defaults import MAX_ELEMENTS, TIMEOUT_SECONDS

if TYPE_CHECKING:
    from tilewright.prover.proof import Proof

__all__ = ["MAX_ELEMENTS", "TIMEOUT_SECONDS", "check_limits", "proof", "prove", "single", "tracing"]


def prove(
    function: Callable[..., Any],
    *example_args: Any,
    max_elements: int = MAX_ELEMENTS,
    timeout: float = TIMEOUT_SECONDS,
    requires: Callable[..., Any] | None = None,
) -> "Proof":
    """Prove the kernels that `function` launches safe for every shape and flag, or refute it.

    The examples give the dtypes, ranks and layouts, and may be on any device. No kernel runs on
    them. `max_elements` bounds every tensor, and `timeout` is CPU seconds for each kernel.
    `requires` takes the function's arguments, and says what callers must provide. Look at the
    result's `verdict`, `complete`, `held`, `findings` and `counterexample`, or print it.
    """
    if hasattr(function, "arg_names") and hasattr(function, "run"):
        raise UsageError("prove needs the function that launches a kernel, not the kernel itself")
    if not callable(function):
        raise UsageError(f"prove needs a function first, not {type(function).__name__}")
    if requires is not None and not callable(requires):
        raise UsageError(f"requires must be a function, not {type(requires).__name__}")
    check_limits(max_elements, timeout)
    from tilewright.prover.proof import prove_call

    return prove_call(function, example_args, {}, max_elements, timeout, requires=requires)


def check_limits(max_elements: object, timeout: object) -> None:
    if type(max_elements) is not int or not 1 <= max_elements <= 2**44:
        raise UsageError(f"max_elements must be an integer from 1 to 2**44, not {max_elements!r}")
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise UsageError(f"timeout must be a number of seconds above zero, not {timeout!r}")
