"""The range, channels and statistics of a data set's pixels."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.preprocessing import Preprocessing
from nextlook.core.scene import Pixels
from nextlook.portable.units import white_of


def white_and_peak(pixels: Pixels) -> tuple[float, float]:
    """White is NaN if the values fit no convention."""
    peak = float(np.fmax.reduce(pixels, axis=None))
    if not (pixels.dtype.kind in "bu" and (white := white_of(pixels.dtype))):
        white = 1.0 if pixels.dtype.kind == "f" else 255.0
        white = white if np.fmin.reduce(pixels, axis=None) >= 0 and peak <= white * 1.001 else math.nan
    return white, peak


def dim_type(types: NDArray[Any], shares: NDArray[np.float64]) -> tuple[str, int] | None:
    """A doubt and an example's place, if one type's peaks, as shares of white, are far below another's."""
    if len(kinds := np.unique(types)) < 2 or np.isnan(shares).any():
        return None
    peaks = {kind: np.quantile(shares[types == kind], 0.9) for kind in kinds}
    dim, bright = (pick(peaks, key=peaks.__getitem__) for pick in (min, max))
    if not 0 < 3 * peaks[dim] < peaks[bright]:
        return None
    return (
        f"The {np.dtype(dim).name} images come out {peaks[bright] / peaks[dim]:.0f} times darker than the "
        f"{np.dtype(bright).name} ones, since each type is scaled by its full range. Save them all at one "
        "depth."
    ), int(np.argmax(types == dim))


def odd_channels(channels: NDArray[Any]) -> tuple[int, NDArray[np.int64]]:
    """The channels that most images can be brought to, and the places of the images that cannot."""
    kinds = np.where(channels == 1, 3, channels)  # only grey and RGB mix
    is_usual = kinds == Counter(kinds.tolist()).most_common(1)[0][0]
    return int(channels[is_usual].max()), np.flatnonzero(~is_usual)


def moments_of(pixels: Tensor) -> NDArray[np.float64]:
    """The count, mean and variance (3, channels) of those of the pixels (..., channels) that have data."""
    values = pixels.flatten(0, -2).T.contiguous().double()
    counts = values.shape[1] - values.isnan().sum(dim=1)
    means = values.nansum(dim=1) / counts.clamp(min=1)
    variances = values.sub_(means[:, None]).square_().nansum(dim=1) / counts.clamp(min=1)
    return torch.stack([counts, means, variances]).numpy()


def pooled_preprocessing(moments: NDArray[np.float64], white: float | None) -> Preprocessing:
    """From the moments (groups, 3, channels) of groups of pixels."""
    counts, means, variances = moments.swapaxes(0, 1)
    counts = counts + 1e-9  # a channel may have no data at all
    overall = np.average(means, axis=0, weights=counts)
    deviation = np.average(variances + (means - overall) ** 2, axis=0, weights=counts) ** 0.5
    deviation[deviation <= 1e-6 * abs(overall)] = white or 1.0  # a constant channel
    return Preprocessing(
        white=white,
        mean=tuple(overall.astype(np.float32).tolist()),
        deviation=tuple(deviation.astype(np.float32).tolist()),
    )
