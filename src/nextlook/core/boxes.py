"""Rectangles in a scene's own pixels."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextlook.errors import UsageError


class Box(NamedTuple):
    """A rectangle in whole pixels of the upright source image.

    >>> np.arange(12).reshape(3, 4)[Box(top=1, left=2, height=1, width=2).slices]
    array([[6, 7]])
    """

    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """`image[box.slices]` is the box's pixels."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


def box_centres(boxes: ArrayLike) -> NDArray[np.float64]:
    """The middles (..., 2) of boxes (..., 4)."""
    corners, extents = np.split(np.asarray(boxes), 2, axis=-1)
    return corners + extents / 2


def union_areas(boxes: Sequence[Box]) -> NDArray[np.int64]:
    """The pixels covered by the first box, the first two, and so on, without a scene-sized mask."""
    rows = sorted({edge for box in boxes for edge in (box.top, box.top + box.height)})
    columns = sorted({edge for box in boxes for edge in (box.left, box.left + box.width)})
    first_seen = np.full((len(rows) - 1, len(columns) - 1), len(boxes))
    for step, (top, left, height, width) in reversed(list(enumerate(boxes))):
        first_seen[
            rows.index(top) : rows.index(top + height), columns.index(left) : columns.index(left + width)
        ] = step
    added = np.zeros(len(boxes) + 1, dtype=np.int64)
    np.add.at(added, first_seen, np.outer(np.diff(rows), np.diff(columns)))
    return added[:-1].cumsum()


def covered(box: ArrayLike, size: tuple[int, int], shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The pixels that a box in a scene of this size touches, in a picture of that shape."""
    corner, extent = np.reshape(box, (2, 2))
    start, end = corner * shape[:2] // size, -(-(corner + extent) * shape[:2] // size)
    return slice(start[0], end[0]), slice(start[1], end[1])


def rescaled_box(box: Box, size: tuple[int, int], other: tuple[int, int]) -> Box:
    """A box in a scene of this size, in the pixels of the same scene at another, rounded outwards."""
    if size == other:
        return box
    (top, bottom), (left, right) = ((int(each.start), int(each.stop)) for each in covered(box, size, other))
    return Box(top, left, bottom - top, right - left)


def widened(box: Box, reach: int) -> Box:
    return Box(box.top - reach, box.left - reach, box.height + 2 * reach, box.width + 2 * reach)


def overlap(one: Box, other: Box) -> int:
    """The number of pixels in both."""
    height = min(one.top + one.height, other.top + other.height) - max(one.top, other.top)
    width = min(one.left + one.width, other.left + other.width) - max(one.left, other.left)
    return max(0, height) * max(0, width)


def as_box(values: Any) -> Box:
    try:
        sides = tuple(values)
    except TypeError:
        sides = ()
    if len(sides) != 4 or not all(isinstance(side, Integral) and abs(int(side)) < 2**31 for side in sides):
        raise UsageError(f"A box is four whole numbers (top, left, height, width), not {values!r}.")
    box = Box(*map(int, sides))
    if min(box.height, box.width) < 1:
        raise UsageError(f"{box} is empty. Its height and width must be at least 1.")
    return box
