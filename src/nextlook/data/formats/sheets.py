"""A CSV or TSV file as spreadsheets save it: its rows, and which column holds what."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nextlook.core.files import read_text
from nextlook.data.dataset import evenly_spaced, split_name
from nextlook.data.formats.finder import Finder
from nextlook.errors import UsageError, listed, warn

MAX_TABLE_BYTES = 1 << 28

# A heading counts without its case, spaces and punctuation. An earlier name wins over a later one.
_HEADINGS = {
    "file": [
        "path",
        "filepath",
        "imagepath",
        "filename",
        "file",
        "imagename",
        "imagefile",
        "image",
        "img",
        "imageid",
        "name",
        "id",
    ],
    "label": ["label", "labels", "class", "classname", "category", "target", "diagnosis", "species"],
    "split": ["split", "set", "subset", "partition"],
    "site": ["site", "siteid", "sitename", "centre", "center", "hospital"],
    "group": [
        noun + ending
        for noun in ("group", "patient", "subject", "case", "slide", "lesion")
        for ending in ("", "id", "no", "nr", "num", "number", "name", "code")
    ],
}
_DELIMITERS = "\t;,|"
_SAMPLE = 200  # rows, by which the delimiter and the file column are told

Row = tuple[int, list[str]]  # its line, and its cells


class NoLabelsError(UsageError):
    """The table may be about something else."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]  # empty if it has none
    rows: list[Row]  # without titles, the header and empty rows
    columns: dict[str, int]  # those of "file" and "label", and any of "split", "group" and "site"

    @property
    def has_label_heading(self) -> bool:
        return bool(headed(self.header, "label"))

    def __str__(self) -> str:
        names = {role: _cell(self.header, at) or f"column {at + 1}" for role, at in self.columns.items()}
        return f"{self.path.name} ({', '.join(f'{role}: {name}' for role, name in names.items())})"

    def cell(self, cells: list[str], role: str) -> str:
        return _cell(cells, self.columns.get(role))


def read_sheet(path: Path, finder: Finder) -> Sheet | None:
    """`None` if it names no image."""
    text = _text(path)
    delimiter = max(_DELIMITERS, key=lambda each: _likelihood(_rows(text, each, _SAMPLE), finder))
    rows = _rows(text, delimiter)
    matches = _matches(rows, finder)
    if not any(matches):
        return None
    header, rows = _split_off_header(rows, matches, finder)
    return Sheet(path, header, rows, _columns(path, header, rows, matches))


def rows_of_table(path: Path) -> Iterator[list[Row]]:
    """Its rows under each delimiter in turn, for a table that is known by its header."""
    text = _text(path)
    return (
        _rows(text, each)
        for each in _DELIMITERS
        if any(len(cells) > 1 for _, cells in _rows(text, each, _SAMPLE))
    )


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise NoLabelsError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MB. Keep fewer columns.")
    try:
        return read_text(path)
    except UsageError as error:
        raise NoLabelsError(str(error)) from None


def _cell(cells: list[str], column: int | None) -> str:
    return "" if column is None or column >= len(cells) else cells[column]


def _rows(text: str, delimiter: str, most: int | None = None) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    stripped = ([cell.strip() for cell in cells] for cells in reader)
    try:
        return list(islice(((reader.line_num, cells) for cells in stripped if any(cells)), most))
    except csv.Error:
        if most is not None:
            return []
        raise NoLabelsError(f"Line {reader.line_num} of the table is in a quote that never ends.") from None


def _likelihood(rows: list[Row], finder: Finder) -> tuple[int, int]:
    """How many images the rows name beside something else, and how many rows have several cells."""
    wide = [row for row in rows if len(row[1]) > 1]
    return max(_matches(wide, finder), default=0), len(wide)


def _matches(rows: list[Row], finder: Finder) -> list[int]:
    """For each column, how many different images a sample of its cells name."""
    sample = [rows[place][1] for place in evenly_spaced(len(rows), _SAMPLE)]
    return [
        sum(bool(finder.find(cell)) for cell in {_cell(cells, column) for cells in sample})
        for column in range(max(map(len, sample), default=0))
    ]


def headed(cells: list[str], role: str | tuple[str, ...]) -> list[int]:
    """The columns whose heading may mean that role, or is one of those names, from the likeliest."""
    plain = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    return [
        plain.index(name) for name in (_HEADINGS[role] if isinstance(role, str) else role) if name in plain
    ]


def _split_off_header(rows: list[Row], matches: list[int], finder: Finder) -> tuple[list[str], list[Row]]:
    """Unless its headings give it away, the header is among the rows before the first that names an image."""
    for place, (_, cells) in enumerate(rows[:_SAMPLE]):
        if headed(cells, "file") and headed(cells, "label"):
            return cells, [row for row in rows[place + 1 :] if row[1] != cells]
    column = matches.index(max(matches))
    first = next(place for place, (_, cells) in enumerate(rows) if finder.find(_cell(cells, column)))
    above = [place for place in range(first) if sum(map(bool, rows[place][1])) > 1]
    known = {place: sum(bool(headed(rows[place][1], role)) for role in _HEADINGS) for place in above}
    if not above:
        return [], rows[first:]
    place = max(above, key=lambda each: (known[each], sum(map(bool, rows[each][1]))))
    header, below = rows[place][1], rows[place + 1 :]
    # Or else it is a row like the others, whose image is missing.
    if known[place] or not any(cell and cell in cells for cell in header for _, cells in below[:_SAMPLE]):
        return header, [row for row in below if row[1] != header]
    return [], rows[above[0] :]


def _file_column(path: Path, header: list[str], rows: list[Row], matches: list[int]) -> int:
    """If the images are numbered, any column of numbers names some. So other names count first."""
    taken = {column for role in ("label", "split", "group") for column in headed(header, role)}
    likely = [column for column, count in enumerate(matches) if 2 * count >= max(matches)]
    likely = [column for column in likely if column not in taken] or likely
    worded = [
        column for column in likely if not all(_cell(cells, column).isdecimal() for _, cells in rows[:9])
    ]
    if named := [column for column in headed(header, "file") if column in (worded or likely)]:
        rivals = [column for column in likely if column != named[0] and _cell(header, column)]
        if not worded and rivals and header[named[0]].casefold() == "id":
            raise UsageError(
                f"In {path}, both '{header[named[0]]}' and '{header[rivals[0]]}' may name the images. "
                "Give the one that does the heading 'file'."
            )
        return named[0]
    return max(worded or likely, key=lambda column: (bool(_cell(header, column)), matches[column]))


def _columns(path: Path, header: list[str], rows: list[Row], matches: list[int]) -> dict[str, int]:
    columns = {"file": _file_column(path, header, rows, matches)}
    for role in ("label", "split", "group"):
        if found := [column for column in headed(header, role) if column not in columns.values()]:
            columns[role] = found[0]
    if len(groups := headed(header, "group")) > 1:
        names = [header[column] for column in groups]
        warn(f"In {path.name}, '{names[0]}' gives the groups, not {listed(names[1:])}. If wrong, rename it.")
    values = {
        column: {_cell(cells, column) for _, cells in rows} - {""}
        for column in range(len(matches))
        if column not in columns.values()
    }
    if "label" not in columns:
        repeating = [column for column, found in values.items() if 0 < len(found) <= max(2, len(rows) / 2)]
        splits = [column for column in repeating if all(map(split_name, values[column]))]
        if splits and "split" not in columns:
            columns["split"] = splits[0]
        labels = [column for column in repeating if column not in splits]
        if len(labels) != 1:
            found_columns = (
                f"has the columns {listed(filter(None, header), 12)}" if header else "has no header"
            )
            raise NoLabelsError(f"{path} {found_columns}. Give the column of classes the heading 'label'.")
        columns["label"] = labels[0]
    if sites := [column for column in headed(header, "site") if column not in columns.values()]:
        columns["site"] = sites[0]
    return columns
