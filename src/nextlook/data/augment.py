"""Augmentation, a batch at a time."""

import torch
from torch import Tensor


def augmented(
    canvases: Tensor, indices: Tensor, shift: float, flip: bool, generator: torch.Generator
) -> Tensor:
    """The canvases (n, height, width, channels) at `indices`, each moved and perhaps mirrored.

    An image moves by at most `shift` of each side, and its edge pixels fill the gap.
    """

    def moved(side: int) -> Tensor:
        most = round(shift * side)
        offsets = torch.randint(-most, most + 1, (len(indices), 1), generator=generator)
        return (torch.arange(side) + offsets).clamp(0, side - 1)

    _, height, width, channels = canvases.shape
    rows, columns = moved(height), moved(width)
    if flip:
        columns = torch.where(
            torch.rand(len(indices), 1, generator=generator) < 0.5, columns.flip(1), columns
        )
    pixels = (indices[:, None, None] * height + rows[:, :, None]) * width + columns[:, None, :]
    return canvases.view(-1, channels).index_select(0, pixels.flatten()).view(-1, height, width, channels)
