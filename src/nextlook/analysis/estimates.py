"""Figures with 95% intervals that count a group's images for what they are worth.

A figure is, to first order, a sum of one term for each image. The variance of the groups' sums says how many
independent trials it is worth, and the interval is the exact binomial one for that many (Korn and Graubard
1998). Unlike a bootstrap's, it does not shrink to a point when a small test has no mistake.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

from nextlook.core.space import Ints

Interval = tuple[float, float]

MOST_RANKED = 100  # classes; with more, an image's beliefs are not kept, and there is no AUC


class Figure(NamedTuple):
    value: float
    interval: Interval


def numbered(groups: list[Any]) -> Ints:
    """A number for each image's group. An image without one is a group of its own."""
    numbers: dict[object, int] = {}
    keys = (group or (row,) for row, group in enumerate(groups))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def mean(values: NDArray[Any], groups: Ints, least: float = 0.0) -> Figure | None:
    """Of amounts (images,), with Student's interval, if there are several groups."""
    value, sums = float(values.mean()), np.bincount(groups, values - values.mean()) / len(values)
    if (count := len(sums)) < 2:
        return None
    margin = float(stdtrit(count - 1, 0.975) * np.sqrt(sums @ sums * count / (count - 1)))
    return Figure(value, (max(least, value - margin), value + margin))


def mean_change(values: NDArray[Any], groups: Ints) -> Figure | None:
    """Of changes (images,) from −1 to 1. Where none is seen, a few could still have been missed."""
    if values.any():
        return mean(values, groups, least=-1)
    most = 1 - 0.025 ** (1 / len(np.unique(groups)))
    return Figure(0.0, (-most, most))


def share(values: NDArray[Any], groups: Ints) -> Figure | None:
    """Of truth values (images,), if there are any."""
    return balanced_share(values, np.zeros(len(values), np.int64), groups) if len(values) else None


def balanced_share(values: NDArray[Any], labels: NDArray[Any], groups: Ints) -> Figure:
    """The mean of the classes' means."""
    counts = np.bincount(labels := _kinds(labels))
    means = np.bincount(labels, values) / counts
    terms = (values - means[labels]) / counts[labels] / len(counts)
    return _figure(means.mean(), terms, labels, groups)


def auc(
    scores: NDArray[np.float32],
    labels: NDArray[Any],
    groups: Ints,
    only: int | None = None,
    holds: Callable[[Any, int], NDArray[np.bool_]] = np.equal,
) -> Figure | None:
    """The area under the ROC curve of one class against the rest, or its mean over those that occur.

    Scores are (images, classes). An image's term is its placement among the others (DeLong et al. 1988).
    `holds` is that of the labels' task.
    """
    asked = range(scores.shape[1]) if only is None or not scores.shape[1] else [only]
    if not (present := [label for label in asked if 0 < holds(labels, label).sum() < len(labels)]):
        return None
    areas, terms = [], np.zeros(len(labels))
    for label in present:
        is_own, column = holds(labels, label), scores[:, label]
        own, others = _below(column[is_own], column[~is_own]), 1 - _below(column[~is_own], column[is_own])
        areas.append(own.mean())
        terms[is_own] += (own - areas[-1]) / len(own)
        terms[~is_own] += (others - areas[-1]) / len(others)
    return _figure(
        float(np.mean(areas)),
        terms / len(areas),
        _kinds(labels) if only is None else holds(labels, only),
        groups,
    )


def _kinds(labels: NDArray[Any]) -> Ints:
    """A number (images,) for each distinct label (images, ...)."""
    return np.unique(labels, return_inverse=True, axis=0 if labels.ndim > 1 else None)[1].ravel()


def _below(values: NDArray[np.float32], others: NDArray[np.float32]) -> NDArray[np.float64]:
    """The share of `others` below each value. A tie counts half."""
    others = np.sort(others)
    return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (2 * len(others))


def _trials(terms: NDArray[np.float64], groups: Ints) -> float:
    """How many independent images these are worth."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], terms)
    images, count = len(terms), len(sums)
    # Without any spread, nothing shows how alike a group's images are, so each group counts once.
    if count in (1, images) or terms @ terms < 1e-20:
        return count
    effect = float(sums @ sums * count / (count - 1)) / float(terms @ terms * images / (images - 1))
    return images / max(1, effect) * (stdtrit(images - 1, 0.975) / stdtrit(count - 1, 0.975)) ** 2


def _figure(value: float, terms: NDArray[np.float64], labels: NDArray[Any], groups: Ints) -> Figure:
    """Each class has an equal say in the figure, so a rare one, or one from few groups, limits it."""
    order, value = np.argsort(labels, kind="stable"), float(value)
    classes = np.split(order, np.unique(labels[order], return_index=True)[1][1:])
    trials = len(classes) ** 2 / sum(1 / _trials(terms[rows], groups[rows]) for rows in classes)
    if (variance := np.square(np.bincount(np.unique(groups, return_inverse=True)[1], terms)).sum()) > 1e-20:
        trials = min(trials, value * (1 - value) / variance)
    hits, misses = trials * value, trials * (1 - value)
    low = betaincinv(hits, misses + 1, 0.025) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses > 0 else 1
    return Figure(value, (float(low), float(high)))
