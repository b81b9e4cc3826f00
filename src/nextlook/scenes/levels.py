"""A scene's levels. Level l is the scene shrunk 2^l times, by the means of blocks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d

from nextlook.core.boxes import Box
from nextlook.core.scene import LazyPixels, Pixels, Scene
from nextlook.scenes.resample import resample

_STRIP_VALUES = 1 << 22  # converted to floats at a time, so that a huge scene needs no huge copy


def at_level(scene: Scene, level: int, window: Box) -> Pixels:
    """The pixels of a window that lies inside a level, in the scene's units."""
    if isinstance(scene, LazyPixels):
        return scene.at_level(level, window)
    return block_means(scene[Box(*(side << level for side in window)).slices], level)


def block_means(pixels: Pixels, level: int) -> Pixels:
    """Of blocks of 2^level pixels a side. The last in a row or a column may be smaller."""
    if not level:
        return pixels
    rows = max(1, _STRIP_VALUES // pixels[0].size >> level) << level
    strips = (
        torch.from_numpy(pixels[top : top + rows].astype(np.float32, order="C"))
        for top in range(0, len(pixels), rows)
    )
    return torch.cat([_means(strip, 1 << level, pixels.dtype.kind == "f") for strip in strips]).numpy()


def _means(values: Tensor, side: int, may_have_gaps: bool) -> Tensor:
    """Of the pixels that have data."""
    if may_have_gaps and (is_missing := values.isnan()).any():
        return _means(values.masked_fill(is_missing, 0), side, False) / _means(
            (~is_missing).float(), side, False
        )
    return avg_pool2d(values.permute(2, 0, 1)[None], side, ceil_mode=True)[0].permute(1, 2, 0)


@dataclass(frozen=True)
class Levels(LazyPixels):
    """A scene with some of its levels at hand. It is opened only for the others."""

    opened: Callable[[], Scene]
    stored: Mapping[int, Pixels]
    size: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int, int]:
        return *self.size, next(iter(self.stored.values())).shape[2]

    @property
    def dtype(self) -> np.dtype[Any]:
        return next(iter(self.stored.values())).dtype

    def at_level(self, level: int, window: Box) -> Pixels:
        if level in self.stored:
            return self.stored[level][window.slices]
        nearest = max((each for each in self.stored if each < level), default=None)
        return (
            at_level(self.opened(), level, window)
            if nearest is None
            else at_level(self.stored[nearest], level - nearest, window)
        )

    def __getitem__(self, slices: tuple[slice, slice]) -> Scene:
        return self.opened()[slices]

    def whole(self) -> Pixels:
        return scene.whole() if isinstance(scene := self.opened(), LazyPixels) else scene

    def resampled(self, rows: NDArray[np.float32], columns: NDArray[np.float32]) -> NDArray[np.float32]:
        return resample(self.opened(), rows, columns)
