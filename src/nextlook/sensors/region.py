"""The plainest sensor, which suits any space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.interfaces import Sensor
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.scene import Crop
from nextlook.core.space import Space
from nextlook.errors import UsageError
from nextlook.scenes.resample import resize


class RegionSensor(Sensor):
    """Glimpses (height, width, channels): each box at the shape that its space asks for, normalised.

    >>> sensor = RegionSensor(Geometry.of_whole(1, 2), Preprocessing(white=255, mean=(0,), deviation=(10,)))
    >>> sensor.sense([np.uint8([[[10], [30], [50], [70]]])], np.array([[0, 0]]), np.array([[1, 4]])).flatten()
    tensor([2., 6.])
    """

    mean: Tensor  # (channels,)
    deviation: Tensor  # (channels,)

    def __init__(self, space: Space, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.space = space
        self.channels = preprocessing.channels
        self.preprocessing = preprocessing
        self.register_buffer("mean", torch.tensor(preprocessing.mean), persistent=False)
        self.register_buffer("deviation", torch.tensor(preprocessing.deviation), persistent=False)

    def sense(self, crops: Sequence[Crop], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        shapes = self.space.shapes(positions, sizes)
        if (shapes != shapes[0]).any():
            raise UsageError(
                f"{type(self.space).__name__} must give all the reads of one step the same shape."
            )
        regions = [self.preprocessing.conform(resize(crop, *shapes[0]), crop.dtype) for crop in crops]
        return self.normalise(torch.from_numpy(np.stack(regions)).to(self.mean.device))

    def normalise(self, canvases: Tensor) -> Tensor:
        # Whole rows at a time: broadcasting over a few channels is several times slower.
        mean, deviation = (
            values.expand(canvases.shape[-2], -1).flatten() for values in (self.mean, self.deviation)
        )
        rows = canvases.flatten(-2).to(torch.float32, copy=True)
        return rows.sub_(mean).div_(deviation).view(canvases.shape)

    def restore(self, canvases: Tensor) -> Tensor:
        return canvases * self.deviation + self.mean

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        raise UsageError(f"{type(self.space).__name__} has no canvas to cut from. Use `batch.glimpses`.")
