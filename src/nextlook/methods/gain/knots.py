"""Smooth functions of position, held as their values at a coarse grid of knots."""

import math

import torch
from torch import Tensor, nn

from nextlook.core.geometry import Geometry

_MOST_ALONG_A_SIDE = 16


class Knots(nn.Module):
    """Interpolates cubically, so that a map can peak between knots, and a finer stride adds no weights."""

    rows: Tensor  # (tops, knots down), the weights of each whole position
    columns: Tensor  # (lefts, knots across)

    def __init__(self, geometry: Geometry, spacing: int) -> None:
        super().__init__()
        for name, side in (("rows", geometry.height), ("columns", geometry.width)):
            span = side - geometry.glimpse
            count = min(_MOST_ALONG_A_SIDE, math.ceil(span / spacing) + 1)
            self.register_buffer(name, _catmull_rom(span, count), persistent=False)

    def __len__(self) -> int:
        return self.rows.shape[1] * self.columns.shape[1]

    def weights(self, positions: Tensor) -> Tensor:
        """What each knot (..., knots) contributes at positions (..., 2)."""
        return (self.rows[positions[..., 0], :, None] * self.columns[positions[..., 1], None, :]).flatten(-2)

    def on_grid(self, values: Tensor, tops: Tensor, lefts: Tensor) -> Tensor:
        """Values (..., knots) interpolated to every cell (..., tops × lefts)."""
        across = values.unflatten(-1, (self.rows.shape[1], -1)) @ self.columns[lefts].T
        return (across.mT @ self.rows[tops].T).mT.flatten(-2)


def _catmull_rom(span: int, count: int) -> Tensor:
    """Weights (span + 1, count) of evenly spaced knots, at the positions from 0 to `span`."""
    knots = torch.arange(-1, count + 1)
    distance = (torch.linspace(0, count - 1, span + 1)[:, None] - knots).abs()
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = torch.where(distance < 1, near, torch.where(distance < 2, far, 0))
    # The knots beyond each end repeat the last one.
    return torch.zeros(span + 1, count).index_add_(1, knots.clamp(0, count - 1), weights)
