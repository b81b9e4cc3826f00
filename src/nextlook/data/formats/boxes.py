"""Boxes: where the evidence is, in any share of a data set's images."""

import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from nextlook.core.boxes import Box
from nextlook.data.catalog import Catalog
from nextlook.data.dataset import Example, Splits, class_name
from nextlook.data.formats.annotations import GEOJSON, Outline, in_pixels, outlines_in, without_ending
from nextlook.data.formats.finder import Finder
from nextlook.data.formats.sheets import headed, rows_of_table
from nextlook.data.listing import is_image_file
from nextlook.errors import UsageError, listed, warn
from nextlook.scenes.images import open_scene

_CORNERS = {
    "ymin": ("ymin", "y1", "top"),
    "xmin": ("xmin", "x1", "left"),
    "ymax": ("ymax", "y2", "bottom"),
    "xmax": ("xmax", "x2", "right"),
}
_FORM = "file,label,xmin,ymin,xmax,ymax"
_FORMS = f"a CSV file of {_FORM}, a COCO file, or a folder of YOLO, Pascal VOC or GeoJSON files or of masks"
_OVERHANG = 0.02  # of a side, by which a labelling tool's box may leave the image

Row = tuple[Outline, Path, str]  # with its image and its class


def with_boxes(splits: Splits, table: str | os.PathLike[str] | None) -> Splits:
    """The same examples, each with its boxes. Any row that cannot be right is refused."""
    if table is None:
        return splits
    if not isinstance(table, str | os.PathLike) or not (path := Path(table)).exists():
        raise UsageError(f"There are no boxes at {table}. Give {_FORMS}.")
    examples = [example for some in splits.values() for example in some]
    by_file = {
        Path(each.source).absolute(): each for each in examples if isinstance(each.source, str | os.PathLike)
    }
    if not by_file:
        raise UsageError("Boxes name image files, and this data has none. Save the images as files.")
    finder = Finder(Path(os.path.commonpath([file.parent for file in by_file])), list(by_file))
    is_table = path.is_file() and path.suffix.lower() not in (*GEOJSON, ".xml") and not is_image_file(path)
    rows = list((_table_rows if is_table else _annotation_rows)(path, finder, by_file))
    files = list(dict.fromkeys(file for _, file, _ in rows))
    surveyed = Catalog([by_file[file] for file in files]).survey().sizes.tolist()
    sizes = {file: (height, width) for file, (height, width) in zip(files, surveyed, strict=True)}
    turned = [file for file in files if _is_turned(file)]
    boxes: dict[int, list[tuple[Box, str]]] = {}
    for outline, file, label in rows:
        if sizes[file] != (0, 0):  # or it is unreadable, which is reported with the others
            corners = [*outline.corners] if is_table else _in_pixels(outline, file, sizes[file])
            boxes.setdefault(id(by_file[file]), []).append(
                (_box(outline.where, corners, sizes[file], file in turned), label)
            )
    if turned:
        warn(
            f"{len(turned):,} image(s) are turned upright as their EXIF says, and their boxes are "
            f"taken to be drawn on the upright picture: {listed(turned, 3)}."
        )
    agreeing = {file for _, file, label in rows if label == by_file[file].label}
    if odd := [outline.where for outline, file, _ in rows if file not in agreeing]:
        warn(
            f"{odd[0]}: this image has boxes, but none of its own class. {len(odd):,} line(s) are like that."
        )
    boxed = copy(splits)  # which keeps where its labels came from
    boxed.update(
        {
            name: [replace(each, boxes=(*boxes.get(id(each), ()),)) for each in some]
            for name, some in splits.items()
        }
    )
    return boxed


def empty_class(examples: Sequence[Example]) -> str | None:
    """The one class that has no box, like "ok" beside "defect", unless chance could have passed it over."""
    boxed = {label for example in examples for _, label in example.boxes}
    shares = Counter(example.label for example in examples)
    if len(without := shares.keys() - boxed) != 1:
        return None
    chance = (1 - shares[name := without.pop()] / len(examples)) ** sum(bool(each.boxes) for each in examples)
    return name if chance < 0.01 else None


def _table_rows(path: Path, finder: Finder, by_file: dict[Path, Example]) -> Iterator[Row]:
    classes = {example.label for example in by_file.values()}
    for where, cells in _named_cells(path):
        found = [file for file in finder.find(cells["file"], label=cells.get("label", "")) if file in by_file]
        if len(found) != 1:
            problem = f"fits {listed(found, 2)}" if found else "is not among the labelled images"
            raise UsageError(f"{where}: '{cells['file']}' {problem}. Mend its path, or remove the row.")
        label = class_name(cells.get("label") or by_file[found[0]].label)
        if label not in classes:
            raise UsageError(
                f"{where}: there is no class '{label}'. The classes are {listed(sorted(classes), 12)}."
            )
        yield Outline(where, cells["file"], label, (*_corners(where, cells),)), found[0], label


def _annotation_rows(path: Path, finder: Finder, by_file: dict[Path, Example]) -> Iterator[Row]:
    """A labelling tool has its own names for things, and often more images than the data."""
    if not (outlines := list(outlines_in(path))):
        raise UsageError(f"{path} holds no boxes. Give {_FORMS}.")
    files = {name: _image_of(name, finder) for name in {each.image for each in outlines}}
    if unknown := sorted(Path(name).name for name, file in files.items() if file not in by_file):
        if len(unknown) == len(files):
            raise UsageError(
                f"{path} is of other images than the data's: {listed(unknown, 3)}. Check --boxes."
            )
        warn(
            f"Passed over the boxes of {len(unknown):,} image(s) that are not in the data: "
            f"{listed(unknown, 3)}."
        )
    classes = {example.label.casefold(): example.label for example in by_file.values()}
    classes |= {label: label for label in (example.label for example in by_file.values())}
    names = {each.label: class_name(each.label) for each in outlines if each.label is not None}
    known = {name: classes.get(plain) or classes.get(plain.casefold()) for name, plain in names.items()}
    if others := sorted(name for name in known if not known[name]):
        outcome = (
            "Their boxes are left out"
            if any(known.values())
            else "Each box is taken to show its image's class"
        )
        warn(f"{path} has names that are not among the classes: {listed(others)}. {outcome}.")
    for outline in outlines:
        if (file := files[outline.image]) in by_file:
            is_named = outline.label is not None and any(known.values())
            if label := known[outline.label or ""] if is_named else by_file[file].label:
                yield outline, file, label


def _image_of(name: str, finder: Finder) -> Path:
    """Of images with one name, that whose folders are most like the annotation's: labels/val, images/val."""
    *folders, last = name.replace("\\", "/").split("/")
    found = finder.find(name) or finder.find(last) or finder.find(without_ending(last))
    shared = [len({*finder.folders(file)} & {*map(str.casefold, folders)}) for file in found]
    best = [file for file, count in zip(found, shared, strict=True) if count == max(shared)]
    if len(best) > 1:
        raise UsageError(
            f"The boxes of '{name}' fit {listed(best, 2)}. Put them in folders like the images'."
        )
    return best[0] if best else Path(name)


def _in_pixels(outline: Outline, file: Path, size: tuple[int, int]) -> list[float]:
    corners, drawn_on = np.reshape(outline.corners, (2, 2)), np.array(outline.drawn_on or size)
    if outline.may_be_on_a_map:
        points = np.stack(np.meshgrid(corners[:, 1], corners[:, 0]), axis=-1).reshape(4, 2)
        corners = np.sort(in_pixels(points, open_scene(file).georeference), axis=0)[[0, -1], ::-1]
    if outline.drawn_on != (1, 1) and abs(drawn_on[0] * size[1] - drawn_on[1] * size[0]) > 2 * max(size):
        raise UsageError(
            f"{outline.where} was drawn on a picture {drawn_on[1]:g} wide and {drawn_on[0]:g} high, and "
            f"{file} is {size[1]} wide and {size[0]} high. Draw on the upright image, in its own proportions."
        )
    corners = (corners * size / drawn_on).round(3)
    inside = corners.clip(0, size)
    return (
        (inside if (abs(inside - corners) <= _OVERHANG * np.array(size)).all() else corners).ravel().tolist()
    )


def _named_cells(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row below the header: its place in words, and its cells by role."""
    for rows in rows_of_table(path):
        for place, (_, header) in enumerate(rows[:20]):
            columns = {role: found[0] for role in ("file", "label") if (found := headed(header, role))}
            columns |= {
                role: found[0] for role, names in _CORNERS.items() if (found := headed(header, names))
            }
            if columns.keys() >= {"file", *_CORNERS}:
                if not (below := [row for row in rows[place + 1 :] if row[1] != header]):
                    raise UsageError(f"{path} holds no boxes. Add some, or leave out --boxes.")
                for line, cells in below:
                    padded = cells + [""] * len(header)
                    yield f"Line {line} of {path}", {role: padded[column] for role, column in columns.items()}
                return
    raise UsageError(f"{path} needs a header with the columns {_FORM}. The label may be left out.")


def _corners(where: str, cells: dict[str, str]) -> list[float]:
    """The top, left, bottom and right."""
    corners = []
    for role in _CORNERS:
        if not re.fullmatch(r"[+-]?\d+(\.\d*|,\d\d?)?(e[+-]?\d\d?)?", cells[role], re.IGNORECASE):
            raise UsageError(
                f"{where}: {role} is '{cells[role]}'. Give a number of pixels, such as 1042 or 17.5."
            )
        corners.append(float(cells[role].replace(",", ".")))
    for axis, start, end in zip("yx", corners[:2], corners[2:], strict=True):
        if start >= end:
            raise UsageError(
                f"{where}: {axis}min, {start:g}, is not below {axis}max, {end:g}. "
                "Give corners, the lesser first."
            )
    if max(corners) <= 1 and not all(corner.is_integer() for corner in corners):
        raise UsageError(f"{where}: the corners look like fractions of the image. Give them in pixels.")
    return corners


def _box(where: str, corners: list[float], size: tuple[int, int], is_turned: bool) -> Box:
    """Tools differ by a pixel in how they count, so that much may overhang."""
    if (
        min(corners) < -1
        or corners[2] > size[0] + 1
        or corners[3] > size[1] + 1
        or corners[0] >= size[0]
        or corners[1] >= size[1]
    ):
        cause = (
            "EXIF turns it upright, so draw the boxes on the upright picture"
            if is_turned
            else "x runs to the right, and y down"
        )
        raise UsageError(
            f"{where}: the box reaches outside its image, which is {size[1]} wide and {size[0]} high. "
            f"{cause}."
        )
    top, left = (max(0, math.floor(corner)) for corner in corners[:2])
    bottom, right = (min(side, math.ceil(corner)) for corner, side in zip(corners[2:], size, strict=True))
    return Box(top, left, max(1, bottom - top), max(1, right - left))


def _is_turned(file: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:  # reads just the header
            return image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
    except (OSError, Image.DecompressionBombError):
        return False
