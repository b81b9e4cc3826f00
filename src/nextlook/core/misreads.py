"""A real sensor may deliver another box, or another resolution, than it was asked for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.geometry import Box, Geometry, box_centres
from nextlook.core.scene import Pixels
from nextlook.errors import UsageError

_LEAST_COVERED = 0.25  # of a glimpse; beyond that, it would be mostly made up


def check_inside(box: Box, size: tuple[int, int]) -> None:
    if min(box.top, box.left) < 0 or box.top + box.height > size[0] or box.left + box.width > size[1]:
        raise UsageError(f"{box} reaches outside the {size[0]}×{size[1]} scene. Pass just the part inside.")


def check_shape(box: Box, pixels: Pixels, geometry: Geometry, size: tuple[int, int]) -> None:
    """The box at another scale passes, but not the usual slips: turned, nearly right, or the whole scene."""
    height, width = pixels.shape[:2]
    if (height, width) == (box.height, box.width):
        return
    is_in_proportion = 2 * abs(height * box.width - width * box.height) < box.height + box.width  # rounding
    is_too_coarse = (height + 1) * size[0] <= box.height * geometry.height
    is_nearly_right = max(abs(height - box.height), abs(width - box.width)) <= 2
    is_slip = is_too_coarse or is_nearly_right or (height, width) in (size, (box.width, box.height))
    if is_slip or not is_in_proportion:
        raise UsageError(
            f"The box is {box.height}×{box.width} pixels, but the array is {height}×{width}. Pass just the "
            "box's pixels, height first. If these are they, at another resolution, add `resample=True`."
        )


def overlap(one: Box, other: Box) -> int:
    """The number of pixels in both."""
    height = min(one.top + one.height, other.top + other.height) - max(one.top, other.top)
    width = min(one.left + one.width, other.left + other.width) - max(one.left, other.left)
    return max(0, height) * max(0, width)


def position_of(
    box: Box, asked: Box, position: NDArray[np.int64], geometry: Geometry, size: tuple[int, int]
) -> NDArray[np.int64]:
    """The position (2,) to use, when `box` came in place of the one asked for at `position`."""
    canvas = np.array([geometry.height, geometry.width])
    if overlap(box, asked) < asked.height * asked.width and not geometry.whole:
        shift = (box_centres(box) - box_centres(asked)) * canvas / size
        position = np.rint(position + shift).astype(np.int64).clip(0, canvas - geometry.glimpse)
    needed = Box._make(geometry.boxes(position, np.array(size)).tolist())
    if overlap(box, needed) < _LEAST_COVERED * needed.height * needed.width:
        raise UsageError(
            f"{box} covers less than a quarter of a {needed.height}×{needed.width} glimpse. "
            "Read a larger box, or report the read with `fail`."
        )
    return position


def on_canvas(
    pixels: Pixels, box: Box, position: NDArray[np.int64], geometry: Geometry, size: tuple[int, int]
) -> Pixels:
    """The canvas's pixels for a position, from those of any box. Its edges fill in what it lacks."""
    window, canvas = geometry.windows(position), (geometry.height, geometry.width)
    values = pixels.astype(np.float32)
    for axis in (0, 1):
        in_scene = (window[axis] + np.arange(window[axis + 2] + 1)) * size[axis] / canvas[axis]
        edges = (in_scene - box[axis]) * pixels.shape[axis] / box[axis + 2]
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
