"""Boxes: where the things are, in any share of a data set's images."""

import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from nextlook.core.boxes import Box
from nextlook.core.scene import Georeference
from nextlook.data.catalog import Catalog
from nextlook.data.columns import Labelling
from nextlook.data.dataset import Described, Example, Splits, changed, class_name, label_of_boxes, split_name
from nextlook.data.formats.annotations import GEOJSON, Outline, in_pixels, outlines_in, without_ending
from nextlook.data.formats.finder import Finder
from nextlook.data.formats.folders import is_no_class
from nextlook.data.formats.sheets import headed, rows_of_table
from nextlook.data.formats.tables import origin_of
from nextlook.data.listing import is_image_file
from nextlook.errors import UsageError, listed, warn
from nextlook.scenes.images import open_scene
from nextlook.tasks.several_labels import SeveralLabels

FEW_BOXES = 10  # of a class, below which it is hardly learned
HUGE = 4_096  # the side beyond which a scene is not decoded just to learn its size

_CORNERS = {
    "ymin": ("ymin", "y1", "top"),
    "xmin": ("xmin", "x1", "left"),
    "ymax": ("ymax", "y2", "bottom"),
    "xmax": ("xmax", "x2", "right"),
}
_FORM = "file,label,xmin,ymin,xmax,ymax"
_FORMS = f"a CSV file of {_FORM}, a COCO file, or a folder of YOLO, Pascal VOC or GeoJSON files or of masks"
_OVERHANG = 0.02  # of a side, by which a box may leave the image

_UNNAMED = "object"  # the class of boxes that nothing names

Row = tuple[Outline, Path]  # with its image
Size = tuple[int, int]


def check_boxes(boxes: object) -> None:
    if boxes is not None and not (isinstance(boxes, str | os.PathLike) and Path(boxes).exists()):
        raise UsageError(f"There are no boxes at {boxes}. Give {_FORMS}.")


def with_boxes(
    splits: Splits, boxes: str | os.PathLike[str] | None, labelling: Labelling | None = None
) -> Splits:
    """The same examples, each with its boxes. Any row that cannot be right is refused.

    If the examples all have one label, or none, each gets its labels from its boxes.
    """
    if boxes is None:
        return splits
    path, labelling = Path(boxes), labelling or Labelling()
    examples = [example for some in splits.values() for example in some]
    by_file = {
        Path(each.source).absolute(): each for each in examples if isinstance(each.source, str | os.PathLike)
    }
    if not by_file:
        raise UsageError("Boxes name image files, and this data has none. Save the images as files.")
    several = SeveralLabels.suits(examples) if labelling.several is None else labelling.several
    classes = {name for each in examples for name in (each.names if several else [each.label]) if name}
    if len(classes) == 1:  # the images may just lie in a folder such as images/
        classes = {name for name in classes if not (is_no_class(name) or split_name(name))}
    gives_labels = len(classes) <= (labelling.several is not False)
    finder = Finder(Path(os.path.commonpath([file.parent for file in by_file])), list(by_file))
    is_table = path.is_file() and path.suffix.lower() not in (*GEOJSON, ".xml") and not is_image_file(path)
    rows = list((_table_rows if is_table else _annotation_rows)(path, finder))
    if gives_labels:
        rows = _named_freely(rows, classes)
    else:
        own = {file: each.names if several else [each.label] for file, each in by_file.items()}
        rows = _named_as_classes(rows, own, path, is_strict=is_table)
    placed = _placed(rows, by_file, is_table)
    own_boxes = {id(by_file[file]): tuple(some) for file, some in placed.items()}

    def boxed(example: Example) -> Example:
        example = replace(example, boxes=own_boxes.get(id(example), ()))
        return labelled_by_boxes(example, labelling) if gives_labels else example

    return Described(
        changed(splits, boxed), f"the boxes in {path.name}" if gives_labels else origin_of(splits)
    )


def labelled_by_boxes(example: Example, labelling: Labelling) -> Example:
    """For a model of one label a scene, that is the commonest class."""
    if labelling.several is not False:
        return replace(example, label=label_of_boxes(example.boxes))
    counts = Counter(name for _, name in example.boxes)
    return replace(example, label=max(sorted(counts), key=counts.__getitem__, default=labelling.empty))


def empty_class(examples: Sequence[Example]) -> str | None:
    """The one class that has no box, like "ok" beside "defect", unless chance could have passed it over."""
    boxed = {label for example in examples for _, label in example.boxes}
    shares = Counter(example.label for example in examples)
    if len(without := shares.keys() - boxed) != 1:
        return None
    chance = (1 - shares[name := without.pop()] / len(examples)) ** sum(bool(each.boxes) for each in examples)
    return name if chance < 0.01 else None


def _table_rows(path: Path, finder: Finder) -> Iterator[Row]:
    files, find = set(finder.files), cache(finder.find)
    for where, cells in _named_cells(path):
        found = [file for file in find(cells["file"], label=cells.get("label", "")) if file in files]
        if len(found) != 1:
            problem = f"fits {listed(found, 2)}" if found else "is not among the data's images"
            raise UsageError(f"{where}: '{cells['file']}' {problem}. Mend its path, or remove the row.")
        yield Outline(where, cells["file"], cells.get("label") or None, (*_corners(where, cells),)), found[0]


def _annotation_rows(path: Path, finder: Finder) -> Iterator[Row]:
    """A labelling tool often has more images than the data."""
    if not (outlines := list(outlines_in(path))):
        raise UsageError(f"{path} holds no boxes. Give {_FORMS}.")
    files, known = (
        {name: _image_of(name, finder) for name in {each.image for each in outlines}},
        {*finder.files},
    )
    if unknown := sorted(Path(name).name for name, file in files.items() if file not in known):
        if len(unknown) == len(files):
            raise UsageError(
                f"{path} is of other images than the data's: {listed(unknown, 3)}. Check --boxes."
            )
        warn(
            f"Passed over the boxes of {len(unknown):,} image(s) that are not in the data: "
            f"{listed(unknown, 3)}."
        )
    return ((outline, files[outline.image]) for outline in outlines if files[outline.image] in known)


def _named_freely(rows: list[Row], classes: set[str]) -> list[Row]:
    """The boxes' own names are the classes. One without a name is of the only class, if there is just one."""
    names = {each.label: " ".join(class_name(each.label).split()) for each, _ in rows if each.label}
    if joined := [each for each, _ in rows if ";" in (each.label or "")]:
        raise UsageError(
            f"{joined[0].where}: a box has one class, not '{joined[0].label}'. Leave out the ';'."
        )
    spelled = {name.casefold(): name for name in [*sorted(names.values()), *classes]}
    found = {given: spelled[name.casefold()] for given, name in names.items() if name}
    named = set(found.values()) or classes
    otherwise = min(named) if len(named) == 1 else _UNNAMED
    if len(named) > 1 and (bare := [each.where for each, _ in rows if each.label not in found]):
        warn(f"{bare[0]} has no class, so it is an '{_UNNAMED}'. {len(bare):,} box(es) are like that.")
    return [(replace(each, label=found.get(each.label or "", otherwise)), file) for each, file in rows]


def _named_as_classes(rows: list[Row], own: dict[Path, list[str]], path: Path, is_strict: bool) -> list[Row]:
    """Each image has its `own` classes. A labelling tool may have other names for things, and a table not."""
    classes = {name: name for names in own.values() for name in names}
    alike = {} if is_strict else {name.casefold(): name for name in classes}
    names = {each.label: class_name(each.label) for each, _ in rows if each.label is not None}
    known = {name: classes.get(plain) or alike.get(plain.casefold()) for name, plain in names.items()}
    has_names = any(known.values())
    if (others := [name for name in known if not known[name]]) and is_strict:
        where = next(each.where for each, _ in rows if each.label == others[0])
        raise UsageError(
            f"{where}: there is no class '{others[0]}'. The classes are {listed(sorted(classes), 12)}."
        )
    if others:
        outcome = "Their boxes are left out" if has_names else "Each box is taken to show its image's class"
        warn(f"{path} has names that are not among the classes: {listed(sorted(others))}. {outcome}.")
    named = []
    for outline, file in rows:
        is_named = has_names and outline.label is not None
        if not is_named and len(own[file]) != 1:
            raise UsageError(f"{outline.where} needs a class, since its image has {len(own[file])} labels.")
        if label := known[outline.label or ""] if is_named else own[file][0]:
            named.append((replace(outline, label=label), file))
    agreeing = {file for outline, file in named if outline.label in own[file]}
    if odd := [outline.where for outline, file in named if file not in agreeing]:
        warn(
            f"{odd[0]}: this image has boxes, but none of its own class. {len(odd):,} line(s) are like that."
        )
    return named


def _placed(
    rows: list[Row], by_file: dict[Path, Example], is_table: bool
) -> dict[Path, list[tuple[Box, str]]]:
    """In each image's pixels."""
    files = list(dict.fromkeys(file for _, file in rows))
    turned = [file for file in files if _is_turned(file)]
    catalog = Catalog([by_file[file] for file in files])
    found = catalog.headers().sizes
    unsure = np.flatnonzero((found.max(axis=1) <= HUGE) | np.array([file in turned for file in files], bool))
    found[unsure] = catalog.survey(unsure).sizes
    sizes = {file: (height, width) for file, (height, width) in zip(files, found.tolist(), strict=True)}
    place_of = cache(lambda file: open_scene(file, by_file[file].decoding).georeference)
    boxes: dict[Path, list[tuple[Box, str]]] = {}
    for outline, file in rows:
        if sizes[file] != (0, 0):  # or it is unreadable, which is reported with the others
            corners = [*outline.corners] if is_table else _in_pixels(outline, file, sizes[file], place_of)
            box = _box(outline.where, corners, sizes[file], file in turned)
            boxes.setdefault(file, []).append((box, outline.label or ""))
    if turned:
        warn(
            f"{len(turned):,} image(s) are turned upright as their EXIF says, and their boxes are "
            f"taken to be drawn on the upright picture: {listed(turned, 3)}."
        )
    return boxes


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


def _in_pixels(
    outline: Outline, file: Path, size: Size, place_of: Callable[[Path], Georeference | None]
) -> list[float]:
    corners, drawn_on = np.reshape(outline.corners, (2, 2)), np.array(outline.drawn_on or size)
    if outline.may_be_on_a_map:
        points = np.stack(np.meshgrid(corners[:, 1], corners[:, 0]), axis=-1).reshape(4, 2)
        corners = np.sort(in_pixels(points, place_of(file)), axis=0)[[0, -1], ::-1]
    if outline.drawn_on != (1, 1) and abs(drawn_on[0] * size[1] - drawn_on[1] * size[0]) > 2 * max(size):
        raise UsageError(
            f"{outline.where} was drawn on a picture {drawn_on[1]:g} wide and {drawn_on[0]:g} high, and "
            f"{file} is {size[1]} wide and {size[0]} high. Draw on the upright image, in its own proportions."
        )
    return (corners * size / drawn_on).round(3).ravel().tolist()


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


def _box(where: str, corners: list[float], size: Size, is_turned: bool) -> Box:
    """Tools differ by a pixel in how they count, and people draw a little beyond an edge."""
    down, across = (max(1, _OVERHANG * side) for side in size)
    top, left, bottom, right = corners
    if not (
        -down <= top < size[0]
        and -across <= left < size[1]
        and 0 <= bottom <= size[0] + down
        and 0 <= right <= size[1] + across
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
