"""A real sensor may deliver another box, or another resolution, than it was asked for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box, overlap
from nextlook.core.scene import Pixels
from nextlook.core.space import Floats, Ints, Space
from nextlook.errors import UsageError

_LEAST_COVERED = 0.25  # of a glimpse; beyond that, it would be mostly made up


def check_inside(box: Box, size: tuple[int, int]) -> None:
    if min(box.top, box.left) < 0 or box.top + box.height > size[0] or box.left + box.width > size[1]:
        raise UsageError(f"{box} reaches outside the {size[0]}×{size[1]} scene. Pass just the part inside.")


def check_shape(box: Box, pixels: Pixels, pitch: float, size: tuple[int, int]) -> None:
    """The box at another scale passes, but not the usual slips: turned, nearly right, or the whole scene.

    A pixel that the model wants is `pitch` of the scene's high.
    """
    height, width = pixels.shape[:2]
    if (height, width) == (box.height, box.width):
        return
    is_in_proportion = 2 * abs(height * box.width - width * box.height) < box.height + box.width  # rounding
    is_too_coarse = round((height + 1) * pitch, 6) <= box.height
    is_nearly_right = max(abs(height - box.height), abs(width - box.width)) <= 2
    is_slip = is_too_coarse or is_nearly_right or (height, width) in (size, (box.width, box.height))
    if is_slip or not is_in_proportion:
        raise UsageError(
            f"The box is {box.height}×{box.width} pixels, but the array is {height}×{width}. Pass just the "
            "box's pixels, height first. If these are they, at another resolution, add `resample=True`."
        )


def position_of(box: Box, asked: Box, position: Ints, space: Space, size: tuple[int, int]) -> Ints:
    """The position (axes,) to use, when `box` came in place of the one asked for at `position`."""
    if overlap(box, asked) < asked.height * asked.width:
        position = space.position_of(box, position, size)
    needed = Box._make(space.boxes(position, np.array(size)).tolist())
    if overlap(box, needed) < _LEAST_COVERED * needed.height * needed.width:
        raise UsageError(
            f"{box} covers less than a quarter of a {needed.height}×{needed.width} glimpse. "
            "Read a larger box, or report the read with `fail`."
        )
    return position


def resampled(pixels: Pixels, box: Box, wanted: tuple[Floats, Floats]) -> Pixels:
    """The pixels between the `wanted` row and column edges, from those of any box. Its edges fill any gap."""
    values = pixels.astype(np.float32)
    for axis in (0, 1):
        edges = (wanted[axis] - box[axis]) * pixels.shape[axis] / box[axis + 2]
        values = np.moveaxis(np.tensordot(_shares(edges, pixels.shape[axis]), values, (1, axis)), 0, axis)
    if pixels.dtype.kind in "bf":
        return values
    limits = np.iinfo(pixels.dtype)  # the type says what is white, so it is kept
    return np.rint(values, dtype=np.float64).clip(limits.min, limits.max).astype(pixels.dtype)


def _shares(edges: NDArray[Any], count: int) -> NDArray[np.float32]:
    """How much (intervals, count) of each interval lies in each pixel. The outer pixels have no end."""
    bounds = np.concatenate([[-np.inf], np.arange(1, count), [np.inf]])
    inside = bounds.clip(edges[:-1, None], edges[1:, None])
    return (np.diff(inside) / np.diff(edges)[:, None]).astype(np.float32)
