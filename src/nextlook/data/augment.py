"""Augmentation, a batch at a time."""

import torch
from torch import Tensor

_TINT = 0.4  # of the jitter


def augmented(
    canvases: Tensor, shift: float, flip: bool, generator: torch.Generator, boxes: Tensor | None = None
) -> Tensor:
    """The canvases (n, height, width, channels), each moved and perhaps mirrored.

    An image moves by at most `shift` of each side, and its edge pixels fill the gap. Any `boxes` (n, m, 4)
    are moved along, in place.
    """

    indices = torch.arange(len(canvases))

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
    if boxes is not None and boxes.isfinite().any():
        for axis, sources in enumerate((rows, columns)):
            middle, side = sources.shape[1] // 2, boxes[..., axis + 2]
            start = boxes[..., axis] - sources[:, middle, None]
            boxes[..., axis] = middle + start.where(sources[:, :1] <= sources[:, -1:], 1 - start - side)
    pixels = (indices[:, None, None] * height + rows[:, :, None]) * width + columns[:, None, :]
    return canvases.view(-1, channels).index_select(0, pixels.flatten()).view(-1, height, width, channels)


def turned(canvases: Tensor, generator: torch.Generator, boxes: Tensor) -> Tensor:
    """Each by some quarter turns, or half turns unless it is square. Boxes move along, in place."""
    count, height, width, _ = canvases.shape
    turns = torch.randint(4, (count,), generator=generator) * (1 if height == width else 2) % 4
    result = canvases.clone()
    for quarters in turns.unique().tolist():
        rows = turns == quarters
        result[rows] = canvases[rows].rot90(quarters, (1, 2))
        for side in (width, height, width)[:quarters]:
            top, left, tall, wide = boxes[rows].unbind(dim=-1)
            boxes[rows] = torch.stack([side - left - wide, top, wide, tall], dim=-1)
    return result


def jittered(canvases: Tensor, jitter: float, generator: torch.Generator) -> Tensor:
    """Normalised canvases (n, height, width, channels), each with its own contrast, brightness and tint."""
    if not jitter:
        return canvases
    count, _, width, channels = canvases.shape
    draws = (2 * torch.rand(count, 1, 2 + channels, generator=generator) - 1).to(canvases.device) * jitter
    contrast, brightness, tint = draws.split([1, 1, channels], dim=-1)
    offsets = (brightness + _TINT * tint).repeat(1, 1, width)
    return torch.addcmul(offsets, canvases.flatten(2), 1 + contrast).view(canvases.shape)
