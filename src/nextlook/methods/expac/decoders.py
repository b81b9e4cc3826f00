"""The decoder D: latents (n, latents) to maps (n, rows, columns, channels) of any shape."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, interpolate

from nextlook.nn.layers import activated, mlp
from nextlook.nn.small_convolution import SmallConvolution

MapShape = tuple[int, int, int]

_GROWN = (7, 7)  # what three 3×3 transposed convolutions make of one cell


class MlpDecoder(nn.Module):
    """Two hidden layers. It takes a small part of the arithmetic of `ConvDecoder`."""

    def __init__(self, latents: int, width: int, shape: MapShape) -> None:
        super().__init__()
        self.shape = shape
        self.layers = mlp([latents, width, width, math.prod(shape)], batch_norm=False)
        self.values_per_sample = math.prod(shape)

    def forward(self, z: Tensor) -> Tensor:
        return self.layers(z).unflatten(-1, self.shape)


class LocalDecoder(nn.Module):
    """Each feature has a latent of its own, and the first few latents are shared by all.

    A feature belongs to a region. So where that has been seen, its latent is known, and every completion
    repeats what was seen. Elsewhere the completions vary.
    """

    def __init__(self, latents: int, width: int, shape: MapShape) -> None:
        super().__init__()
        rows, columns, features = self.shape = shape
        self.sizes = [latents - features, features]
        self.codes = nn.Linear(latents - features, rows * columns * width)
        self.from_code = nn.Linear(width, features, bias=False)
        self.loadings = nn.Parameter(torch.full([rows * columns, features], 0.5))
        self.means = nn.Parameter(torch.zeros(rows * columns, features))
        self.values_per_sample = math.prod(shape)

    def forward(self, z: Tensor) -> Tensor:
        shared, own = z.split(self.sizes, dim=-1)
        maps = self.from_code(self.codes(shared).unflatten(-1, (len(self.means), -1)))
        return maps.add_(self.means).addcmul_(own[:, None], self.loadings).view(-1, *self.shape)

    def at(self, z: Tensor, cells: Tensor) -> Tensor:
        """The features (n, m, features) of just the cells (n, m)."""
        shared, own = z.split(self.sizes, dim=-1)
        codes = self.codes(shared).unflatten(-1, (len(self.means), -1)).take_along_dim(cells[..., None], 1)
        local = embedding(cells, self.means).addcmul(own[:, None], embedding(cells, self.loadings))
        return self.from_code(codes) + local


class ConvDecoder(nn.Module):
    """Table 1: three transposed convolutions to 7×7, then four convolutions, of which the last is linear.

    Other shapes are reached by resizing before the last two.
    """

    def __init__(self, latents: int, width: int, shape: MapShape) -> None:
        super().__init__()
        rows, columns, channels = shape
        self.size = rows, columns

        def block(size: tuple[int, int], inputs: int = width, grows: bool = False) -> list[nn.Module]:
            return activated(SmallConvolution(size, inputs, width, grows=grows), _ChannelNorm(width))

        self.before_resizing = nn.Sequential(
            *block((1, 1), latents, grows=True),
            *block((3, 3), grows=True),
            *block((5, 5), grows=True),
            *block(_GROWN),
            *block(_GROWN),
        )
        self.after_resizing = nn.Sequential(*block(self.size), SmallConvolution(self.size, width, channels))
        self.values_per_sample = max(rows * columns, math.prod(_GROWN)) * max(width, channels)

    def forward(self, z: Tensor) -> Tensor:
        maps = self.before_resizing(z[None, None])  # (7, 7, n, width)
        if self.size != _GROWN:
            images = interpolate(maps.permute(2, 3, 0, 1), self.size, mode="bilinear", align_corners=True)
            maps = images.permute(2, 3, 0, 1)
        return self.after_resizing(maps).permute(2, 0, 1, 3)


class _ChannelNorm(nn.BatchNorm1d):
    """Batch normalisation of (..., channels)."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view(input.shape)


Decoder = MlpDecoder | LocalDecoder | ConvDecoder
DECODERS: dict[str, type[Decoder]] = {"mlp": MlpDecoder, "local": LocalDecoder, "conv": ConvDecoder}
