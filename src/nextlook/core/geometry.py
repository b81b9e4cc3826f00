"""The canvas, its grid of positions, and the boxes that they cover in a scene.

A *position* is the (top, left) corner of a glimpse's finest scale, in whole canvas pixels.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from nextlook.core.schema import Schema
from nextlook.errors import UsageError

MAX_POSITIONS = 65_536
MAX_SCALES = 6
MAX_HEXAGONS = 256
MAX_RETINA_SIDE = 512


class Box(NamedTuple):
    """A rectangle in whole pixels of the upright source image."""

    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """`image[box.slices]` is the box's pixels."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Retina(Schema):
    """A round fovea inside a glimpse's square, and a spiral of hexagons around it."""

    fovea: PositiveInt  # pixels
    hexagons: int = Field(ge=0, le=MAX_HEXAGONS)
    periphery: NonNegativeInt  # how far the hexagons reach beyond the square


class Geometry(Schema):
    """A model's canvas, which is stretched over every scene, and its glimpses in canvas pixels."""

    height: PositiveInt
    width: PositiveInt
    glimpse: PositiveInt
    stride: PositiveInt
    scales: int = Field(default=1, ge=1, le=MAX_SCALES)  # each covers twice the side of the one before
    retina: Retina | None = None  # in place of square patches
    whole: bool = False  # the only glimpse is the whole canvas, whatever its shape

    @classmethod
    def of_whole(cls, height: int, width: int) -> Self:
        side = min(height, width)
        return cls(height=height, width=width, glimpse=side, stride=side, whole=True)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.glimpse > min(self.height, self.width):
            raise ValueError(
                f"A glimpse of {self.glimpse} pixels does not fit the {self.height}×{self.width} canvas. "
                "Lower --glimpse or raise --size."
            )
        if self.positions > MAX_POSITIONS:
            raise ValueError(
                f"The grid has {self.positions:,} positions, and the limit is {MAX_POSITIONS:,}. "
                "Raise --stride or lower --size."
            )
        return self

    @model_validator(mode="after")
    def _has_a_possible_retina(self) -> Self:
        if (retina := self.retina) is None:
            return self
        if retina.fovea > self.glimpse**2:
            raise ValueError(
                f"A fovea of {retina.fovea} pixels does not fit a {self.glimpse}×{self.glimpse} glimpse. "
                "Lower 'fovea' or raise --glimpse."
            )
        if self.scales > 1 or bool(retina.hexagons) != bool(retina.periphery):
            raise ValueError("A retina has one scale, and has hexagons just when it has a periphery.")
        if self.footprint > MAX_RETINA_SIDE:
            raise ValueError(
                f"The retina is {self.footprint} pixels wide, and the limit is {MAX_RETINA_SIDE}. "
                "Lower --glimpse or 'periphery'."
            )
        return self

    @property
    def glimpse_shape(self) -> tuple[int, ...]:
        """That of one glimpse, without its channels."""
        if self.whole:
            return self.height, self.width
        if self.retina is not None:
            return (self.retina.fovea + self.retina.hexagons,)
        return (self.scales, self.glimpse, self.glimpse) if self.scales > 1 else (self.glimpse, self.glimpse)

    @property
    def footprint(self) -> int:
        """The side of all that one glimpse reads."""
        return self.glimpse * 2 ** (self.scales - 1) + 2 * (self.retina.periphery if self.retina else 0)

    @property
    def grid_shape(self) -> tuple[int, int]:
        """Rows and columns. The last stride is shortened where needed, to end on the far edge."""
        if self.whole:
            return 1, 1
        rows, columns = (-((self.glimpse - side) // self.stride) + 1 for side in (self.height, self.width))
        return rows, columns

    @property
    def positions(self) -> int:
        rows, columns = self.grid_shape
        return rows * columns

    @property
    def can_interpolate(self) -> bool:
        return (self.height - self.glimpse + 1) * (self.width - self.glimpse + 1) <= MAX_POSITIONS

    def interpolated(self) -> Self:
        """With a position at every pixel."""
        if not self.can_interpolate:
            raise UsageError(f"This canvas has over {MAX_POSITIONS:,} positions. Leave out --interpolate.")
        return self.model_copy(update={"stride": 1})

    def margin(self, scale: int) -> int:
        """How far a scale, counted from 0, reaches above and to the left of its position."""
        return self.glimpse * (2**scale - 1) // 2

    def windows(self, positions: NDArray[np.int64], scale: int | None = None) -> NDArray[np.int64]:
        """Boxes (..., 4) on the canvas that a scale, or else the whole read, has at positions (..., 2)."""
        if self.whole:
            return np.concatenate([positions, positions + np.array([self.height, self.width])], axis=-1)
        side = self.footprint if scale is None else self.glimpse * 2**scale
        corner = positions - (side - self.glimpse) // 2
        start = corner.clip(min=0)
        end = np.minimum(corner + side, (self.height, self.width))
        return np.concatenate([start, end - start], axis=-1)

    def boxes(
        self, positions: NDArray[np.int64], sizes: NDArray[np.int64], scale: int | None = None
    ) -> NDArray[np.int64]:
        """Those windows (..., 4), rounded outwards, in scenes of sizes (..., 2)."""
        canvas = np.array([self.height, self.width])
        corner, extent = np.split(self.windows(positions, scale), 2, axis=-1)
        start = corner * sizes // canvas
        end = -(-(corner + extent) * sizes // canvas)
        return np.concatenate([start, end - start], axis=-1)


class Grid(nn.Module):
    """A geometry's positions as tensors. A *cell* is an index into `positions`, row by row."""

    tops: Tensor  # (rows,)
    lefts: Tensor  # (columns,)
    positions: Tensor  # (cells, 2)

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.geometry = geometry
        tops, lefts = (
            (torch.arange(count) * geometry.stride).clamp(max=side - geometry.glimpse)
            for count, side in zip(geometry.grid_shape, (geometry.height, geometry.width), strict=True)
        )
        self.register_buffer("tops", tops, persistent=False)
        self.register_buffer("lefts", lefts, persistent=False)
        self.register_buffer("positions", torch.cartesian_prod(tops, lefts), persistent=False)

    def __len__(self) -> int:
        return len(self.positions)

    def indices(self, positions: Tensor) -> Tensor:
        """The row and the column (..., 2) of positions (..., 2), or of the grid's ones near them."""
        stride = self.geometry.stride
        rounding = torch.where(positions == self.positions[-1], stride - 1, stride // 2)  # the last is short
        return (positions + rounding) // stride

    def cells(self, positions: Tensor) -> Tensor:
        """The cells (...) of positions (..., 2) on the grid."""
        row, column = self.indices(positions).unbind(dim=-1)
        return row * len(self.lefts) + column

    def visited(self, history: Tensor) -> Tensor:
        """Which cells (batch, cells) are among the positions (batch, steps, 2)."""
        in_row = history[:, :, 0, None] == self.tops
        in_column = history[:, :, 1, None] == self.lefts
        return (in_row.mT.float() @ in_column.float()).flatten(1) > 0

    def centres(self, height: int, width: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Where the rows and the columns of glimpses are centred in a scene of this size."""
        half = self.geometry.glimpse / 2
        return (
            (self.tops.cpu().numpy() + half) * height / self.geometry.height,
            (self.lefts.cpu().numpy() + half) * width / self.geometry.width,
        )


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
