"""Chooses what to measure next: a Gaussian process learns where the cost model is wrong."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from tilewright.tuner import space
from tilewright.tuner.model import Model
from tilewright.tuner.space import Config
from tilewright.tuner.survey import Column

Matrix = NDArray[np.float64]
Places = NDArray[np.int64]

_NOISE = 0.01
_THREADS = ThreadpoolController()


@dataclass(frozen=True, slots=True)
class _View:
    """How many times worse than usual the model is, and whether it is of any use at all.

    The measurements choose a view, and must overcome its `oddness` (a negative log probability).
    """

    doubt: float
    trusts: bool
    oddness: float


_VIEWS = (_View(1, True, 0), _View(3, True, 1), _View(9, True, 2), _View(4, False, 3))


@dataclass(frozen=True, slots=True, kw_only=True)
class Beliefs:
    """How the model errs, in natural logarithms of time. `reach` counts doublings of a setting."""

    weights: float = 0.4
    trend: float = 0.02
    joint: float = 0.12
    single: float = 0.05
    own: float = 0.03
    reach: float = 1.5
    slow: float = 0.1
    boldness: float = 1.7
    kinship: float = 4.0


@dataclass(frozen=True, slots=True)
class Neighbour:
    """Another key, `distance` doublings away, with each config's time over the model's."""

    distance: float
    ratios: Mapping[int, float]


@contextlib.contextmanager
def _on_one_thread() -> Iterator[None]:
    """The matrices are small, and BLAS's threads would spin on the compilers' processors."""
    with _THREADS.limit(limits=1, user_api="blas"):
        yield


class Search:
    def __init__(
        self,
        model: Model,
        configs: Sequence[Config],
        neighbours: Sequence[Neighbour] = (),
        beliefs: Beliefs | None = None,
    ) -> None:
        self._model, self._neighbours = model, neighbours
        self._beliefs = beliefs or Beliefs()
        self._places = _coordinates(configs)
        self.refresh()

    def refresh(self) -> None:
        """Read the model again, once it has learnt from the compiler."""
        self.prior = self._model.seconds()
        self._standing = np.log(self.prior / self.prior.min())
        self._handicaps = np.log(self._model.handicaps())
        slopes = [self._model.sensitivities(), self._standing[:, None] / 4]
        self._slopes = np.hstack(slopes) * self._beliefs.weights

    @_on_one_thread()
    def propose(self, seconds: Mapping[int, float], among: Sequence[int], count: int) -> list[int]:
        """Return the configs with the most to gain, each as if those before it were measured."""
        candidates = np.array(among, int)
        view, mean, explained = self._posterior(seconds, candidates)
        mean += self._handicaps[candidates]
        variance = 1 + self._variance(candidates, view) - (explained**2).sum(axis=0)
        chosen: list[int] = []
        for _ in range(min(count, len(candidates))):
            # With nothing measured, the unknown level of all times would pass for promise.
            boldness = self._beliefs.boldness if seconds or chosen else 0.0
            at = int(np.argmin(mean - boldness * np.sqrt(np.maximum(variance, 0))))
            chosen.append(int(candidates[at]))
            shared = 1 + self._covariance(candidates[[at]], candidates, view)[0]
            shared = (shared - explained[:, at] @ explained) / math.sqrt(max(variance[at], 1e-6))
            explained = np.vstack([explained, shared])
            variance, mean[at] = variance - shared**2, np.inf
        return chosen

    @_on_one_thread()
    def expected(self, seconds: Mapping[int, float]) -> Column:
        """Return each config's likely time."""
        likely: Column = np.exp(self._posterior(seconds, np.arange(len(self.prior)))[1])
        return likely

    def _posterior(
        self, seconds: Mapping[int, float], candidates: Places
    ) -> tuple[_View, Column, Matrix]:
        """Return the likeliest view, the mean, and a factor of the explained covariance."""
        own = Neighbour(0.0, {at: each / self.prior[at] for at, each in seconds.items()})
        groups, beliefs = [own, *self._neighbours], self._beliefs
        seen = np.array([at for group in groups for at in group.ratios], int)
        prior = np.log(self.prior[candidates])
        if not len(seen):
            return _VIEWS[0], prior, np.zeros((0, len(candidates)))
        group_of = np.repeat(np.arange(len(groups)), [len(each.ratios) for each in groups])
        logs = [np.log(list(each.ratios.values())) for each in groups]
        levels = [float(np.median(each)) if len(each) else 0.0 for each in logs]
        errors = np.concatenate([each - level for each, level in zip(logs, levels, strict=True)])
        kinships = (0.9 * math.exp(-each.distance / beliefs.kinship) for each in self._neighbours)
        likeness = np.array([1.0, *kinships])[group_of]
        # A slow config says little about the fast ones.
        slowness = np.abs(errors)
        if seconds:
            slowness[: len(seconds)] = np.log(np.array([*seconds.values()]) / min(seconds.values()))
        same = group_of[:, None] == group_of  # Each group's times have a level of their own.
        rest = same + np.diag(_NOISE**2 + (beliefs.slow * slowness) ** 2)
        related = np.where(same, 1, np.outer(likeness, likeness))
        factors = {
            view: np.linalg.cholesky(self._covariance(seen, seen, view) * related + rest)
            for view in _VIEWS
        }
        misses = {view: errors + (not view.trusts) * self._standing[seen] for view in _VIEWS}
        view = min(_VIEWS, key=lambda each: _surprise(factors[each], misses[each]) + each.oddness)
        cross = self._covariance(seen, candidates, view) * likeness[:, None]
        explained = np.linalg.solve(factors[view], cross + (group_of == 0)[:, None])
        learnt = np.linalg.solve(factors[view], misses[view]) @ explained
        prior -= (not view.trusts) * self._standing[candidates]
        return view, prior + levels[0] + learnt, explained

    def _covariance(self, rows: Places, columns: Places, view: _View) -> Matrix:
        """The model may be off in its weights, in its view of each setting, and of all at once."""
        beliefs = self._beliefs
        missed = beliefs.trend**2 * self._places[rows] @ self._places[columns].T
        squares = np.zeros_like(missed)
        for axis in self._places.T:
            apart = ((axis[rows, None] - axis[columns]) / beliefs.reach) ** 2
            missed += beliefs.single**2 * np.exp(-apart)
            squares += apart
        missed += beliefs.joint**2 * np.exp(-np.sqrt(squares)) / view.doubt
        refitted = view.trusts * self._slopes[rows] @ self._slopes[columns].T
        own = beliefs.own**2 * (rows[:, None] == columns)
        total: Matrix = refitted + view.doubt**2 * missed + own
        return total

    def _variance(self, candidates: Places, view: _View) -> Column:
        beliefs = self._beliefs
        missed = beliefs.trend**2 * (self._places[candidates] ** 2).sum(axis=1)
        missed += beliefs.single**2 * self._places.shape[1] + beliefs.joint**2 / view.doubt
        refitted = view.trusts * (self._slopes[candidates] ** 2).sum(axis=1)
        variance: Column = refitted + view.doubt**2 * missed + beliefs.own**2
        return variance


def _surprise(factor: Matrix, errors: Column) -> float:
    """Return the errors' negative log likelihood, given their covariance's Cholesky factor."""
    return float((np.linalg.solve(factor, errors) ** 2).sum() / 2 + np.log(factor.diagonal()).sum())


def _coordinates(configs: Sequence[Config]) -> Matrix:
    """Place configs so that a doubling of a number, or a change of a choice, is one step."""
    settings = [config.all_kwargs() for config in configs]
    axes: list[Column] = []
    for name in dict.fromkeys(name for each in settings for name in each):
        values = [each.get(name) for each in settings]
        if all(type(value) in (int, float) and value > 0 for value in values):
            axes.append(np.log2(np.array(values, float)))
        else:
            texts = np.array([space.text(value) for value in values])
            axes += [(texts == each) / math.sqrt(2) for each in np.unique(texts)]
    varied = [axis - axis.mean() for axis in axes if axis.min() < axis.max()]
    return np.array(varied).reshape(len(varied), len(configs)).T
