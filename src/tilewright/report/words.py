"""The wording that all output formats share."""

import unicodedata
from collections.abc import Sequence

from tilewright.finding import Finding, Kind, TensorView, Unchecked

MEANINGS: dict[Kind, str] = {
    "out-of-bounds": "An unmasked element is outside the tensor that its pointer came from",
    "index-overflow": "Integer arithmetic wrapped, and the result reached an address or a mask",
    "missing-barrier": "Two threads of one program touch the same memory with no barrier between",
    "race": "Two programs touch the same memory, one writes, and nothing orders them",
    "uninitialized": "A value that was never written reaches a store, an address or a branch",
    "bad-hint": "A hint to the compiler is false",
    "division-by-zero": "An integer is divided by zero",
    "assertion": "A device assertion fails",
    "hang": "No program can make progress",
    "nan": "Finite inputs give a NaN or an infinity that reaches a store",
    "descriptor": "A tensor descriptor breaks the target's rules",
    "resources": "The kernel needs more than the target has",
    "grid": "The grid is beyond the target's limits",
    "compile": "The kernel does not compile for the target",
    "autotune-state": "Autotuning reruns a kernel that changes its own inputs",
    "misaligned": "An address is no multiple of its type's size",
    "specialization": "A compiled kernel gets arguments that break what it was compiled for",
    "config-mismatch": "An autotuned kernel's configs give different outputs, beyond rounding",
    "recompile": "A kernel is compiled for many values of a constant that sizes no tile",
    "wrong-result": "A result and its reference still differ when both are computed in float64",
    "precision": "The formula is right, but the kernel loses far more to rounding than it must",
    "stream-race": "Work on two streams touches the same memory, one writes, and nothing orders it",
    "use-after-free": "A graph, another stream or a stored address uses memory that was freed",
    "capture": "CUDA refuses this call while a graph is being captured",
    "wrong-device": "A kernel gets a tensor of a device other than the current one",
    "hidden-write": "A kernel writes a tensor that PyTorch counts on being unchanged",
    "missing-wait": "Shared or tensor memory is used while something else may still be using it",
}


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def amount(number: float, unit: str = "") -> str:
    """Write a number with three digits and an SI prefix."""
    for prefix in ("", "k", "M", "G", "T", "P"):
        if number < 999.5 or prefix == "P":
            break
        number /= 1000
    return f"{number:.3g} {prefix}{unit}".strip()


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds * 1e6:.4g} us"


def describe(tensor: TensorView) -> str:
    return (
        f"`{tensor.name}` is {tensor.dtype} of shape {list(tensor.shape)} "
        f"with strides {list(tensor.strides)}"
    )


def first_at_fault(finding: Finding) -> str:
    """Name the first program and element at fault, and say how many more there are."""
    parts = []
    if finding.program is not None:
        parts.append(f"program {finding.program}")
    if finding.lane:
        parts.append(f"element {list(finding.lane)}")
    more = f", and {finding.count - 1:,} more" if finding.count > 1 else ""
    return ", ".join(parts) + more if parts else ""


def is_arithmetic(finding: Finding) -> bool:
    """Whether a finding points at an operator rather than at a call."""
    return finding.kind in ("index-overflow", "division-by-zero", "nan")


def describe_unchecked(unchecked: Unchecked) -> str:
    return f"`{unchecked.kernel}`: {unchecked.reason}" if unchecked.kernel else unchecked.reason


def visible(text: str) -> str:
    """Escape the control characters, which a terminal would interpret instead of showing."""
    return "".join(
        ascii(letter)[1:-1]
        if unicodedata.category(letter) in ("Cc", "Cf", "Cs", "Zl", "Zp")
        else letter
        for letter in text.replace("\t", "    ")
    )
