"""The retina of Larochelle and Hinton 2010: a sharp fovea, and a spiral of growing hexagons."""

import math
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from nextlook.core.geometry import Geometry, Retina
from nextlook.core.preprocessing import Preprocessing
from nextlook.sensors.patch import WideSensor, squares

UNSEEN = -1


class RetinaSensor(WideSensor):
    """Glimpses (cells, channels): the fovea's pixels, then the mean of each hexagon, from the centre out."""

    fovea: Tensor  # (fovea,), indices into a flattened footprint
    means: Tensor  # (hexagons, footprint²)

    def __init__(self, geometry: Geometry, preprocessing: Preprocessing) -> None:
        super().__init__(geometry, preprocessing)
        assert geometry.retina is not None
        self.retina = retina = geometry.retina
        cells = torch.tensor(cell_map(retina, geometry.glimpse)).flatten()
        fovea = cells.where(cells != UNSEEN, len(cells)).argsort(stable=True)[: retina.fovea]
        members = cells == torch.arange(retina.fovea, retina.fovea + retina.hexagons)[:, None]
        self.register_buffer("fovea", fovea, persistent=False)
        self.register_buffer(
            "means", members / members.sum(dim=1, keepdim=True).clamp(min=1), persistent=False
        )

    @property
    def working_bytes(self) -> int:
        geometry, rim = self.geometry, 2 * self.retina.periphery
        padded = (geometry.height + rim) * (geometry.width + rim)
        return super().working_bytes + 4 * self.channels * (padded + 2 * geometry.footprint**2)

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        padded = pad(canvases, (0, 0, *[self.retina.periphery] * 4))
        pixels = squares(padded, positions, self.geometry.footprint).flatten(2, 3).mT
        return torch.cat([pixels.index_select(-1, self.fovea), pixels @ self.means.T], dim=-1).mT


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
