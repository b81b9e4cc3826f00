"""Area resampling, and the block means that make a scene's levels.

A canvas pixel is the mean of the part of the scene that it covers, and depends on nothing beyond it.
So cropping a box and then resampling gives the very pixels of the resampled whole, which training uses.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d

from nextlook.core.scene import Crop, Pixels, Scene, Weights
from nextlook.portable.grid import area_weights

_BAND = 32
_STRIP_VALUES = 1 << 19  # converted to floats at a time, so that a huge box needs no huge copy


def resample(scene: Crop, rows: Weights, columns: Weights) -> NDArray[np.float32]:
    """Pixels (h, w, channels) under the weights (H, h) and (W, w), as (H, W, channels)."""
    if isinstance(scene, Scene):
        return scene.resampled(rows, columns)
    return resampled_in_strips(scene, rows, columns)


def resampled_in_strips(scene: Crop, rows: Weights, columns: Weights) -> NDArray[np.float32]:
    """`resample`, from every pixel."""
    height, width, channels = scene.shape
    strip = max(1, _STRIP_VALUES // (width * channels))
    total = Resampling(rows, columns, channels)
    for top in range(0, height, strip):
        total.add(np.asarray(scene[top : top + strip, :]), top, 0)
    return total.result()


class Resampling:
    """A result that is summed from pieces of a scene. NaN marks a pixel without data, which has no weight."""

    def __init__(self, rows: Weights, columns: Weights, channels: int) -> None:
        self._rows, self._columns = rows, columns
        self._total = np.zeros((len(rows), len(columns), channels), np.float32)
        self._missing: NDArray[np.float32] | None = None  # the weight that fell on such pixels

    def add(self, piece: Pixels, top: int, left: int) -> None:
        values = torch.from_numpy(piece.astype(np.float32, order="C"))
        if piece.dtype.kind == "f" and (is_missing := values.isnan()).any():
            self._missing = np.zeros_like(self._total) if self._missing is None else self._missing
            self._add_to(self._missing, is_missing.float(), top, left)
            values.masked_fill_(is_missing, 0)
        self._add_to(self._total, values, top, left)

    def result(self) -> NDArray[np.float32]:
        if self._missing is None:
            return self._total
        return (self._total / np.where(self._missing < 0.999, 1 - self._missing, np.nan)).astype(np.float32)

    def _add_to(self, total: NDArray[np.float32], values: Tensor, top: int, left: int) -> None:
        height, width, _ = values.shape
        down, shortened = _banded_product(self._rows[:, top : top + height], values.flatten(1))
        turned = shortened.view(-1, width, values.shape[2]).transpose(0, 1).flatten(1)
        across, both = _banded_product(self._columns[:, left : left + width], turned)
        total[down, across] += both.view(len(both), len(shortened), -1).transpose(0, 1).numpy()


def _banded_product(weights: Weights, values: Tensor) -> tuple[slice, Tensor]:
    """The rows of `weights` that are not zero, and their product with `values`.

    A row's weights lie side by side, so a few rows at a time need only a few of the values.
    """
    reach, parts = _reach(weights.any(axis=1)), []
    for start in range(reach.start, reach.stop, _BAND):
        band = weights[start : min(start + _BAND, reach.stop)]
        used = _reach(band.any(axis=0))
        parts.append(torch.from_numpy(band[:, used]) @ values[used])
    return reach, torch.cat(parts)


def _reach(is_used: NDArray[np.bool_] | np.bool_) -> slice:
    used = np.flatnonzero(is_used)
    return slice(used[0], used[-1] + 1)


def resize(scene: Crop, height: int, width: int) -> NDArray[np.float32]:
    """A whole image (h, w, channels) at another size."""
    (down, odd_rows), (across, odd_columns) = divmod(scene.shape[0], height), divmod(scene.shape[1], width)
    is_bytes = scene.dtype == np.uint8 and not (isinstance(scene, Scene) and scene.is_lazy)
    if is_bytes and not (odd_rows or odd_columns) and down * across <= 256:  # so that the sums fit 16 bits
        rows = np.asarray(scene).reshape(height, down, -1).sum(axis=1, dtype=np.uint16)
        blocks = torch.from_numpy(rows.astype(np.float32)).view(height * width, -1)
        means = torch.eye(scene.shape[2]).repeat(across, 1)
        return (blocks @ means).div_(down * across).view(height, width, -1).numpy()
    row_weights = area_weights(0, height, height, scene.shape[0])
    return resample(scene, row_weights, area_weights(0, width, width, scene.shape[1]))


def resize_batch(canvases: Tensor, height: int, width: int) -> Tensor:
    """Canvases (batch, h, w, channels) at another size."""
    if canvases.shape[1:3] == (height, width):
        return canvases
    rows, columns = (
        torch.from_numpy(area_weights(0, wanted, wanted, given)).to(canvases)
        for wanted, given in zip((height, width), canvases.shape[1:3], strict=True)
    )
    return ((rows @ canvases.flatten(2)).unflatten(-1, canvases.shape[2:]).mT @ columns.T).mT


def block_means(pixels: Pixels, level: int) -> Pixels:
    """Of blocks of 2^level pixels a side. The last in a row or a column may be smaller."""
    if not level:
        return pixels
    rows = max(1, 8 * _STRIP_VALUES // pixels[0].size >> level) << level
    strips = (
        torch.from_numpy(pixels[top : top + rows].astype(np.float32, order="C"))
        for top in range(0, len(pixels), rows)
    )
    return torch.cat([_means(strip, 1 << level, pixels.dtype.kind == "f") for strip in strips]).numpy()


def _means(values: Tensor, side: int, may_have_gaps: bool) -> Tensor:
    """Of the pixels that have data."""
    if may_have_gaps and (is_missing := values.isnan()).any():
        known = _means((~is_missing).float(), side, False)
        return _means(values.masked_fill(is_missing, 0), side, False) / known
    return avg_pool2d(values.permute(2, 0, 1)[None], side, ceil_mode=True)[0].permute(1, 2, 0)


def in_type(values: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """Resampled values as the integers that they came from, which keeps 8-bit data small, or as floats."""
    if dtype.kind not in "iu":
        return values.astype(np.float32, copy=False)
    return values if values.dtype == dtype else values.round().astype(dtype)
