"""Images resized to a model's canvas, for training."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nextlook.core.interfaces import Pixels
from nextlook.errors import UsageError
from nextlook.sensors.preprocessing import Preprocessing, to_channels, to_training_units, white_of
from nextlook.sensors.resample import resize

_DEFAULT_CANVAS_PIXELS = 128 * 128
_STATISTICS_CHUNK = 1 << 22


def default_canvas(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The median size, scaled down to what two cores can train on."""
    height, width = np.median(sizes, axis=0)
    scale = min(1.0, math.sqrt(_DEFAULT_CANVAS_PIXELS / (height * width)))
    return max(1, round(height * scale)), max(1, round(width * scale))


def to_canvas(pixels: Pixels, height: int, width: int) -> Pixels:
    """The image at the canvas's size, in its own type, which keeps 8-bit data small."""
    if pixels.shape[:2] == (height, width):
        return pixels
    values = resize(pixels, height, width)
    return values if pixels.dtype.kind in "bf" else values.round().astype(pixels.dtype)


def common_format(canvases: Sequence[Pixels]) -> tuple[int, float | None]:
    """The channels and the white level that all of the canvases can be brought to."""
    counts = Counter(canvas.shape[-1] for canvas in canvases)
    if len(counts) > 1 and set(counts) != {1, 3}:
        found = ", ".join(f"{images} with {channels}" for channels, images in counts.most_common())
        raise UsageError(f"The images differ in their number of channels ({found}). Only grey and RGB mix.")
    whites = {_white(canvas) for canvas in canvases}
    return max(counts), None if None in whites else max(filter(None, whites))


def stack(canvases: Sequence[Pixels], channels: int, white: float | None) -> Tensor:
    """One tensor (images, height, width, channels) in the common format: bytes if they fit, else floats."""
    is_bytes = white == 255 and all(canvas.dtype.kind != "f" for canvas in canvases)
    stacked = np.empty(
        (len(canvases), *canvases[0].shape[:2], channels), np.uint8 if is_bytes else np.float32
    )
    for index, canvas in enumerate(canvases):
        stacked[index] = to_channels(
            to_training_units(canvas.astype(np.float32), canvas.dtype, white), channels
        )
    return torch.from_numpy(stacked)


def fit_preprocessing(canvases: Tensor, white: float | None) -> Preprocessing:
    """Each channel's mean and deviation over canvases (images, height, width, channels)."""
    pixels = canvases.flatten(0, 2)
    chunks = pixels.split(_STATISTICS_CHUNK // pixels.shape[1])
    mean = torch.stack([chunk.double().sum(dim=0) for chunk in chunks]).sum(dim=0) / len(pixels)
    squares = torch.stack([(chunk - mean).square().sum(dim=0) for chunk in chunks]).sum(dim=0)
    deviation = (squares / len(pixels)).sqrt().float()
    is_constant = deviation <= 1e-6 * mean.abs()
    return Preprocessing(
        white=white,
        mean=tuple(mean.float().tolist()),
        deviation=tuple(deviation.masked_fill(is_constant, white or 1.0).tolist()),
    )


def _white(canvas: Pixels) -> float | None:
    """What white is in this canvas, or `None` if its values fit no convention."""
    if canvas.dtype.kind in "bu" and (white := white_of(canvas.dtype)):
        return white
    white = 1.0 if canvas.dtype.kind == "f" else 255.0
    return white if canvas.min() >= 0 and canvas.max() <= white * 1.001 else None
