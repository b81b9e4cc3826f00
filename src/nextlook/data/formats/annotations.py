"""Outlines as labelling tools write them: COCO, YOLO, Pascal VOC, GeoJSON and masks."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from nextlook.core.scene import Georeference
from nextlook.data.formats.sheets import MAX_TABLE_BYTES
from nextlook.data.listing import is_image_file, visible_entries
from nextlook.errors import UsageError, first_line
from nextlook.files import read_text
from nextlook.scenes.conversions import Decoding
from nextlook.scenes.images import open_scene

MOST_REGIONS = 10_000  # of one mask
GEOJSON = (".geojson", ".json")

Ring = NDArray[np.float64]  # (points, 2), as x and y

_ENDING = re.compile(r"[\W_](mask|label|gt|seg(mentation)?|annotations?)s?([\W_]\d+)?$", re.IGNORECASE)
_DEGREES = "OGC:CRS84"
_CLASS_LISTS = ("classes.txt", "obj.names", "classes.names")


@dataclass(frozen=True)
class Outline:
    where: str  # for messages
    image: str  # as the annotation names it
    label: str | None
    corners: tuple[float, ...]  # the top, left, bottom and right
    drawn_on: tuple[float, float] | None = None  # the height and width, if stated; (1, 1) for fractions
    shape: "Shape | None" = None  # in whose coordinates the corners are
    is_point: bool = False

    def __post_init__(self) -> None:
        if not all(0 < side < math.inf for side in self.drawn_on or ()):
            raise ValueError("an image's size is not a positive number")


@dataclass(frozen=True)
class Shape:
    """One polygon, line or point of a GeoJSON file."""

    rings: list[Ring]  # its outside, and then its holes
    label: str | None
    is_in_pixels: bool  # as QuPath's are, whatever the scene
    crs: str | None = None  # the name that its file states

    def in_pixels(self, place: Georeference | None) -> list[Ring]:
        """Its rings, on a scene that lies there."""
        if place is None or self.is_in_pixels:
            return self.rings
        # GeoJSON is in degrees unless it says otherwise, but files in a map's own metres often say nothing.
        is_projected = abs(np.array(place.matrix)[:, 2]).max() > 360
        crs = self.crs or (_DEGREES if is_projected and (abs(self.rings[0]) <= (180, 90)).all() else None)
        is_own = not (crs and place.epsg) or re.split(r"\W", crs)[-1].replace("CRS84", "4326") == str(
            place.epsg
        )
        rings = (
            self.rings
            if is_own
            else [np.stack(_projection(crs, place.epsg)(*ring.T), -1) for ring in self.rings]
        )
        return [place.to_pixels(np.nan_to_num(ring, posinf=1e12)) for ring in rings]


def outlines_in(path: Path) -> Iterator[Outline]:
    """Of one file, or of every annotation below a folder."""
    if path.is_dir():
        for entry in visible_entries(path):
            yield from outlines_in(entry) if entry.name not in _CLASS_LISTS else ()
    elif is_image_file(path):
        yield from _mask(path)
    elif reader := {".txt": _yolo, ".xml": _voc, **dict.fromkeys(GEOJSON, _json)}.get(path.suffix.lower()):
        with _faults_named(path):
            yield from reader(path)


def shapes_in(path: Path) -> list[Shape]:
    with _faults_named(path):
        return list(_shapes(json.loads(read_text(path))))


@lru_cache(4)
def _projection(crs: str, epsg: int) -> Callable[..., Any]:
    try:
        import pyproj
    except ImportError:
        raise UsageError(
            f"The shapes are in {crs}, and the scene in EPSG:{epsg}, which needs the 'maps' extra. "
            "Run: pip install pyproj"
        ) from None
    try:
        return pyproj.Transformer.from_crs(pyproj.CRS(crs), epsg, always_xy=True).transform
    except pyproj.exceptions.ProjError:
        raise UsageError(
            f"Cannot convert from '{crs}'. Save the shapes in the scene's EPSG:{epsg}."
        ) from None


def mask_of(path: Path) -> NDArray[np.bool_]:
    """Where it is drawn on a transparent ground, or else not zero. The noise of a JPEG does not count."""
    try:
        values = np.nan_to_num(open_scene(path, Decoding(keep=("alpha", "indices"))).read())
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    if values.shape[2] in (2, 4):
        values = values[..., :-1] if values[..., -1].all() else values[..., -1:]
    values = values.max(axis=-1)
    return values > (values.max() / 2 if path.suffix.lower() in (".jpg", ".jpeg") else 0)


def without_ending(name: str) -> str:
    """The image that a_mask may be named after."""
    return _ENDING.sub("", name) or name


def _image_name(annotation: Path) -> str:
    """With its folders, which tell train/1.png from test/1.png."""
    return str(annotation.with_suffix(""))


@contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MB. Split it into a folder.")
    try:
        yield
    except UsageError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        SyntaxError,
    ) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise UsageError(
            f"{path} is not as COCO, YOLO, Pascal VOC or GeoJSON have it: {fault}. Export it again."
        ) from None


def _corners(points: Any) -> tuple[float, ...]:
    points = np.array(points, float).reshape(-1, 2)[:, ::-1]
    if not np.isfinite(points).all():
        raise ValueError("a coordinate is not a finite number")
    return *points.min(axis=0).tolist(), *points.max(axis=0).tolist()


def _json(path: Path) -> Iterator[Outline]:
    content = json.loads(read_text(path))
    if not (isinstance(content, dict) and "annotations" in content):
        for number, shape in enumerate(_shapes(content), start=1):
            where, corners = f"Shape {number} of {path}", _corners(shape.rings[0])
            yield Outline(
                where, _image_name(path), shape.label, corners, shape=shape, is_point=len(shape.rings[0]) == 1
            )
        return
    images = {image["id"]: image for image in content["images"]}
    names = {each["id"]: str(each["name"]) for each in content.get("categories", ())}
    for number, each in enumerate(content["annotations"], start=1):
        image, (left, top, width, height) = images[each["image_id"]], map(float, each["bbox"])
        has_size = image.get("height") and image.get("width")
        size = (float(image["height"]), float(image["width"])) if has_size else None
        label = names.get(each.get("category_id"))
        corners = _corners([left, top, left + width, top + height])
        yield Outline(f"Annotation {number} of {path}", str(image["file_name"]), label, corners, size)


def _shapes(item: Any, properties: Any = None, stated_crs: Any = None) -> Iterator[Shape]:
    if isinstance(item, list) or item["type"] in ("FeatureCollection", "GeometryCollection"):
        stated_crs = (item.get("crs") if isinstance(item, dict) else None) or stated_crs
        for each in item if isinstance(item, list) else item.get("features", item.get("geometries")):
            yield from _shapes(each, properties, stated_crs)
    elif item["type"] == "Feature":
        yield from _shapes(item["geometry"] or [], item.get("properties"), item.get("crs") or stated_crs)
    else:
        stated = properties or {}
        label = stated.get("classification") or stated.get("label") or stated.get("class")
        label = label.get("name") if isinstance(label, dict) else label
        kind = item["type"].removeprefix("Multi")
        for part in item["coordinates"] if kind != item["type"] else [item["coordinates"]]:
            lines = {"Point": [[part]], "LineString": [part], "Polygon": part}[kind]
            rings = [np.array(line, float)[:, [0, 1]] for line in lines]
            _corners(np.concatenate(rings))
            is_qupath = bool({"objectType", "object_type", "classification"} & stated.keys())
            crs = (stated_crs or {}).get("properties", {}).get("name")
            name = None if label is None else str(label)
            yield Shape(rings, name, is_qupath and not stated_crs, crs and str(crs))


def _voc(path: Path) -> Iterator[Outline]:
    """Its pixels count from 1, and a box holds both of its ends."""
    root = ElementTree.fromstring(path.read_bytes())
    height, width = (float(root.findtext(f"size/{side}") or 0) for side in ("height", "width"))
    size = (height, width) if height * width else None
    for number, each in enumerate(root.findall("object"), start=1):
        left, top, right, bottom = (
            float(each.findtext(f"bndbox/{name}", "")) for name in ("xmin", "ymin", "xmax", "ymax")
        )
        label = each.findtext("name", "").strip() or None
        corners = _corners([left - 1, top - 1, right, bottom])
        yield Outline(f"Object {number} of {path}", _image_name(path), label, corners, size)


def _yolo(path: Path) -> Iterator[Outline]:
    """A line is a class's number, and then a box's centre and sides or a polygon's points, as fractions."""
    lists = (folder / name for folder in path.parents[:3] for name in _CLASS_LISTS)
    names = next((read_text(each).splitlines() for each in lists if each.is_file()), [])
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not (words := line.split()):
            continue
        where = f"Line {number} of {path}"
        if not words[0].isdecimal() or len(words) < 5:
            raise UsageError(
                f"{where} is not YOLO's: class, x, y, width, height. Mend it, or move the file away."
            )
        values = [float(word.replace(",", ".")) for word in words[1:]]
        if len(values) < 6:  # a fifth is a detector's confidence
            x, y, width, height = values[:4]
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        label = names[int(words[0])].strip() if names else None
        yield Outline(where, _image_name(path), label, _corners(values), (1, 1))


def _mask(path: Path) -> Iterator[Outline]:
    from scipy import ndimage

    mask = mask_of(path)
    regions, count = ndimage.label(mask, np.ones((3, 3)))
    if count > MOST_REGIONS or mask.all():
        has = "no pixel that is 0" if mask.all() else f"over {MOST_REGIONS:,} regions"
        raise UsageError(
            f"{path} has {has}, so it is no mask. Give a folder of only masks, with 0 for the background."
        )
    for rows, columns in ndimage.find_objects(regions):
        corners = rows.start, columns.start, rows.stop, columns.stop
        yield Outline(str(path), _image_name(path), None, corners, (len(mask), mask.shape[1]))
