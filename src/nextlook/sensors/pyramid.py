"""The multi-scale patch of Mnih et al. 2014."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from nextlook.core.geometry import Box
from nextlook.core.interfaces import Pixels
from nextlook.sensors.patch import PatchSensor


class PyramidSensor(PatchSensor):
    """Glimpses (scales, glimpse, glimpse, channels). Each scale covers twice the side of the one before.

    Beyond the scene's edge it sees the training images' mean, which is zero once normalised.
    """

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
        batch, _, width, channels = canvases.shape
        tops, lefts = positions.expand(batch, -1, -1).unbind(dim=-1)
        side, patches = self.geometry.glimpse, []
        for scale in range(self.geometry.scales):
            strips = self._pooled_rows(canvases.flatten(2), tops, scale).view(-1, side, width, channels)
            turned = self._pooled_rows(strips.transpose(1, 2).flatten(2), lefts.reshape(-1, 1), scale)
            patches.append(turned.view(batch, -1, side, side, channels).transpose(2, 3))
        return torch.stack(patches, dim=2)

    def _pooled_rows(self, tables: Tensor, starts: Tensor, scale: int) -> Tensor:
        """One scale's means (batch × n × glimpse, row) of the rows of tables (batch, rows, row).

        `starts` (batch, n) are positions along the rows. A bag of embeddings gathers and adds in one pass.
        """
        batch, rows, _ = tables.shape
        zoom, device = 2**scale, tables.device
        reach = torch.arange(self.geometry.glimpse * zoom, device=device) - self.geometry.margin(scale)
        wanted = starts[..., None] + reach
        inside = wanted.clamp(0, rows - 1)
        indices = inside + rows * torch.arange(batch, device=device)[:, None, None]
        weights = (inside == wanted).view(-1, zoom) / zoom
        return embedding_bag(
            indices.view(-1, zoom), tables.flatten(0, 1).contiguous(), mode="sum", per_sample_weights=weights
        )
