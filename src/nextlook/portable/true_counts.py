"""From what a scan would count to how many objects there are, by the reader's errors on boxed scenes.

    true count = scan's count − false finds + misses

As in prediction-powered inference (Angelopoulos et al. 2023), the boxed scenes measure the two corrections.
Each is a rate that is itself uncertain, which is what counts in a mosaic, and its errors come in clusters,
which is what counts in one small scene. The interval is read from draws of all three terms.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_TRUE_DRAWS = 2_000


def fit_miscounts(tallies: NDArray[np.int64], megapixels: NDArray[Any]) -> dict[str, Any]:
    """The fields of `Miscounts`, from one class's hits, false finds and misses (scenes, 3)."""
    hits, false, missed = tallies.T
    objects = hits + missed
    # An unseen scene could be as bad as the worst, or lose the whole crowd that a typical object is in.
    crowd = max(objects @ objects / objects.sum(), missed.max())
    clutter = max(objects[objects > 0].mean() / 2, false.max())  # false finds come in smaller clusters
    return {
        "scenes": len(tallies),
        "missed_per_hit": _fit_error_rate(missed, hits, crowd),
        "false_per_find": _fit_error_rate(false, hits + false, clutter),
        "false_per_megapixel": _fit_error_rate(false, megapixels, clutter),
    }


def true_count(
    fitted: Any, estimate: float, low: int, high: int, megapixels: float
) -> tuple[float, int, int]:
    """The true count and its 95% interval, from a scan's, in a searched area at the model's pixel size.

    False finds may grow with the ground or with the objects. Boxed scenes that are all alike cannot tell
    which, and a mosaic may be far emptier or fuller than they are. So the interval holds under both.
    """
    random = np.random.default_rng(0)
    steps = random.standard_normal(_TRUE_DRAWS) / 1.96
    scanned = (estimate + steps * np.where(steps < 0, estimate - low, high - estimate)).clip(min=0)
    lows, highs = [], []
    for rate, exposure in ((fitted.false_per_find, scanned), (fitted.false_per_megapixel, megapixels)):
        false, more_false = _drawn_errors(rate, exposure, random)
        hits = (scanned - false).clip(min=0)
        # Objects can be missed where none was hit: the 1 is that of a flat prior over their number.
        misses, more_misses = _drawn_errors(fitted.missed_per_hit, hits + 1, random)
        fewest = (hits + misses) * (hits - more_false).clip(min=0) / hits.clip(min=1e-9)
        lows.append(round(np.quantile(fewest, 0.025)))
        highs.append(round(np.quantile(hits + misses + more_misses, 0.975)))
    missed, per_find, per_area = (
        rate.errors / rate.exposure
        for rate in (fitted.missed_per_hit, fitted.false_per_find, fitted.false_per_megapixel)
    )
    middle = (estimate - (per_find * estimate + min(estimate, per_area * megapixels)) / 2) * (1 + missed)
    return float(np.clip(middle, min(lows), max(highs))), min(lows), max(highs)


def _fit_error_rate(errors: NDArray[Any], exposures: NDArray[Any], unseen: float) -> dict[str, float]:
    """The spread is the ratio estimator's variance over a Poisson count's."""
    total, residuals = errors.sum(), errors - exposures * errors.sum() / exposures.sum()
    variance = residuals @ residuals * len(errors) / (len(errors) - 1)
    values = {"errors": total, "exposure": exposures.sum(), "spread": max(1, variance / max(1, total))}
    return {name: float(value) for name, value in (values | {"unseen": unseen}).items()}


def _drawn_errors(rate: Any, exposure: Any, random: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
    """Negative binomial counts (draws,), each at a rate that is drawn from its quasi-Poisson posterior.

    With them come the errors that one more bad scene would add, as in the rule of three. Those allow for
    failures that no boxed scene showed, and so must only ever widen the interval.
    """
    scale, excess = exposure / rate.exposure, max(rate.spread - 1, 1e-6)
    means = scale * random.gamma(rate.errors / rate.spread, rate.spread, _TRUE_DRAWS)
    unseen = scale * random.exponential(rate.unseen, _TRUE_DRAWS)
    return random.poisson(random.gamma(means / excess, excess)), unseen
