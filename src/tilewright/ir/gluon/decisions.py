"""What Triton's compiler decides about a Gluon kernel. It travels as a comment in the IR's text."""

import json
from dataclasses import asdict, dataclass, field

MARK = "\n// gluon:"


def is_gluon(text: str) -> bool:
    """Whether some IR, in any form, has layouts from the start."""
    return '"ttg.num-warps"' in text


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """A linear layout of the last axes of a memory descriptor, which take `size_bytes` in a CTA.

    Each of `bases` is a bit of an address, with the coordinates that setting it flips. `copies` has
    the bits that lead to another copy of an element.
    """

    rank: int
    bases: list[tuple[int, list[int]]]
    copies: int
    size_bytes: int


@dataclass(slots=True, kw_only=True)
class Decisions:
    """The keys are the ids of operations.

    - `layouts`: of the memory descriptor that one gives, or the name of a layout that is not read.
    - `holders`: for a tile of registers in a cluster, the coordinates that each bit of a CTA's
      number flips.
    - `places`: the address of a buffer. `scratch`: the address and size of the compiler's own.
    - `fenced`: those before which the compiler puts a proxy fence.
    - `met_before` and `met_after`: those beside which it puts a barrier across the cluster.

    A list is None if the compiler did not say, and then it is taken to have every operation.
    """

    backend: str
    ctas: int
    warps: int
    warp_size: int
    layouts: dict[str, Layout | str] = field(default_factory=dict)
    holders: dict[str, list[list[int]]] = field(default_factory=dict)
    places: dict[str, int] = field(default_factory=dict)
    scratch: dict[str, tuple[int, int]] = field(default_factory=dict)
    fenced: list[str] | None = None
    met_before: list[str] | None = None
    met_after: list[str] = field(default_factory=list)

    def comment(self) -> str:
        return f"{MARK} {json.dumps(asdict(self))}"

    @classmethod
    def read(cls, text: str) -> "Decisions":
        found = cls(**json.loads(text.rpartition(MARK)[2].partition("\n")[0]))
        for key, each in found.layouts.items():
            found.layouts[key] = Layout(**each) if isinstance(each, dict) else each
        return found
