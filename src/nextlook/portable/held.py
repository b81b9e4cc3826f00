"""Whether a scene is one that a model must not judge, by a few figures of its reads.

`train` measures the same figures on its own scenes, and saves limits that lie far outside them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_GRAINY = 0.9  # a grain of 1.0 to 1.15 is pure noise, and that of a picture is seldom over 0.8
SUMS = 5  # the first so many entries of a tally add up over reads, and the others are maxima
_ROUNDING = 1e-3  # of the training images' deviation: what resampling may leave of a flat frame
_MOST_TALLIED = 1 << 22  # pixels of one read


class Figures(NamedTuple):
    """Of the grey values of some reads, in the training images' units."""

    level: Any  # their mean
    peak: Any  # the highest
    contrast: Any  # the highest less the lowest
    roughness: Any  # the mean step from one pixel to the next
    grain: Any  # that step, over their standard deviation
    colour: Any  # the greatest difference of red or blue from green, or 0 in other bands than those


class Inspector:
    """Applies a model's `Ordinary` record. `units` is its `Preprocessing`, and `types` are its images'."""

    def __init__(self, units: Any, ordinary: Any, types: Sequence[str]) -> None:
        self._ordinary, self._types, self._white = ordinary, types, units.white
        mean, deviation = np.array(units.mean), np.array(units.deviation)
        self._level, self.rounding = float(mean.mean()), _ROUNDING * float(deviation.max())
        tints = np.array([[1, -1, 0], [0, -1, 1]]) if len(mean) == 3 else np.zeros((0, len(mean)))
        self._mix = np.vstack([deviation / len(mean), tints * deviation]).astype(np.float32)
        self._tints = (tints @ mean).tolist()

    def tally(self, reads: NDArray[np.float32]) -> list[list[float]]:
        """For each of a batch of normalised pixels (batch, height, width, channels), where 0 is no data."""
        reads = reads[:, :: -(-reads.shape[1] * reads.shape[2] // _MOST_TALLIED)]
        batch, height, width, channels = reads.shape
        mixed = self._mix.dot(reads.reshape(-1, channels).T).reshape(-1, batch, height * width)
        grey, counts, pairs = mixed[0], [height * width] * batch, [height * (width - 1)] * batch
        steps = abs(grey[:, 1:] - grey[:, :-1])
        steps[:, width - 1 :: width] = 0  # from the end of one row to the start of the next
        if np.count_nonzero(grey) < grey.size:
            has_data = (grey != 0).reshape(batch, height, width)
            counts, is_pair = has_data.sum(axis=(1, 2)).tolist(), has_data & np.roll(has_data, -1, axis=2)
            is_pair[..., -1] = False
            steps *= is_pair.reshape(batch, -1)[:, :-1]
            pairs, mixed = is_pair.sum(axis=(1, 2)).tolist(), np.where(grey != 0, mixed, np.nan)
        total, squares, steps = (np.add.reduce(each, axis=1).tolist() for each in (grey, grey * grey, steps))
        highest, lowest = (each.reduce(mixed, axis=2).T.tolist() for each in (np.fmax, np.fmin))
        return [
            [*sums, high[0], -low[0], self._colour(high, low)] if sums[0] else [*sums, *[-math.inf] * 3]
            for *sums, high, low in zip(counts, total, squares, pairs, steps, highest, lowest, strict=True)
        ]

    def figures(self, tally: Sequence[float]) -> Figures:
        """Reads without any data are flat, at the training images' mean."""
        count, total, squares, pairs, steps, highest, less_lowest, colour = tally
        if not count:
            return Figures(self._level, self._level, 0, 0, 0, 0)
        mean, roughness = total / count, steps / (pairs or 1)
        grain = roughness / max(squares / count - mean * mean, self.rounding**2) ** 0.5
        return Figures(
            mean + self._level, highest + self._level, highest + less_lowest, roughness, grain, colour
        )

    def why_held(self, tally: Sequence[float], reads: int, pixel_type: str, channels: int) -> str | None:
        """The reason, if there is one, from the tally of so many reads of one scene."""
        ordinary, seen, is_usual_type = self._ordinary, self.figures(tally), pixel_type in self._types
        limits = ordinary.by_reads[min(reads, len(ordinary.by_reads)) - 1]
        dim = limits.dim if is_usual_type else limits.dim_in_other_type
        is_dim = seen.contrast > self.rounding and 0 < seen.peak < dim
        if seen.contrast <= max(limits.flat, self.rounding) and (pixel_type == "uint8" or not is_dim):
            may_be = limits.blank and limits.blank[0] <= seen.level <= limits.blank[1]
            return None if may_be else self._blank(seen.level)
        if is_dim:
            return self._out_of_range(pixel_type, "below")
        span, beyond = ordinary.levels or (-math.inf, math.inf), None
        if not span[0] <= seen.level <= span[1] or seen.peak > (ordinary.peak or math.inf):
            beyond = self._out_of_range(pixel_type, "below" if seen.level < span[0] else "above")
        if beyond and not is_usual_type:  # which magnifies a plain surface's grain until it passes for noise
            return beyond
        if (
            limits.noise
            and seen.grain > _GRAINY
            and (seen.grain > limits.noise[0] or seen.roughness > limits.noise[1])
        ):
            return "the frame is noise: its pixels have nothing to do with their neighbours"
        if beyond:
            return beyond
        if ordinary.needs_colour and (channels == 1 or (limits.colourful and seen.colour <= self.rounding)):
            return "the image is grey, and the model learned only from colour images"
        return None

    def _colour(self, highest: list[float], lowest: list[float]) -> float:
        if not self._tints:
            return 0
        red, blue = self._tints
        return max(highest[1] + red, highest[2] + blue, -lowest[1] - red, -lowest[2] - blue)

    def _blank(self, level: float) -> str:
        share = level / self._white if self._white else 0.5
        tone = "black" if share < 0.03 else "saturated" if share > 0.97 else "flat"
        return f"the frame is blank ({tone}), as from a dead or covered camera"

    def _out_of_range(self, pixel_type: str, side: str) -> str:
        return (
            f"its {pixel_type} values are far {side} those of the model's {' or '.join(self._types)} images, "
            "as at another bit depth or exposure"
        )
