"""From a drawing's coordinates to boxes in its upright image."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from nextlook.core.boxes import Box
from nextlook.data.catalog import Catalog
from nextlook.data.dataset import Example
from nextlook.data.formats.annotations.drawings import FRACTIONS, Drawing, Outline, Size
from nextlook.data.formats.annotations.reading import EMPTY, Reading
from nextlook.data.formats.annotations.table import TABLE
from nextlook.errors import UsageError, listed, warn
from nextlook.remote.urls import located
from nextlook.scenes.images import open_scene

HUGE = 4_096  # the side beyond which a scene is not decoded just to learn its size

_OUTSIDE = "shape(s) that lie outside their scene"
_OVERHANG = 0.02  # of a side, by which a box may leave the image
_ROUNDING = 0.011, 1e-6  # pixels, and a share of a side, that a tool's few decimals may have cost
_LONG_SIDES = {"box": 2, "shape": 1, "point": 0}  # of its two, that must be longer than 0
_POINT_SIDES = 12, 48  # the least and the most that the spacing of points may suggest

Corners = NDArray[np.float64]  # (outlines, 4): the top, left, bottom and right
Placed = list[tuple[Box, Outline]]


def leave_out_empty(drawings: list[Drawing], reading: Reading) -> None:
    """An image without objects may have a row of zeros, whose class says nothing."""
    for drawing in (each for each in drawings if not each.layer):
        outlines, drawing.outlines = drawing.outlines, []
        for each in outlines:
            top, left, bottom, right = each.corners
            if (top < bottom) + (left < right) < _LONG_SIDES[each.kind]:
                reading.leave_out(EMPTY, drawing.where(each))
            else:
                drawing.outlines.append(each)


def placed(
    drawings: list[Drawing], examples: Mapping[Path | None, Example], reading: Reading, side: int | None
) -> tuple[dict[Drawing, Placed], int | None]:
    """With the side that any points were given. An unreadable image is reported with the others."""
    drawings = [each for each in drawings if each.outlines]
    files = [*dict.fromkeys(each.file for each in drawings if each.file)]
    turns = {file: _orientation(file) for file in files}
    catalog = Catalog([examples[file] for file in files])
    found = catalog.headers().sizes
    unsure = np.flatnonzero((found.max(axis=1, initial=0) <= HUGE) | (np.array([*turns.values()]) > 1))
    found[unsure] = catalog.survey(unsure).sizes
    sizes = {file: (height, width) for file, (height, width) in zip(files, found.tolist(), strict=True)}
    corners, doubtful, fault = dict[Drawing, Corners](), dict[Path, str](), None
    for drawing in drawings:
        if (file := drawing.file) is None or not all(size := sizes[file]):
            continue
        if drawing.layer:
            own, why = _on_its_scene(drawing, examples[file], size)
            fault = fault or why
        else:
            own = _in_pixels(drawing, size, turns[file])
        corners[drawing] = _inside(drawing, own, size, turns[file], reading)
        if turns[file] > 1 and not (drawing.size and turns[file] > 4 and _tells_upright(drawing.size, size)):
            doubtful[file] = "as stored" if _is_stored(drawing, size, turns[file]) else "upright"
    if (outside := reading.left_out.get(_OUTSIDE)) and not any(map(len, corners.values())):
        why = fault or "Check that they belong to these images."
        raise UsageError(f"{outside.examples[0]} lies outside its scene, as all the others do. {why}")
    for frame, reason in (
        ("upright", "the upright picture"),
        ("as stored", "it as stored, whose size they state"),
    ):
        if some := [file for file, each in doubtful.items() if each == frame]:
            warn(
                f"{len(some):,} image(s) are turned upright as their EXIF says, and their boxes are taken to "
                f"be drawn on {reason}: {listed(some, 3)}. `check --boxes` shows them."
            )
    has_points = any(each.kind == "point" for drawing in corners for each in drawing.outlines)
    side = (side or _point_side(corners)) if has_points else None
    return {
        each: _boxes(each, own, sizes[each.file], side) for each, own in corners.items() if each.file
    }, side


def _on_its_scene(drawing: Drawing, example: Example, size: Size) -> tuple[Corners, str | None]:
    """A map's layer may reach beyond its scene. With the likely cause, if any of it lies outside."""
    import shapely

    layer, scene = drawing.layer, shapely.box(0, 0, size[1], size[0])
    assert layer
    place = None if layer.is_in_pixels else open_scene(example.source, example.decoding).georeference
    shapes = layer.in_pixels(place, size)[[each.number - 1 for each in drawing.outlines]]
    is_cut = ~shapely.covers(scene, shapely.envelope(shapes))
    shapes[is_cut] = shapely.intersection(shapely.make_valid(shapes[is_cut]), scene)
    corners = shapely.bounds(shapes)[:, [1, 0, 3, 2]]
    return np.nan_to_num(corners, nan=-2), layer.why_outside(place) if is_cut.any() else None


def _in_pixels(drawing: Drawing, size: Size, turn: int) -> Corners:
    corners = np.array([each.corners for each in drawing.outlines], np.float64).clip(-1e12, 1e12)
    if drawing.size == FRACTIONS:
        return corners * (size * 2)
    if drawing.format != TABLE and 0 < abs(corners).max() <= 1 and (corners % 1).any():
        raise UsageError(
            f"{drawing.where(drawing.outlines[0])}: the corners look like fractions of the image. "
            "Give them in pixels."
        )
    if (drawn_on := drawing.size) is None:
        return corners
    if _is_stored(drawing, size, turn):  # by a tool that does not read EXIF
        drawn_on, pairs = drawn_on[::-1], corners.reshape(-1, 2, 2)[..., ::-1]
        is_flipped = np.array([turn in (7, 8), turn in (6, 7)])
        corners = np.sort(np.where(is_flipped, drawn_on - pairs, pairs), axis=1).reshape(-1, 4)
    if not _are_alike(drawn_on, size):
        raise UsageError(
            f"{drawing.where(drawing.outlines[0])} was drawn on a picture {drawn_on[1]:g} wide and "
            f"{drawn_on[0]:g} high, and {drawing.file} is {size[1]} wide and {size[0]} high. "
            "Draw on the upright image, in its own proportions."
        )
    return corners * (size * 2) / np.maximum(drawn_on * 2, 1)


def _inside(drawing: Drawing, corners: Corners, size: Size, turn: int, reading: Reading) -> Corners:
    """Of the outlines that stay. Tools count pixels differently, and people draw a little beyond an edge."""
    sides = np.array(size * 2)
    if drawing.format != TABLE:
        whole = corners.round()
        corners = np.where(abs(corners - whole) <= _ROUNDING[0] + _ROUNDING[1] * sides, whole, corners)
    kinds, (starts, ends) = np.array([each.kind for each in drawing.outlines]), np.split(corners, 2, axis=1)
    is_flat = ends <= starts
    is_empty = (~is_flat).sum(axis=1) < [_LONG_SIDES[each.kind] for each in drawing.outlines]  # once rounded
    # A point lies on the far edge if its tool counts from 1.
    is_outside = ((starts - 0.5 * (kinds == "point")[:, None] >= size) | (ends < ~is_flat * 1e-9)).any(axis=1)
    leeway = np.maximum(1, _OVERHANG * sides[:2])
    is_wrong = is_outside | ((starts < -leeway) | (ends > size + leeway)).any(axis=1)
    is_wrong &= (kinds == "box") & ~is_empty | (drawing.format == TABLE)
    if is_wrong.any():
        cause = (
            "EXIF turns it upright, so draw the boxes on the upright picture"
            if turn > 1
            else "x runs to the right, and y down"
        )
        raise UsageError(
            f"{drawing.where(drawing.outlines[is_wrong.argmax()])}: the box reaches outside its image, which "
            f"is {size[1]} wide and {size[0]} high. {cause}."
        )
    is_lost = is_empty | is_outside
    for at in np.flatnonzero(is_lost):
        reason = _OUTSIDE if is_outside[at] and (drawing.layer or not is_empty[at]) else EMPTY
        reading.leave_out(reason, drawing.where(drawing.outlines[at]))
    drawing.outlines = [
        each for each, lost in zip(drawing.outlines, is_lost.tolist(), strict=True) if not lost
    ]
    return corners[~is_lost]


def _boxes(drawing: Drawing, corners: Corners, size: Size, side: int | None) -> Placed:
    """Rounded outwards."""
    starts, ends = np.floor(corners[:, :2]), np.ceil(corners[:, 2:])
    if side:
        is_point = np.array([each.kind == "point" for each in drawing.outlines], np.bool_)
        starts[is_point] = (corners[is_point, :2] - side / 2).round()
        ends[is_point] = starts[is_point] + side
    starts = starts.clip(0, np.subtract(size, 1))
    rows = np.hstack([starts, (np.minimum(ends, size) - starts).clip(min=1)]).astype(np.int64).tolist()
    return [*zip(map(Box._make, rows), drawing.outlines, strict=True)]


def _point_side(corners: dict[Drawing, Corners]) -> int:
    """That of any boxes among them, or else the usual distance to the nearest point, as in a crowd."""
    from scipy.spatial import KDTree  # which is slow to import

    boxes, gaps = [], []
    for drawing, own in corners.items():
        boxes.append(own[[each.kind != "point" and not each.is_ignored for each in drawing.outlines]])
        if len(points := np.unique(own[[each.kind == "point" for each in drawing.outlines], :2], axis=0)):
            gaps.append(KDTree(points).query(points, k=2)[0][:, 1])
    if len(every := np.concatenate(boxes)):
        return max(1, round(np.median(every[:, 2:] - every[:, :2])))
    return round(np.median(np.concatenate(gaps).clip(*_POINT_SIDES)))


def _are_alike(drawn_on: Size, size: Size) -> bool:
    return abs(drawn_on[0] * size[1] - drawn_on[1] * size[0]) <= 2 * max(size)


def _tells_upright(drawn_on: Size, size: Size) -> bool:
    return drawn_on != FRACTIONS and not _are_alike(drawn_on[::-1], size)


def _is_stored(drawing: Drawing, size: Size, turn: int) -> bool:
    """Whether it states the size that its image has before EXIF turns it by a quarter."""
    drawn_on = drawing.size or FRACTIONS
    return turn > 4 and not _are_alike(drawn_on, size) and _are_alike(drawn_on[::-1], size)


def _orientation(file: Path) -> int:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            located(file).open("rb") as content,
            Image.open(content) as image,
        ):
            # Pillow decodes a whole PNG to look for EXIF behind its pixels.
            exif = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()
            turn = exif.get(ExifTags.Base.Orientation, 1)
    except (OSError, Image.DecompressionBombError):
        return 1
    return turn if turn in range(2, 9) else 1
