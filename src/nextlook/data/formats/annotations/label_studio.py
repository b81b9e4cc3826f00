"""Label Studio's JSON, JSON-MIN and CSV. Their coordinates are percentages of the image's sides."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.data.formats.annotations.drawings import (
    FRACTIONS,
    Corners,
    Drawing,
    Outline,
    around,
    around_points,
    size_of,
    turned,
)
from nextlook.data.formats.annotations.masks import regions_in
from nextlook.data.formats.annotations.reading import NO_OBJECTS, Reading
from nextlook.data.listing import SUFFIXES

LABEL_STUDIO = "Label Studio"
MAX_BRUSHED = 1 << 26  # pixels of one brush's mask

_GEOMETRY = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points", "vertices", "rle")
_SUPERSEDED = "annotation(s) for which the task has a later one, or a ground truth"

Region = dict[str, Any]


def is_label_studio(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else content
    if not isinstance(first, dict):
        return False
    is_task = isinstance(first.get("data"), dict) and first.keys() & {
        "annotations",
        "completions",
        "predictions",
    }
    return bool(is_task) or (isinstance(content, list) and any(map(_is_short, content)))


def _is_short(record: Any) -> bool:
    lists = (each for each in record.values() if isinstance(each, list)) if isinstance(record, dict) else ()
    regions = (each for some in lists for each in some if isinstance(each, dict))
    return any("original_width" in each for each in regions) or (
        isinstance(record, dict) and "annotation_id" in record
    )


def read_label_studio(content: Any, path: Path, reading: Reading) -> Iterator[Drawing]:
    """A model's predictions and people's drafts are no annotations."""
    tasks = content if isinstance(content, list) else [content]
    for task in _from_short_form(tasks) if any(map(_is_short, tasks)) else tasks:
        given = task.get("annotations") or task.get("completions") or ()
        done = [each for each in given if not (each.get("was_cancelled") or each.get("skipped"))]
        done.sort(key=lambda each: (bool(each.get("ground_truth")), str(each.get("updated_at") or "")))
        if len(done) > 1:
            reading.leave_out(_SUPERSEDED, f"task {task.get('id')} of {path}", len(done) - 1)
        if not done and task.get("predictions"):
            reading.leave_out("prediction(s) that nobody has accepted", f"task {task.get('id')} of {path}")
        regions = _regions(done[-1].get("result") or () if done else ())
        images = _images(task["data"])
        drawn: dict[str, list[Region]] = {name: [] for name in images.values()} if len(images) == 1 else {}
        for region in regions:
            drawn.setdefault(_image_of(region, images, regions), []).append(region)
        for image, own in drawn.items():
            drawing = Drawing(LABEL_STUDIO, path, image, is_finished=bool(done))
            drawing.item = f"In task {task.get('id')}, region"
            _draw(drawing, own, reading)
            yield drawing


def records_of_table(header: list[str], rows: Iterable[list[str]]) -> list[dict[str, Any]]:
    """The CSV export is JSON-MIN, with each list of regions in a cell."""
    return [
        {
            key: json.loads(cell) if cell.startswith("[{") else cell
            for key, cell in zip(header, row, strict=False)
        }
        for row in rows
    ]


def _from_short_form(records: list[dict[str, Any]]) -> Iterable[dict[str, Any]]:
    """A record is one annotation of a task, beside the task's data."""
    tasks: dict[Any, dict[str, Any]] = {}
    for number, record in enumerate(records):
        key = record.get("id", number)
        task = tasks.setdefault(key, {"id": key, "data": record, "annotations": []})
        lists = (each for each in record.values() if isinstance(each, list))
        result = [{**each, "value": each} for some in lists for each in some if isinstance(each, dict)]
        if result or record.get("annotation_id") not in (None, ""):
            task["annotations"].append({"result": result, "updated_at": record.get("updated_at")})
    return tasks.values()


def _images(data: dict[str, Any]) -> dict[tuple[str, int | None], str]:
    """By their field, and their place if that holds a list."""
    fields = {
        (key, at if isinstance(value, list) else None): each
        for key, value in data.items()
        for at, each in enumerate(value if isinstance(value, list) else [value])
        if isinstance(each, str)
    }
    pictures = {
        key: each
        for key, each in fields.items()
        if SUFFIXES & {*re.findall(r"\.\w+(?=$|[?&#])", each.lower())} or key[0] in ("image", "img")
    }
    if not pictures:
        raise ValueError("a task names no image")
    return pictures


def _image_of(region: Region, images: dict[tuple[str, int | None], str], every: list[Region]) -> str:
    """Only the project's settings tie a region to a field, but they mostly use the same name for both."""
    if found := images.get((region.get("to_name", ""), region.get("item_index"))):
        return found
    fitting = {name for (_, at), name in images.items() if at == region.get("item_index")}
    if len(fitting) == 1:
        return fitting.pop()
    if ("image", None) in images and len({each.get("to_name") for each in every}) == 1:
        return images["image", None]
    raise ValueError("a task has several images, and does not say which its regions are on")


def _regions(results: Iterable[dict[str, Any]]) -> list[Region]:
    """A shape and its labels may be separate results, which repeat its geometry."""
    regions: dict[Any, Region] = {}
    for each in results:
        if (value := each.get("value") or {}).keys() & {"x", "points", "vertices", "rle"}:
            key = each.get("id") or repr([*map(value.get, _GEOMETRY)])
            regions.setdefault(key, {}).update(each | value)
    return [*regions.values()]


def _draw(drawing: Drawing, regions: list[Region], reading: Reading) -> None:
    sizes = (size_of(each.get("original_height"), each.get("original_width")) for each in regions)
    drawing.size = height, width = next(filter(None, sizes), FRACTIONS)
    for number, region in enumerate(regions, start=1):
        keys = [*(key for key in region if key.endswith("labels")), "choices"]
        names = next(filter(None, map(region.get, keys)), [None])
        is_point = region.keys() >= {"x", "y"} and not region.keys() & {"height", "radiusX"}
        if is_point and region.get("parentID"):  # a keypoint of another region
            reading.leave_out(NO_OBJECTS, f"{drawing.item} {number} of {drawing.source}")
            continue
        if drawing.size == FRACTIONS and (region.get("rotation") or "rle" in region):
            raise KeyError("original_width")
        drawing.outlines += [
            Outline(number, str(name) if name else None, corners, "point" if is_point else "shape")
            for corners in _corners(region, height / 100, width / 100)
            for name in names
        ]


def _corners(region: Region, down: float, across: float) -> list[Corners]:
    """`down` and `across` are the pixels in one percent."""
    if "rle" in region:
        return regions_in(_brushed(region["rle"], round(100 * down), round(100 * across)))
    if points := region.get("points") or [(each["x"], each["y"]) for each in region.get("vertices", ())]:
        return [around_points([(x * across, y * down) for x, y in points])]
    x, y, degrees = region["x"] * across, region["y"] * down, float(region.get("rotation") or 0)
    if "radiusX" in region:
        wide, tall = region["radiusX"] * across, region["radiusY"] * down
        return [turned(around((x - wide, x + wide), (y - tall, y + tall)), degrees, is_ellipse=True)]
    if "height" not in region:
        return [around([x], [y])]
    # A rectangle turns clockwise about its first corner.
    width, height = region["width"] * across, region["height"] * down
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = (0, 0), (width, 0), (width, height), (0, height)
    return [around_points([(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in offsets])]


def _brushed(packed: list[int], height: int, width: int) -> NDArray[np.bool_]:
    """Its bits are a count, the widths of a value and of four kinds of length, and then runs of RGBA."""
    if height * width > MAX_BRUSHED:
        raise ValueError(f"a brush's mask is over the limit of {MAX_BRUSHED:,} pixels")
    bits, at = "".join(map("{:08b}".format, bytes(iter(packed)))), 0

    def take(count: int) -> int:
        nonlocal at
        if (at := at + count) > len(bits):
            raise ValueError("a brush's mask ends early")
        return int(bits[at - count : at], 2)

    if (total := take(32)) != 4 * height * width:
        raise ValueError("a brush's mask does not fit its image")
    word, widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    mask, done = np.zeros(height * width, np.bool_), 0
    while done < total:
        is_repeated, length = take(1), take(widths[take(2)]) + 1
        for count in [length] if is_repeated else [1] * length:
            if take(word) >= 1 << (word - 1):  # the brush's edge is soft
                mask[done // 4 : (done + count) // 4] = True  # every fourth value is an alpha
            done += count
    return mask.reshape(height, width)
