"""A scene: pixels that are read by level and box, wherever they are stored."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextlook.core.boxes import Box
from nextlook.remote.ranges import Traffic

Pixels = NDArray[Any]  # (height, width, channels), in the source's own type
Weights = NDArray[np.float32]  # (pixels of a result, pixels of a scene), along one axis
Tiling = tuple[int, float, float]  # a file's level, and its tiles' height and width in the scene's pixels

_SAMPLED = 1 << 20  # pixels


@dataclass(frozen=True)
class Georeference:
    """(x, y) on the map = matrix · (column, row, 1), for the corners of pixels."""

    matrix: tuple[tuple[float, ...], ...]  # (2, 3)
    epsg: int | None
    wkt: str | None = None  # of a CRS that has no EPSG code

    @property
    def crs(self) -> str | None:
        """As pyproj and GDAL take it. A world file alone leaves it unknown."""
        return f"EPSG:{self.epsg}" if self.epsg else self.wkt

    def to_map(self, points: ArrayLike) -> NDArray[np.float64]:
        matrix = np.array(self.matrix)
        return np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]

    def to_pixels(self, points: ArrayLike) -> NDArray[np.float64]:
        matrix = np.array(self.matrix)
        return (np.asarray(points) - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T


class Scene(ABC):
    """One image, upright. `scenes.images.open_scene` makes it, and any number of threads may read it.

    Level l is the scene shrunk 2^l times: a pixel is the mean of a block, or of what the edge leaves of one.
    """

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    is_lazy = True  # whether a read may have to decode or compute its pixels
    notes: frozenset[str] = frozenset()  # the conversions that it went through
    pixel_size: float | None = None  # in metres, if its file states it
    georeference: Georeference | None = None
    traffic: Traffic | None = None  # if it is at a URL

    @abstractmethod
    def _read(self, level: int, box: Box) -> Pixels: ...

    @abstractmethod
    def resampled(self, rows: Weights, columns: Weights) -> NDArray[np.float32]:
        """All of it under the weights (H, height) and (W, width), as (H, W, channels)."""

    def read(self, level: int = 0, box: Box | None = None) -> Pixels:
        """A box that lies inside a level and counts its pixels, or else the whole level.

        The values are in the scene's units. At level 0 they have its type, and at others they may be floats.
        """
        return self._read(level, box or Box(0, 0, *self.size_at(level)))

    def read_many(self, reads: Iterable[tuple[int, Box]]) -> list[Pixels]:
        """What they need from a URL is fetched together."""
        self.prefetch(reads := list(reads))
        return [self._read(level, box) for level, box in reads]

    def prefetch(self, reads: Iterable[tuple[int, Box]]) -> None:  # noqa: B027
        """Start to fetch what those reads will need from a URL. It does not wait."""

    def tiling(self, level: int) -> Tiling | None:
        """That of the file's level from which this level is read, if the file has tiles."""
        return None

    def __getitem__(self, slices: tuple[slice, slice]) -> "Crop":
        return self._read(0, self._box_of(slices))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return np.array(self.read(), dtype) if copy else np.asarray(self.read(), dtype)

    @property
    def size(self) -> tuple[int, int]:
        return self.shape[:2]

    def size_at(self, level: int) -> tuple[int, int]:
        return ((self.shape[0] - 1) >> level) + 1, ((self.shape[1] - 1) >> level) + 1

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def fetched(self) -> tuple[int, int] | None:
        """The tiles and the bytes that have been read so far, if its file is read by tiles."""
        return None

    def sample(self) -> Pixels | None:
        """At most about a million of its pixels, to judge their range by, if any can be read."""
        step = math.isqrt(math.prod(self.size) // _SAMPLED) + 1
        return self.read()[::step, ::step]

    def pieces(self) -> Iterator[Pixels]:
        """Every pixel that is stored, a few at a time."""
        yield self.read()

    def identity(self) -> Iterator[bytes | memoryview]:
        """Enough to tell it from any other scene of its shape and type."""
        yield np.ascontiguousarray(self.read()).data

    def loaded(self) -> "Scene":
        """The same scene, decoded into memory if it is a file that fits there."""
        return self

    def _box_of(self, slices: tuple[slice, slice]) -> Box:
        rows, columns = (range(side)[each] for side, each in zip(self.size, slices, strict=True))
        return Box(rows.start, columns.start, len(rows), len(columns))


# A box's pixels. Only a huge box of a tiled file stays a scene, so that a coarser level can serve for it.
Crop = Pixels | Scene
