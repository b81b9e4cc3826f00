"""A tiled or pyramidal TIFF as a scene, of which only the tiles that are asked for are read."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box
from nextlook.core.scene import LazyPixels, Pixels, Scene
from nextlook.scenes.conversions import faults_explained
from nextlook.scenes.levels import block_means
from nextlook.scenes.limits import check_decodable, fits_memory
from nextlook.scenes.resample import add_resampled
from nextlook.scenes.tiff import Level, Tiff

_SMALL = 512 * 512  # pixels; a box of no more is read at full resolution
_STRIP_PIXELS = 1 << 22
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
        return self._read(self.tiff.levels[0], self.box)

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

    def at_level(self, level: int, window: Box) -> Pixels:
        """For the whole picture. A file's level serves if it is a power of two smaller, within a pixel."""
        size, stored = np.array(self.shape[:2]), {0: self.tiff.levels[0]}
        for each in self.tiff.levels[1:]:
            if (
                abs(size / 2 ** (power := round(math.log2(size.max() / max(each.size)))) - each.size) <= 1
            ).all():
                stored[power] = each
        nearest = max(power for power in stored if power <= level)
        source, rest = stored[nearest], level - nearest
        top, left, height, width = (side << rest for side in window)
        # A level that was rounded down lacks the last row or column, for which its neighbour stands in.
        top, left = min(top, source.size[0] - 1), min(left, source.size[1] - 1)
        bottom, width = min(top + height, source.size[0]), min(width, source.size[1] - left)
        step = max(1, max(source.tile_size[0], _STRIP_PIXELS // width) >> rest) << rest
        strips = [
            block_means(self._read(source, Box(row, left, min(step, bottom - row), width)), rest)
            for row in range(top, bottom, step)
        ]
        pixels = np.concatenate(strips)
        gaps = [(0, window.height - pixels.shape[0]), (0, window.width - pixels.shape[1]), (0, 0)]
        return pixels if pixels.shape[:2] == window[2:] else np.pad(pixels, gaps, mode="edge")

    @property
    def fetched(self) -> tuple[int, int]:
        counts = sum((level.fetched for level in self.tiff.levels), Counter[str]())
        return counts["tiles"], counts["bytes"]

    def identity(self) -> Iterator[bytes]:
        """Enough to tell it from any other: the pixels of a picture that fits in memory, in strips."""
        (height, width, _), finest = self.shape, self.tiff.levels[0]
        if not fits_memory(*self.shape):
            with faults_explained():
                yield from self.tiff.levels[-1].stored_bytes()
            return
        for top in range(0, height, rows := finest.tile_size[0]):
            yield self._read(
                finest, Box(self.box.top + top, self.box.left, min(rows, height - top), width)
            ).tobytes()

    def pieces(self) -> Iterator[Pixels]:
        """Every pixel of the file, at every level, a few at a time."""
        with faults_explained():
            for level in self.tiff.levels:
                yield from (tile for _, tile in level.tiles(Box(0, 0, *level.size)))

    def _read(self, level: Level, box: Box) -> Pixels:
        pixels = np.empty((box.height, box.width, self.shape[2]), self.dtype)
        with faults_explained():
            for place, tile in level.tiles(box):
                pixels[place.slices] = tile
        return pixels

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
