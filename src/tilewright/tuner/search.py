"""Chooses what to measure next by Bayesian optimization.

A Gaussian process models the error of the cost model, in natural logarithms of time.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import ContextDecorator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from tilewright.tuner import space
from tilewright.tuner.cost_model import CostModel
from tilewright.tuner.sampling import Column
from tilewright.tuner.space import Config

Matrix = NDArray[np.float64]
Indices = NDArray[np.int64]

# Standard deviations of the cost model's errors:
_WEIGHT_ERROR = 0.4  # in each of its weights,
_TREND_ERROR = 0.02  # linear in the settings,
_SINGLE_ERROR = 0.05  # smooth along one setting,
_JOINT_ERROR = 0.12  # smooth along all at once,
_OWN_ERROR = 0.03  # and each config's own.
_NOISE, _SLOW_NOISE = 0.01, 0.1
# Length scales, in doublings.
_SETTING_SCALE, _KEY_SCALE = 1.5, 4.0
_EXPLORATION = 1.7  # The lower confidence bound is this many deviations below the mean.
# The matrices are small, and BLAS's threads would spin on the compilers' processors.
_on_one_thread: ContextDecorator = ThreadpoolController().wrap(limits=1, user_api="blas")


@dataclass(frozen=True, slots=True)
class _Hypothesis:
    """A hypothesis on the cost model: how much worse than usual it is, and if it is of any use.

    The one that best explains the measurements is used. `penalty` is its negative log prior.
    """

    scale: float
    uses_model: bool
    penalty: float


_HYPOTHESES = [_Hypothesis(3**n, True, n) for n in range(3)] + [_Hypothesis(4, False, 3)]


@dataclass(frozen=True, slots=True)
class Neighbour:
    """Another key, `distance` doublings away, with each config's measured over predicted time."""

    distance: float
    ratios: Mapping[int, float]


class BayesianSearch:
    """The posterior over the configs' times, given measurements under this key and others."""

    def __init__(
        self, model: CostModel, configs: Sequence[Config], neighbours: Sequence[Neighbour] = ()
    ) -> None:
        self._model, self._neighbours = model, neighbours
        self._points = _coordinates(configs)
        self.refresh()

    def refresh(self) -> None:
        """Read the model again, after it has learnt from the compiler."""
        self.prior = self._model.seconds()
        self._log_slowdown = np.log(self.prior / self.prior.min())
        self._penalties = np.log(self._model.penalties())
        slopes = [self._model.sensitivities(), self._log_slowdown[:, None] / 4]
        self._slopes = np.hstack(slopes) * _WEIGHT_ERROR

    @_on_one_thread
    def propose(self, seconds: Mapping[int, float], among: Sequence[int], count: int) -> list[int]:
        """Return the most promising configs, each chosen as if those before it were measured."""
        candidates = np.array(among, int)
        belief, mean, explained = self._posterior(seconds, candidates)
        mean += self._penalties[candidates]
        variance = 1 + self._variance(candidates, belief) - (explained**2).sum(axis=0)
        chosen: list[int] = []
        for _ in range(min(count, len(candidates))):
            # Before any measurement, the variance is mostly a common offset, so it is ignored.
            exploration = _EXPLORATION if seconds or chosen else 0.0
            at = int(np.argmin(mean - exploration * np.sqrt(np.maximum(variance, 0))))
            chosen.append(int(candidates[at]))
            shared = 1 + self._covariance(candidates[[at]], candidates, belief)[0]
            shared = (shared - explained[:, at] @ explained) / math.sqrt(max(variance[at], 1e-6))
            explained = np.vstack([explained, shared])
            variance, mean[at] = variance - shared**2, np.inf
        return chosen

    @_on_one_thread
    def expected(self, seconds: Mapping[int, float]) -> Column:
        """Return each config's likely time."""
        likely: Column = np.exp(self._posterior(seconds, np.arange(len(self.prior)))[1])
        return likely

    def _posterior(
        self, seconds: Mapping[int, float], candidates: Indices
    ) -> tuple[_Hypothesis, Column, Matrix]:
        """Return the likeliest hypothesis, the mean, and a factor of the explained covariance."""
        own = Neighbour(0.0, {at: each / self.prior[at] for at, each in seconds.items()})
        groups = [own, *self._neighbours]
        seen = np.array([at for group in groups for at in group.ratios], int)
        prior = np.log(self.prior[candidates])
        if not len(seen):
            return _HYPOTHESES[0], prior, np.zeros((0, len(candidates)))
        group_of = np.repeat(np.arange(len(groups)), [len(each.ratios) for each in groups])
        logs = [np.log(list(each.ratios.values())) for each in groups]
        offsets = [float(np.median(each)) if len(each) else 0.0 for each in logs]
        errors = np.concatenate([each - offset for each, offset in zip(logs, offsets, strict=True)])
        similarities = (0.9 * math.exp(-each.distance / _KEY_SCALE) for each in self._neighbours)
        similarity = np.array([1.0, *similarities])[group_of]
        # A slow config says little about the fast ones.
        slowness = np.abs(errors)
        if seconds:
            slowness[: len(seconds)] = np.log(np.array([*seconds.values()]) / min(seconds.values()))
        same = group_of[:, None] == group_of  # Each key's times have their own offset.
        rest = same + np.diag(_NOISE**2 + (_SLOW_NOISE * slowness) ** 2)
        related = np.where(same, 1, np.outer(similarity, similarity))
        factors = {
            belief: np.linalg.cholesky(self._covariance(seen, seen, belief) * related + rest)
            for belief in _HYPOTHESES
        }
        residuals = {
            belief: errors + (not belief.uses_model) * self._log_slowdown[seen]
            for belief in _HYPOTHESES
        }
        belief = min(
            _HYPOTHESES,
            key=lambda each: _log_loss(factors[each], residuals[each]) + each.penalty,
        )
        cross = self._covariance(seen, candidates, belief) * similarity[:, None]
        explained = np.linalg.solve(factors[belief], cross + (group_of == 0)[:, None])
        learnt = np.linalg.solve(factors[belief], residuals[belief]) @ explained
        prior -= (not belief.uses_model) * self._log_slowdown[candidates]
        return belief, prior + offsets[0] + learnt, explained

    def _covariance(self, rows: Indices, columns: Indices, belief: _Hypothesis) -> Matrix:
        """Sum the errors in the model's weights, along each setting, and jointly in all of them."""
        smooth = _TREND_ERROR**2 * self._points[rows] @ self._points[columns].T
        squares = np.zeros_like(smooth)
        for axis in self._points.T:
            apart = ((axis[rows, None] - axis[columns]) / _SETTING_SCALE) ** 2
            smooth += _SINGLE_ERROR**2 * np.exp(-apart)
            squares += apart
        smooth += _JOINT_ERROR**2 * np.exp(-np.sqrt(squares)) / belief.scale
        refitted = belief.uses_model * self._slopes[rows] @ self._slopes[columns].T
        own = _OWN_ERROR**2 * (rows[:, None] == columns)
        total: Matrix = refitted + belief.scale**2 * smooth + own
        return total

    def _variance(self, candidates: Indices, belief: _Hypothesis) -> Column:
        smooth = _TREND_ERROR**2 * (self._points[candidates] ** 2).sum(axis=1)
        smooth += _SINGLE_ERROR**2 * self._points.shape[1] + _JOINT_ERROR**2 / belief.scale
        refitted = belief.uses_model * (self._slopes[candidates] ** 2).sum(axis=1)
        variance: Column = refitted + belief.scale**2 * smooth + _OWN_ERROR**2
        return variance


def _log_loss(factor: Matrix, errors: Column) -> float:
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
