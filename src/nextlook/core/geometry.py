"""The grid: a canvas that is stretched over every scene, and the positions on it.

A position in this space is the (top, left) corner of a glimpse's finest scale, in whole canvas pixels.
"""

import math
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from nextlook.core.boxes import Box, box_centres
from nextlook.core.retina import UNSEEN, Retina, cell_map, paint_retinas
from nextlook.core.space import Floats, Ints, Picture, Resize, Space
from nextlook.errors import UsageError, warn
from nextlook.portable.grid import stretched, windows_at

MAX_POSITIONS = 65_536
MAX_SCALES = 6
MAX_BATCH_VALUES = 1 << 30
MAX_RETINA_SIDE = 512


class Geometry(Space):
    """A model's canvas, which is stretched over every scene, and its glimpses in canvas pixels.

    >>> geometry = Geometry(height=28, width=32, glimpse=8, stride=4)
    >>> geometry.grid_shape
    (6, 7)
    >>> geometry.boxes(np.array([4, 12]), np.array([280, 320])).tolist()
    [40, 120, 80, 80]
    """

    batch_size: ClassVar[int] = 256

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
        if side == self.glimpse:  # which lies on the canvas
            return np.concatenate([positions, np.full_like(positions, side)], axis=-1)
        return windows_at(positions, self.glimpse, side, self.canvas)

    def boxes(
        self, positions: NDArray[np.int64], sizes: NDArray[np.int64], scale: int | None = None
    ) -> NDArray[np.int64]:
        """Those windows (..., 4), rounded outwards, in scenes of sizes (..., 2)."""
        return stretched(self.windows(positions, scale), self.canvas, sizes)

    def candidates(self, history: Ints, sizes: Ints) -> Ints:
        return _cells(self)[None]

    def contains(self, positions: Ints, sizes: Ints) -> NDArray[np.bool_]:
        """A position may also lie between those of the grid."""
        last = self.height - self.glimpse, self.width - self.glimpse
        return np.logical_and.reduce((positions >= 0) & (positions <= last), axis=-1)

    def shapes(self, positions: Ints, sizes: Ints) -> Ints:
        return self.windows(positions)[..., 2:]

    def pixels(self, positions: Ints, sizes: Ints) -> Ints:
        return np.full(positions.shape[:-1], math.prod(self.glimpse_shape))

    def distances(self, positions: Ints, others: Ints | Floats) -> Floats:
        return abs(positions - others).max(axis=-1) / self.glimpse

    @property
    def canvas(self) -> tuple[int, int]:
        return self.height, self.width

    def describe(self, steps: int) -> str:
        canvas = f"on a {self.height}×{self.width} canvas"
        if self.whole:
            return f"whole images {canvas}"
        glimpse = f"{self.glimpse}×{self.glimpse}" + f"×{self.scales} scales" * (self.scales > 1)
        if retina := self.retina:
            glimpse = f"{retina.fovea} pixels" + f" and {retina.hexagons} hexagons" * bool(retina.hexagons)
        return f"{steps} glimpses of {glimpse} at stride {self.stride} {canvas}"

    def map_shape(self, history: Ints, sizes: Ints) -> tuple[int, int]:
        return self.grid_shape

    def map_centres(self, size: tuple[int, int]) -> tuple[Floats, Floats]:
        (tops, lefts), half = _lines(self), self.glimpse / 2
        return (tops + half) * size[0] / self.height, (lefts + half) * size[1] / self.width

    def pixel_edges(self, position: Ints, size: tuple[int, int]) -> tuple[Floats, Floats]:
        """They lie a little inside the box, which is rounded outwards."""
        top, left, height, width = self.windows(position)
        rows, columns = top + np.arange(height + 1), left + np.arange(width + 1)
        return rows * size[0] / self.height, columns * size[1] / self.width

    def position_of(self, box: Box, asked: Ints, size: tuple[int, int]) -> Ints:
        if self.whole:
            return asked
        canvas = np.array(self.canvas)
        shift = (box_centres(box) - box_centres(self.boxes(asked, np.array(size)))) * canvas / size
        return np.rint(asked + shift).astype(np.int64).clip(0, canvas - self.glimpse)

    def is_sharpest(self, positions: Ints, size: tuple[int, int]) -> NDArray[np.bool_]:
        return np.ones(len(positions), bool)

    def sharp_part(self, glimpses: NDArray[Any]) -> NDArray[Any]:
        if self.retina:
            return glimpses[:, None, : self.retina.fovea]
        return glimpses[:, 0] if self.scales > 1 else glimpses

    def sharp_pixels(self) -> Ints:
        """Which pixels (height, width) of a footprint, counted row by row, its `sharp_part` is."""
        if self.retina:
            cells = cell_map(self.retina, self.glimpse).ravel()
            return np.where(cells == UNSEEN, len(cells), cells).argsort(kind="stable")[
                None, : self.retina.fovea
            ]
        lines = self.margin(self.scales - 1) + np.arange(self.glimpse)
        return lines[:, None] * self.footprint + lines

    def reads_whole(self, steps: int) -> bool:
        return self.whole

    def framed(self, sizes: Ints) -> Ints:
        return np.broadcast_to(self.canvas, sizes.shape)

    def as_options(self) -> dict[str, Any]:
        sensor = "patch" if self.retina is None else "retina" if self.retina.hexagons else "fovea"
        sides = {"size": self.canvas, "glimpse": self.glimpse, "stride": self.stride, "scales": self.scales}
        return {**sides, "sensor": sensor, **dict(self.retina or ())}

    def as_grid(self, what: str) -> Self:
        return self

    def check_batch(self, images: int, channels: int, turn: bool = False) -> None:
        canvas = f"{self.height}×{self.width}"
        if images * self.height * self.width * channels > MAX_BATCH_VALUES:
            raise UsageError(
                f"A batch of {images} images of {canvas}×{channels} is over the limit "
                f"of {MAX_BATCH_VALUES:,} values. Lower --size, or 'batch_size' in --config."
            )
        if turn and self.height != self.width:
            warn(f"A canvas of {canvas} takes only half turns. For quarters, give a square --size.")

    def is_other_resolution(self, given: int, wanted: int) -> bool:
        return True

    def check_own_sensor(self) -> None:
        if self.scales > 1 or self.retina or self.whole:
            raise UsageError("A sensor of your own reads one square: not scales, a retina or whole images.")

    def backbone_side(self) -> int:
        return self.footprint if self.retina else self.glimpse

    def check_steps(self, steps: int) -> None:
        if steps > self.positions:
            raise UsageError(
                f"{steps} steps are more than the {self.positions} position(s) that a glimpse of "
                f"{self.glimpse} pixels has at stride {self.stride} on the "
                f"{self.height}×{self.width} canvas. Lower --steps, --stride or --glimpse."
            )

    @property
    def is_round(self) -> bool:
        return self.retina is not None

    def layers(self, position: Ints, size: tuple[int, int]) -> tuple[Ints, Ints]:
        boxes = [self.boxes(position, np.array(size), scale) for scale in range(self.scales)]
        shapes = [-(-self.windows(position, scale)[2:] // 2**scale) for scale in range(self.scales)]
        return np.array(boxes), np.array(shapes)

    def paint(
        self, seen: Picture, picture: Picture, positions: Ints, size: tuple[int, int], resize: Resize
    ) -> None:
        if self.retina:
            paint_retinas(seen, picture, self.retina, self.glimpse, self.canvas, positions)
        else:  # the canvas is stretched over the picture as over the scene
            super().paint(seen, picture, positions, (picture.shape[0], picture.shape[1]), resize)


@lru_cache(maxsize=8)
def _lines(geometry: Geometry) -> tuple[Ints, Ints]:
    """The tops (rows,) and the lefts (columns,) of the grid."""
    tops, lefts = (
        (np.arange(count) * geometry.stride).clip(max=side - geometry.glimpse)
        for count, side in zip(geometry.grid_shape, geometry.canvas, strict=True)
    )
    tops.flags.writeable = lefts.flags.writeable = False
    return tops, lefts


@lru_cache(maxsize=8)
def _cells(geometry: Geometry) -> Ints:
    cells = np.stack(np.meshgrid(*_lines(geometry), indexing="ij"), axis=-1).reshape(-1, 2)
    cells.flags.writeable = False
    return cells


class Grid(nn.Module):
    """A geometry's positions as tensors. A *cell* is an index into `positions`, row by row.

    >>> grid = Grid(Geometry(height=8, width=10, glimpse=4, stride=4))
    >>> grid.positions.tolist()
    [[0, 0], [0, 4], [0, 6], [4, 0], [4, 4], [4, 6]]
    >>> grid.cells(torch.tensor([4, 6]))
    tensor(5)
    """

    tops: Tensor  # (rows,)
    lefts: Tensor  # (columns,)
    positions: Tensor  # (cells, 2)

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.geometry = geometry
        tops, lefts = map(torch.tensor, _lines(geometry))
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
        return self.geometry.map_centres((height, width))
