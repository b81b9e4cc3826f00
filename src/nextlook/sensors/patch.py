"""The square patch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.geometry import Geometry
from nextlook.core.interfaces import Pixels, Sensor
from nextlook.sensors.preprocessing import Preprocessing
from nextlook.sensors.resample import area_weights, resample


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

    def sense(self, crops: list[Pixels], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        patches = [
            self.preprocessing.conform(self._resampled(crop, position, size), crop.dtype)
            for crop, position, size in zip(crops, positions.tolist(), sizes.tolist(), strict=True)
        ]
        return self.normalise(torch.from_numpy(np.stack(patches)).to(self.mean.device))

    def normalise(self, canvases: Tensor) -> Tensor:
        return (canvases.float() - self.mean) / self.deviation

    def restore(self, canvases: Tensor) -> Tensor:
        return canvases * self.deviation + self.mean

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        side = self.geometry.glimpse
        windows = canvases.unfold(1, side, 1).unfold(2, side, 1).movedim(3, -1)  # a view of every patch
        images = torch.arange(len(canvases), device=canvases.device)[:, None]
        return windows[images, positions[..., 0], positions[..., 1]]

    def _resampled(self, crop: Pixels, position: list[int], size: list[int]) -> NDArray[np.float32]:
        geometry = self.geometry
        if size == [geometry.height, geometry.width]:
            return crop.astype(np.float32)
        return resample(
            crop,
            area_weights(position[0], geometry.glimpse, geometry.height, size[0]),
            area_weights(position[1], geometry.glimpse, geometry.width, size[1]),
        )
