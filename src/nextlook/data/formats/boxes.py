"""Boxes: where the things are, in any share of a data set's images."""

import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from nextlook.data.formats.annotations import GEOJSON, Outline, outlines_in, without_ending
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
_POINT = {"y": ("y", "cy", "centery", "centrey"), "x": ("x", "cx", "centerx", "centrex")}
_POINT_SIDES = 12, 48  # the least and the most that the spacing of points may suggest
_FORM = "file,label,xmin,ymin,xmax,ymax"
_FORMS = f"a CSV file of {_FORM}, a COCO or GeoJSON file, or a folder of YOLO, VOC or GeoJSON files or masks"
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
        rows = _named_freely(rows, {labelling.only} if labelling.only else classes)
    else:
        own = {file: each.names if several else [each.label] for file, each in by_file.items()}
        rows = _named_as_classes(rows, own, path, is_strict=is_table)
    placed, side = _placed(rows, by_file, labelling.point_size)
    own_boxes = {id(by_file[file]): tuple(some) for file, some in placed.items()}

    def boxed(example: Example) -> Example:
        example = replace(example, boxes=own_boxes.get(id(example), ()))
        return labelled_by_boxes(example, labelling) if gives_labels else example

    origin = f"the boxes in {path.name}" if gives_labels else origin_of(splits)
    return Described(changed(splits, boxed), origin, gives_labels, side)


def labelled_by_boxes(example: Example, labelling: Labelling) -> Example:
    """For a model of one label a scene, that is the commonest class."""
    if labelling.several is not False:
        return replace(example, label=label_of_boxes(example.boxes), is_one_name=False)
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
    """For one scene, a table need not name it, and may be of others too."""
    files, find, count = set(finder.files), cache(finder.find), 0
    for where, cells in _named_cells(path, finder):
        named = find(cells["file"], label=cells.get("label", "")) if "file" in cells else files
        if not (found := [file for file in named if file in files]) and len(files) == 1:
            continue
        if len(found) != 1:
            problem = f"fits {listed(found, 2)}" if found else "is not among the data's images"
            raise UsageError(f"{where}: '{cells['file']}' {problem}. Mend its path, or remove the row.")
        is_point, count = "x" in cells, count + 1
        corners = _numbers(where, cells, _POINT) * 2 if is_point else _corners(where, cells)
        yield Outline(where, "", cells.get("label") or None, (*corners,), is_point=is_point), found[0]
    if not count:
        raise UsageError(f"No row of {path} names {finder.files[0].name}. Check --boxes.")


def _annotation_rows(path: Path, finder: Finder) -> Iterator[Row]:
    """A labelling tool often has more images than the data."""
    if not (outlines := list(outlines_in(path))):
        raise UsageError(f"{path} holds no boxes. Give {_FORMS}.")
    files, known = (
        {name: _image_of(name, finder) for name in {each.image for each in outlines}},
        {*finder.files},
    )
    if len(known) == 1 and path.is_file() and [*files] == [str(path.with_suffix(""))]:
        files = dict.fromkeys(files, finder.files[0])  # one scene's own file may have any name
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
    rows: list[Row], by_file: dict[Path, Example], side: int | None
) -> tuple[dict[Path, list[tuple[Box, str]]], int | None]:
    """In each image's pixels, with the side that any points were given."""
    files = list(dict.fromkeys(file for _, file in rows))
    turned = [file for file in files if _is_turned(file)]
    catalog = Catalog([by_file[file] for file in files])
    found = catalog.headers().sizes
    unsure = np.flatnonzero((found.max(axis=1) <= HUGE) | np.array([file in turned for file in files], bool))
    found[unsure] = catalog.survey(unsure).sizes
    sizes = {file: (height, width) for file, (height, width) in zip(files, found.tolist(), strict=True)}
    place_of = cache(lambda file: open_scene(file, by_file[file].decoding).georeference)
    rows = [  # an unreadable image is reported with the others
        (_in_pixels(outline, file, sizes[file], place_of), file) for outline, file in rows if any(sizes[file])
    ]
    rows = _on_their_scenes(rows, sizes)
    side = (side or _point_side(rows)) if any(outline.is_point for outline, _ in rows) else None
    boxes: dict[Path, list[tuple[Box, str]]] = {}
    for outline, file in rows:
        corners = [*outline.corners]
        if outline.is_point:  # which lies on the far edge if its tool counts from 1
            corners[:2] = corners[0] - 0.5, corners[1] - 0.5
        box = _box(outline.where, corners, sizes[file], file in turned)
        if side and outline.is_point:
            top, left = (round(centre - side / 2) for centre in outline.corners[:2])
            box = _clipped((top, left, top + side, left + side), sizes[file])
        boxes.setdefault(file, []).append((box, outline.label or ""))
    if turned:
        warn(
            f"{len(turned):,} image(s) are turned upright as their EXIF says, and their boxes are "
            f"taken to be drawn on the upright picture: {listed(turned, 3)}."
        )
    return boxes, side


def _on_their_scenes(rows: list[Row], sizes: dict[Path, Size]) -> list[Row]:
    """A map's layer may reach beyond the scene that lies under it."""
    kept, outside = [], []
    for outline, file in rows:
        if outline.shape is None:
            kept.append((outline, file))
        elif min(outline.corners[2:]) < 0 or any(np.greater_equal(outline.corners[:2], sizes[file])):
            outside.append(outline.where)
        else:
            kept.append((replace(outline, corners=(*np.clip(outline.corners, 0, sizes[file] * 2),)), file))
    if outside and not kept:
        raise UsageError(
            f"{outside[0]} lies outside its scene, as all the others do. Save them in the scene's pixels or, "
            "for a GeoTIFF, in its map projection."
        )
    if outside:
        warn(f"Passed over {len(outside):,} shape(s) that lie outside their scene: {listed(outside, 3)}.")
    return kept


def _point_side(rows: list[Row]) -> int:
    """That of any boxes among them, or else the usual distance to the nearest point, as in a crowd."""
    from scipy.spatial import KDTree  # which is slow to import

    if boxes := [outline.corners for outline, _ in rows if not outline.is_point]:
        return max(1, round(np.median(np.diff(np.reshape(boxes, (-1, 2, 2)), axis=1))))
    points: dict[Path, set[tuple[float, ...]]] = {}
    for outline, file in rows:
        points.setdefault(file, set()).add(outline.corners[:2])
    gaps = [KDTree([*some]).query([*some], k=2)[0][:, 1] for some in points.values()]
    return round(np.median(np.concatenate(gaps).clip(*_POINT_SIDES)))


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
) -> Outline:
    if (shape := outline.shape) and not shape.is_in_pixels:
        ring = shape.in_pixels(place_of(file))[0][:, ::-1].round(3)
        return replace(outline, corners=(*ring.min(axis=0).tolist(), *ring.max(axis=0).tolist()))
    if outline.drawn_on is None:
        return outline
    corners, drawn_on = np.reshape(outline.corners, (2, 2)), np.array(outline.drawn_on)
    if outline.drawn_on != (1, 1) and abs(drawn_on[0] * size[1] - drawn_on[1] * size[0]) > 2 * max(size):
        raise UsageError(
            f"{outline.where} was drawn on a picture {drawn_on[1]:g} wide and {drawn_on[0]:g} high, and "
            f"{file} is {size[1]} wide and {size[0]} high. Draw on the upright image, in its own proportions."
        )
    return replace(outline, corners=(*(corners * size / drawn_on).round(3).ravel().tolist(),))


def _named_cells(path: Path, finder: Finder) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row below the header: its place in words, and its cells by role."""
    is_alone = len(finder.files) == 1
    for rows in rows_of_table(path):
        for place, (_, header) in enumerate(rows[:20]):
            columns = {role: found[0] for role in ("file", "label") if (found := headed(header, role))}
            has_sides = headed(header, ("w", "h", "width", "height"))  # so x and y may be a corner
            for form in (_CORNERS,) if has_sides else (_CORNERS, _POINT):
                places = {role: found[0] for role, names in form.items() if (found := headed(header, names))}
                if len(places) < len(form) or not (is_alone or "file" in columns):
                    continue
                if not (below := [row for row in rows[place + 1 :] if row[1] != header]):
                    raise UsageError(f"{path} holds no boxes. Add some, or leave out --boxes.")
                if is_alone and columns.get("file") in headed(header, ("name", "id")):
                    names = {cell for _, cells in below for cell in cells[columns["file"] :][:1]}
                    if not any(map(finder.find, names)):  # so they are the boxes' own
                        del columns["file"]
                for line, cells in below:
                    padded = cells + [""] * len(header)
                    yield (
                        f"Line {line} of {path}",
                        {role: padded[at] for role, at in (columns | places).items()},
                    )
                return
    raise UsageError(
        f"{path} needs a header with the columns {_FORM}, or file,label,x,y for points. "
        "The label may be left out."
    )


def _numbers(where: str, cells: dict[str, str], roles: Iterable[str]) -> list[float]:
    for role in roles:
        if not re.fullmatch(r"[+-]?\d+(\.\d*|,\d\d?)?(e[+-]?\d\d?)?", cells[role], re.IGNORECASE):
            raise UsageError(
                f"{where}: {role} is '{cells[role]}'. Give a number of pixels, such as 1042 or 17.5."
            )
    return [float(cells[role].replace(",", ".")) for role in roles]


def _corners(where: str, cells: dict[str, str]) -> list[float]:
    """The top, left, bottom and right."""
    corners = _numbers(where, cells, _CORNERS)
    for axis, start, end in zip("yx", corners[:2], corners[2:], strict=True):
        if start >= end:
            raise UsageError(
                f"{where}: {axis}min, {start:g}, is not below {axis}max, {end:g}. "
                "Give corners, the lesser first."
            )
    if max(corners) <= 1 and not all(corner.is_integer() for corner in corners):
        raise UsageError(f"{where}: the corners look like fractions of the image. Give them in pixels.")
    return corners


def _box(where: str, corners: Sequence[float], size: Size, is_turned: bool) -> Box:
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
    return _clipped(corners, size)


def _clipped(corners: Sequence[float], size: Size) -> Box:
    top, left = (
        min(side - 1, max(0, math.floor(corner))) for corner, side in zip(corners[:2], size, strict=True)
    )
    bottom, right = (min(side, math.ceil(corner)) for corner, side in zip(corners[2:], size, strict=True))
    return Box(top, left, max(1, bottom - top), max(1, right - left))


def _is_turned(file: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:  # reads just the header
            return image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
    except (OSError, Image.DecompressionBombError):
        return False
