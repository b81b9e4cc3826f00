"""The score above which a scene raises the alarm."""

import math

import numpy as np

from nextlook.portable.units import Array

_TAIL = 0.5  # the rise in good scenes' scores over which they become e times rarer, roughly


def groups_needed(rate: float) -> int:
    """To promise that rate of false alarms. A scene without a group is one of its own."""
    return math.ceil(round(1 / rate, 9)) - 1


def promised_rate(rate: float, groups: int) -> float:
    return max(rate, 1 / (groups + 1))


def threshold_of(scores: Array, groups: Array, rate: float) -> float:
    """From the scores (n,) of good scenes that the model never saw, by conformal risk control.

    It is the lowest at which (1 + the sum of each group's share of alarms) / (groups + 1) is at most the
    rate (Angelopoulos et al. 2024). Then so is the expected share in a new group. With too few groups, it
    lies as far above the highest score as the rate would need in a usual tail, which is no promise.
    """
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order, allowed = np.argsort(-scores), rate * (len(sizes) + 1) - 1 + 1e-9
    if allowed < 0:
        return float(scores.max() + _TAIL * math.log(promised_rate(rate, len(sizes)) / rate))
    alarms = np.searchsorted(np.cumsum(1 / sizes[numbers[order]]), allowed, side="right")
    return float(scores[order[min(int(alarms), len(scores) - 1)]])
