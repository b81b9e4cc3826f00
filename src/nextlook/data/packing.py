"""A scene's levels as bytes: as they are, or in tiles that are compressed without loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from nextlook.core.boxes import Box
from nextlook.core.scene import Pixels

ALIGNMENT = 8

_TILE = 64  # a window of 96×96 then costs under three times its own pixels


def aligned(content: bytes) -> bytes:
    return content + bytes(-len(content) % ALIGNMENT)


def compressed(pixels: Pixels) -> bytes:
    """Where each tile starts and the last ends, and then the tiles, row by row.

    A tile holds each row's difference from the row above, which in a picture is mostly small.
    """
    compress, frames = zstandard.ZstdCompressor(level=1).compress, []
    for top in range(0, len(pixels), _TILE):
        strip = np.ascontiguousarray(pixels[top : top + _TILE]).view(_unsigned(pixels.dtype))
        strip = np.pad(strip, [(0, -side % _TILE) for side in strip.shape[:2]] + [(0, 0)], mode="edge")
        strip[1:] -= strip[:-1].copy()
        frames += [compress(tile.tobytes()) for tile in np.split(strip, strip.shape[1] // _TILE, axis=1)]
    starts = np.cumsum([8 * (len(frames) + 1), *map(len, frames)], dtype=np.int64)
    return aligned(b"".join([starts.tobytes(), *frames]))


@dataclass(frozen=True)
class Packed:
    """A scene's levels, from the coarsest, in two ways."""

    plain: list[bytes]
    small: list[bytes]
    shared: int  # how many of the small ones are plain too

    @classmethod
    def of(cls, levels: list[Pixels], allowed: float) -> "Packed":
        """Nothing is compressed if the bytes `allowed` suffice, nor are levels that take little of them."""
        plain = [aligned(each.tobytes()) for each in levels]
        totals = [*accumulate(map(len, plain))]
        shared = len(plain) if totals[-1] <= allowed else sum(total <= allowed / 4 for total in totals)
        return cls(plain, [*plain[:shared], *map(compressed, levels[shared:])], shared)


class Packer:
    """Fits scenes, one after another, into a limited room. Plain levels are three times as quick to read."""

    def __init__(self) -> None:
        self._largest = 0  # of the scenes so far, in bytes when small

    def fitted(self, scene: Packed, room: float, to_come: int) -> tuple[bytes, int, int]:
        """The bytes to keep, how many levels they hold, and how many of those are plain."""
        totals = [0, *accumulate(map(len, scene.small))]
        self._largest = max(self._largest, totals[-1])
        if sum(map(len, scene.plain)) + to_come * self._largest <= room:
            return b"".join(scene.plain), len(scene.plain), len(scene.plain)
        # A level is kept only if that leaves room for the coarser ones of the scenes to come.
        count = sum(total + to_come * coarser <= room for coarser, total in pairwise(totals))
        return b"".join(scene.small[:count]), count, scene.shared


class Plain:
    """The level that begins `content`."""

    def __init__(self, content: NDArray[np.uint8], shape: tuple[int, int, int], dtype: np.dtype[Any]) -> None:
        self._pixels = np.ndarray(shape, dtype, content.data)
        self.length = self._pixels.nbytes

    def read_many(self, boxes: Sequence[Box]) -> list[Pixels]:
        return [self._pixels[box.slices] for box in boxes]


class Compressed:
    """The level that begins `content`, as `compressed` made it."""

    def __init__(self, content: NDArray[np.uint8], shape: tuple[int, int, int], dtype: np.dtype[Any]) -> None:
        down, self._across = (-(-side // _TILE) for side in shape[:2])
        self._content, self._dtype = content.data, dtype
        self._starts = content[: 8 * (down * self._across + 1)].view(np.int64)
        self.length = int(self._starts[-1])

    def read_many(self, boxes: Sequence[Box]) -> list[Pixels]:
        """The differences of all their tiles are undone together, which is what makes it quick."""
        spans = [(_span(box.top, box.height), _span(box.left, box.width)) for box in boxes]
        numbers = np.array([row * self._across + column for span in spans for row, column in product(*span)])
        decompress, content = zstandard.ZstdDecompressor().decompress, self._content
        ranges = zip(self._starts[numbers].tolist(), self._starts[numbers + 1].tolist(), strict=True)
        joined = bytearray().join([decompress(content[start:end]) for start, end in ranges])
        tiles = np.frombuffer(joined, _unsigned(self._dtype)).reshape(len(numbers), _TILE, -1)
        for above, row in zip(tiles.swapaxes(0, 1), tiles.swapaxes(0, 1)[1:], strict=False):
            row += above
        windows, first = [], 0
        for box, (rows, columns) in zip(boxes, spans, strict=True):
            own = tiles[first : (first := first + len(rows) * len(columns))]
            block = own.reshape(len(rows), len(columns), _TILE, -1).swapaxes(1, 2)
            pixels = block.reshape(len(rows) * _TILE, len(columns) * _TILE, -1).view(self._dtype)
            windows.append(pixels[box._replace(top=box.top % _TILE, left=box.left % _TILE).slices])
        return windows


def _unsigned(dtype: np.dtype[Any]) -> str:
    """Differences of these wrap around, so they lose nothing."""
    return f"u{math.gcd(dtype.itemsize, 8)}"


def _span(start: int, length: int) -> range:
    return range(start // _TILE, math.ceil((start + length) / _TILE))
