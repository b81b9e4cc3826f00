"""The square patch, the whole scene as one, and the base of sensors that read beyond their square."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.geometry import Box, Geometry
from nextlook.core.interfaces import Sensor
from nextlook.core.scene import LazyPixels, Pixels, Scene
from nextlook.scenes.resample import area_weights, resample, resize_batch
from nextlook.sensors.preprocessing import Preprocessing


def squares(canvases: Tensor, corners: Tensor, side: int) -> Tensor:
    """The squares (batch, n, side, side, channels) with their top left at corners (batch or 1, n, 2)."""
    windows = canvases.unfold(1, side, 1).unfold(2, side, 1).movedim(3, -1)  # a view of every square
    images = torch.arange(len(canvases), device=canvases.device)[:, None]
    return windows[images, corners[..., 0], corners[..., 1]]


class PatchSensor(Sensor):
    """Glimpses (glimpse, glimpse, channels) at the canvas's resolution."""

    mean: Tensor  # (channels,)
    deviation: Tensor  # (channels,)

    def __init__(self, geometry: Geometry, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.geometry = geometry
        self.channels = preprocessing.channels
        self.preprocessing = preprocessing
        self.register_buffer("mean", torch.tensor(preprocessing.mean), persistent=False)
        self.register_buffer("deviation", torch.tensor(preprocessing.deviation), persistent=False)

    def boxes(self, positions: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
        return self.geometry.boxes(positions, sizes)

    def sense(self, crops: Sequence[Scene], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        geometry = self.geometry
        are_alike = len({(type(crop), crop.dtype, crop.shape) for crop in crops}) == 1
        if (
            are_alike
            and not isinstance(crops[0], LazyPixels)
            and (sizes == (geometry.height, geometry.width)).all()
        ):
            patches = self.preprocessing.conform(np.array(crops, dtype=np.float32), crops[0].dtype)
        else:
            windows = map(Box._make, geometry.windows(positions).tolist())
            patches = np.stack(list(map(self._on_canvas, crops, windows, sizes.tolist())))
        return self.normalise(torch.from_numpy(patches).to(self.mean.device))

    def normalise(self, canvases: Tensor) -> Tensor:
        # Whole rows at a time: broadcasting over a few channels is several times slower.
        mean, deviation = (values.repeat(canvases.shape[-2]) for values in (self.mean, self.deviation))
        return (
            canvases.flatten(-2).to(torch.float32, copy=True).sub_(mean).div_(deviation).view(canvases.shape)
        )

    def restore(self, canvases: Tensor) -> Tensor:
        return canvases * self.deviation + self.mean

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        return squares(canvases, positions, self.geometry.glimpse)

    def _on_canvas(self, crop: Scene, window: Box, size: list[int]) -> Pixels:
        """A crop of a scene of this size as the canvas's pixels in `window`, in training's units."""
        geometry = self.geometry
        if size == [geometry.height, geometry.width] and not isinstance(crop, LazyPixels):
            return self.preprocessing.conform(crop.astype(np.float32), crop.dtype)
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

    def sense(self, crops: Sequence[Scene], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        geometry = self.geometry
        canvases = np.zeros((len(crops), geometry.height, geometry.width, self.channels), np.float32)
        windows = map(Box._make, geometry.windows(positions).tolist())
        for canvas, crop, window, size in zip(canvases, crops, windows, sizes.tolist(), strict=True):
            canvas[window.slices] = self._on_canvas(crop, window, size)
        device = self.mean.device
        partly_known = self.normalise(torch.from_numpy(canvases).to(device))
        return self.cut(partly_known, torch.from_numpy(positions).to(device)[:, None])[:, 0]
