"""Huge boxed scenes as data sets, by cutting them into areas.

The cuts pass between the boxes where they can. Each box belongs to the one area that holds its centre, and
that area grows to hold all of it. Whatever an area then shows of another's is painted out. So no box is
lost or counted twice, and however the areas are split, no pixel is in two splits unless two boxes share it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice, pairwise, product
from pathlib import Path
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from nextlook.cache import key_of
from nextlook.core.boxes import Box
from nextlook.core.scene import Scene
from nextlook.data.catalog import Catalog, stamp_of
from nextlook.data.columns import Labelling
from nextlook.data.dataset import UNSPLIT, Described, Example, Splits
from nextlook.data.formats.annotations.placing import HUGE
from nextlook.data.formats.boxes import labelled_by_boxes
from nextlook.data.splitting import GROUPS, SplitRecord, shuffled
from nextlook.errors import UnreadableImageError, listed, warn
from nextlook.remote.urls import Url
from nextlook.scenes.areas import Area
from nextlook.scenes.conversions import Decoding
from nextlook.scenes.images import open_scene
from nextlook.scenes.views import Layer, thumbnail_of

_SIDE, _LEAST_SIDE = 1_024, 64  # of an area
_FEWEST_AREAS = 16  # that a smaller scene is cut into
_BOXES_A_SIDE = 4  # at least, of the larger boxes
_MOST_EMPTY = 256  # areas without a box that training keeps
_FEWEST_UNKNOWN = 96  # under --partial, where they teach little, it keeps about as many as have a box
_TRIES = 8  # for each of those, in a scene that mostly has no data
_ENOUGH_SCENES = 10  # to split by scene, which tests a model harder

Corners = NDArray[np.int64]  # (..., 4): the top, left, bottom and right


def in_areas(splits: Splits, labelling: Labelling, *, is_partial: bool | None = None) -> Splits:
    """With a lone scene, and any huge one, cut up, if the labels come from the boxes.

    Training says whether the boxes are partial, and then gets only a sample of the areas without any.
    """
    if not (files := set(_to_cut(splits))):
        return _without_doubtful(splits)
    examples, result = [each for some in splits.values() for each in some], copy(splits)
    opened, by_scene = _opener(examples[0].decoding), len(examples) >= _ENOUGH_SCENES

    def areas(example: Example) -> list[Example]:
        if example.source in files:
            with suppress(UnreadableImageError):  # which is reported with the others
                group = example.group or (f"scene {_scene_key(example.source)}" if by_scene else None)
                boxed, empty = _areas(replace(example, group=group), opened)
                least = math.ceil((_FEWEST_UNKNOWN if is_partial else _MOST_EMPTY) / len(files))
                most = None if is_partial is None else min(max(least, len(boxed)), _MOST_EMPTY)
                kept = islice(filter(_has_data, islice(empty, most and _TRIES * most)), most)
                return [labelled_by_boxes(each, labelling) for each in (*boxed, *kept)]
        return [example]

    result.update({name: [area for each in some for area in areas(each)] for name, some in splits.items()})
    return _without_doubtful(result)


def _without_doubtful(splits: Splits) -> Splits:
    """A scene with only regions to ignore gets no label from its boxes, and would pass for empty."""
    if not (isinstance(splits, Described) and splits.by_boxes):
        return splits
    result = copy(splits)
    result.update(
        {
            name: [each for each in some if each.boxes or each.done or not each.ignored]
            for name, some in splits.items()
        }
    )
    for name in [name for name, some in result.items() if not some and name not in ("train", UNSPLIT)]:
        del result[name]
    return result


def as_trained(splits: Splits, labelling: Labelling, record: SplitRecord, is_partial: bool) -> Splits:
    """The scenes stay whole, unless a model learned from their areas: then its test areas can be told."""
    keys = set(record[GROUPS].tolist()) if GROUPS in record else set()
    if not keys or not (known := [file for file in _to_cut(splits) if _scene_key(file) in keys]):
        return splits
    if not is_partial:
        return in_areas(splits, labelling, is_partial=False)
    warn(f"The model was trained on parts of {listed(known, 3)}, so the result will flatter it.")
    return splits


def _to_cut(splits: Splits) -> list[Path]:
    if not (isinstance(splits, Described) and splits.by_boxes):
        return []
    examples = [each for some in splits.values() for each in some if isinstance(each.source, Path | Url)]
    sides = Catalog(examples).headers().sizes.max(axis=1, initial=0)
    return [each.source for each, side in zip(examples, sides, strict=True) if side > HUGE or len(sides) == 1]


def _opener(decoding: Decoding) -> Callable[[Path], Scene]:
    """A scene that is not tiled is decoded whole, so just once for all its areas, and few are held."""
    lock, recent = Lock(), lru_cache(2)(partial(open_scene, decoding=decoding))

    def opened(file: Path) -> Scene:
        with lock:
            return recent(file)

    return opened


def _scene_key(file: Path) -> int:
    """By its length and some of its middle, since a fingerprint would take every pixel."""
    size = stamp_of(file)[1]
    with suppress(OSError), file.open("rb") as content:
        content.seek(size // 2)
        return key_of(size, content.read(1 << 20))
    return key_of(size)


def _has_data(example: Example) -> bool:
    with suppress(UnreadableImageError):  # which is reported with its place
        area = example.source
        pixels = thumbnail_of(area.opened(area.origin), area.box)
        values = pixels[~np.isnan(pixels).any(axis=-1)]
        return bool((values != values[:1]).any())
    return True


def _areas(example: Example, opened: Callable[[Path], Scene]) -> tuple[list[Example], Iterator[Example]]:
    """Those with boxes, or that are partly done, and then the others in a random order."""
    file, scene = example.source, opened(example.source)
    size, pixel_size, (stamp, nbytes), key = scene.size, scene.pixel_size, stamp_of(file), _scene_key(file)
    corners = np.array([box for box, _ in example.boxes], np.int64).reshape(-1, 4)
    reach = corners[:, 2:].max(axis=1, keepdims=True) // 4 + 4  # of a box's surroundings
    corners[:, 2:] += corners[:, :2]
    crowds, done = _corners([box for box, _ in example.ignored]), _corners(example.done)
    around = (corners + reach * [-1, -1, 1, 1]).clip(0, [*size, *size])

    def area(cell: Corners, own: NDArray[np.int64]) -> Example:
        held = np.vstack([cell, around[own]])
        extent = np.concatenate([held[:, :2].min(axis=0), held[:, 2:].max(axis=0)])
        others, origin = np.setdiff1d(np.flatnonzero(_touch(around, extent)), own), np.tile(extent[:2], 2)
        layers: tuple[Layer, ...] = ()
        if len(others) or (extent != cell).any():
            stack = (extent[None], False), (held, True), (around[others], False), (corners[own], True)
            layers = tuple((_box(each - origin), shows) for some, shows in stack for each in some)
        box = _box(extent)
        share = nbytes * box.height * box.width // math.prod(size)
        source = Area(file, box, layers, pixel_size, key_of(stamp, box, layers), share, key, opened)
        boxes = tuple((_box(corners[at] - origin), example.boxes[at][1]) for at in own.tolist())
        ignored = tuple((part, example.ignored[at][1]) for at, part in _within(crowds, extent).items())
        parts = tuple(_within(done, extent).values())
        return replace(example, source=source, boxes=boxes, ignored=ignored, done=parts)

    cells = list(_Cutter(size, corners, around).cells(np.array([0, 0, *size]), np.arange(len(corners))))
    # A region that is done, and larger than an area, is sampled as any empty ground is.
    small = done[(done[:, 2:] - done[:, :2]).prod(axis=1) <= 4 * _SIDE**2]
    is_marked = np.array([len(own) > 0 or _touch(small, cell).any() for cell, own in cells])
    empty = shuffled(np.flatnonzero(~is_marked), 0)
    return [area(*cells[at]) for at in np.flatnonzero(is_marked)], (area(*cells[at]) for at in empty)


class _Cutter:
    """Halves a scene again and again, until the parts are small, and none holds most of the boxes."""

    def __init__(self, size: tuple[int, int], corners: Corners, around: Corners) -> None:
        self._corners, self._around = corners, around
        self._centres = (corners[:, :2] + corners[:, 2:]) // 2
        sides = (corners[:, 2:] - corners[:, :2]).max(axis=1)
        needed = max(_LEAST_SIDE, _BOXES_A_SIDE * int(np.percentile(sides, 95)) if len(sides) else 0)
        self._side = max(needed, min(_SIDE, math.isqrt(math.prod(size) // _FEWEST_AREAS)))
        self._least, self._most_boxes = max(needed, self._side // 4), max(3, len(corners) // 3)

    def cells(self, cell: Corners, near: NDArray[np.int64]) -> Iterator[tuple[Corners, NDArray[np.int64]]]:
        """Each with the boxes whose centres it holds. No others than those `near` touch the cell."""
        near, lengths = near[_touch(self._around[near], cell)], cell[2:] - cell[:2]
        counts, axis = (lengths / self._side).round().clip(min=1).astype(int), int(lengths.argmax())
        own = near[((cell[:2] <= self._centres[near]) & (self._centres[near] < cell[2:])).all(axis=1)]
        if not len(near):
            edges = (np.linspace(cell[at], cell[at + 2], counts[at] + 1).astype(int) for at in (0, 1))
            for (top, bottom), (left, right) in product(*map(pairwise, edges)):
                yield np.array([top, left, bottom, right]), own
        elif counts[axis] > 1 or (len(own) > self._most_boxes and lengths[axis] >= 1.5 * self._least):
            first, second, parts = cell.copy(), cell.copy(), max(2, counts[axis])
            target = cell[axis] + lengths[axis] * (parts // 2) // parts
            first[axis + 2] = second[axis] = self._cut(near, axis, target, lengths[axis] // parts // 3)
            yield from self.cells(first, near)
            yield from self.cells(second, near)
        else:
            yield cell, own

    def _cut(self, near: NDArray[np.int64], axis: int, target: int, leeway: int) -> int:
        """Of the places that cross the fewest boxes and surroundings, the nearest to the target."""
        places = np.arange(target - leeway, target + leeway + 1)
        crossed = sum(
            np.searchsorted(np.sort(some[near, axis]), places)
            - np.searchsorted(np.sort(some[near, axis + 2]), places, side="right")
            for some in (self._corners, self._around)
        )
        return int(places[np.argmin(crossed * len(places) + abs(places - target))])


def _touch(corners: Corners, other: Corners) -> NDArray[np.bool_]:
    return np.asarray(((corners[:, :2] < other[2:]) & (other[:2] < corners[:, 2:])).all(axis=1))


def _corners(boxes: Sequence[Box]) -> Corners:
    return np.array(boxes, np.int64).reshape(-1, 2, 2).cumsum(axis=1).reshape(-1, 4)


def _within(regions: Corners, extent: Corners) -> dict[int, Box]:
    """By their places, the parts of regions that lie in an extent, counted from its corner."""
    cut = regions.clip(origin := np.tile(extent[:2], 2), np.tile(extent[2:], 2)) - origin
    return {at: _box(cut[at]) for at in np.flatnonzero(_touch(regions, extent)).tolist()}


def _box(corners: Corners) -> Box:
    top, left, bottom, right = corners.tolist()
    return Box(top, left, bottom - top, right - left)
