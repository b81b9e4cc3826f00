"""A few hundred patches of good scenes, to show beside a suspicious one."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d

_LEVELS = 24  # of a byte, for each deviation of the training pixels
_BYTES = 1_024  # of patches, for each square of the network's width


def mirrored(pixels: Tensor, way: int) -> Tensor:
    """Pixels (..., height, width, channels) in one of eight ways. Its bits are mirrors, from sideways."""
    pixels = pixels.flip([axis for bit, axis in ((1, -2), (2, -3)) if way & bit])
    return pixels.transpose(-2, -3) if way & 4 else pixels


class Gallery(nn.Module):
    patches: Tensor  # (size, side, side, channels), normalised and then rounded
    ways: Tensor  # (8,), whether good scenes may be `mirrored` in each

    def __init__(self, side: int, channels: int, width: int) -> None:
        super().__init__()
        size = max(4, min(8 * width, _BYTES * width**2 // (side**2 * channels)))
        self.register_buffer("patches", torch.zeros(size, side, side, channels, dtype=torch.int8))
        self.register_buffer("ways", torch.arange(8) == 0)

    @staticmethod
    def packed(patches: Tensor) -> Tensor:
        return (patches * _LEVELS).round().clamp(-127, 127).to(torch.int8)

    def keep(self, packed: Tensor) -> None:
        self.patches.copy_(packed[torch.arange(len(self.patches)) % len(packed)])

    def nearest(self, piece: Tensor) -> Tensor:
        """The part of any patch, in any of its ways, whose pixels are most like a smaller piece's."""
        patches = torch.cat([mirrored(self.patches, way) for way in self.ways.nonzero()[:, 0].tolist()])
        patches = patches.float() / _LEVELS
        halves, wanted = (avg_pool2d(each.permute(0, 3, 1, 2), 2) for each in (patches, piece[None]))
        errors = conv2d(halves.square(), torch.ones_like(wanted)) - 2 * conv2d(halves, wanted)
        index, _, row, column = map(int, torch.unravel_index(errors.argmin(), errors.shape))
        return patches[index, 2 * row : 2 * row + len(piece), 2 * column : 2 * column + piece.shape[1]]
