"""labelme's JSON, which its relatives such as AnyLabeling write too."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nextlook.data.formats.annotations.drawings import (
    Drawing,
    Outline,
    around,
    around_points,
    marks_ignored,
    size_of,
)
from nextlook.data.formats.annotations.reading import EMPTY, NO_OBJECTS, Reading

LABELME = "labelme"


def is_labelme(content: Any) -> bool:
    return (
        isinstance(content, dict) and "shapes" in content and ("imagePath" in content or "flags" in content)
    )


def read_labelme(content: Any, path: Path, reading: Reading) -> Iterator[Drawing]:
    size = size_of(content.get("imageHeight"), content.get("imageWidth"))
    drawing = Drawing(LABELME, path, size=size, alias=str(content.get("imagePath") or ""))
    shapes = content["shapes"]
    bodies = {each.get("group_id") for each in shapes if each.get("shape_type") != "point"} - {None}
    parts: dict[tuple[Any, Any], int] = {}  # polygons with one label and group are one object
    for number, shape in enumerate(shapes, start=1):
        kind, group = shape.get("shape_type") or "polygon", shape.get("group_id")
        if not shape["points"]:
            reading.leave_out(EMPTY, f"Shape {number} of {path}")
        elif shape["label"] == "_background_" or (kind == "point" and group in bodies):  # or a keypoint
            reading.leave_out(NO_OBJECTS, f"Shape {number} of {path}")
        elif kind == "polygon" and (at := parts.get((shape["label"], group))) is not None:
            top, left, bottom, right = (first := drawing.outlines[at]).corners
            corners = around_points([*shape["points"], (left, top), (right, bottom)])
            drawing.outlines[at] = first._replace(corners=corners)
        else:
            if kind == "polygon" and group is not None:
                parts[shape["label"], group] = len(drawing.outlines)
            drawing.outlines += _outlines(shape, kind, number)
    yield drawing


def _outlines(shape: dict[str, Any], kind: str, number: int) -> list[Outline]:
    points, is_void = shape["points"], shape["label"] == "__ignore__"
    name = None if is_void or shape["label"] in (None, "") else str(shape["label"])
    is_ignored = is_void or marks_ignored(shape) or marks_ignored(shape.get("flags") or {})
    if kind in ("point", "points"):
        return [Outline(number, name, around_points([each]), "point", is_ignored) for each in points]
    top, left, bottom, right = corners = around_points(points)
    if kind == "circle":  # its centre, and a point on its rim
        (x, y), radius = points[0], math.dist(*points)
        corners = around((x - radius, x + radius), (y - radius, y + radius))
    elif kind == "mask":  # its first and its last pixel
        corners = top, left, bottom + 1, right + 1
    elif kind == "rectangle" and (top == bottom or left == right):  # a stray click
        return [Outline(number, name, corners)]
    return [Outline(number, name, corners, "shape", is_ignored)]
