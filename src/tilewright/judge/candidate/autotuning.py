"""Forces an autotuner's choice of config, since on a GPU any of its configs may win."""

from collections.abc import Callable
from typing import Any

from tilewright.compat.jit import Autotuner
from tilewright.support import frames
from tilewright.support.patches import Patches

frames.mark_as_wrapper(__name__)


class ConfigSelector:
    """A patch of Triton's autotuner that moves one config to the front, where it wins.

    `count` is the largest number of configs that any autotuner has had.
    """

    def __init__(self, patches: Patches) -> None:
        self.count = 1
        self._index = 0
        self._tuners: list[Any] = []
        patches.wrap(Autotuner, "prune_configs", self._rotate)

    def select(self, index: int) -> None:
        while index != self._index and self._tuners:
            self._tuners.pop().cache.clear()
        self._index = index

    def _rotate(self, prune: Callable[..., Any], tuner: Any, *args: Any) -> list[Any]:
        configs = list(prune(tuner, *args))
        self._tuners.append(tuner)
        self.count = max(self.count, len(configs))
        first = self._index if self._index < len(configs) else 0
        return configs[first:] + configs[:first]
