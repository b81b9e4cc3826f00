"""How many more objects a scan would find, from what the maps promised and what the random reads met.

Objects lie in the unread cells as a Poisson process. Its rate is a multiple of the maps' promise, plus an
even rate for what the maps are blind to. The random reads update a broad prior on both.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextlook.portable.units import Array

_DEVIATIONS = np.linspace(-5, 7, 49)  # of a log rate, at which the posterior is taken
_MULTIPLE = 0.0, 1.0  # the centre and the scale of its log
_BLIND = math.log(0.002), 1.5  # the same, for the even rate as a share of the objects that are expected
_FREEDOM = 6  # of the priors, which are Student's, so that a surprise in the sample can overrule them
_LEVEL = 0.95


class Ground(NamedTuple):
    """Some of a scene's cells."""

    promise: float  # the objects that the maps expect there
    share: float  # of all cells


def still_unfound(
    found: int, met: Sequence[Ground], sampled: Ground, unread: Ground
) -> tuple[float, int, int]:
    """Their median rate, and the bounds of their number. `met` are the sampled cells of new finds."""
    multiples = np.exp(_MULTIPLE[0] + _MULTIPLE[1] * _DEVIATIONS)[:, None]
    blind = (found + unread.promise + 1) * np.exp(_BLIND[0] + _BLIND[1] * _DEVIATIONS)
    in_sample, left = (multiples * each.promise + blind * each.share for each in (sampled, unread))
    prior = -(_FREEDOM + 1) / 2 * np.log1p(_DEVIATIONS**2 / _FREEDOM)
    logs = prior[:, None] + prior - in_sample
    for cell in met:
        logs = logs + np.log(multiples * cell.promise + blind * cell.share)
    chances = np.exp(logs - logs.max()).ravel()
    chances, rates = chances / chances.sum(), left.ravel()
    order = np.argsort(rates)
    median = rates[order][np.searchsorted(chances[order].cumsum(), 0.5)]
    low, high = (poisson_quantile(rates, chances, tail) for tail in ((1 - _LEVEL) / 2, (1 + _LEVEL) / 2))
    return float(np.clip(median, low, high)), low, high


def poisson_quantile(rates: Array, chances: Array, share: float) -> int:
    """The least count that has that share of a mixture of Poisson distributions at or below it."""

    def reaches(count: int) -> bool:
        # Wilson and Hilferty's approximation, which is within 0.006 everywhere.
        deviations = 3 * math.sqrt(count + 1) * (1 - 1 / (9 * (count + 1)) - np.cbrt(rates / (count + 1)))
        below = (1 + np.tanh(0.7979 * deviations + 0.0357 * deviations**3)) / 2
        return bool(chances @ (below if count else np.exp(-rates)) >= share)

    low, high = -1, 0
    while not reaches(high):
        low, high = high, 2 * high + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if reaches(middle) else (middle, high)
    return high
