"""The part of an output that no kernel had written when the script failed."""

import math
from dataclasses import dataclass

from tilewright.finding import Frame, TensorView
from tilewright.report.words import counted


@dataclass(frozen=True, slots=True, kw_only=True)
class Unwritten:
    """The unwritten elements of one output tensor.

    `first` and `last` are the corners of their bounding box, as indices.
    """

    kernel: str
    tensor: TensorView
    count: int
    first: tuple[int, ...]
    last: tuple[int, ...]
    frames: tuple[Frame, ...]
    allocated_at: Frame | None

    @property
    def message(self) -> str:
        spans = [range(low, high + 1) for low, high in zip(self.first, self.last, strict=True)]
        box = ", ".join(map(_index, spans, self.tensor.shape))
        solid = self.count == math.prod(map(len, spans))
        return (
            f"`{self.kernel}` left {self.count:,} of the "
            f"{counted(math.prod(self.tensor.shape), 'element')} of `{self.tensor.name}` unwritten"
            f"{':' if solid else ', within'} {self.tensor.name}[{box or '()'}]"
        )


def _index(span: range, size: int) -> str:
    if len(span) == size:
        return ":"
    return str(span.start) if len(span) == 1 else f"{span.start}:{span.stop}"
