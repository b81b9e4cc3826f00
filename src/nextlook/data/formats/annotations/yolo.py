"""YOLO's text files. A line is a class's number, and then fractions of the image's sides.

Those are a box's centre and sides, a polygon's points (four, for a rotated box), or a box and its keypoints.
Ultralytics may add a confidence, and then a track's id.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nextlook.data.formats.annotations.documents import faults_named, json_of, lines_of, text_of, yaml_of
from nextlook.data.formats.annotations.drawings import FRACTIONS, Drawing, Outline, around
from nextlook.data.formats.annotations.reading import Reading
from nextlook.data.listing import visible_entries
from nextlook.errors import UsageError, listed
from nextlook.remote.requests import RefusedError

YOLO = "YOLO"
YAML = (".yaml", ".yml")
CLASS_LISTS = ("obj.names", "classes.txt", "classes.names", "_darknet.labels")

_ROW = re.compile(r"\s*\d{1,9}(\.0+(e\+0+)?)?([\s,;]+[-+]?[\d.][-+\d.e]*){4}", re.IGNORECASE)
_SURE_OF_POSE = 3  # rows, from which their shapes tell keypoints from polygons


class Legend(NamedTuple):
    source: Path | None = None
    names: dict[int, str] = {}  # noqa: RUF012
    has_keypoints: bool = False


class Row(NamedTuple):
    number: int
    label: int
    values: list[float]
    last: int | None  # its last value, if that is written as a whole number


def is_yolo(text: str) -> bool:
    return bool(_ROW.match(text))


def read_yolo(texts: dict[Path, str], reading: Reading) -> Iterator[Drawing]:
    """All the files together, since one row may not tell its form."""
    rows = {path: [*_rows(path, text)] for path, text in texts.items()}
    legend_in, legends = cache(lambda folder: _legend_in(folder, reading.path)), dict[Path, Legend]()
    for path in rows:
        if path.parent not in legends:
            legends[path.parent] = next(filter(None, map(legend_in, reading.folders_above(path))), Legend())
            reading.declared.update(legends[path.parent].names.values())
    long = [row for some in rows.values() for row in some if len(row.values) > 5]
    has_yaml = any(each.source and each.source.suffix.lower() in YAML for each in legends.values())
    is_pose = any(each.has_keypoints for each in legends.values()) or _look_like_poses(
        long, reading.path, has_yaml
    )
    ids = [row.last or 0 for row in long]
    # A polygon may end on the image's edge, at 1, but hardly all of them.
    is_tracked = max(ids, default=0) > 1 or (all(ids) and (len(ids) != 1 or len(long[0].values) == 6))
    for path, some in rows.items():
        drawing, legend = Drawing(YOLO, path, size=FRACTIONS, item="Line"), legends[path.parent]
        with faults_named(path, YOLO):
            drawing.outlines = [_outline(row, path, legend, is_pose, is_tracked) for row in some]
        yield drawing


def _rows(path: Path, text: str) -> Iterator[Row]:
    for number, line in enumerate(text.splitlines(), start=1):
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        if len(words) < 5 or words[0][-1] in ",;":  # so a comma is no decimal one
            words = line.replace(";" if ";" in line else ",", " ").split()
        try:
            index, *values = (float(word.replace(",", ".")) for word in words)
            is_sound = len(values) >= 4 and index >= 0 and index.is_integer()
        except ValueError:
            is_sound = False
        if not is_sound:
            raise UsageError(
                f"Line {number} of {path} is not YOLO's: class, x, y, width, height. "
                "Mend it, or move the file away."
            )
        is_whole = words[-1].isdecimal() and len(words[-1]) < 10
        yield Row(number, int(index), values, int(words[-1]) if is_whole else None)


def _outline(row: Row, path: Path, legend: Legend, is_pose: bool, is_tracked: bool) -> Outline:
    if legend.source and row.label not in legend.names:
        raise UsageError(
            f"Line {row.number} of {path} has the class {row.label}, which {legend.source} does not name. "
            "Add its name there. The numbers count from 0."
        )
    name = legend.names.get(row.label, row.label)
    values = row.values[:-1] if is_tracked and len(row.values) > 5 and row.last is not None else row.values
    if is_pose or len(values) < 6:
        x, y, width, height = values[:4]
        corners = around((x - width / 2, x + width / 2), (y - height / 2, y + height / 2))
    else:  # one value too many is a confidence
        corners = around(values[: len(values) // 2 * 2 : 2], values[1::2])
    if min(corners) < -0.5 or max(corners) > 1.5:
        raise UsageError(
            f"Line {row.number} of {path} reaches far outside its image. "
            "YOLO's values are fractions of the image's sides, and not pixels."
        )
    return Outline(row.number, name, corners, "box" if is_pose or len(values) < 6 else "shape")


def _look_like_poses(rows: list[Row], path: Path, has_yaml: bool) -> bool:
    """Keypoints lie in the box that the row begins with. Read as a point, its width and height do not."""
    if len({len(row.values) for row in rows}) != 1:
        return False
    table = np.nan_to_num([row.values for row in rows]).clip(-1e9, 1e9)
    centres, sides = table[:, None, :2], table[:, None, 2:4]
    for step, extra in ((3, 0), (2, 0), (3, 1), (2, 1), (3, 2), (2, 2)):
        count, rest = divmod(table.shape[1] - 4 - extra, step)
        if rest or count < 1:
            continue
        points = table[:, 4 : 4 + count * step].reshape(len(table), count, step)
        is_inside = (abs(points[..., :2] - centres) <= 0.6 * sides).all(axis=-1) | ~points.any(axis=-1)
        if is_inside.mean() < 0.9:
            continue
        if step == 3 and np.isin(points[..., 2], (0, 1, 2)).all():  # hidden, occluded or visible
            return True
        if (abs(sides - centres) > 0.6 * sides).any(axis=-1).mean() > 0.5:
            if len(rows) >= _SURE_OF_POSE or rows[0].last:
                return True
            if has_yaml:  # which would state any keypoints
                return False
            raise UsageError(
                f"The rows in {path} may be polygons, or boxes with keypoints. Put a data.yaml beside them, "
                "with `names`, and for keypoints `kpt_shape`."
            )
    return False


def _legend_in(folder: Path, given: Path) -> Legend | None:
    try:
        files = [
            each
            for each in visible_entries(folder)
            if each.suffix != ".txt" or each.name.lower() in CLASS_LISTS
        ]
    except (OSError, RefusedError):  # a folder above the export need not be readable
        return None
    by_name = {each.name.lower(): each for each in files}
    configs = [each for each in files if each.suffix.lower() in YAML and each.is_file()]
    configs = [each for each in configs if each == given.absolute()] or configs
    configs = [
        each
        for each in configs
        if re.search(rb"(^\W*|[\r\n]\W?)names\W?\s*:|n\0a\0m\0e\0s", each.read_bytes())
    ]
    configs = [each for each in configs if each.stem in ("data", "dataset")] or configs
    if legends := [*map(_legend_of_yaml, configs)]:
        if any(each[1:] != legends[0][1:] for each in legends):
            raise UsageError(f"{listed(configs)} name different classes. Give the right one as --boxes.")
        return legends[0]
    content = (notes := by_name.get("notes.json")) and json_of(notes)
    if notes and isinstance(content, dict) and "categories" in content:
        with faults_named(notes, "Label Studio's notes"):  # whose numbers may have gaps
            return Legend(notes, {int(each["id"]): str(each["name"]) for each in content["categories"]})
    for path in (*map(by_name.get, CLASS_LISTS), *(each for each in files if each.suffix == ".names")):
        if path and path.is_file() and (names := lines_of(path)) and not is_yolo(text_of(path)):
            return Legend(path, dict(enumerate(names)))
    return None


def _legend_of_yaml(path: Path) -> Legend:
    content = yaml_of(path)
    with faults_named(path, "YOLO's data.yaml"):
        names = content["names"]
        pairs = [*(names.items() if isinstance(names, dict) else enumerate(names))]
        if isinstance(names, str) or not all(isinstance(name, str) for _, name in pairs):
            raise ValueError("its `names` are not a list of names")
        return Legend(path, {int(index): name for index, name in pairs}, "kpt_shape" in content)
