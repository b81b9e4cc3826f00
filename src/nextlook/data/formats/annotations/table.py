"""A table with a row for each box or point."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from nextlook.data.formats.annotations.documents import faults_named
from nextlook.data.formats.annotations.drawings import Corners, Drawing, Kind, Outline, is_set
from nextlook.data.formats.annotations.label_studio import LABEL_STUDIO, read_label_studio, records_of_table
from nextlook.data.formats.annotations.reading import EMPTY, Reading
from nextlook.data.formats.sheets import NoLabelsError, Row, headed, rows_of_table
from nextlook.errors import UsageError, listed

TABLE = "table"
FORM = "file,label,xmin,ymin,xmax,ymax"

_START = {"ymin": ("ymin", "y1", "top"), "xmin": ("xmin", "x1", "left")}
_CORNERS = _START | {"ymax": ("ymax", "y2", "bottom"), "xmax": ("xmax", "x2", "right")}
_SIDES = {"ymin": ("ymin", "top", "bboxy"), "xmin": ("xmin", "left", "bboxx")}
_SIDES |= {"height": ("bboxheight", "height", "h"), "width": ("bboxwidth", "width", "w")}
_POINT = {"y": ("y", "cy", "centery", "centrey"), "x": ("x", "cx", "centerx", "centrex")}
_OTHERS: dict[str, str | tuple[str, ...]] = {
    "file": "file",
    "label": "label",
    "ignored": ("iscrowd", "difficult", "ignore"),
}
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*|,\d\d?|,\d{4,})?|\.\d+)(e[+-]?\d\d?)?", re.IGNORECASE)
_BLANK = ("", "nan", "na", "n/a", "#n/a", "<na>", "none", "null", "-")

Header = tuple[list[Row], int, dict[str, int]]  # the rows, the header's place, and each role's column


def is_table_of_boxes(path: Path) -> bool:
    """Among other files, where a table with an x and a y may be about anything."""
    try:
        found = _header(path, is_alone=False)
    except NoLabelsError:
        return False
    return found is not None and "x" not in found[2]


def read_table(path: Path, reading: Reading) -> Iterator[Drawing]:
    """For one scene, a table need not name it, and may be of others too."""
    finder, files = reading.matcher.finder, reading.matcher.files
    if (found := _header(path, len(files) == 1)) is None:
        raise UsageError(
            f"{path} needs a header with the columns {FORM}, or file,label,x,y for points. "
            "The label may be left out. With a width and a height, call the corner left and top."
        )
    rows, place, columns = found
    header = rows[place][1]
    if not (below := [row for row in rows[place + 1 :] if row[1] != header]):
        raise UsageError(f"{path} holds no boxes. Add some, or leave out --boxes.")
    if not columns:
        with faults_named(path, LABEL_STUDIO):
            yield from read_label_studio(
                records_of_table(header, (cells for _, cells in below)), path, reading
            )
        return
    find, drawings = cache(finder.find), dict[Path | str, Drawing]()
    if len(files) == 1 and columns.get("file") in headed(header, ("name", "id")):
        names = {cell for _, cells in below for cell in cells[columns["file"] :][:1]}
        if not any(map(find, names)):  # so they are the boxes' own
            del columns["file"]
    for line, row in below:
        cells = {role: row[at] if at < len(row) else "" for role, at in columns.items()}
        name, where = cells.get("file"), f"Line {line} of {path}"
        fits = (
            [*files]
            if name is None
            else [file for file in find(name, None, cells.get("label", "")) if file in files]
        )
        if len(fits) > 1 or (not fits and len(files) > 1 and path == reading.path):
            problem = f"fits {listed(fits, 2)}" if fits else "is not among the data's images"
            raise UsageError(f"{where}: '{name}' {problem}. Mend its path, or remove the row.")
        if not fits and path == reading.path:
            continue
        if (key := fits[0] if fits else name or "") not in drawings:
            drawings[key] = Drawing(TABLE, path, name, item="Line", file=fits[0] if fits else None)
        if corners := _corners(where, cells):
            kind: Kind = "point" if "x" in cells else "box"
            is_ignored = is_set(cells.get("ignored"))
            drawings[key].outlines.append(
                Outline(line, cells.get("label") or None, corners, kind, is_ignored)
            )
        else:
            reading.leave_out(EMPTY, where)
    if not drawings:
        raise UsageError(f"No row of {path} names {finder.files[0].name}. Check --boxes.")
    yield from drawings.values()


def _header(path: Path, is_alone: bool) -> Header | None:
    """Label Studio's own table has no roles."""
    for rows in rows_of_table(path):
        for place, (_, header) in enumerate(rows[:20]):
            if {"annotation_id", "annotator"} <= {*header}:
                return rows, place, {}
            others = {role: found[0] for role, names in _OTHERS.items() if (found := headed(header, names))}
            has_sides = headed(header, _SIDES["height"] + _SIDES["width"])  # so x and y may be a corner
            for form in (_CORNERS, _SIDES) if has_sides else (_CORNERS, _POINT):
                places = {role: found[0] for role, names in form.items() if (found := headed(header, names))}
                if len(places) == len(form) and (is_alone or "file" in others):
                    return rows, place, others | places
    return None


def _numbers(where: str, cells: dict[str, str], roles: Iterable[str]) -> list[float]:
    for role in roles:
        if not _NUMBER.fullmatch(cells[role]) or len(cells[role]) > 40:
            raise UsageError(
                f"{where}: {role} is '{cells[role]}'. Give a number of pixels, such as 1042 or 17.5."
            )
    return [float(cells[role].replace(",", ".")) for role in roles]


def _corners(where: str, cells: dict[str, str]) -> Corners | None:
    """An image without objects has a row of blanks, of zeros or of −1."""
    form = _POINT if "x" in cells else _SIDES if "width" in cells else _CORNERS
    if all(cells[role].lower() in _BLANK for role in form):
        return None
    if form is _POINT:
        y, x = _numbers(where, cells, form)
        return y, x, y, x
    top, left, bottom, right = numbers = _numbers(where, cells, form)
    if {*numbers} in ({0}, {-1}):
        return None
    bottom, right = (top + bottom, left + right) if form is _SIDES else (bottom, right)
    for axis, start, end in ("y", top, bottom), ("x", left, right):
        if start >= end:
            raise UsageError(
                f"{where}: {axis}min, {start:g}, is not below {axis}max, {end:g}. "
                "Give corners, the lesser first."
            )
    if max(bottom, right) <= 1 and any(each != math.floor(each) for each in numbers):
        raise UsageError(f"{where}: the corners look like fractions of the image. Give them in pixels.")
    return top, left, bottom, right
