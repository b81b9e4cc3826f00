"""The multi-scale patch of Mnih et al. 2014."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.geometry import Box, Geometry
from nextlook.core.interfaces import Pixels
from nextlook.sensors.patch import PatchSensor
from nextlook.sensors.preprocessing import Preprocessing


class PyramidSensor(PatchSensor):
    """Glimpses (scales, glimpse, glimpse, channels). Each scale covers twice the side of the one before.

    Beyond the scene's edge it sees the training images' mean, which is zero once normalised.
    """

    zooms: Tensor  # (scales,), canvas pixels to a glimpse pixel
    margins: Tensor  # (scales,)

    def __init__(self, geometry: Geometry, preprocessing: Preprocessing) -> None:
        super().__init__(geometry, preprocessing)
        scales = range(geometry.scales)
        self.register_buffer("zooms", torch.tensor([2**scale for scale in scales]), persistent=False)
        self.register_buffer("margins", torch.tensor(list(map(geometry.margin, scales))), persistent=False)

    def sense(self, crops: list[Pixels], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        geometry = self.geometry
        canvases = np.zeros((len(crops), geometry.height, geometry.width, self.channels), np.float32)
        windows = map(Box._make, geometry.windows(positions).tolist())
        for canvas, crop, window, size in zip(canvases, crops, windows, sizes.tolist(), strict=True):
            canvas[window.slices] = self._on_canvas(crop, window, size)
        device = self.mean.device
        partly_known = self.normalise(torch.from_numpy(canvases).to(device))
        return self.cut(partly_known, torch.from_numpy(positions).to(device)[:, None])[:, 0]

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        batch, height, width, channels = canvases.shape
        rows, columns = self._averaging(positions[..., 0], height), self._averaging(positions[..., 1], width)
        strips = rows.flatten(1, 3) @ canvases.flatten(2)
        strips = strips.view(batch, *rows.shape[1:4], width, channels).mT.flatten(3, 4)
        return (strips @ columns.mT).unflatten(3, (-1, channels)).mT

    def _averaging(self, starts: Tensor, side: int) -> Tensor:
        """Weights (..., scales, glimpse, side) over one axis of the canvas, for positions (...) along it."""
        zooms = self.zooms[:, None]
        offsets = torch.arange(side, device=starts.device) - starts[..., None, None] + self.margins[:, None]
        pixels = torch.arange(self.geometry.glimpse, device=starts.device)[:, None]
        return torch.where((offsets // zooms)[..., None, :] == pixels, 1 / zooms[..., None], 0)
