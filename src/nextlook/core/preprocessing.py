"""From a source's pixel values to a network's. Every figure here comes from the training set."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from nextlook.core.scene import Pixels
from nextlook.core.schema import Schema
from nextlook.portable.units import conformed


class Preprocessing(Schema):
    """Each channel's mean and deviation, in the training images' units.

    `white` is 255 or 65535 for 8- or 16-bit images, and 1 for floats from 0 to 1. It is `None` for
    measurements on a scale of their own, which are then never rescaled.
    """

    white: PositiveFloat | None
    mean: tuple[float, ...] = Field(min_length=1)
    deviation: tuple[PositiveFloat, ...]
    darkest: tuple[float, ...] | None = None  # of each channel, which only the first `zoom` models recorded

    @model_validator(mode="after")
    def _same_channels(self) -> Self:
        if len(self.mean) != len(self.deviation):
            raise ValueError("'mean' and 'deviation' differ in length.")
        return self

    @property
    def channels(self) -> int:
        return len(self.mean)

    def conform(self, values: NDArray[np.float32], dtype: np.dtype[Any]) -> Pixels:
        """Values (..., c) that came as `dtype`, in the training images' units and channels."""
        values = conformed(values, dtype, self)
        return self.filled(values) if dtype.kind == "f" else values

    def filled(self, values: Pixels) -> Pixels:
        """Where there is no data, a model sees what it sees beyond a scene's edge: the mean."""
        return np.where(np.isnan(values), np.array(self.mean, values.dtype), values)
