"""The statistics of calibration, on arrays of probabilities (images, steps, classes) and labels (images,)."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import bdtr, log_softmax

Probabilities = NDArray[np.float32]
Labels = NDArray[np.int64]

_TEMPERATURES = (0.25, 10.0)  # a few images that are all right would take it to zero
# The stop rules that are tried, from the most cautious on. They are fixed before any data is seen.
_ODDS = np.exp(np.linspace(14, -4, 721))


def fit_temperatures(probabilities: Probabilities, labels: Labels) -> NDArray[np.float64]:
    """The temperatures (steps,) of least cross-entropy."""

    def cross_entropy(temperature: float, logs: NDArray[np.float64]) -> float:
        return -log_softmax(logs / temperature, axis=-1)[np.arange(len(labels)), labels].mean()

    by_step = np.log(probabilities.clip(min=np.finfo(np.float32).tiny), dtype=np.float64).swapaxes(0, 1)
    return np.array(
        [minimize_scalar(cross_entropy, bounds=_TEMPERATURES, args=(logs,)).x for logs in by_step]
    )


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
    return int((bdtr(np.arange(images + 1), images, max_loss) <= 1 - confidence).sum()) - 1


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
