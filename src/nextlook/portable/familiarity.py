"""Whether an episode's reads look like those of calibration."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# In deviations of the training pixels. Saved calibrations depend on these.
_LEVELS = (-3, -2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2, 4, 8, 16)
_STEPS = (0.004, 0.016, 0.06, 0.25, 0.5, 1, 2, 4)
_TINTS = (-0.5, -0.15, -0.04, 0.04, 0.15, 0.5)
_EXPOSURES = (0.002, 0.033, 0.97, 0.998)  # and these are of white
MOST_PIXELS = 1 << 16  # of one read

# For each count, its figure and its mark. Every pixel is above the first.
_ALL = ((-np.inf, *_STEPS), _LEVELS, _EXPOSURES, _TINTS, _TINTS)
FIGURES = np.repeat(np.arange(len(_ALL)), list(map(len, _ALL)))
MARKS = np.concatenate(_ALL, dtype=np.float32)[:, None]

COUNTS = len(MARKS)


def appearance(glimpses: Any, units: Any, xp: Any = np) -> Any:
    """Counts (batch, COUNTS), which add up over reads: of pixels, and then of those above each mark.

    The marks are of the step to the next pixel, of brightness, of exposure, and of two bands' tints. It takes
    NumPy's arrays or, with torch as `xp`, tensors, which can be exported.
    """
    channels = (
        len(units.mean) if glimpses.shape[-1] == len(units.mean) else 1
    )  # a backbone's features are grey
    values = glimpses.reshape(len(glimpses), -1, channels)
    stride = -(-values.shape[1] // MOST_PIXELS)
    greys, values = values.sum(axis=-1) / channels, values[:, ::stride]
    grey, following = greys[:, ::stride], xp.concatenate([greys[:, 1:], greys[:, :1]], axis=1)[:, ::stride]
    deviation, mean = (
        xp.asarray(each[:channels], dtype=xp.float32) for each in (units.deviation, units.mean)
    )
    exposure = (values * deviation + mean).sum(axis=-1) / channels / (units.white or 1)
    figures = xp.stack(
        [abs(following - grey), grey, exposure, values[..., 0] - grey, values[..., -1] - grey], axis=1
    )
    return (figures[:, xp.asarray(FIGURES)] > xp.asarray(MARKS)).sum(axis=-1, dtype=xp.float32)


def angles(counts: NDArray[np.float32]) -> NDArray[np.float64]:
    """(..., COUNTS + 1): the shares, on the scale where a rare one varies as much as a common one.

    Then whether the reads are quite flat, and nearly so. By its shares, a blank is only more background.
    """
    shares = counts[..., 1:] / counts[..., :1].astype(np.float64)
    return np.concatenate([np.arcsin(np.sqrt(shares)), shares[..., [0, 3]] == 0], axis=-1)


_as_array = lru_cache(4)(np.array)


def distances(counts: NDArray[np.float32], familiar: Any) -> NDArray[np.float64]:
    """The squared Mahalanobis distances (...) of counts (..., COUNTS), under a `Familiarity`."""
    return np.square((angles(counts) - familiar.centre) @ _as_array(familiar.whitening)).sum(axis=-1)
