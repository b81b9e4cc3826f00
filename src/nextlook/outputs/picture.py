"""A scene with its finds, the counts, where the search looked, and close-ups. Its memory is bounded."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nextlook.core.boxes import Box, box_centres, overlap
from nextlook.core.scene import Scene
from nextlook.errors import UnreadableImageError
from nextlook.geojson import class_colours
from nextlook.model.finds import Finds, Found
from nextlook.outputs.raster import bands_of
from nextlook.outputs.words import IN_ALL, count_in_words, share_read, true_count_in_words
from nextlook.plots.files import file_of
from nextlook.plots.panels import CHOSEN, UNSEEN_COLOUR, chance, shortened

_WIDTH, _MAIN, _CLOSE_UP, _LINE = 13.0, 8.6, 2.35, 0.21  # inches
_DOTS_PER_INCH = 120
_LONGEST, _LONGEST_CLOSE_UP, _GRID = 2_048, 512, 400  # pixels that are read; cells of the small maps
_LARGEST_READ, _LEAST_READ = 512, 16  # pixels of a level
_LEAST_BOX = 1 / 150  # of a view's side. A smaller find is drawn as a dot.
_CLOSE_UPS, _CLASSES = 6, 10
_READS = {"search": CHOSEN, "random": "#1565ff", "unread": "#222222"}


def picture_of_finds(finds: Finds, scene: Scene, suffix: str) -> bytes:
    lines, shown = _count_lines(finds), _spread(finds.objects)
    main = _MAIN * float(np.clip(finds.size[0] / finds.size[1], 0.55, 1))
    heights = [0.1 + _LINE * len(lines), main, *[_CLOSE_UP] * bool(shown)]
    with matplotlib.style.context("default"):  # a user's own style could hide text, or send names to TeX
        figure = Figure((_WIDTH, sum(heights)), dpi=_DOTS_PER_INCH, layout="constrained")
        heading, middle, *below = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[
            :, 0
        ]
        for number, (colour, line) in enumerate(lines):
            height, style = 1 - (0.05 + _LINE * (number + 0.5)) / heights[0], {"va": "center_baseline"}
            style |= {"size": "medium"} if number else {"size": "large", "weight": "bold"}
            heading.text(0.024 if colour else 0.008, height, line, parse_math=False, **style)
            if colour:
                heading.text(0.008, height, "■", color=colour, **style)
        panels = middle.subplot_mosaic("ab;ac", width_ratios=(_MAIN, _WIDTH - _MAIN))
        picture = _draw_view(panels["a"], finds, scene, Box(0, 0, *finds.size), _LONGEST)
        _draw_search(panels["b"], panels["c"], finds, picture)
        for number, axes in enumerate(below[0].subplots(1, _CLOSE_UPS) if shown else ()):
            if number < len(shown):
                _draw_close_up(axes, panels["a"], finds, scene, shown[number], "ABCDEF"[number])
            else:
                axes.set_axis_off()
        return file_of(figure, suffix)


def _count_lines(finds: Finds) -> list[tuple[str | None, str]]:
    """Each with its class's colour, if it has one."""
    colours, is_scanned = class_colours(finds), finds.stop_reason == "scanned"
    name, size = shortened(finds.path or "The scene", 60), f"{finds.size[0]:,}×{finds.size[1]:,}"
    lines = list[tuple[str | None, str]]()
    lines.append((None, f"{name}, {size}: {len(finds.objects):,} found, {share_read(finds)}"))
    ranked = sorted(finds.counts.items(), key=lambda each: -(each[1].estimate or 0))
    for label, count in ranked[:_CLASSES]:
        words = filter(None, (count_in_words(count, is_scanned), true_count_in_words(count)))
        lines.append((f"#{colours[label]}", f"{shortened(label, 40)}: {'; '.join(words)}"))
    notes = [f"{len(ranked) - _CLASSES:,} more classes are not listed."] * (len(ranked) > _CLASSES)
    notes += [IN_ALL] * (not is_scanned and any(count.estimate is not None for _, count in ranked))
    notes += [f"The counts are partial: {len(finds.unread):,} place(s) were not read."] * finds.partial
    return lines + [(None, " ".join(notes))] * bool(notes)


def _spread(objects: Sequence[Found]) -> list[Found]:
    """From the most probable to the least, so that the close-ups flatter nothing."""
    ranks = np.linspace(0, len(objects) - 1, min(len(objects), _CLOSE_UPS))
    return [objects[round(rank)] for rank in ranks]


def _draw_view(axes: Axes, finds: Finds, scene: Scene, view: Box, longest: int) -> NDArray[np.uint8]:
    """A part of the scene with its finds. Returns its picture (height, width, 3)."""
    level = max(0, math.ceil(math.log2(max(view.height, view.width) / longest)))
    top, left = view.top >> level, view.left >> level
    height, width = -(-(view.top + view.height) >> level) - top, -(-(view.left + view.width) >> level) - left
    picture = _stretched(_read(scene, level, Box(top, left, height, width)), scene.dtype == np.uint8)
    _show(axes, picture, Box(top << level, left << level, height << level, width << level), view)
    colours, least = class_colours(finds), _LEAST_BOX * max(view.height, view.width)
    inside = [each for each in finds.objects if overlap(each.box, view)]
    if dots := [each for each in inside if max(each.height, each.width) < least]:
        rows, columns = box_centres([each.box for each in dots]).T
        area, faces = np.clip(12_000 / len(dots), 5, 22), [f"#{colours[each.label]}" for each in dots]
        axes.scatter(columns, rows, area, faces, edgecolors="black", linewidths=0.3, rasterized=True)
    boxed = [each for each in inside if max(each.height, each.width) >= least]
    _outline(axes, [each.box for each in boxed], [f"#{colours[each.label]}" for each in boxed], 1.1)
    return picture


def _draw_close_up(axes: Axes, whole: Axes, finds: Finds, scene: Scene, found: Found, letter: str) -> None:
    sides = np.minimum(max(64, 4 * max(found.height, found.width)), finds.size)
    corner = (box_centres(found.box) - sides / 2).astype(int).clip(0, finds.size - sides)
    view = Box(*corner.tolist(), *sides.tolist())
    _draw_view(axes, finds, scene, view, _LONGEST_CLOSE_UP)
    _outline(axes, [found.box], [f"#{class_colours(finds)[found.label]}"], 2.4)
    title = f"{letter}: {shortened(found.label, 18)}, {chance(found.probability)}"
    axes.set_title(title, fontsize=9, parse_math=False)
    at, plate = (found.left + found.width, found.top), {"fc": "white", "lw": 0, "pad": 1, "alpha": 0.85}
    label = whole.annotate(letter, at, (3, 3), textcoords="offset points", size=8, bbox=plate)
    label.set_in_layout(False)


def _draw_search(looked: Axes, expected: Axes, finds: Finds, picture: NDArray[np.uint8]) -> None:
    bands, whole = bands_of(finds, _GRID), Box(0, 0, *finds.size)
    step = -(-max(picture.shape[:2]) // _GRID)
    pale = 0.55 + 0.45 * picture[::step, ::step].mean(axis=-1, keepdims=True).repeat(3, axis=-1) / 255
    _show(looked, pale, whole, whole)
    for name, colour in _READS.items():
        opacity = bands[name] / (bands[name].max() or 1)
        _show(looked, np.dstack([np.full((*opacity.shape, 3), to_rgb(colour)), 0.7 * opacity]), whole, whole)
    key = "orange by choice, blue at random" + ", black unread" * finds.partial
    looked.set_title(f"{len(finds.reads):,} reads: {key}", fontsize=9)
    _show(expected, pale, whole, whole)
    if not finds.expected:
        expected.set_title("It does not estimate what is left", fontsize=9)
        return
    total = bands["expected"].sum()  # under one, the whole map fades
    density = np.sqrt(min(1, total) * bands["expected"] / (bands["expected"].max() or 1))
    _show(expected, np.dstack([np.full((*density.shape, 3), to_rgb("#6a00a8")), 0.9 * density]), whole, whole)
    expected.set_title(f"Where it expects more: {total:,.1f} altogether", fontsize=9)


def _show(axes: Axes, picture: NDArray[Any], extent: Box, view: Box) -> None:
    top, left, height, width = extent
    axes.imshow(picture, extent=(left, left + width, top + height, top))
    top, left, height, width = view
    axes.set(xlim=(left, left + width), ylim=(top + height, top), xticks=[], yticks=[])


def _outline(axes: Axes, boxes: Sequence[Box], colours: Sequence[str], weight: float) -> None:
    """Over a dark line, so that it shows on any ground."""
    rings = [
        [(x, y), (x + width, y), (x + width, y + height), (x, y + height)] for y, x, height, width in boxes
    ]
    for edges, line in (("#00000090", weight + 1), (colours, weight)):
        axes.add_collection(
            PolyCollection(rings, facecolors="none", edgecolors=edges, linewidths=line), False
        )


def _read(scene: Scene, level: int, box: Box) -> NDArray[np.float32]:
    """(height, width, 3), piece by piece. Other than three channels are averaged, and damage is NaN."""
    if max(box.height, box.width) <= _LARGEST_READ:
        try:
            pixels = scene.read(level, box).astype(np.float32)
            return pixels if pixels.shape[2] == 3 else pixels.mean(axis=2, keepdims=True).repeat(3, axis=2)
        except UnreadableImageError:
            if max(box.height, box.width) <= _LEAST_READ:
                return np.full((box.height, box.width, 3), np.nan, np.float32)
    top, left, height, width = box
    if height >= width:
        halves = box._replace(height=height // 2), Box(top + height // 2, left, height - height // 2, width)
    else:
        halves = box._replace(width=width // 2), Box(top, left + width // 2, height, width - width // 2)
    return np.concatenate([_read(scene, level, half) for half in halves], axis=int(height < width))


def _stretched(pixels: NDArray[np.float32], is_bytes: bool) -> NDArray[np.uint8]:
    """Anything but bytes is stretched over its own range, less a few outliers."""
    is_known = np.isfinite(pixels)
    low, high = (0, 255) if is_bytes or not is_known.any() else np.percentile(pixels[is_known], (0.05, 99.95))
    pixels -= np.float32(low)
    pixels *= np.float32(255 / (high - low or 1))
    return np.where(is_known, pixels, 255 * np.array(UNSEEN_COLOUR, np.float32)).clip(0, 255).astype(np.uint8)
