"""Scenes that are worked out from another as they are read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import starmap

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box
from nextlook.core.scene import Pixels, Scene, Weights
from nextlook.portable.scales import factor_between, rescaled_read, scaled_size, source_level
from nextlook.portable.units import white_of
from nextlook.scenes.arrays import ArrayScene
from nextlook.scenes.limits import check_extent
from nextlook.scenes.resample import in_type, resampled_in_strips

_THUMBNAIL = 256  # pixels a side
_LARGEST_HELD = 1 << 22  # pixels of a crop; a larger one is read as it is needed

Layer = tuple[Box, bool]  # and whether its pixels show


class _View(Scene):
    def __init__(self, scene: Scene) -> None:
        self._scene, self.shape, self.dtype = scene, scene.shape, scene.dtype
        self.notes, self.pixel_size, self.georeference = scene.notes, scene.pixel_size, scene.georeference
        self.traffic = scene.traffic

    def prefetch(self, reads: Iterable[tuple[int, Box]]) -> None:
        self._scene.prefetch(starmap(self._under, reads))

    def _under(self, level: int, box: Box) -> tuple[int, Box]:
        """What a read takes from the scene itself."""
        return level, box

    def resampled(self, rows: Weights, columns: Weights) -> NDArray[np.float32]:
        return resampled_in_strips(self, rows, columns)

    @property
    def fetched(self) -> tuple[int, int] | None:
        return self._scene.fetched


class _Rescaled(_View):
    def __init__(self, scene: Scene, height: int, width: int) -> None:
        super().__init__(scene)
        check_extent(height, width, scene.shape[2])
        self.shape = height, width, scene.shape[2]
        down, across = scene.shape[0] / height, scene.shape[1] / width
        self.pixel_size = scene.pixel_size and scene.pixel_size * across
        if place := scene.georeference:
            matrix = tuple((x * across, y * down, start) for x, y, start in place.matrix)
            self.georeference = replace(place, matrix=matrix)

    def sample(self) -> Pixels | None:
        return self._scene.sample()

    def _under(self, level: int, box: Box) -> tuple[int, Box]:
        source = source_level(self._scene.size, self.size, level)
        steps = np.divide(self._scene.size, self.size) * 2.0 ** (level - source)
        start = np.floor(steps * box[:2])
        end = np.minimum(np.ceil(steps * np.add(box[:2], box[2:])), self._scene.size_at(source))
        return source, Box(*map(int, (*start, *(end - start))))

    def _read(self, level: int, box: Box) -> Pixels:
        def resampled(source: int, under: tuple[int, ...], rows: Weights, columns: Weights) -> Pixels:
            return resampled_in_strips(self._scene.read(source, Box(*under)), rows, columns)

        pixels = rescaled_read(resampled, self._scene.size, self.size, level, box)
        return pixels if level else in_type(pixels, self.dtype)


def rescaled(scene: Scene, factor: float) -> Scene:
    """The scene with `factor` times the pixels along each side: means of areas, or interpolated linearly."""
    size = scaled_size(scene.size, factor)
    return scene if size == scene.size else _Rescaled(scene, *size)


def at_pixel_size(scene: Scene, metres: float | None) -> Scene:
    return rescaled(scene, factor_between(scene.pixel_size, metres))


class _Cropped(_View):
    """Above level 0, its blocks are the scene's own, so it may lie off by less than one of them."""

    def __init__(self, scene: Scene, box: Box, layers: Sequence[Layer]) -> None:
        super().__init__(scene)
        self._box, self._layers, self.shape = box, layers, (box.height, box.width, scene.shape[2])
        self.georeference = None

    @cached_property
    def _thumbnail(self) -> Pixels:
        return thumbnail_of(self._scene, self._box)

    def sample(self) -> Pixels:
        return self._thumbnail

    def identity(self) -> Iterator[bytes]:
        yield self._thumbnail.tobytes()

    def _under(self, level: int, box: Box) -> tuple[int, Box]:
        top, left = box.top + (self._box.top >> level), box.left + (self._box.left >> level)
        return level, box._replace(top=top, left=left)

    def _read(self, level: int, box: Box) -> Pixels:
        pixels = self._scene.read(*self._under(level, box))
        if not self._layers:
            return pixels
        shows = np.ones(pixels.shape[:2], bool)
        for each, is_shown in self._layers:
            starts = np.subtract(np.right_shift(each[:2], level), box[:2]).clip(min=0)
            ends = np.subtract(-(-np.add(each[:2], each[2:]) >> level), box[:2]).clip(min=0)
            shows[starts[0] : ends[0], starts[1] : ends[1]] = is_shown
        paint = np.ma.masked_invalid(self._thumbnail).mean(axis=(0, 1), dtype=np.float64).filled(np.nan)
        return np.where(shows[..., None], pixels, paint.astype(pixels.dtype))


def cropped(scene: Scene, box: Box, layers: Sequence[Layer] = ()) -> Scene:
    """A box as a scene. The layers lie on it in turn, and what they hide gets the box's mean colour."""
    view = _Cropped(scene, box, layers)
    if box.height * box.width > _LARGEST_HELD:
        return view
    held = ArrayScene(np.ascontiguousarray(view.read()))
    held.notes, held.pixel_size = scene.notes, scene.pixel_size
    return held


def thumbnail_of(scene: Scene, box: Box) -> Pixels:
    """The box at the finest level at which it has at most about 256 pixels a side."""
    level = ((max(box.height, box.width) - 1) // _THUMBNAIL).bit_length()
    return scene.read(
        level, Box(box.top >> level, box.left >> level, *(max(1, each >> level) for each in box[2:]))
    )


class _Hidden(_View):
    def __init__(self, scene: Scene, boxes: Sequence[Box], white: float | None) -> None:
        super().__init__(scene)
        self._boxes, self.dtype = boxes, np.dtype(np.float32)
        self._white = np.float32(white_of(scene.dtype) or white or 1)

    def _read(self, level: int, box: Box) -> Pixels:
        pixels = self._scene.read(level, box).astype(np.float32) / self._white
        for each in self._boxes:
            top, left, height, width = (side >> level for side in each)
            top, left = top - box.top, left - box.left
            pixels[max(0, top) : max(0, top + height), max(0, left) : max(0, left + width)] = np.nan
        return pixels


def hidden(scene: Scene, boxes: Sequence[Box], white: float | None) -> Scene:
    """The scene as floats, without data in those boxes. `white` is the model's."""
    view = _Hidden(scene, boxes, white)
    return view if scene.is_lazy else ArrayScene(view.read())
