"""A scene: an array, or a file that is read only where it is needed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
        """As `sensors.resample.resample` does, but perhaps from a coarser level of the file."""

    @abstractmethod
    def identity(self) -> Iterator[bytes]:
        """Enough of the file to tell it from any other."""

    @abstractmethod
    def pieces(self) -> Iterator[Pixels]:
        """Every pixel of the file, at every level, a few at a time."""


Scene = Pixels | LazyPixels
