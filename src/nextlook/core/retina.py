"""The retina of Larochelle and Hinton 2010: a sharp fovea, and a spiral of growing hexagons."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from nextlook.core.schema import Schema
from nextlook.core.space import Ints, Picture

MAX_HEXAGONS = 256
UNSEEN = -1


class Retina(Schema):
    """A round fovea inside a glimpse's square, and a spiral of hexagons around it.

    The fovea's pixels are copied, and each hexagon gives the mean of its pixels. The hexagons' centres lie
    evenly along one logarithmic spiral, and a pixel belongs to the nearest in log-polar coordinates. A
    hexagon that is too small to own a pixel always gives the mean, so use fewer on a small retina.

    Cells have no rows and columns, so `gain` and EXPAC encode them with dense layers, whatever `filters` and
    `encoder` say. `expac-pixels` counts the fovea's square as the pixels seen.

    Attributes:
        fovea: How many pixels, nearest to the centre first. By default, the disc that fills the square.
        hexagons: 60 by default, and at most 256.
        periphery: How far the hexagons reach beyond the square: by default 1.5 glimpses. A retina is at most
            512 pixels wide.
    """

    fovea: PositiveInt
    hexagons: int = Field(ge=0, le=MAX_HEXAGONS)
    periphery: NonNegativeInt


def disc_pixels(side: int) -> int:
    """How many pixels have their centres in the disc that fills a square."""
    offsets = np.arange(side) - (side - 1) / 2
    half_chords = np.sqrt((side / 2) ** 2 - offsets**2)
    return int((2 * np.searchsorted(offsets, half_chords, side="right") - side).sum())


@lru_cache(maxsize=8)
def cell_map(retina: Retina, glimpse: int) -> NDArray[np.int64]:
    """The cell of each pixel (footprint, footprint), or `UNSEEN`. The fovea's cells come first."""
    side = glimpse + 2 * retina.periphery
    offsets = np.arange(side) - (side - 1) / 2
    down, across = (axis.ravel() for axis in np.meshgrid(offsets, offsets, indexing="ij"))
    radii, angles = np.sqrt(down**2 + across**2), np.arctan2(down, across)
    in_square = np.flatnonzero(np.maximum(abs(down), abs(across)) < glimpse / 2)
    cells = np.full(side * side, UNSEEN)
    cells[in_square[np.argsort(radii[in_square], kind="stable")[: retina.fovea]]] = np.arange(retina.fovea)
    if retina.hexagons:
        rim = np.flatnonzero((cells == UNSEEN) & (radii <= side / 2))
        inner = math.sqrt(retina.fovea / math.pi)
        depths, depth = np.log(radii[rim] / inner), math.log(side / 2 / inner)
        cells[rim] = retina.fovea + _hexagons_of(depths, angles[rim], depth, retina.hexagons)
    cells.flags.writeable = False
    return cells.reshape(side, side)


def _hexagons_of(
    depths: NDArray[np.float64], angles: NDArray[np.float64], depth: float, count: int
) -> NDArray[np.int64]:
    """The hexagon of each point, by the logarithm of its radius, from 0 to `depth`, and its angle.

    In those coordinates the centres lie evenly along a helix. Half a cell left over in each turn staggers
    the turns, which makes the cells hexagons, and the logarithm makes them grow outwards.
    """
    in_a_turn = math.floor(math.sqrt(math.sqrt(3) * math.pi * count / depth)) + 0.5

    def distances(hexagon: int) -> NDArray[np.float64]:
        turn = (angles - 2 * math.pi * hexagon / in_a_turn + math.pi) % (2 * math.pi) - math.pi
        # Rounded, so that a tie falls the same way with every maths library.
        return (turn**2 + (depths - depth * (hexagon + 0.5) / count) ** 2).round(9)

    owners, least = np.zeros(len(depths), dtype=np.int64), distances(0)
    for hexagon in range(1, count):
        distance = distances(hexagon)
        owners[distance < least] = hexagon
        least = np.minimum(least, distance)
    return owners


def paint_retinas(
    seen: Picture, picture: Picture, retina: Retina, glimpse: int, canvas: tuple[int, int], positions: Ints
) -> None:
    """Each pixel shows the smallest cell that has covered it."""
    cells = np.pad(cell_map(retina, glimpse), 1, constant_values=UNSEEN)
    areas = np.bincount(cells[cells != UNSEEN])
    canvas_rows, canvas_columns = (
        (2 * np.arange(shown) + 1) * side // (2 * shown)
        for shown, side in zip(picture.shape[:2], canvas, strict=True)
    )
    smallest = np.full(picture.shape[:2], np.inf)  # the area of the cell that each pixel shows
    for top, left in positions - retina.periphery - 1:
        rows, columns = (
            lines.clip(0, len(cells) - 1) for lines in (canvas_rows - top, canvas_columns - left)
        )
        owners = cells[np.ix_(rows, columns)]
        for cell in np.unique(owners[owners >= retina.fovea]):
            members = owners == cell
            sharper = members & (areas[cell] < smallest)
            seen[sharper], smallest[sharper] = picture[members].mean(axis=0), areas[cell]
        in_fovea = (owners != UNSEEN) & (owners < retina.fovea)
        seen[in_fovea], smallest[in_fovea] = picture[in_fovea], 0
