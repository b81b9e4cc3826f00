"""COCO's JSON, and Datumaro's, which is CVAT's own form of the same."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nextlook.data.dataset import split_among, words_of
from nextlook.data.formats.annotations.drawings import (
    Corners,
    Drawing,
    Kind,
    Name,
    Outline,
    around,
    around_runs,
    marks_ignored,
    size_of,
    turned,
)
from nextlook.data.formats.annotations.reading import EMPTY, NO_OBJECTS, OTHER_FILES, Reading

COCO, DATUMARO = "COCO", "Datumaro"

_NOTHING: Corners = (0, 0, 0, 0)


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and "annotations" in content and "images" in content


def is_datumaro(content: Any) -> bool:
    return isinstance(content, dict) and "items" in content and "categories" in content


def read_coco(content: Any, path: Path, reading: Reading) -> Iterator[Drawing]:
    kind, _, part = path.name.rpartition("_")
    repeats = kind in ("person_keypoints", "captions", "labels", "stuff", "panoptic", "image_info")
    if repeats and path != reading.path and path.with_name(f"instances_{part}").is_file():
        reading.leave_out(OTHER_FILES, path)
        return
    split = split_among([*words_of(path.stem), path.parent.name])
    drawings = {
        str(each["id"]): Drawing(
            COCO,
            path,
            str(each.get("file_name") or each["coco_url"]),
            size=size_of(each.get("height"), each.get("width")),
            item="Annotation",
            split=split,
        )
        for each in content["images"]
    }
    if len(drawings) < len(content["images"]):
        raise ValueError("two of its images have the same id")
    names = {str(each["id"]): str(each["name"]) for each in content.get("categories") or ()}
    reading.declared.update(names.values())
    for number, entry in enumerate(content["annotations"], start=1):
        if (drawing := drawings.get(str(entry["image_id"]))) is None:
            raise ValueError(f"annotation {number} is of image {entry['image_id']}, which it does not list")
        for each in entry.get("segments_info", (entry,)):
            drawing.outlines.append(_outline(each, number, _name(each.get("category_id"), names)))
    yield from drawings.values()


def _name(category: Any, names: dict[str, str]) -> Name:
    """One that is not listed stays a number."""
    name = names.get(str(category), category)
    return name if isinstance(name, int | None) else str(name) or None


def _outline(entry: dict[str, Any], number: int, name: Name) -> Outline:
    attributes, shape = entry.get("attributes"), entry.get("segmentation")
    attributes = attributes if isinstance(attributes, dict) else {}
    # CVAT sets `iscrowd` on whatever it writes as a mask.
    is_brushed = isinstance(shape, dict) and "occluded" in attributes
    is_ignored = marks_ignored(attributes) or (not is_brushed and marks_ignored(entry))
    corners = _box(entry["bbox"]) if entry.get("bbox") else _NOTHING
    if corners[0] < corners[2] and corners[1] < corners[3]:
        if (degrees := float(attributes.get("rotation") or 0)) and not isinstance(shape, dict):
            return Outline(number, name, turned(corners, degrees), "shape", is_ignored)
        return Outline(number, name, corners, "box", is_ignored)
    points = entry.get("keypoints") or ()
    seen = [value for at in range(0, len(points), 3) if points[at + 2] for value in points[at : at + 2]]
    if found := _around_segmentation(shape or seen):
        kind: Kind = "point" if found[:2] == found[2:] and seen else "shape"
        return Outline(number, name, found, kind, is_ignored)
    return Outline(number, name, _NOTHING)


def _box(values: list[Any]) -> Corners:
    if len(values) != 4:
        raise ValueError(f"a bbox has {len(values)} numbers, and not x, y, width and height")
    left, top, width, height = map(float, values)
    return (
        _NOTHING if max(left, top, width, height) < 0 else around((left, left + width), (top, top + height))
    )


def _around_segmentation(shape: Any) -> Corners | None:
    """Of polygons, or of run lengths down the columns."""
    if not isinstance(shape, dict):
        values = [value for part in shape for value in (part if isinstance(part, list) else [part])]
        return around(values[::2], values[1::2]) if any(values) else None
    runs, (height, width) = shape["counts"], shape["size"]
    found = around_runs(_unpacked(runs) if isinstance(runs, str) else runs, int(width), int(height))
    return found and (found[1], found[0], found[3], found[2])


def _unpacked(text: str) -> list[int]:
    """A character has five bits and a mark to go on. From the fourth, a run adds to that two before."""
    runs: list[int] = []
    value = shift = 0
    for code in text.encode():
        value, shift = value | ((code - 48) & 31) << shift, shift + 5
        if shift > 60:
            raise ValueError("a mask's run lengths do not fit its size")
        if not (code - 48) & 32:
            value -= bool((code - 48) & 16) << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def read_datumaro(content: Any, path: Path, reading: Reading) -> Iterator[Drawing]:
    labels = content["categories"].get("label", {}).get("labels", ())
    names = {str(at): str(each["name"]) for at, each in enumerate(labels)}
    reading.declared.update(names.values())
    for item in content["items"]:
        size = size_of(*(item.get("image") or {}).get("size") or (0, 0))
        drawing = Drawing(DATUMARO, path, str(item["id"]), size=size, split=split_among(words_of(path.stem)))
        for number, each in enumerate(item.get("annotations", ()), start=1):
            name = _name(each.get("label_id"), names)
            points, attributes = each.get("points") or [], each.get("attributes") or {}
            if each["type"] == "points":
                ignored = marks_ignored(attributes)
                drawing.outlines += [
                    Outline(number, name, around([x], [y]), "point", ignored)
                    for x, y in zip(points[::2], points[1::2], strict=True)
                ]
            elif each["type"] in ("bbox", "polygon", "polyline", "mask", "skeleton"):
                key = "keypoints" if each["type"] == "skeleton" else "segmentation"
                shape = {"bbox": each.get("bbox"), key: each.get("rle") or points}
                drawing.outlines.append(_outline({**shape, "attributes": attributes}, number, name))
            else:
                reason = EMPTY if each["type"] in ("label", "caption") else NO_OBJECTS
                reading.leave_out(reason, f"a {each['type']} of {item['id']} in {path}")
        yield drawing
