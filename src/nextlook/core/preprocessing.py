"""From a source's pixel values to a network's. Every figure here comes from the training set."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from nextlook.core.scene import Pixels
from nextlook.core.schema import Schema
from nextlook.errors import UnreadableImageError

_LUMA = np.array([[0.299], [0.587], [0.114]], dtype=np.float32)
_FLOAT_RANGE = (-1.0, 2.0)  # room for noise and ringing around 0 to 1, but not for 0 to 255


def to_training_units(values: NDArray[np.float32], dtype: np.dtype[Any], white: float | None) -> Pixels:
    """Values that came as `dtype`, on a scale where `white` is white."""
    own_white = white_of(dtype)
    return values if white is None or own_white in (None, white) else values * (white / (own_white or 1))


def to_channels(values: NDArray[np.float32], channels: int) -> Pixels:
    """Values (..., c) as (..., channels). Only grey and RGB turn into one another."""
    given = values.shape[-1]
    if given == channels:
        return values
    if (given, channels) == (1, 3):
        return values.repeat(3, axis=-1)
    if (given, channels) == (3, 1):
        return values @ _LUMA
    raise UnreadableImageError(
        f"The image has {given} channel(s), and the model takes {channels}. "
        "Pass height × width × channels, with the channels it was trained on."
    )


class Preprocessing(Schema):
    """Each channel's mean and deviation, in the training images' units.

    `white` is 255 or 65535 for 8- or 16-bit images, and 1 for floats from 0 to 1. It is `None` for
    measurements on a scale of their own, which are then never rescaled.
    """

    white: PositiveFloat | None
    mean: tuple[float, ...] = Field(min_length=1)
    deviation: tuple[PositiveFloat, ...]
    darkest: tuple[float, ...] | None = None  # of each channel; it is measured only off a grid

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
        if dtype.kind == "f":
            if np.isinf(values).any():
                raise UnreadableImageError("The pixels hold infinity. Put NaN where there is no data.")
            lowest, highest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
            trained_on_integers = self.white is not None and self.white > 1
            if trained_on_integers and (lowest < _FLOAT_RANGE[0] or highest > _FLOAT_RANGE[1]):
                raise UnreadableImageError(
                    f"Float pixels must run from 0 to 1 for this model, but these run from {lowest:g} "
                    f"to {highest:g}. Divide by {self.white:g}, or pass integers."
                )
        values = to_channels(to_training_units(values, dtype, self.white), self.channels)
        return self.filled(values) if dtype.kind == "f" else values

    def filled(self, values: Pixels) -> Pixels:
        """Where there is no data, a model sees what it sees beyond a scene's edge: the mean."""
        return np.where(np.isnan(values), np.array(self.mean, values.dtype), values)


def white_of(dtype: np.dtype[Any]) -> float | None:
    """The value that conventionally means white in this type, where there is one."""
    if dtype.kind in "bf":
        return 1.0
    return float(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else None
