"""The multi-scale patch of Mnih et al. 2014."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from nextlook.sensors.patch import WideSensor


class MultiScaleSensor(WideSensor):
    """Glimpses (scales, glimpse, glimpse, channels). Each scale covers twice the side of the one before."""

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
