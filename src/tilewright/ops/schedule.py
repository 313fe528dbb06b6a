"""What a call allocates and launches. It is noted first, so that a fast path can repeat it."""

import enum
import itertools
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch

from tilewright.ops import launches, outputs
from tilewright.ops.backends import Backend
from tilewright.ops.launches import ALIGNMENT, Argument, Launch, Step
from tilewright.ops.layout import TensorGeometry, contiguous

_T = TypeVar("_T")
_SLAB_ELEMENTS = 2**16


class Purpose(enum.Enum):
    RUN = enum.auto()
    SOURCE = enum.auto()
    SHAPES = enum.auto()
    """For fake tensors, whose symbolic sizes a tiling would constrain."""


class Schedule:
    """The tensors that a call has `allocated`, its `views` with their bases, and its `launches`.

    It is `repeatable` if another call with the same layouts may do exactly the same, whatever the
    values of its `arguments`.
    """

    def __init__(self, backend: Backend, purpose: Purpose = Purpose.RUN) -> None:
        self.backend, self.purpose = backend, purpose
        self.arguments: list[Argument] = []
        self.allocated: list[torch.Tensor] = []
        self.views: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.launches: list[Launch] = []
        self.repeatable = True
        self._batch: list[list[Step]] | None = None
        self._slabs: dict[tuple[torch.dtype, torch.device], tuple[torch.Tensor, int]] = {}

    def allocate(
        self, geometry: TensorGeometry, dtype: torch.dtype, device: torch.device
    ) -> torch.Tensor:
        self.allocated.append(torch.empty_strided(*geometry, dtype=dtype, device=device))
        return self.allocated[-1]

    def scratch(self, elements: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        """Return a vector for the kernels alone. In a batch, many share one allocation."""
        if not self.is_batching or elements > _SLAB_ELEMENTS:
            return self.allocate(contiguous((elements,)), dtype, device)
        slab, used = self._slabs.get((dtype, device), (None, 0))
        if slab is None or used + elements > _SLAB_ELEMENTS:
            slab, used = self.allocate(contiguous((_SLAB_ELEMENTS,)), dtype, device), 0
        self._slabs[dtype, device] = slab, used + elements + -elements % ALIGNMENT
        return self.view(slab, contiguous((elements,)), used)

    def resized(self, out: torch.Tensor, geometry: TensorGeometry) -> torch.Tensor:
        self.repeatable = False
        if self.purpose is not Purpose.RUN:
            return self.allocate(geometry, out.dtype, out.device)
        outputs.resize(out, geometry)
        return out

    def view(self, base: torch.Tensor, geometry: TensorGeometry, offset: int = 0) -> torch.Tensor:
        """Return a view that starts `offset` elements behind `base`."""
        self.views.append((view_of(base, geometry, offset), base))
        return self.views[-1][0]

    @property
    def is_batching(self) -> bool:
        return self._batch is not None

    def launch(self, steps: Iterable[Step]) -> None:
        """Launch steps one after the other."""
        if self._batch is not None:
            self._batch[-1] += steps
        elif self.purpose is not Purpose.SHAPES:
            self.launches += [launches.alone(step, self.backend.max_programs) for step in steps]

    def together(self, calls: Iterable[Callable[[], _T]]) -> list[_T]:
        """Make calls that do not depend on each other, and return their results.

        Their first steps share a few launches, then their second steps do, and so on.
        """
        self._batch, results = [], []
        for call in calls:
            self._batch.append([])
            results.append(call())
        batch, self._batch = self._batch, None
        for steps in itertools.zip_longest(*batch):
            self.launches += launches.together(filter(None, steps), self.backend.max_programs)
        return results


def view_of(base: torch.Tensor, geometry: TensorGeometry, offset: int) -> torch.Tensor:
    return base.detach().as_strided(*geometry, base.storage_offset() + offset)
