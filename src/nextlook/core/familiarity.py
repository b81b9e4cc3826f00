"""Whether an episode's reads look like those of calibration."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, model_validator
from torch import Tensor

from nextlook.core.preprocessing import Preprocessing
from nextlook.core.schema import Schema

# In deviations of the training pixels. Saved calibrations depend on these.
_LEVELS = (-3, -2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2, 4, 8, 16)
_STEPS = (0.004, 0.016, 0.06, 0.25, 0.5, 1, 2, 4)
_TINTS = (-0.5, -0.15, -0.04, 0.04, 0.15, 0.5)
_EXPOSURES = (0.002, 0.033, 0.97, 0.998)  # and these are of white
_MOST_PIXELS = 1 << 16  # of one read

COUNTS = 1 + len(_LEVELS) + len(_STEPS) + len(_EXPOSURES) + 2 * len(_TINTS)


def appearance(glimpses: Tensor, units: Preprocessing) -> Tensor:
    """Counts (batch, COUNTS), which add up over reads: of pixels, and then of those above each mark.

    The marks are of the step to the next pixel, of brightness, of exposure, and of two bands' tints.
    """
    channels = units.channels if glimpses.shape[-1] == units.channels else 1  # a backbone's features are grey
    values = glimpses.reshape(len(glimpses), -1, channels)
    stride = -(-values.shape[1] // _MOST_PIXELS)
    grey, following = values[:, ::stride].mean(dim=-1), values.roll(-1, 1)[:, ::stride].mean(dim=-1)
    deviation, mean = (values.new_tensor(each[:channels]) for each in (units.deviation, units.mean))
    exposure = (values[:, ::stride] * deviation + mean).mean(dim=-1) / (units.white or 1)
    tints = [(values[:, ::stride, band] - grey, _TINTS) for band in (0, -1)]
    counts = [
        (each[..., None] > each.new_tensor(marks)).float().sum(dim=1)
        for each, marks in (
            ((following - grey).abs(), _STEPS),
            (grey, _LEVELS),
            (exposure, _EXPOSURES),
            *tints,
        )
    ]
    return torch.cat([torch.full_like(counts[0][:, :1], grey.shape[1]), *counts], dim=1)


def angles(counts: NDArray[np.float32]) -> NDArray[np.float64]:
    """(..., COUNTS + 1): the shares, on the scale where a rare one varies as much as a common one.

    Then whether the reads are quite flat, and nearly so. By its shares, a blank is only more background.
    """
    shares = counts[..., 1:] / counts[..., :1].astype(np.float64)
    return np.concatenate([np.arcsin(np.sqrt(shares)), shares[..., [0, 3]] == 0], axis=-1)


class Familiarity(Schema):
    """A Gaussian over `angles`, and the squared Mahalanobis distance that few familiar episodes pass."""

    centre: tuple[float, ...]
    whitening: tuple[tuple[float, ...], ...]
    limit: NonNegativeFloat
    false_alarms: float  # the share of familiar episodes that it is set to flag

    @model_validator(mode="after")
    def _has_a_value_for_each_count(self) -> Self:
        if {len(self.centre), len(self.whitening), *map(len, self.whitening)} != {COUNTS + 1}:
            raise ValueError(f"The calibration's 'familiarity' does not have {COUNTS + 1} values a row.")
        return self

    def distances(self, counts: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.square((angles(counts) - self.centre) @ np.array(self.whitening)).sum(axis=-1)
