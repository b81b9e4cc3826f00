"""Scenes as training reads them: from the cache, and from their sources where the cache has no copy."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count
from operator import methodcaller
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from nextlook.core.boxes import Box
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.scene import Pixels, Scene, Weights
from nextlook.data.dataset import evenly_spaced, require_finite
from nextlook.data.packing import ALIGNMENT, Compressed, Plain
from nextlook.data.store import Index, gathered
from nextlook.data.units import moments_of, pooled_preprocessing
from nextlook.portable.units import to_channels, to_training_units
from nextlook.scenes.arrays import ArrayScene
from nextlook.scenes.resample import block_means, in_type, resampled_in_strips, resize
from nextlook.scenes.views import at_pixel_size

# `finest` is the last level that is copied. Of the copies, the first few are `kept`, and are `plain`.
FIELDS = [("type", "S1"), ("white", "f8"), ("peak", "f8"), ("finest", "i1"), ("kept", "i1"), ("plain", "i1")]

_LARGEST_COPIED = 1 << 20  # pixels of a tiled file's level; finer ones are read from the file
_STATISTICS_CHUNK = 1 << 18
_STATISTICS_SCENES = 64


@dataclass(frozen=True)
class Form:
    """What is copied of each scene: the scene resized to a canvas, or else some of its levels."""

    canvas: tuple[int, int] | None
    levels: tuple[int, ...] = (0,)

    def copied_levels(self, finest: int) -> list[int]:
        """From the coarsest."""
        return sorted({finest, *(level for level in self.levels if level > finest)}, reverse=True)

    def copies(self, source: Scene, pixel_size: float | None) -> dict[int, Pixels]:
        """By level, from the coarsest. Integers are rounded, so they are within a half of `scene.read`'s."""
        scene = at_pixel_size(source, pixel_size)
        if self.canvas:
            return {0: to_canvas(scene, *self.canvas)}
        finest = next(
            level
            for level in count(min(self.levels))
            if not source.is_lazy or math.prod(scene.size_at(level)) <= _LARGEST_COPIED
        )
        levels = self.copied_levels(finest)
        if not scene.is_lazy and scene.dtype == np.uint8 and scene.shape[2] in (1, 3):
            # Pillow is ten times faster.
            image = Image.fromarray(scene.read()[..., 0] if scene.shape[2] == 1 else scene.read())
            reduced = {each: np.atleast_3d(np.asarray(image.reduce(1 << each))) for each in levels if each}
            return reduced if finest else {**reduced, 0: scene.read()}
        copies = {level: in_type(scene.read(level), scene.dtype) for level in levels}
        require_finite(copies[finest])
        return copies


def to_canvas(scene: Scene, height: int, width: int) -> Pixels:
    if not scene.is_lazy and scene.size == (height, width):
        return scene.read()
    require_finite(values := resize(scene, height, width))
    return in_type(values, scene.dtype)


# Called with a place among a catalog's examples, and what to read of its source. That names any fault.
Source = Callable[[int, Callable[[Scene], Any]], Any]
Recopy = Callable[[int], dict[int, Pixels]]  # `Form.copies` of a place, for which the cache had no room


@dataclass(frozen=True)
class Stored:
    """Some of a catalog's scenes, each in its own type and channels."""

    form: Form
    content: NDArray[np.uint8]
    rows: Index
    places: NDArray[np.int64]  # in the catalog
    source: Source
    recopy: Recopy

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: int) -> Scene:
        if (canvas := self.form.canvas) is None:
            return _StoredScene(self, place)
        if not ((row := self.rows[place])["plain"] and row["kept"]):
            return ArrayScene(_StoredScene(self, place).read())
        return ArrayScene(
            np.ndarray((*canvas, row["bands"]), row["type"].decode(), self.content.data, row["start"])
        )

    def sizes(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """(places, 2), as they were before they were resized to any canvas."""
        return np.stack([self.rows[side][places] for side in ("height", "width")], axis=-1, dtype=np.int64)

    def among(self, places: NDArray[np.int64]) -> Self:
        return replace(self, rows=self.rows[places], places=self.places[places])

    @property
    def types(self) -> tuple[str, ...]:
        """Those that the images may have had. Resizing turns any float into a float32."""
        found = [np.dtype(code.decode()) for code in set(self.rows["type"].tolist())]
        floats = ["float32", "float64"] * any(each.kind == "f" for each in found)
        return tuple(sorted({*(each.name for each in found if each.itemsize <= 8), *floats}))

    @property
    def white(self) -> float | None:
        """The level that all of them can be brought to."""
        white = float(self.rows["white"].max())
        return None if math.isnan(white) else white

    def stacked(self, places: NDArray[np.int64], channels: int, white: float | None) -> Tensor:
        """Canvases (places, height, width, channels) in one format: bytes if they fit, else floats."""
        assert self.form.canvas
        rows, shape = self.rows.take(places), (*self.form.canvas, channels)
        kinds = set(rows[["type", "bands"]].tolist())
        if kinds == {(b"B", channels)} and white == 255:
            return torch.from_numpy(self._alike(places, rows))
        stacked = np.empty((len(rows), *shape), np.float32)
        for code, bands in kinds:
            are_alike = (rows["type"] == code) & (rows["bands"] == bands)
            values = self._alike(places[are_alike], rows[are_alike])
            values = to_training_units(values.astype(np.float32, copy=False), values.dtype, white)
            stacked[are_alike] = to_channels(values, channels)
        return torch.from_numpy(stacked)

    def preprocessing(self, channels: int, white: float | None) -> Preprocessing:
        """Each channel's mean and deviation: over all the canvases, or over a sample of the scenes."""
        if self.form.canvas:
            chunks = math.ceil(len(self) * math.prod(self.form.canvas) * channels / _STATISTICS_CHUNK)
            batches = np.array_split(np.arange(len(self)), min(chunks, len(self)))
            # Made beforehand: small arrays kept among the large ones would stop the heap from reusing those.
            moments = np.empty((len(batches), 3, channels))
            for number, places in enumerate(batches):
                moments[number] = moments_of(self.stacked(places, channels, white))
            return pooled_preprocessing(moments, white)
        each = []
        for place in evenly_spaced(len(self), _STATISTICS_SCENES):
            pixels = _StoredScene(self, place).sample()
            sample = to_training_units(pixels.astype(np.float32), pixels.dtype, white)
            each.append(moments_of(torch.from_numpy(to_channels(sample, channels))))
            each[-1][0] /= pixels[..., 0].size  # a large scene counts no more than a small one
        return pooled_preprocessing(np.array(each), white)

    def _alike(self, places: NDArray[np.int64], rows: Index) -> Pixels:
        """Canvases of one type and number of channels."""
        if not (rows["plain"] & rows["kept"]).all():
            return np.stack([self[place].read() for place in places.tolist()])
        shape, dtype = (*(self.form.canvas or ()), int(rows["bands"][0])), rows["type"][0].decode()
        return gathered(self.content, rows["start"], dtype, math.prod(shape)).reshape(-1, *shape)


class _StoredScene(Scene):
    """It gives the same pixels, whatever the cache had room for."""

    def __init__(self, stored: Stored, place: int) -> None:
        row, self._stored, self._place = stored.rows[place], stored, int(stored.places[place])
        height, width = stored.form.canvas or (int(row["height"]), int(row["width"]))
        self.shape = height, width, int(row["bands"])
        self.dtype = np.dtype(row["type"].decode())
        self._levels, start = stored.form.copied_levels(int(row["finest"])), int(row["start"])
        self._kept: dict[int, Plain | Compressed] = {}
        for number, level in enumerate(self._levels[: row["kept"]]):
            kind = Plain if number < row["plain"] else Compressed
            self._kept[level] = kind(
                stored.content[start:], (*self.size_at(level), self.shape[2]), self.dtype
            )
            start += self._kept[level].length + -self._kept[level].length % ALIGNMENT

    def _read(self, level: int, box: Box) -> Pixels:
        return self._at(level, [box])[0]

    def read_many(self, reads: Iterable[tuple[int, Box]]) -> list[Pixels]:
        reads = list(reads)
        by_level = {
            level: iter(self._at(level, [box for each, box in reads if each == level]))
            for level in {level for level, _ in reads}
        }
        return [next(by_level[level]) for level, _ in reads]

    def resampled(self, rows: Weights, columns: Weights) -> NDArray[np.float32]:
        if self._levels[-1]:
            return self._stored.source(self._place, lambda scene: scene.resampled(rows, columns))
        return resampled_in_strips(self, rows, columns)

    def sample(self) -> Pixels:
        pixels = self.read(self._levels[-1])
        step = math.isqrt(pixels[..., 0].size // _LARGEST_COPIED) + 1
        return pixels[::step, ::step]

    def _at(self, level: int, boxes: list[Box]) -> list[Pixels]:
        if level in self._kept:
            return self._kept[level].read_many(boxes)
        if level in self._levels:
            pixels = self._stored.recopy(self._place)[level]
            return [pixels[box.slices] for box in boxes]
        if (finer := next((each for each in self._levels if each < level), None)) is None:
            return self._stored.source(
                self._place, methodcaller("read_many", [(level, box) for box in boxes])
            )
        hop, (height, width) = level - finer, self.size_at(finer)
        under = [Box(*(side << hop for side in box)) for box in boxes]
        under = [
            Box(top, left, min(tall, height - top), min(wide, width - left))
            for top, left, tall, wide in under
        ]
        return [block_means(pixels, hop) for pixels in self._at(finer, under)]
