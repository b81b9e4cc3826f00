"""Glimpse encoders: patches (n, side, side, channels) to vectors (n, features)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nextlook.nn.layers import activated, mlp

_LARGEST_UNSTRIDED = 8


class ConvEncoder(nn.Module):
    """Unpadded 3×3 convolutions, then one layer over what is left. On 8×8 glimpses, EXPAC's Table 1.

    A larger glimpse is first halved, by strided convolutions, to at most 8 pixels.
    """

    def __init__(self, side: int, channels: int, widths: Sequence[int], features: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        while side > _LARGEST_UNSTRIDED:
            layers += activated(
                nn.Conv2d(channels, widths[0], 3, stride=2, padding=1), nn.BatchNorm2d(widths[0])
            )
            side, channels = (side + 1) // 2, widths[0]
        for width in widths:
            kernel = min(3, side)
            layers += activated(nn.Conv2d(channels, width, kernel), nn.BatchNorm2d(width))
            side, channels = side - kernel + 1, width
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.output = nn.Linear(side * side * channels, features)

    def forward(self, patches: Tensor) -> Tensor:
        # Both permutations are free: the data stays channels-last, which is faster on CPUs.
        return self.output(self.convolutions(patches.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1))


def mlp_encoder(side: int, channels: int, widths: Sequence[int], features: int) -> nn.Module:
    """The glimpse network of Mnih et al. 2014, with LeakyReLU and batch normalisation."""
    return nn.Sequential(nn.Flatten(), *mlp([side * side * channels, *widths, features], batch_norm=True))
