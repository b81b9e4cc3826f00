"""A tiled or pyramidal TIFF as a scene, of which only the tiles that are asked for are read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box
from nextlook.core.scene import LazyPixels, Pixels, Scene
from nextlook.scenes.conversions import faults_explained
from nextlook.scenes.limits import check_decodable
from nextlook.scenes.resample import add_resampled
from nextlook.scenes.tiff import Level, Tiff

_SMALL = 512 * 512  # pixels; a box of no more is read at full resolution
_OVERSAMPLING = 4  # the fewest of a coarse level's pixels, along each side, for a pixel of the result

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class TiledPixels(LazyPixels):
    tiff: Tiff
    box: Box  # of the finest level
    blank: Pixels  # (0, channels)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.box.height, self.box.width, self.blank.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.blank.dtype

    def __getitem__(self, slices: tuple[slice, slice]) -> Scene:
        rows, columns = (range(side)[each] for side, each in zip(self.shape[:2], slices, strict=True))
        box = Box(self.box.top + rows.start, self.box.left + columns.start, len(rows), len(columns))
        part = replace(self, box=box)
        return part.whole() if box.height * box.width <= _SMALL else part

    def whole(self) -> Pixels:
        check_decodable(*self.shape)
        pixels = np.empty(self.shape, self.dtype)
        with faults_explained():
            for place, tile in self.tiff.levels[0].tiles(self.box):
                pixels[place.slices] = tile
        return pixels

    def resampled(self, rows: Weights, columns: Weights) -> NDArray[np.float32]:
        level = self._level_for(len(rows), len(columns))
        height, width = self.tiff.levels[0].size
        top, rows = _on_level(rows, self.box.top, height, level.size[0])
        left, columns = _on_level(columns, self.box.left, width, level.size[1])
        total = np.zeros((len(rows), len(columns), self.shape[2]), np.float32)
        with faults_explained():
            for place, tile in level.tiles(Box(top, left, rows.shape[1], columns.shape[1])):
                down, across = place.slices
                add_resampled(total, tile, rows[:, down], columns[:, across])
        return total

    def identity(self) -> Iterator[bytes]:
        with faults_explained():
            yield from self.tiff.levels[-1].stored_bytes()

    def pieces(self) -> Iterator[Pixels]:
        with faults_explained():
            for level in self.tiff.levels:
                yield from (tile for _, tile in level.tiles(Box(0, 0, *level.size)))

    def _level_for(self, height: int, width: int) -> Level:
        """The finest at which the box is small, short of one too coarse for a result of this size."""
        chosen, extent = self.tiff.levels[0], np.array(self.shape[:2], float)
        for level in self.tiff.levels[1:]:
            coarser = extent * level.size / chosen.size
            if extent.prod() <= _SMALL or (coarser < _OVERSAMPLING * np.array([height, width])).any():
                break
            chosen, extent = level, coarser
        return chosen


def _on_level(weights: Weights, start: int, side: int, level_side: int) -> tuple[int, Weights]:
    """Weights (n, pixels from `start`) along an axis, as those of a level, and their first pixel.

    A level's pixel that reaches beyond the box gets no weight, so nothing unseen leaks in.
    """
    if level_side == side:
        return start, weights
    stop = start + weights.shape[1]
    # Writers differ, by less than a pixel, in how they lay a level over a side that it does not divide.
    doubt = int(side % level_side != 0)
    first = -(-start * level_side // side) + doubt * (start > 0)
    last = stop * level_side // side - doubt * (stop < side)
    edges = np.arange(first, last + 1) * side // level_side - start
    folded = np.add.reduceat(weights[:, : edges[-1]], edges[:-1], axis=1)
    return first, folded / folded.sum(axis=1, keepdims=True)
