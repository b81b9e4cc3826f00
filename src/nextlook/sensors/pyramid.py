"""The sensor of a pyramid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.boxes import Box
from nextlook.core.pyramid import Pyramid
from nextlook.core.scene import Crop, Pixels, Scene
from nextlook.errors import UsageError
from nextlook.scenes.arrays import as_scene
from nextlook.scenes.resample import block_means
from nextlook.sensors.region import RegionSensor

_CHUNK_VALUES = 1 << 18  # normalised at a time, while they are still in the processor's cache


class PyramidSensor(RegionSensor):
    """Glimpses (patch, patch, channels), and overviews (height, width, channels) at their level's own size.

    Beyond the scene's edge it sees the training images' mean, which is zero once normalised.

    >>> from nextlook.core.preprocessing import Preprocessing
    >>> units = Preprocessing(white=255, mean=(0,), deviation=(1,))
    >>> sensor = PyramidSensor(Pyramid(levels=(2, 0), patch=16), units)
    >>> sensor.read([np.ones((40, 90, 1), np.uint8)], np.array([[2, 0, 0]]), np.array([[40, 90]])).shape
    torch.Size([1, 10, 23, 1])
    """

    space: Pyramid

    def sense(self, crops: Sequence[Crop], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        """A crop may have its box's own pixels, or already those of its level."""
        glimpses = self._blank(len(crops), *self._shape(positions, sizes))
        windows = map(Box._make, self.space.windows(positions, sizes).tolist())
        for glimpse, crop, (level, top, left), window in zip(
            glimpses, crops, positions.tolist(), windows, strict=True
        ):
            pixels = np.asarray(crop)
            pixels = pixels if pixels.shape[:2] == window[2:] else block_means(pixels, level)
            place = window._replace(top=window.top - top, left=window.left - left)
            glimpse[place.slices] = self._conformed(pixels, crop)
        return self._normalised(glimpses)

    def read(self, scenes: Sequence[Crop], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        """It takes each read from the nearest level that a scene has stored."""
        return self.windows(scenes, positions[:, None], self._shape(positions, sizes))[:, 0]

    def windows(self, scenes: Sequence[Crop], positions: NDArray[Any], shape: tuple[int, int]) -> Tensor:
        """Normalised pixels (batch, n, *shape, channels) from positions (batch, n, 3), at any level."""
        windows = self.mean.new_empty(*positions.shape[:2], *shape, self.channels)
        step = max(1, _CHUNK_VALUES // max(1, math.prod(windows.shape[1:])))
        for start in range(0, len(scenes), step):
            chunk, blanks = slice(start, start + step), self._blank(*windows[start : start + step].shape[:-1])
            for scene, its_positions, its_blanks in zip(scenes[chunk], positions[chunk], blanks, strict=True):
                self._fill(its_blanks, as_scene(scene), its_positions.tolist())
            windows[chunk] = self._normalised(blanks)
        return windows

    def conceal(self, overviews: Tensor, regions: Sequence[Box]) -> Tensor:
        """With a pixel to spare, since a file's or a sensor's own shrinking may blur a little."""
        concealed, level = overviews.clone(), self.space.levels[0]
        for top, left, height, width in regions:
            rows, columns = (
                slice(max(0, (start >> level) - 1), max(0, 1 - (-(start + side) >> level)))
                for start, side in ((top, height), (left, width))
            )
            concealed[:, rows, columns] = 0
        return concealed

    def _fill(self, windows: NDArray[np.float32], scene: Scene, positions: list[list[int]]) -> None:
        """Each of the windows (n, height, width, channels), as far as it lies in the scene."""
        reads, places = [], []
        for (level, top, left), window in zip(positions, windows, strict=True):
            (height, width), first, start = scene.size_at(level), max(top, 0), max(left, 0)
            rows, columns = min(top + len(window), height) - first, min(left + window.shape[1], width) - start
            if rows > 0 and columns > 0:
                reads.append((level, Box(first, start, rows, columns)))
                places.append(window[Box(first - top, start - left, rows, columns).slices])
        units = scene.shape[2], self.preprocessing.white
        is_as_trained = scene.dtype == np.uint8 and units == (self.channels, 255)
        for place, pixels in zip(places, scene.read_many(reads), strict=True):
            place[...] = pixels if is_as_trained else self._conformed(pixels, scene)

    def _shape(self, positions: NDArray[Any], sizes: NDArray[Any]) -> tuple[int, int]:
        is_overview = self.space.is_overview(positions)
        if is_overview.any() != is_overview.all():
            raise UsageError("A step cannot read the overview of one scene and a patch of another.")
        return self.space.overview_shape(sizes) if is_overview.all() else (self.space.patch,) * 2

    def _blank(self, *shape: int) -> NDArray[np.float32]:
        blank = np.empty((*shape, self.channels), np.float32)
        blank[...] = np.tile(np.array(self.preprocessing.mean, np.float32), (shape[-1], 1))
        return blank

    def _conformed(self, pixels: Pixels, scene: Crop) -> Pixels:
        return self.preprocessing.conform(pixels.astype(np.float32, copy=False), scene.dtype)

    def _normalised(self, pixels: NDArray[np.float32]) -> Tensor:
        return self.normalise(torch.from_numpy(pixels).to(self.mean.device))
