"""The glimpse encoder. It has no batch normalisation: early and late glimpses differ in their statistics."""

from collections.abc import Sequence

from torch import Tensor, nn

from nextlook.core.geometry import Geometry
from nextlook.nn.layers import channels_last

_LONGEST_SIDE = 8  # a larger glimpse is first reduced, by a strided convolution
_SHORTEST_POOLED = 6


class Encoder(nn.Module):
    """Glimpses (..., *glimpse shape) to vectors (..., features). A retina's cells get no convolutions."""

    def __init__(
        self, geometry: Geometry, channels: int, filters: Sequence[int], width: int, features: int
    ) -> None:
        super().__init__()
        self.glimpse_axes = len(geometry.glimpse_shape) + 1
        side, depth = geometry.glimpse, geometry.scales * channels
        self.shape = geometry.scales, side, side, channels
        if geometry.retina:
            side, depth, filters = 1, geometry.glimpse_shape[0] * channels, ()
            self.shape = 1, 1, 1, depth
        layers: list[nn.Module] = []
        for number, count in enumerate(filters):
            stride = -(-side // _LONGEST_SIDE)
            kernel = min(side, stride + 2 if number == 0 else 2)
            kernel += (side - kernel) % stride  # so that the last window ends on the far edge
            layers.append(channels_last(nn.Conv2d(depth, count, kernel, stride)))
            side, depth = (side - kernel) // stride + 1, count
            if number == 0 and side >= _SHORTEST_POOLED:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
                side = -(-side // 2)
            layers.append(nn.ReLU(inplace=True))
        self.convolutions = nn.Sequential(*layers)
        self.dense = nn.Sequential(
            nn.Linear(side * side * depth, width), nn.ReLU(inplace=True), nn.Linear(width, features)
        )

    def forward(self, glimpses: Tensor) -> Tensor:
        stacked = glimpses.reshape(-1, *self.shape).movedim(1, 3).flatten(3)  # scales become channels
        # Both permutations are free: the data stays channels-last, which is faster on CPUs.
        maps = self.convolutions(stacked.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.dense(maps.flatten(1)).view(*glimpses.shape[: -self.glimpse_axes], -1)
