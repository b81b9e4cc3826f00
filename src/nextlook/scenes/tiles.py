"""A tiled or pyramidal file as a scene, of which only the tiles that are asked for are read.

`zoom` takes each read from the file's level of that size, or else from the next finer one.

A method on a grid reads a box of up to 512² pixels at full resolution. It reads a larger one from the finest
level at which it is that small, but never from one with fewer than 4×4 pixels for each of the canvas's. A
level's pixels that reach beyond the box are left out, so the result is close to that of the full resolution,
and nothing unseen leaks in.

A file that is not plain 8-bit also has up to nine tiles of its coarsest level read, to find fill values and
odd ranges.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import islice, product
from threading import Lock

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from nextlook.core.boxes import Box
from nextlook.core.scene import Crop, Pixels, Scene, Tiling, Weights
from nextlook.errors import UnreadableImageError
from nextlook.scenes.arrays import ArrayScene
from nextlook.scenes.conversions import (
    FILL_VALUE,
    Notes,
    equal_to,
    faults_explained,
    fill_value,
    note_gaps,
    with_gaps,
    without_fill,
)
from nextlook.scenes.limits import check_decodable, check_extent, fits_memory
from nextlook.scenes.resample import Resampling, block_means

_SMALL = 512 * 512  # pixels; a box of no more is read at full resolution
_STRIP_PIXELS = 1 << 22
_OVERSAMPLING = 4  # the fewest of a coarse level's pixels, along each side, for a pixel of the result
_RECENT_VALUES = 1 << 23  # of decoded tiles, for each level
_AHEAD = 128  # tiles of a large box; up to twice as many are fetched before they are decoded

Place = tuple[int, int]  # a tile's row and column


@dataclass
class Level(ABC):
    """A picture at one resolution."""

    size: tuple[int, int]
    tile_size: tuple[int, int]
    samples: int  # that are stored for a pixel
    _: KW_ONLY
    nodata: float | None = None
    is_remote: bool = False

    def __post_init__(self) -> None:
        self.fetched = Counter[str]()  # "tiles" and "bytes", from the file
        most = _RECENT_VALUES // max(1, math.prod(self.tile_size) * self.samples)
        self._recent = LRUCache[tuple[int, int], Pixels](max(1, most))  # small reads often share a tile
        self._lock = Lock()

    @abstractmethod
    def decoded(self, row: int, column: int) -> Pixels:
        """One tile's stored values. Several threads may ask at once."""

    def want(self, places: Sequence[Place]) -> None:  # noqa: B027
        """Start to fetch those tiles of a remote file."""

    def prefetch(self, places: Iterable[Place]) -> None:
        if self.is_remote:
            with self._lock:
                places = [each for each in dict.fromkeys(places) if each not in self._recent]
            self.want(places)

    def touched(self, box: Box) -> Iterator[Place]:
        """Of the tiles that it touches."""
        (height, width), bottom, right = self.tile_size, box.top + box.height, box.left + box.width
        return product(
            range(box.top // height, -(-bottom // height)), range(box.left // width, -(-right // width))
        )

    def count(self, tiles: int, size: int = 0) -> None:
        with self._lock:
            self.fetched.update(tiles=tiles, bytes=size)

    def finished(self, samples: Pixels, box: Box) -> Pixels:
        """The stored values of a box, as the scene's pixels."""
        return samples if self.nodata is None else with_gaps(samples, equal_to(samples, self.nodata))

    def stored_bytes(self) -> Iterator[bytes]:
        return (tile.tobytes() for _, tile in self.tiles(Box(0, 0, *self.size)))

    def tiles(self, box: Box) -> Iterator[tuple[Box, Pixels]]:
        """The part of the box in each tile that it touches, counted from the box's corner, and its pixels."""
        height, width = self.tile_size
        check_decodable(height, width, self.samples)
        bottom, right = box.top + box.height, box.left + box.width
        places = self.touched(box)
        coming = [*islice(places, _AHEAD)]
        while current := coming:
            self.prefetch(current + (coming := [*islice(places, _AHEAD)]))
            for row, column in current:
                top, left = max(box.top, row * height), max(box.left, column * width)
                extent = min(bottom, (row + 1) * height) - top, min(right, (column + 1) * width) - left
                inside = Box(top - row * height, left - column * width, *extent)
                pixels = self.finished(self._tile(row, column)[inside.slices], Box(top, left, *extent))
                yield Box(top - box.top, left - box.left, *extent), pixels

    def read(self, box: Box) -> Pixels:
        pixels = None
        with faults_explained():
            for place, tile in self.tiles(box):
                if pixels is None:
                    pixels = np.empty((*box[2:], tile.shape[2]), tile.dtype.newbyteorder("="))
                pixels[place.slices] = tile
        assert pixels is not None
        return pixels

    def _tile(self, row: int, column: int) -> Pixels:
        with self._lock:
            tile = self._recent.get((row, column))
        if tile is None:
            tile = self.decoded(row, column)
            with self._lock:
                self._recent[row, column] = tile
        return tile


class TiledScene(Scene):
    _seeks_fill = False

    def __init__(self, levels: list[Level], stored: Pixels, box: Box | None = None) -> None:
        """`levels` begin with the finest, whose stored values are like those (0, samples)."""
        check_extent(*levels[0].size, levels[0].samples)
        if min(min(*level.size, *level.tile_size) for level in levels) < 1:
            raise UnreadableImageError("A level of the image, or its tiles, has no pixels. Save it again.")
        self.levels, self._stored, self.box = levels, stored, box or Box(0, 0, *levels[0].size)
        blank = levels[0].finished(stored[None], Box(0, 0, 1, 0))
        self.shape, self.dtype = (self.box.height, self.box.width, blank.shape[2]), blank.dtype

    def __getitem__(self, slices: tuple[slice, slice]) -> Crop:
        box = self._box_of(slices)
        if box.height * box.width <= _SMALL:
            return self._read(0, box)
        return TiledScene(self.levels, self._stored, self._in_file(box))

    def loaded(self) -> Scene:
        if not fits_memory(*self.shape):
            return self
        notes = Notes(self.notes)
        notes.pixel_size, notes.georeference = self.pixel_size, self.georeference
        pixels = without_fill(self.read(), notes) if self._seeks_fill else self.read()
        note_gaps(pixels, notes)
        return notes.given_to(ArrayScene(pixels))

    def without_fill(self, notes: Notes) -> "TiledScene":
        """Until it is loaded, only a sample can show which value that is."""
        self._seeks_fill = True
        if self.dtype.kind not in "if" or self.levels[0].nodata is not None or self._sample is None:
            return self
        if (fill := fill_value(self._sample)) is None:
            return self
        notes.add(FILL_VALUE)
        for level in self.levels:
            level.nodata = fill
        return TiledScene(self.levels, self._stored)

    def sample(self) -> Pixels | None:
        return self._sample

    @property
    def is_all_sampled(self) -> bool:
        level = self.levels[-1]
        return all(side <= 3 * tile for side, tile in zip(level.size, level.tile_size, strict=True))

    @cached_property
    def _sample(self) -> Pixels | None:
        """(n, 1, channels), of up to nine tiles of the coarsest level."""
        level = self.levels[-1]
        starts = [range(0, side, tile) for side, tile in zip(level.size, level.tile_size, strict=True)]
        corners = set(product(*((each[0], each[len(each) // 2], each[-1]) for each in starts)))
        boxes = [
            Box(*at, *np.minimum(level.tile_size, np.subtract(level.size, at)).tolist()) for at in corners
        ]
        level.prefetch(at for box in boxes for at in level.touched(box))
        try:
            return np.concatenate([level.read(box).reshape(-1, 1, self.shape[2]) for box in boxes])
        except UnreadableImageError:  # which matters only if a glimpse falls there
            return None

    def resampled(self, rows: Weights, columns: Weights) -> NDArray[np.float32]:
        level = self._level_for(len(rows), len(columns))
        height, width = self.levels[0].size
        top, rows = _on_level(rows, self.box.top, height, level.size[0])
        left, columns = _on_level(columns, self.box.left, width, level.size[1])
        total = Resampling(rows, columns, self.shape[2])
        with faults_explained():
            for place, tile in level.tiles(Box(top, left, rows.shape[1], columns.shape[1])):
                total.add(tile, place.top, place.left)
        return total.result()

    def _read(self, level: int, box: Box) -> Pixels:
        if not level:
            check_decodable(box.height, box.width, self.shape[2])
            return self.levels[0].read(self._in_file(box))
        if self.size != self.levels[0].size:  # a crop need not begin on a block's corner
            return ArrayScene(self.read()).read(level, box)
        source, rest, (top, left, height, width) = self._under(level, box)
        bottom = top + height
        step = max(1, max(source.tile_size[0], _STRIP_PIXELS // width) >> rest) << rest
        strips = [
            block_means(source.read(Box(row, left, min(step, bottom - row), width)), rest)
            for row in range(top, bottom, step)
        ]
        pixels = np.concatenate(strips)
        gaps = [(0, box.height - pixels.shape[0]), (0, box.width - pixels.shape[1]), (0, 0)]
        return pixels if pixels.shape[:2] == box[2:] else np.pad(pixels, gaps, mode="edge")

    def prefetch(self, reads: Iterable[tuple[int, Box]]) -> None:
        if self.levels[0].is_remote and self.size == self.levels[0].size:
            under = [self._under(level, box) for level, box in reads]
            for each in self.levels:
                each.prefetch(at for source, _, box in under if source is each for at in each.touched(box))

    def tiling(self, level: int) -> Tiling:
        source, rest, _ = self._under(level, Box(0, 0, 1, 1))
        return level - rest, source.tile_size[0] << level - rest, source.tile_size[1] << level - rest

    @cached_property
    def _by_power(self) -> dict[int, Level]:
        """A file's level serves if it is a power of two smaller, within a pixel."""
        size, stored = np.array(self.levels[0].size), {}
        for each in self.levels[1:]:
            power = round(math.log2(size.max() / max(each.size)))
            if (abs(size / 2**power - each.size) <= 1).all():
                stored[power] = each
        return stored | {0: self.levels[0]}

    def _under(self, level: int, box: Box) -> tuple[Level, int, Box]:
        """The file's level that serves for a read, how many halvings remain, and the box there."""
        nearest = max(power for power in self._by_power if power <= level)
        source, rest = self._by_power[nearest], level - nearest
        top, left, height, width = (side << rest for side in box)
        # A level that was rounded down lacks the last row or column, for which its neighbour stands in.
        top, left = min(top, source.size[0] - 1), min(left, source.size[1] - 1)
        return (
            source,
            rest,
            Box(top, left, min(height, source.size[0] - top), min(width, source.size[1] - left)),
        )

    @property
    def fetched(self) -> tuple[int, int]:
        counts = sum((level.fetched for level in self.levels), Counter[str]())
        return counts["tiles"], self.traffic.bytes if self.traffic else counts["bytes"]

    def identity(self) -> Iterator[bytes]:
        """The pixels of a picture that fits in memory, in strips, and else its coarsest level as stored."""
        (height, width, _), finest = self.shape, self.levels[0]
        if not fits_memory(*self.shape):
            with faults_explained():
                yield from self.levels[-1].stored_bytes()
            return
        for top in range(0, height, rows := finest.tile_size[0]):
            finest.prefetch(finest.touched(self._in_file(Box(top, 0, min(4 * rows, height - top), width))))
            yield finest.read(self._in_file(Box(top, 0, min(rows, height - top), width))).tobytes()

    def pieces(self) -> Iterator[Pixels]:
        with faults_explained():
            for level in self.levels:
                yield from (tile for _, tile in level.tiles(Box(0, 0, *level.size)))

    def _in_file(self, box: Box) -> Box:
        return box._replace(top=self.box.top + box.top, left=self.box.left + box.left)

    def _level_for(self, height: int, width: int) -> Level:
        """The finest at which the box is small, short of one too coarse for a result of this size."""
        chosen, extent = self.levels[0], np.array(self.shape[:2], float)
        for level in self.levels[1:]:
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
