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
_UNSEEN_SCENES = 0.5  # Jeffreys' prior, for a kind of failure that no boxed scene showed


def fit_miscounts(tallies: NDArray[np.int64], megapixels: NDArray[Any]) -> dict[str, Any]:
    """The fields of `Miscounts`, from one class's hits, false finds and misses (scenes, 3)."""
    hits, false, missed = tallies.T
    objects = hits + missed
    # What went unseen could be a scene in which all is missed, or in which as much again is falsely found.
    crowd = objects[objects > 0].mean()
    clutter = max(crowd, 2 * false.max())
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
    false = [
        _drawn_errors(fitted.false_per_find, scanned, random),
        _drawn_errors(fitted.false_per_megapixel, megapixels, random),
    ]
    hits = (scanned - false).clip(min=0)
    # Objects can be missed where none was hit: the 1 is that of a flat prior over their number.
    counts = hits + [_drawn_errors(fitted.missed_per_hit, each + 1, random) for each in hits]
    lows, highs = np.quantile(counts, [0.025, 0.975], axis=1).round().astype(int).tolist()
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


def _drawn_errors(rate: Any, exposure: Any, random: np.random.Generator) -> NDArray[np.float64]:
    """Negative binomial counts (draws,), each at a rate that is drawn from its quasi-Poisson posterior."""
    seen = random.gamma(rate.errors / rate.spread, rate.spread, _TRUE_DRAWS)
    unseen = random.gamma(_UNSEEN_SCENES, rate.unseen, _TRUE_DRAWS)
    means, excess = (seen + unseen) * exposure / rate.exposure, max(rate.spread - 1, 1e-6)
    return random.poisson(random.gamma(means / excess, excess)).astype(np.float64)
