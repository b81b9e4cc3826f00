"""A scene: an array, or a file that is read only where it is needed."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box

Pixels = NDArray[Any]  # (height, width, channels), in the source's own type


class LazyPixels(ABC):
    """A scene, or a part of one, that is read from its file only when and where it is needed."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def __getitem__(self, slices: tuple[slice, slice]) -> "Scene": ...

    @abstractmethod
    def whole(self) -> Pixels: ...

    @abstractmethod
    def resampled(self, rows: NDArray[np.float32], columns: NDArray[np.float32]) -> NDArray[np.float32]:
        """As `scenes.resample.resample` does, but perhaps from a coarser level of the file."""

    @abstractmethod
    def at_level(self, level: int, window: Box) -> Pixels:
        """As `scenes.levels.at_level` does, but from the nearest level that is stored."""

    @property
    def fetched(self) -> tuple[int, int] | None:
        """The tiles and the bytes that have been read from its file so far."""
        return None


Scene = Pixels | LazyPixels
