"""The statistics of calibration, on arrays of probabilities (images, steps, classes) and labels (images,)."""

import math

import numpy as np
from numpy.typing import NDArray

from nextlook.core.calibration import tempered

Probabilities = NDArray[np.float32]
Labels = NDArray[np.int64]

_TEMPERATURES = (0.25, 10.0)  # a few images that are all right would take it to zero
# The stop rules that are tried, from the most cautious on. They are fixed before any data is seen.
_ODDS = np.exp(np.linspace(14, -4, 721))


def fit_temperatures(probabilities: Probabilities, labels: Labels) -> NDArray[np.float64]:
    """The temperatures (steps,) of least cross-entropy, by bisection on its slope."""
    logs = np.log(probabilities.clip(min=np.finfo(np.float32).tiny))
    truth = logs[np.arange(len(labels)), :, labels].mean(axis=0)
    low, high = (np.full(probabilities.shape[1], bound) for bound in _TEMPERATURES)
    for _ in range(20):
        middle = np.sqrt(low * high)
        is_too_sure = (tempered(probabilities, middle) * logs).sum(axis=-1).mean(axis=0) > truth
        low, high = np.where(is_too_sure, middle, low), np.where(is_too_sure, high, middle)
    return np.sqrt(low * high)


def stopping_steps(sureness: Probabilities, thresholds: NDArray[np.float32] | None) -> Labels:
    """The step (images,), from 0, at which top probabilities (images, steps) first reach their threshold."""
    stops = np.zeros(sureness.shape, dtype=bool) if thresholds is None else sureness >= thresholds
    stops[:, -1] = True
    return stops.argmax(axis=1)


def images_for_loss(max_loss: float, confidence: float) -> int:
    """With fewer, not even a rule that harmed none of them could be vouched for."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_loss))


def most_harmed(images: int, max_loss: float, confidence: float) -> int:
    """The most harmed images that still refute a rate of `max_loss`, by the exact binomial test; or −1."""
    counts = np.arange(images)
    ratios = np.log((images - counts) / (counts + 1) * max_loss / (1 - max_loss))
    log_mass = images * math.log1p(-max_loss) + np.concatenate([[0], ratios.cumsum()])
    return int((np.logaddexp.accumulate(log_mass) <= math.log1p(-confidence)).sum()) - 1


def fit_thresholds(
    probabilities: Probabilities, labels: Labels, max_loss: float, confidence: float
) -> NDArray[np.float32] | None:
    """The boldest thresholds (steps,) that Learn-then-Test vouches for, if it does for any.

    An image is harmed if it is wrong at its stop, and right after the whole budget. The share harmed bounds
    the accuracy lost. Testing in a fixed order, up to the first failure, needs no further correction.
    """
    allowed = most_harmed(len(labels), max_loss, confidence)
    is_right = probabilities.argmax(axis=-1) == labels[:, None]
    at_risk = is_right[:, -1] & ~is_right.all(axis=1)
    sureness, is_right = probabilities[at_risk].max(axis=-1), is_right[at_risk]
    vouched = None
    for thresholds in _candidates(probabilities.shape[1]):
        if (~is_right[np.arange(len(is_right)), stopping_steps(sureness, thresholds)]).sum() > allowed:
            break
        vouched = thresholds
    return vouched


def _candidates(steps: int) -> NDArray[np.float32]:
    """Thresholds (rules, steps). The more glimpses are left to mend an error, the surer a stop must be."""
    odds = _ODDS[:, None] * np.sqrt(np.arange(steps)[::-1].clip(min=1))
    return (odds / (1 + odds)).astype(np.float32)


def images_for_coverage(coverage: float) -> int:
    return math.ceil(round(coverage / (1 - coverage), 6))


def fit_set_floor(beliefs: Probabilities, labels: Labels, coverage: float) -> float:
    """The split-conformal floor, from beliefs (images, classes) at the time of stopping."""
    truth = beliefs[np.arange(len(labels)), labels]
    highest_floor = np.where(truth == beliefs.max(axis=1), 1, truth)  # that keeps the label in its set
    rank = math.floor(round((len(labels) + 1) * (1 - coverage), 6))
    return float(np.sort(highest_floor)[rank - 1]) if rank else 0.0
