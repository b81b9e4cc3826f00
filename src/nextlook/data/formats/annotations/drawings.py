"""What every format's reader gives: for each image, its outlines."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from nextlook.scenes.limits import MAX_SIDE

if TYPE_CHECKING:
    from nextlook.data.formats.annotations.geojson import Layer

FRACTIONS = (1.0, 1.0)  # the size of a drawing whose coordinates are shares of its image's sides

Corners = tuple[float, float, float, float]  # the top, left, bottom and right
# A box has an area, and lies in its image. Any other shape may be thin, or reach beyond an edge.
Kind = Literal["box", "shape", "point"]
Name = str | int | None  # an int is a class's number that nothing names
Size = tuple[float, float]  # a height and a width


class Outline(NamedTuple):
    number: int  # of its line or its shape, for messages
    name: Name
    corners: Corners
    kind: Kind = "box"
    is_ignored: bool = False  # so neither an object nor background


@dataclass(eq=False)
class Drawing:
    """What one file says of one image."""

    format: str
    source: Path
    image: str | None = None  # as the file names it, unless it is named after it
    outlines: list[Outline] = field(default_factory=list)
    size: Size | None = None  # of the picture that it was drawn on, if stated
    item: str = "Shape"  # what an outline's number counts
    alias: str = ""  # the name inside a file that is named after its image, which renaming leaves stale
    split: str | None = None
    is_finished: bool = True  # or else nothing is known of the image
    layer: "Layer | None" = None  # whose shapes the outlines stand for, until the scene's place is known
    file: Path | None = None  # the image, once it is found

    def where(self, outline: Outline) -> str:
        return f"{self.item} {outline.number} of {self.source}"


def size_of(height: Any, width: Any) -> Size | None:
    """Tools that do not know it write 0, or nothing."""
    size = float(height or 0), float(width or 0)
    if not all(0 <= side < math.inf for side in size):
        raise ValueError("an image's size is not a positive number")
    return size if all(size) else None


def around(xs: Iterable[Any], ys: Iterable[Any]) -> Corners:
    across, down = [*map(float, xs)], [*map(float, ys)]
    if not across or len(across) != len(down):
        raise ValueError("a shape's coordinates are not pairs of x and y")
    if not math.isfinite(sum(across) + sum(down)):
        raise ValueError("a coordinate is not a finite number")
    return min(down), min(across), max(down), max(across)


def around_points(points: Sequence[Sequence[Any]]) -> Corners:
    return around((point[0] for point in points), (point[1] for point in points))


def turned(corners: Corners, degrees: float, is_ellipse: bool = False) -> Corners:
    """Those of a rectangle, or of the ellipse in it, that is turned about its centre."""
    top, left, bottom, right = corners
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x, y, across, down = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
    pairs = (across * cos, down * sin), (across * sin, down * cos)
    across, down = (math.hypot(*pair) if is_ellipse else sum(pair) for pair in pairs)
    return around((x - across, x + across), (y - down, y + down))


def around_runs(runs: Sequence[int], height: int, width: int) -> Corners | None:
    """Of a mask as run lengths along its rows, which begin with background. No pixels are made."""
    if max(height, width) > MAX_SIDE:
        raise ValueError(f"a mask's side is over the limit of {MAX_SIDE:,} pixels")
    if min(runs, default=0) < 0 or sum(runs) > height * width or min(height, width) < 1:
        raise ValueError("a mask's run lengths do not fit its size")
    lengths = np.array(runs, np.int64)
    ends, lengths = lengths.cumsum()[1::2], lengths[1::2]
    if not lengths.any():
        return None
    (tops, lefts), (bottoms, rights) = (divmod(at[lengths > 0], width) for at in (ends - lengths, ends - 1))
    left, right = (0, width) if (bottoms > tops).any() else (lefts.min(), rights.max() + 1)
    return around((left, right), (tops[0], bottoms[-1] + 1))


def is_set(flag: Any) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def marks_ignored(attributes: dict[str, Any]) -> bool:
    return any(is_set(attributes[key]) for key in ("iscrowd", "difficult", "ignore") if key in attributes)
