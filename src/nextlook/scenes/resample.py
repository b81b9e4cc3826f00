"""Area resampling.

A canvas pixel is the mean of the part of the scene that it covers, and depends on nothing beyond it.
So cropping a box and then resampling gives the very pixels of the resampled whole, which training uses.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.scene import LazyPixels, Pixels, Scene

_STRIP_VALUES = 1 << 20  # converted to floats at a time, so that a huge box needs no huge copy


def area_weights(start: int, count: int, canvas: int, scene: int) -> NDArray[np.float32]:
    """Weights (count, covered scene pixels) for `count` canvas pixels from `start`, along one axis."""
    # In units of 1 / canvas of a scene pixel, every edge is a whole number.
    wanted = np.arange(start, start + count + 1) * scene
    given = np.arange(wanted[0] // canvas, -(-wanted[-1] // canvas) + 1) * canvas
    edges = np.union1d(wanted, given[1:-1])  # each piece between two lies in one pixel of each kind
    weights = np.zeros((count, len(given) - 1), np.float32)
    weights[edges[:-1] // scene - start, (edges[:-1] - given[0]) // canvas] = np.diff(edges) / scene
    return weights


def resample(scene: Scene, rows: NDArray[np.float32], columns: NDArray[np.float32]) -> NDArray[np.float32]:
    """Pixels (h, w, channels) under the weights (H, h) and (W, w), as (H, W, channels)."""
    if isinstance(scene, LazyPixels):
        return scene.resampled(rows, columns)
    height, width, channels = scene.shape
    strip = max(1, _STRIP_VALUES // (width * channels))
    total = np.zeros((len(rows), len(columns), channels), np.float32)
    for top in range(0, height, strip):
        add_resampled(total, scene[top : top + strip], rows[:, top : top + strip], columns)
    return total


def add_resampled(
    total: NDArray[np.float32], piece: Pixels, rows: NDArray[np.float32], columns: NDArray[np.float32]
) -> None:
    """Add what a piece of a scene gives to the result, in just the rows and columns that it reaches."""
    down, across = _reach(rows), _reach(columns)
    values = torch.from_numpy(piece.astype(np.float32, order="C"))
    shortened = (torch.from_numpy(rows[down]) @ values.flatten(1)).unflatten(1, piece.shape[1:])
    total[down, across] += (shortened.mT.contiguous() @ torch.from_numpy(columns[across]).T).mT.numpy()


def _reach(weights: NDArray[np.float32]) -> slice:
    reached = np.flatnonzero(weights.any(axis=1))
    return slice(reached[0], reached[-1] + 1)


def resize(scene: Scene, height: int, width: int) -> NDArray[np.float32]:
    """A whole image (h, w, channels) at another size."""
    return resample(
        scene,
        area_weights(0, height, height, scene.shape[0]),
        area_weights(0, width, width, scene.shape[1]),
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
