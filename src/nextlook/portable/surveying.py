"""The first pass of a search for objects: an overview of the scene, tile by tile, and its map's proposals."""

from collections.abc import Callable, Generator, Iterator
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from nextlook.portable.detections import decoded
from nextlook.portable.units import Array, extents

TILE = 512  # pixels of the overview
SCREEN_HOP = 2  # levels from the overview up to the picture that shows where the ground is plain
MAP_CELL = 4  # pixels of the overview, between the places of its map
FAINTEST_PROPOSAL = -3.5  # log-odds

_MARGIN = 8  # pixels of the overview
_UNSCREENED = 4  # tiles, in a scene that is too small to be worth screening
_MOST_PROPOSALS = 4096  # of one tile


class Request(NamedTuple):
    """A box that lies inside a level, and counts its pixels."""

    kind: str  # "screen", "overview", "search" or "random"
    level: int
    top: int
    left: int
    height: int
    width: int


Result = TypeVar("Result")
Square = tuple[Array, Array]  # its first corner and its end, in pixels of the overview
# It is sent each request's normalised pixels (height, width, channels): 0 is no data, and NaN a failed read.
Reading = Generator[list[Request], list[Array], Result]


def driven(reading: Reading[Result], read: Callable[[list[Request]], list[Array]]) -> Result:
    """To its end."""
    try:
        requests = next(reading)
        while True:
            requests = reading.send(read(requests))
    except StopIteration as end:
        return end.value


def edges(pixels: Array) -> Array:
    """The greatest step (height, width) in any channel, from each pixel to the one above or to its left."""
    down, across = (abs(np.diff(pixels, axis=axis, prepend=pixels.take([0], axis))) for axis in (0, 1))
    return np.maximum.reduce(list(np.moveaxis(np.maximum(down, across), -1, 0)))


class Survey:
    """Ground with no edge as strong as `plain` is left out, since every object in training had one."""

    def __init__(
        self,
        size: Array,
        level: int,
        plain: float,
        network: Callable[[Array], Array],
        is_crowded: bool = False,
    ) -> None:
        self._is_crowded = is_crowded  # so a small thing beside a peak is proposed too
        self._size, self._level, self._plain, self._network = size, level, plain, network
        self._whole = extents(size, level)

    @property
    def is_screened(self) -> bool:
        """If not, all its tiles are read."""
        return bool(np.ceil(self._whole / TILE).prod() > _UNSCREENED)

    def squares(self, side: int) -> list[Square]:
        return list(_squares(np.zeros(2, np.int64), self._whole, side))

    def screen(self, region: Square) -> Reading[list[Square]]:
        """The parts of a region's tiles that are not plain."""
        start, end = region
        first, last = start >> SCREEN_HOP, extents(end, SCREEN_HOP)
        (screen,) = yield [_request("screen", self._level + SCREEN_HOP, first, last)]
        return _busy_parts(list(_squares(start, end, TILE)), ~(edges(screen) < self._plain), start)

    def read(self, tile: Square) -> Reading[Array]:
        """Its proposals (n, 6): a box, its log-odds and its class."""
        first, last = tile
        corner, end = (first - _MARGIN).clip(min=0), np.minimum(last + _MARGIN, self._whole)
        (pixels,) = yield [_request("overview", self._level, corner, end)]
        return self._proposals(np.nan_to_num(pixels), corner, first, last)

    def _proposals(self, pixels: Array, corner: Array, first: Array, last: Array) -> Array:
        """At the peaks of the map, among its places from `first` to `last`."""
        boxes, logits = decoded(self._network(pixels[None])[0], corner, MAP_CELL, self._level)
        best, (rows, columns) = logits.max(axis=-1), logits.shape[:2]
        around = np.pad(best, 1, constant_values=-np.inf)
        is_peak = best >= np.max([around[y : y + rows, x : x + columns] for y, x in np.ndindex(3, 3)], axis=0)
        is_peak |= self._is_crowded & (boxes[..., 2:].max(axis=-1) < MAP_CELL << self._level)
        own = tuple(map(slice, (first - corner) // MAP_CELL, -((corner - last) // MAP_CELL)))
        is_kept = (is_peak & (best > FAINTEST_PROPOSAL))[own]
        found = np.c_[boxes[own][is_kept], best[own][is_kept], logits[own][is_kept].argmax(axis=-1)]
        found[:, :2] = found[:, :2].clip(0, self._size - 1)
        return found[np.argsort(-found[:, 4])[:_MOST_PROPOSALS]].astype(np.float32)


def _request(kind: str, level: int, start: Array, end: Array) -> Request:
    return Request(kind, level, *start.tolist(), *(end - start).tolist())


def _squares(start: Array, end: Array, side: int) -> Iterator[Square]:
    for corner in product(*(range(first, last, side) for first, last in zip(start, end, strict=True))):
        yield np.array(corner), np.minimum(np.array(corner) + side, end)


def _busy_parts(tiles: list[Square], is_busy: Array, origin: Array) -> list[Square]:
    """Each tile, cropped to where its part of the screen is busy, if that is anywhere."""
    parts = []
    for start, end in tiles:
        first, last = (start - origin) >> SCREEN_HOP, extents(end - origin, SCREEN_HOP)
        if len(places := np.argwhere(is_busy[first[0] : last[0] + 1, first[1] : last[1] + 1])):
            low, high = (start + (each << SCREEN_HOP) for each in (places.min(axis=0), places.max(axis=0)))
            parts.append((np.maximum(low - _MARGIN, start), np.minimum(high + _MARGIN, end)))
    return parts
