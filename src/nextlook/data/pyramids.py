"""Scenes at their own size, with their levels, for training off a grid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from nextlook.core.boxes import Box
from nextlook.core.preprocessing import Preprocessing, to_channels, to_training_units
from nextlook.core.pyramid import extents
from nextlook.core.scene import Pixels, Scene, Weights
from nextlook.data.canvases import CANVAS_FIELDS, Stored, canvas_facts, moments_of, pooled_preprocessing
from nextlook.data.dataset import evenly_spaced, require_finite
from nextlook.scenes.arrays import ArrayScene
from nextlook.scenes.conversions import Decoding
from nextlook.scenes.images import open_scene
from nextlook.scenes.resample import block_means

FIELDS = [*CANVAS_FIELDS, ("first", "i4")]  # the finest level that is stored

_LARGEST_COPIED = 1 << 20  # pixels of a tiled file's level; finer ones are read from the file
_SMALLEST_SIDE = 64
_OPEN_FILES = 32
_STATISTICS_SCENES = 64


def packed(scene: Scene) -> tuple[Pixels, tuple[Any, ...]]:
    """Its levels one after another, in its own type, and their facts as in `FIELDS`."""
    size, first = np.array(scene.shape[:2]), 0
    while scene.is_lazy and extents(size, first).prod() > _LARGEST_COPIED:
        first += 1
    levels = [scene.read(first)]
    require_finite(levels[0])
    for _ in _stored_levels(size, first)[1:]:
        levels.append(_halved(levels[-1]))
    if scene.dtype.kind in "iu":
        levels = [each.round().astype(scene.dtype) if each.dtype.kind == "f" else each for each in levels]
    else:
        levels = [each.astype(np.float32, copy=False) for each in levels]
    return np.concatenate([each.ravel() for each in levels]), (*canvas_facts(levels[0]), first)


class Levels(Scene):
    """A scene with some of its levels at hand. It is opened only for the others."""

    def __init__(self, opened: Callable[[], Scene], stored: dict[int, Pixels], size: tuple[int, int]) -> None:
        self._opened, self.stored, finest = opened, stored, next(iter(stored.values()))
        self.shape, self.dtype = (*size, finest.shape[2]), finest.dtype

    def _read(self, level: int, box: Box) -> Pixels:
        nearest = max((each for each in self.stored if each <= level), default=None)
        if nearest is None:
            return self._opened().read(level, box)
        return ArrayScene(self.stored[nearest]).read(level - nearest, box)

    def resampled(self, rows: Weights, columns: Weights) -> NDArray[np.float32]:
        return self._opened().resampled(rows, columns)


@dataclass(frozen=True)
class Pyramids(Stored):
    opened: Sequence[Callable[[], Scene]]  # each one's source

    def __getitem__(self, place: int) -> Levels:
        row, levels = self.rows[place], {}
        size, start = np.array(row[["height", "width"]].item()), int(row["start"])
        for level in _stored_levels(size, int(row["first"])):
            shape = *extents(size, level).tolist(), int(row["channels"])
            levels[level] = np.ndarray(shape, row["type"].decode(), self.content.data, start)
            start += levels[level].nbytes
        return Levels(
            self.opened[place] if row["first"] else lambda: ArrayScene(levels[0]),
            levels,
            tuple(size.tolist()),
        )

    def among(self, places: NDArray[np.int64]) -> Self:
        return replace(self, rows=self.rows[places], opened=[self.opened[place] for place in places])

    def preprocessing(self, channels: int, white: float | None) -> Preprocessing:
        """From the finest stored level of a sample."""
        moments, darkest = [], []
        for place in evenly_spaced(len(self), _STATISTICS_SCENES):
            pixels = next(iter(self[place].stored.values()))
            step = math.isqrt(pixels[..., 0].size // _LARGEST_COPIED) + 1
            sample = to_training_units(pixels[::step, ::step].astype(np.float32), pixels.dtype, white)
            values = torch.from_numpy(to_channels(sample, channels)).flatten(0, 1)
            moments.append(moments_of(values))
            moments[-1][0] /= len(values)  # a large scene counts no more than a small one
            darkest.append(values.nan_to_num(math.inf).amin(dim=0).numpy())
        fitted = pooled_preprocessing(np.array(moments), white)
        return fitted.model_copy(
            update={"darkest": tuple(np.minimum(np.min(darkest, axis=0), fitted.mean).tolist())}
        )


def openers(sources: Sequence[Any], decoding: Decoding) -> list[Callable[[], Scene]]:
    """A few files stay open, since a batch reads each of its scenes many times."""
    opened = lru_cache(_OPEN_FILES)(lambda place: open_scene(sources[place], decoding))
    return [partial(opened, place) for place in range(len(sources))]


def _halved(pixels: Pixels) -> Pixels:
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3):
        return block_means(pixels, 1)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)  # Pillow is ten times faster
    return np.atleast_3d(np.asarray(image.reduce(2)))


def _stored_levels(size: NDArray[np.int64], first: int) -> range:
    return range(first, max(first, math.ceil(math.log2(size.max() / _SMALLEST_SIDE))) + 1)
