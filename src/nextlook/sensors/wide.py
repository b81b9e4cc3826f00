"""What the sensors share that read beyond a glimpse's square."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.geometry import Box
from nextlook.core.interfaces import Scene
from nextlook.sensors.patch import PatchSensor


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
