"""Area resampling.

A canvas pixel is the mean of the part of the scene that it covers, and depends on nothing beyond it.
So cropping a box and then resampling gives the very pixels of the resampled whole, which training uses.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.interfaces import Pixels

_STRIP_VALUES = 1 << 22  # converted to floats at a time, so that a huge box needs no huge copy


def area_weights(start: int, count: int, canvas: int, scene: int) -> NDArray[np.float32]:
    """Weights (count, covered scene pixels) for `count` canvas pixels from `start`, along one axis."""
    # In units of 1 / canvas of a scene pixel, every edge is a whole number.
    wanted = np.arange(start, start + count + 1) * scene
    given = np.arange(wanted[0] // canvas, -(-wanted[-1] // canvas) + 1) * canvas
    overlap = np.minimum(wanted[1:, None], given[1:]) - np.maximum(wanted[:-1, None], given[:-1])
    return (overlap.clip(min=0) / scene).astype(np.float32)


def resample(pixels: Pixels, rows: NDArray[np.float32], columns: NDArray[np.float32]) -> NDArray[np.float32]:
    """Pixels (h, w, channels) under the weights (H, h) and (W, w), as (H, W, channels)."""
    height, width, channels = pixels.shape
    strip = max(1, _STRIP_VALUES // (width * channels))
    total = torch.zeros(len(rows), width * channels)
    for top in range(0, height, strip):
        values = torch.from_numpy(pixels[top : top + strip].astype(np.float32, order="C"))
        total.addmm_(torch.from_numpy(rows[:, top : top + strip]), values.flatten(1))
    return (torch.from_numpy(columns) @ total.view(len(rows), width, channels)).numpy()


def resize(pixels: Pixels, height: int, width: int) -> NDArray[np.float32]:
    """A whole image (h, w, channels) at another size."""
    return resample(
        pixels,
        area_weights(0, height, height, pixels.shape[0]),
        area_weights(0, width, width, pixels.shape[1]),
    )


def resize_batch(canvases: Tensor, height: int, width: int) -> Tensor:
    """Canvases (batch, h, w, channels) at another size."""
    if canvases.shape[1:3] == (height, width):
        return canvases
    rows, columns = (
        torch.from_numpy(area_weights(0, wanted, wanted, given)).to(canvases)
        for wanted, given in zip((height, width), canvases.shape[1:3], strict=True)
    )
    return ((rows @ canvases.flatten(2)).unflatten(-1, canvases.shape[2:]).mT @ columns.T).mT
