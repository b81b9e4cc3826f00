"""The pyramid: an overview of a scene at its own size, and patches at ever finer levels.

Level l is the scene shrunk 2^l times: a pixel is the mean of a 2^l × 2^l block, or of what the scene's edge
leaves of one. A position in this space is (level, top, left), in that level's pixels.
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, model_validator

from nextlook.core.boxes import Box, box_centres
from nextlook.core.space import Floats, Ints, Space
from nextlook.errors import UnreadableImageError
from nextlook.portable.units import extents

MAX_OVERVIEW_PIXELS = 1 << 22
MAX_SCANNED_PIXELS = 1 << 26  # where the overview is all that is read
NO_LEVEL = -1  # of a candidate that only fills a slot


class Pyramid(Space):
    """The first read is the whole scene at `levels[0]`. Each read offers *children* at the next level.

    A child is a square of `patch` pixels that is centred inside its parent, and may overhang the scene.

    >>> pyramid, size = Pyramid(levels=(3, 0), patch=32), np.array([800, 1360])
    >>> positions = np.array([[3, 0, 0], [0, 400, -8]])
    >>> pyramid.boxes(positions, size).tolist(), pyramid.shapes(positions, size).tolist()
    ([[0, 0, 800, 1360], [400, 0, 32, 24]], [[100, 170], [32, 24]])
    """

    axes = 3
    child_stride: ClassVar[int] = 8  # between the centres of a read's children, in their own pixels

    levels: tuple[NonNegativeInt, ...] = Field(min_length=1)  # from the coarsest
    patch: int = Field(ge=16, le=256)
    object_levels: tuple[NonNegativeInt, ...] = ()  # at which `find` reads, from the finest, if it can
    window: Literal[32, 64] = 64  # the side of its reads

    @model_validator(mode="after")
    def _can_descend(self) -> Self:
        hops = [upper - lower for upper, lower in pairwise(self.levels)]
        if self.levels[0] > 16 or not all(1 <= hop <= 3 for hop in hops) or len(set(hops[1:])) > 1:
            raise ValueError(
                f"'levels' cannot be {list(self.levels)}. From the overview's, which is at most 16, "
                "they must fall by 1 to 3, and evenly after the second, such as [3, 0] or [7, 4, 2, 0]."
            )
        if self.patch % self.child_stride:
            raise ValueError(
                f"A patch's side must be a multiple of {self.child_stride}, not {self.patch}. Change "
                "--glimpse."
            )
        return self

    def cell(self, depth: int) -> int:
        """The pixels of a read at `levels[depth]` from one of its children to the next."""
        return self.child_stride >> (self.levels[depth] - self.levels[depth + 1])

    @property
    def surveyed(self) -> int:
        """The depth at which `find` reads the whole scene: the coarsest at which objects still show."""
        finest, maps = min([self.levels[-1], *self.object_levels]), self.levels[:-1]
        return next((depth for depth, level in enumerate(maps) if level <= finest + 3), len(maps) - 1)

    def overview_shape(self, sizes: Ints) -> tuple[int, int]:
        """That of the largest among scenes of sizes (..., 2)."""
        height, width = extents(sizes.reshape(-1, 2).max(axis=0), self.levels[0]).tolist()
        return height, width

    def overview_children(self, sizes: Ints) -> Ints:
        """(n, 3), row by row."""
        return _overview_children(self, self.overview_shape(sizes))

    def patch_children(self, patches: Ints) -> Ints:
        """Those (batch, reads × n, 3) of patches (batch, reads, 3), each one's row by row."""
        hop = self.levels[1] - self.levels[2]
        centres = (patches[:, :, None, 1:] + _lattice(self.patch, self.patch, self.cell(1))) << hop
        levels = np.where(np.isin(patches[..., 0], self.levels[1:-1]), patches[..., 0] - hop, NO_LEVEL)
        levels = np.broadcast_to(levels[..., None, None], (*centres.shape[:-1], 1))
        return np.concatenate([levels, centres - self.patch // 2], axis=-1).reshape(len(patches), -1, 3)

    def candidates(self, history: Ints, sizes: Ints) -> Ints:
        """The overview's children, and then those of each later read."""
        if not history.shape[1] or len(self.levels) == 1:
            return np.array([[[self.levels[0], 0, 0]]])
        first = self.overview_children(sizes)[None]
        if len(self.levels) == 2:
            return first
        return np.concatenate(
            [np.broadcast_to(first, (len(history), *first.shape[1:])), self.patch_children(history[:, 1:])],
            axis=1,
        )

    def map_shape(self, history: Ints, sizes: Ints) -> tuple[int]:
        if not history.shape[1] or len(self.levels) == 1:
            return (1,)
        each = (self.patch // self.cell(1)) ** 2 if len(self.levels) > 2 else 0
        return (len(self.overview_children(sizes)) + each * (history.shape[1] - 1),)

    def contains(self, positions: Ints, sizes: Ints) -> NDArray[np.bool_]:
        level, top, left = np.moveaxis(positions, -1, 0)
        is_patch = np.isin(level, self.levels[1:])
        for corner, side in ((top, sizes[..., 0]), (left, sizes[..., 1])):
            centre = (corner + self.patch // 2) << level.clip(min=0)
            is_patch = is_patch & (centre >= 0) & (centre < side)
        return is_patch | (self.is_overview(positions) & (top == 0) & (left == 0))

    def is_overview(self, positions: Ints) -> NDArray[np.bool_]:
        return positions[..., 0] == self.levels[0]

    def windows(self, positions: Ints, sizes: Ints) -> Ints:
        """The part (..., 4) of each read that lies in the scene, as a box in its level's pixels."""
        corners, extent = positions[..., 1:], extents(sizes, positions[..., :1].clip(min=0))
        ends = np.where(
            self.is_overview(positions)[..., None], extent, np.minimum(corners + self.patch, extent)
        )
        starts = np.broadcast_to(corners.clip(min=0), ends.shape)
        return np.concatenate([starts, ends - starts], axis=-1)

    def boxes(self, positions: Ints, sizes: Ints) -> Ints:
        starts, sides = np.split(self.windows(positions, sizes) << positions[..., :1].clip(min=0), 2, axis=-1)
        return np.concatenate([starts, np.minimum(sides, sizes - starts)], axis=-1)

    def shapes(self, positions: Ints, sizes: Ints) -> Ints:
        return self.windows(positions, sizes)[..., 2:]

    def distances(self, positions: Ints, others: Ints | Floats) -> Floats:
        apart = abs(positions - others)
        return np.where(apart[..., 0] == 0, np.maximum(apart[..., 1], apart[..., 2]) / self.patch, np.inf)

    def parents(self, history: Ints) -> Ints:
        levels, corners = history[..., 0], history[..., 1:]
        hops = levels[..., None, :] - levels[..., :, None]  # (..., child, parent)
        inside = ((corners[..., :, None, :] + self.patch // 2) >> hops[..., None].clip(min=0)) - corners[
            ..., None, :, :
        ]
        is_next = hops == (self.levels[1] - self.levels[2] if len(self.levels) > 2 else np.inf)
        holds = np.tril(is_next & ((inside >= 0) & (inside < self.patch)).all(axis=-1), -1)
        holds &= ~self.is_overview(history)[..., None, :]
        return np.where(holds.any(axis=-1), holds.argmax(axis=-1), -1)

    def pixel_edges(self, position: Ints, size: tuple[int, int]) -> tuple[Floats, Floats]:
        top, left, height, width = self.windows(position, np.array(size))
        rows, columns = top + np.arange(height + 1.0), left + np.arange(width + 1.0)
        return (rows * 2 ** position[0]).clip(max=size[0]), (columns * 2 ** position[0]).clip(max=size[1])

    def position_of(self, box: Box, asked: Ints, size: tuple[int, int]) -> Ints:
        if self.is_overview(asked):
            return asked
        shift = (box_centres(box) - box_centres(self.boxes(asked, np.array(size)))) / 2 ** asked[0]
        centre = np.rint(asked[1:] + self.patch // 2 + shift).clip(0, extents(np.array(size), asked[0]) - 1)
        return np.array([asked[0], *(centre - self.patch // 2)], np.int64)

    def reads_whole(self, steps: int) -> bool:
        return steps == 1

    @property
    def levels_read(self) -> tuple[int, ...]:
        return self.levels

    def as_options(self) -> dict[str, Any]:
        return {"glimpse": self.patch}

    def close_ups(self, positions: Ints, size: tuple[int, int]) -> list[tuple[int, Box]]:
        windows = map(Box._make, self.windows(positions, np.array(size)).tolist())
        return list(zip(positions[:, 0].tolist(), windows, strict=True)) if len(positions) > 1 else []

    def check_size(self, size: tuple[int, int]) -> None:
        most = MAX_OVERVIEW_PIXELS if len(self.levels) > 1 else MAX_SCANNED_PIXELS
        if math.prod(shape := self.overview_shape(np.array(size))) > most:
            raise UnreadableImageError(
                f"The first read of a {size[0]:,}×{size[1]:,} scene would have {shape[0]:,}×{shape[1]:,} "
                f"pixels, and the limit is {most:,}. Cut the scene into parts, "
                "or train with coarser 'levels'."
            )

    def describe(self, steps: int) -> str:
        top, *others = map(_in_words, self.levels)
        if not others:
            return f"whole scenes at {top}"
        patches = f"{steps - 1} patches of {self.patch}×{self.patch}"
        words = f"an overview at {top}, and {patches} at {', '.join(others)}"
        objects = ", ".join(map(_in_words, self.object_levels))
        return words + (
            f"; to find objects, patches of {self.window}×{self.window} at {objects}" if objects else ""
        )


def _in_words(level: int) -> str:
    return f"1/{2**level}" if level else "full resolution"


def _lattice(height: int, width: int, step: int) -> Ints:
    """(cells, 2), row by row."""
    return np.mgrid[0:height:step, 0:width:step].reshape(2, -1).T


@lru_cache(maxsize=8)
def _overview_children(pyramid: Pyramid, shape: tuple[int, int]) -> Ints:
    centres = _lattice(*shape, pyramid.cell(0)) << (pyramid.levels[0] - pyramid.levels[1])
    # Stored by column, which is several times faster to compare.
    return np.vstack([np.full(len(centres), pyramid.levels[1]), centres.T - pyramid.patch // 2]).T
