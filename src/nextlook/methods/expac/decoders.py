"""The decoder D: latents (n, latents) to maps (n, rows, columns, channels) of any shape."""

import math

import torch
from torch import Tensor, nn

from nextlook.errors import UsageError
from nextlook.nn.layers import activated, mlp

MapShape = tuple[int, int, int]

_MAX_OUTPUT_WEIGHTS = 100_000_000
_TRANSPOSED_SIDE = 7  # what three 3×3 transposed convolutions make of one cell


class MlpDecoder(nn.Module):
    """Two hidden layers. About a hundredth of the arithmetic of `ConvDecoder`."""

    def __init__(self, latents: int, width: int, shape: MapShape) -> None:
        super().__init__()
        if width * math.prod(shape) > _MAX_OUTPUT_WEIGHTS:
            raise UsageError(
                f"Predicting {shape[0]}×{shape[1]}×{shape[2]} values takes over {_MAX_OUTPUT_WEIGHTS:,} "
                'weights. Lower --size, raise --stride, or set decoder = "conv".'
            )
        self.shape = shape
        self.layers = mlp([latents, width, width, math.prod(shape)], batch_norm=False)
        self.values_per_sample = math.prod(shape)

    def forward(self, z: Tensor) -> Tensor:
        return self.layers(z).unflatten(-1, self.shape)


class ConvDecoder(nn.Module):
    """Table 1: three transposed convolutions to 7×7, then four convolutions, of which the last is linear.

    Other shapes are reached by resizing before the last two.
    """

    def __init__(self, latents: int, width: int, shape: MapShape) -> None:
        super().__init__()
        rows, columns, channels = shape

        def block(layer: nn.Module) -> list[nn.Module]:
            return activated(layer, nn.BatchNorm2d(width))

        resize = nn.Upsample((rows, columns), mode="bilinear", align_corners=True)
        self.layers = nn.Sequential(
            *block(nn.ConvTranspose2d(latents, width, 3)),
            *block(nn.ConvTranspose2d(width, width, 3)),
            *block(nn.ConvTranspose2d(width, width, 3)),
            *block(nn.Conv2d(width, width, 3, padding=1)),
            *block(nn.Conv2d(width, width, 3, padding=1)),
            nn.Identity() if rows == columns == _TRANSPOSED_SIDE else resize,
            *block(nn.Conv2d(width, width, 3, padding=1)),
            nn.Conv2d(width, channels, 3, padding=1),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.values_per_sample = max(rows * columns, _TRANSPOSED_SIDE**2) * max(width, channels)

    def forward(self, z: Tensor) -> Tensor:
        return self.layers(z[:, :, None, None]).permute(0, 2, 3, 1)
