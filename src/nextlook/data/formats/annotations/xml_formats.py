"""The formats in XML: Pascal VOC, CVAT's and ASAP's."""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from nextlook.data.dataset import split_name
from nextlook.data.formats.annotations.drawings import (
    Corners,
    Drawing,
    Kind,
    Outline,
    around,
    around_points,
    around_runs,
    is_set,
    marks_ignored,
    size_of,
    turned,
)
from nextlook.data.formats.annotations.reading import EMPTY, NO_OBJECTS, Reading
from nextlook.errors import UsageError

VOC, CVAT, ASAP = "Pascal VOC", "CVAT for images", "ASAP"

_HOLES = ("_2", "exclusion", "normal")  # CAMELYON's groups for healthy tissue inside a tumour


def is_voc(root: Element) -> bool:
    return root.tag == "annotation" or root.find("object/bndbox") is not None


def is_cvat(root: Element) -> bool:
    return root.tag == "annotations" and any(root.find(tag) is not None for tag in ("image", "track"))


def is_asap(root: Element) -> bool:
    return root.tag == "ASAP_Annotations"


def read_voc(root: Element, path: Path, reading: Reading) -> Iterator[Drawing]:
    size = size_of(*(root.findtext(f"size/{side}", "").strip() for side in ("height", "width")))
    size = size or size_of(*(root.findtext(f"imagesize/{side}") for side in ("nrows", "ncols")))
    alias = root.findtext("filename", "").strip()
    drawing = Drawing(VOC, path, size=size, item="Object", alias=alias)
    start, end = _shifts(root)
    for number, each in enumerate(root.findall("object"), start=1):
        facts = {child.tag: child.text for child in each}
        attributes = {
            own.findtext("name", ""): own.findtext("value") for own in each.iterfind("attributes/*")
        }
        name, is_ignored = (facts.get("name") or "").strip() or None, marks_ignored(facts | attributes)
        if (box := each.find("bndbox")) is not None:
            left, top, right, bottom = _texts(box, "xmin", "ymin", "xmax", "ymax")
            corners = around((left, right), (top, bottom))
            if max(corners) > 0 and not attributes:  # which are CVAT's
                corners = corners[0] - start, corners[1] - start, corners[2] - end, corners[3] - end
            degrees = float(attributes.get("rotation") or 0)
            outline = Outline(number, name, turned(corners, degrees), "shape" if degrees else "box")
        else:
            outline = Outline(number, name, _other_object(each), "shape")
        if is_set(facts.get("deleted")):
            reading.leave_out(NO_OBJECTS, drawing.where(outline))
        else:
            drawing.outlines.append(outline._replace(is_ignored=is_ignored))
    yield drawing


def _shifts(root: Element) -> tuple[int, int]:
    """By how much a box's starts and its ends exceed its edges. VOC counts pixels from 1, with both ends."""
    if root.findtext("source/database", "").startswith("roboflow"):
        return 1, 1
    from_zero = (
        root.findtext("source/annotation") == "Unknown"  # CVAT's
        or root.findtext("owner/name") == "Label Studio"
        or root.find("database") is not None  # labelme's
    )
    return (0, 0) if from_zero else (1, 0)


def _other_object(element: Element) -> Corners:
    """As roLabelImg and LabelMe's web tool extend the format."""
    if (box := element.find("robndbox")) is not None:
        x, y, width, height, angle = _texts(box, "cx", "cy", "w", "h", "angle")
        return turned((y - height / 2, x - width / 2, y + height / 2, x + width / 2), math.degrees(angle))
    if points := element.findall("polygon/pt"):
        return around_points([_texts(point, "x", "y") for point in points])
    if (box := element.find("segm/box")) is not None:
        return around(_texts(box, "xmin", "xmax"), _texts(box, "ymin", "ymax"))
    raise KeyError("bndbox")


def read_cvat(root: Element, path: Path, reading: Reading) -> Iterator[Drawing]:
    if root.find("track") is not None:
        raise UsageError(f"{path} is CVAT for video, which names no images. Export it as CVAT for images.")
    reading.declared.update(each.text or "" for each in root.iterfind("meta//labels/label/name"))
    number = 0
    for image in root.iterfind("image"):
        size, split = size_of(image.get("height"), image.get("width")), split_name(image.get("subset", ""))
        drawing = Drawing(CVAT, path, image.attrib["name"], size=size, split=split)
        for shape in image:
            number, name = number + 1, shape.get("label") or None
            is_ignored = marks_ignored(
                {each.get("name", ""): each.text for each in shape.iterfind("attribute")}
            )
            kind: Kind = "point" if shape.tag == "points" else "shape"  # CVAT lets a box reach beyond an edge
            found = [] if is_set(shape.get("outside")) else _cvat_corners(shape)
            drawing.outlines += [Outline(number, name, each, kind, is_ignored) for each in found]
            if not found:
                reading.leave_out(EMPTY, f"a {shape.tag} of {drawing.image} in {path}")
        yield drawing


def _cvat_corners(shape: Element) -> list[Corners]:
    def values(*keys: str) -> list[float]:
        return [_number(shape.attrib[key]) for key in keys]

    degrees = float(shape.get("rotation") or 0)
    if shape.tag == "box":
        top, left, bottom, right = corners = around(values("xtl", "xbr"), values("ytl", "ybr"))
        return [turned(corners, degrees)] if top < bottom and left < right else []
    if shape.tag == "ellipse":
        x, y, across, down = values("cx", "cy", "rx", "ry")
        return [turned(around((x - across, x + across), (y - down, y + down)), degrees, is_ellipse=True)]
    if shape.tag == "mask":
        top, left, height, width = map(int, values("top", "left", "height", "width"))
        found = around_runs([*map(int, shape.attrib["rle"].split(","))], height, width)
        return [(top + found[0], left + found[1], top + found[2], left + found[3])] if found else []
    if shape.tag == "cuboid":
        return [around(*(values(*(key for key in shape.attrib if key[0] == axis)) for axis in "xy"))]
    parts = [each for each in shape.iter() if each.get("points") and not is_set(each.get("outside"))]
    points = [pair.split(",") for each in parts for pair in each.attrib["points"].split(";")]
    if shape.tag == "points":
        return [around_points([point]) for point in points]
    return [around_points(points)] if points else []  # a polygon, a polyline or a skeleton; or a tag


def read_asap(root: Element, path: Path, reading: Reading) -> Iterator[Drawing]:
    drawing = Drawing(ASAP, path, item="Annotation")
    reading.declared.update(each.get("Name", "") for each in root.iterfind("AnnotationGroups/Group"))
    for number, each in enumerate(root.iterfind("Annotations/Annotation"), start=1):
        name = None if each.get("PartOfGroup") in (None, "", "None") else each.get("PartOfGroup")
        points = [[_number(own.attrib[axis]) for axis in "XY"] for own in each.iterfind("Coordinates/*")]
        if not points or each.get("Type") == "Measurement":
            reading.leave_out(NO_OBJECTS if points else EMPTY, f"Annotation {number} of {path}")
        elif each.get("Type") in ("Dot", "PointSet"):
            drawing.outlines += [Outline(number, name, around_points([point]), "point") for point in points]
        else:
            drawing.outlines.append(Outline(number, name, around_points(points), "shape"))
    solid = [each.corners for each in drawing.outlines if str(each.name).lower() not in _HOLES]
    outlines, drawing.outlines = drawing.outlines, []
    for outline in outlines:
        if str(outline.name).lower() in _HOLES and any(_holds(each, outline.corners) for each in solid):
            reading.leave_out(NO_OBJECTS, drawing.where(outline))
        else:
            drawing.outlines.append(outline)
    yield drawing


def _holds(outer: Corners, inner: Corners) -> bool:
    """Its centre, since a hand may draw a hole across the edge."""
    return all(outer[axis] <= (inner[axis] + inner[axis + 2]) / 2 <= outer[axis + 2] for axis in (0, 1))


def _texts(element: Element, *tags: str) -> list[float]:
    texts = {child.tag: child.text or "" for child in element}
    return [_number(texts[tag]) for tag in tags]


def _number(text: str) -> float:
    """Some tools write the decimal comma of their locale."""
    return float(text.replace(",", "."))
