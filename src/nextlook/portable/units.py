"""From a source's pixel values to those of the training images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.errors import UnreadableImageError

Array = NDArray[Any]

_LUMA = np.array([[0.299], [0.587], [0.114]], dtype=np.float32)
_FLOAT_RANGE = (-1.0, 2.0)  # room for noise and ringing around 0 to 1, but not for 0 to 255


def to_training_units(values: NDArray[np.float32], dtype: np.dtype[Any], white: float | None) -> NDArray[Any]:
    """Values that came as `dtype`, on a scale where `white` is white."""
    own_white = white_of(dtype)
    return values if white is None or own_white in (None, white) else values * (white / (own_white or 1))


def to_channels(values: NDArray[np.float32], channels: int) -> NDArray[Any]:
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


def white_of(dtype: np.dtype[Any]) -> float | None:
    """The value that conventionally means white in this type, where there is one."""
    if dtype.kind in "bf":
        return 1.0
    return float(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else None


def conformed(values: NDArray[np.float32], dtype: np.dtype[Any], units: Any) -> NDArray[Any]:
    """Values (..., c) that came as `dtype`, with the `white` and the channels of `units`."""
    if dtype.kind == "f":
        if np.isinf(values).any():
            raise UnreadableImageError("The pixels hold infinity. Put NaN where there is no data.")
        lowest, highest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if (units.white or 1) > 1 and (lowest < _FLOAT_RANGE[0] or highest > _FLOAT_RANGE[1]):
            raise UnreadableImageError(
                f"Float pixels must run from 0 to 1 for this model, but these run from {lowest:g} "
                f"to {highest:g}. Divide by {units.white:g}, or pass integers."
            )
    return to_channels(to_training_units(values, dtype, units.white), len(units.mean))


def extents(sizes: Array, levels: Array | int) -> Array:
    """The heights and widths (..., 2) of scenes at those levels."""
    return ((sizes - 1) >> levels) + 1
