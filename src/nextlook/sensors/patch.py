"""The square patch, the whole scene as one, and the base of sensors that read beyond their square."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.boxes import Box
from nextlook.core.geometry import Geometry
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.scene import Crop, Pixels, Scene
from nextlook.core.space import Ints
from nextlook.portable.grid import area_weights
from nextlook.scenes.arrays import as_scene
from nextlook.scenes.resample import resample, resize_batch
from nextlook.sensors.region import RegionSensor


def squares(canvases: Tensor, corners: Tensor, side: int) -> Tensor:
    """The squares (batch, n, side, side, channels) with their top left at corners (batch or 1, n, 2)."""
    windows = canvases.unfold(1, side, 1).unfold(2, side, 1).movedim(3, -1)  # a view of every square
    images = torch.arange(len(canvases), device=canvases.device)[:, None]
    return windows[images, corners[..., 0], corners[..., 1]]


class PatchSensor(RegionSensor):
    """Glimpses (glimpse, glimpse, channels) at the canvas's resolution.

    In a subclass, `sense` serves episodes and `cut` serves training, so the two must agree.

    >>> class Coarse(PatchSensor):
    ...     def sense(self, crops, positions, sizes):
    ...         return super().sense(crops, positions, sizes).round()
    ...     def cut(self, canvases, positions):
    ...         return super().cut(canvases, positions).round()
    >>> nextlook.train((images, labels), sensor=Coarse, epochs=1, steps=3, progress=False)
    Model(method='gain', classes=2, steps=3)
    """

    def __init__(self, geometry: Geometry, preprocessing: Preprocessing) -> None:
        super().__init__(geometry, preprocessing)
        self.geometry = geometry

    def sense(self, crops: Sequence[Crop], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        geometry = self.geometry
        if len({(crop.dtype, crop.shape) for crop in crops}) == 1 and (sizes == geometry.canvas).all():
            patches = self.preprocessing.conform(np.array(crops, dtype=np.float32), crops[0].dtype)
        else:
            windows = map(Box._make, geometry.windows(positions).tolist())
            patches = np.stack(list(map(self._on_canvas, crops, windows, sizes.tolist())))
        return self.normalise(torch.from_numpy(patches).to(self.mean.device))

    def _reader(self, scenes: Sequence[Scene], sizes: Ints) -> Callable[[Ints, Ints], Tensor]:
        """Where every scene is already a canvas of bytes, one gather reads them all."""
        side, units, shape = self.geometry.glimpse, self.preprocessing, (*self.geometry.canvas, self.channels)
        is_plain = type(self) is PatchSensor and units.white == 255
        if not is_plain or not all(
            each.shape == shape and each.dtype == np.uint8 and not as_scene(each).is_lazy for each in scenes
        ):
            return super()._reader(scenes, sizes)
        stacked, device = np.array([np.asarray(each) for each in scenes]), self.mean.device
        (count, height, width, channels), strides = stacked.shape, stacked.strides
        extents = count, height - side + 1, width - side + 1, side, side * channels
        rows = np.ndarray(extents, np.uint8, stacked, 0, (*strides[:3], strides[1], 1))
        mean, deviation = (np.array(each * side, np.float32) for each in (units.mean, units.deviation))

        def read(indices: Ints, positions: Ints) -> Tensor:
            patches = (rows[indices, positions[:, 0], positions[:, 1]] - mean) / deviation
            return torch.from_numpy(patches.reshape(-1, side, side, channels)).to(device)

        return read

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        return squares(canvases, positions, self.geometry.glimpse)

    def _on_canvas(self, crop: Crop, window: Box, size: list[int]) -> Pixels:
        """A crop of a scene of this size as the canvas's pixels in `window`, in training's units."""
        geometry = self.geometry
        if size == [geometry.height, geometry.width]:
            return self.preprocessing.conform(np.array(crop, np.float32), crop.dtype)
        rows = area_weights(window.top, window.height, geometry.height, size[0])
        columns = area_weights(window.left, window.width, geometry.width, size[1])
        return self.preprocessing.conform(resample(crop, rows, columns), crop.dtype)


class WholeSensor(PatchSensor):
    """Glimpses (height, width, channels) of a geometry that is `whole`."""

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        """The canvases may be finer than this sensor's own."""
        resized = resize_batch(canvases, self.geometry.height, self.geometry.width)
        return resized[:, None].expand(-1, positions.shape[1], -1, -1, -1)


class WideSensor(PatchSensor):
    """Lays each read on a blank canvas, and leaves the rest to a subclass's `cut`.

    Beyond the scene's edge it sees the training images' mean, which is zero once normalised.
    """

    @property
    def working_bytes(self) -> int:
        return 12 * self.geometry.height * self.geometry.width * self.channels

    def sense(self, crops: Sequence[Crop], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        geometry = self.geometry
        canvases = np.zeros((len(crops), geometry.height, geometry.width, self.channels), np.float32)
        windows = map(Box._make, geometry.windows(positions).tolist())
        for canvas, crop, window, size in zip(canvases, crops, windows, sizes.tolist(), strict=True):
            canvas[window.slices] = self._on_canvas(crop, window, size)
        device = self.mean.device
        partly_known = self.normalise(torch.from_numpy(canvases).to(device))
        return self.cut(partly_known, torch.from_numpy(positions).to(device)[:, None])[:, 0]
