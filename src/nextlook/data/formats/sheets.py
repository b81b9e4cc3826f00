"""A CSV or TSV file as spreadsheets save it: its rows, and which column holds what."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nextlook.data.columns import FLAGS, Labelling, NoSuchColumnError
from nextlook.data.dataset import evenly_spaced, split_name
from nextlook.data.formats.finder import Finder, LinkFinder
from nextlook.errors import FetchError, UsageError, listed, warn
from nextlook.files import read_text
from nextlook.remote.urls import is_url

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
        "fname",
        "name",
        "id",
        "url",
        "imageurl",
    ],
    "label": [
        "label",
        "labels",
        "class",
        "classname",
        "category",
        "target",
        "diagnosis",
        "species",
        "dx",
        "choice",
        "classid",
        "labelname",
        "labelid",
        "categoryname",
        "categoryid",
    ],
    "split": ["split", "set", "subset", "partition"],
    "site": ["site", "siteid", "sitename", "centre", "center", "hospital"],
    "group": [
        noun + ending
        for noun in ("group", "patient", "subject", "case", "slide", "lesion")
        for ending in ("", "id", "no", "nr", "num", "number", "name", "code")
    ],
}
_DELIMITERS = "\t;,|"
_LIST_LINE = re.compile(r"\s*(.*?)\s+(\S+)\s*")  # "path label", where only the path may hold spaces
_TRUE = re.compile(r"1(\.0*)?(e\+?0+)?|true|yes", re.IGNORECASE)
_FALSE = re.compile(r"0(\.0*)?(e\+?0+)?|false|no", re.IGNORECASE)
_FLAG = re.compile(r"(is|in|for)?(train|training|val|valid|validation|test)")
_ONE_HOT = "the one-hot columns"
_SAMPLE = 200  # rows, by which the delimiter and the file column are told

Row = tuple[int, list[str]]  # its line, and its cells


class NoLabelsError(UsageError):
    """The table may be about something else."""


class SeveralLabelsError(NoLabelsError):
    """Any of several columns may hold the labels."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]  # empty if it has none
    rows: list[Row]  # without titles, the header and empty rows
    columns: dict[str, int]  # that of "file", and any of "label", "split", "group" and "site"
    has_links: bool = False  # whether its images are fetched from where its cells say

    @property
    def has_label_heading(self) -> bool:
        return bool(headed(self.header, "label")) or _cell(self.header, self.columns.get("label")) == _ONE_HOT

    def __str__(self) -> str:
        names = {role: _cell(self.header, at) or f"column {at + 1}" for role, at in self.columns.items()}
        return f"{self.path.name} ({', '.join(f'{role}: {name}' for role, name in names.items())})"

    def cell(self, cells: list[str], role: str) -> str:
        text = _cell(cells, self.columns.get(role))
        if role == "split" and _is_mark(text) and (flag := _flag(_cell(self.header, self.columns[role]))):
            return flag if _TRUE.fullmatch(text) else "test" if flag == "train" else "train"
        return text


def read_sheet(path: Path, finder: Finder, labelling: Labelling, follows_links: bool = True) -> Sheet | None:
    """`None` if it names no image."""
    text = _text(path)
    if has_links := follows_links and _has_links(text, finder):
        finder = LinkFinder(finder)
    delimiter = max(_DELIMITERS, key=lambda each: _likelihood(_rows(text, each, _SAMPLE), finder))
    rows = _rows(text, delimiter)
    if not _likelihood(rows[:_SAMPLE], finder)[0]:
        lines = enumerate(map(_LIST_LINE.fullmatch, text.splitlines()), start=1)
        pairs = [(number, [*found.groups()]) for number, found in lines if found]
        rows = pairs if _likelihood(pairs, finder)[0] else rows
    matches = _matches(rows, finder)
    if not any(matches):
        return None
    header, rows = _split_off_header(rows, matches, finder)
    named = {role: _named(path, header, len(matches), role, name) for role, name in labelling.columns.items()}
    if "label" not in named and not headed(header, "label"):
        header, rows = _with_one_hot_labels(header, rows, [*named.values()])
    columns = _columns(path, header, rows, matches, named, labelling.boxes is not None)
    return Sheet(path, header, rows, columns, has_links)


def _has_links(text: str, finder: Finder) -> bool:
    """Not if half of its images are at hand: a tool's export names them by URL, and credits do too."""
    if "://" not in text and not is_url(finder.root):
        return False
    samples = [_rows(text, each, _SAMPLE) for each in _DELIMITERS]
    far, near = (max(_likelihood(rows, each)[0] for rows in samples) for each in (LinkFinder(finder), finder))
    return far > 2 * near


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
    except FetchError:
        raise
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
    plain = list(map(_plain, cells))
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
    taken |= {column for column, name in enumerate(header) if re.search("mask|thumb", name, re.IGNORECASE)}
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
                "Name the one that does with --path-column."
            )
        return named[0]
    return max(worded or likely, key=lambda column: (bool(_cell(header, column)), matches[column]))


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _is_mark(cell: str) -> bool:
    return bool(_TRUE.fullmatch(cell) or _FALSE.fullmatch(cell))


def _why_not_one_hot(rows: list[Row], columns: list[int]) -> str:
    """Nothing, unless several of the columns look it."""
    marked = [at for at in columns if 2 * sum(_is_mark(_cell(cells, at)) for _, cells in rows) > len(rows)]
    if len(marked) < 2:
        return ""
    for line, cells in rows:
        if odd := [cell for at in marked if not _is_mark(cell := _cell(cells, at))]:
            return f" As one-hot columns they need 0 or 1 in every row, and line {line} has '{odd[0]}'."
    return " Its rows mark no class or several, and nextlook gives an image one."


def _flag(heading: str) -> str | None:
    """The split that a heading such as is_valid marks."""
    return (found := _FLAG.fullmatch(_plain(heading))) and split_name(found[2])


def _has(path: Path, header: list[str]) -> str:
    return (
        f"{path} has the columns {listed(filter(None, header), 12)}." if header else f"{path} has no header."
    )


def _named(path: Path, header: list[str], width: int, role: str, name: str) -> int:
    for found in ([at for at, cell in enumerate(header) if cell == name], headed(header, (_plain(name),))):
        if found:
            return found[0]
    if name.isdecimal() and 1 <= int(name) <= width:
        return int(name) - 1
    raise NoSuchColumnError(
        f"{_has(path, header)} Give a heading or a number as {FLAGS[role]}, not '{name}'."
    )


def _with_one_hot_labels(header: list[str], rows: list[Row], taken: list[int]) -> tuple[list[str], list[Row]]:
    """With a column of the headings that each row marks, if most rows mark just one."""
    marks = [
        column
        for column, name in enumerate(header)
        if name and column not in taken and not _flag(name)
        if all(_is_mark(_cell(cells, column)) for _, cells in rows)
    ]
    labels = [[header[at] for at in marks if _TRUE.fullmatch(cells[at])] for _, cells in rows]
    if len(marks) < 2 or sum(len(each) == 1 for each in labels) < 0.9 * len(rows):
        return header, rows
    padded = ((line, (cells + [""] * len(header))[: len(header)]) for line, cells in rows)
    return [*header, _ONE_HOT], [
        (line, [*cells, "|".join(each)]) for (line, cells), each in zip(padded, labels, strict=True)
    ]


def _columns(
    path: Path, header: list[str], rows: list[Row], matches: list[int], named: dict[str, int], is_boxed: bool
) -> dict[str, int]:
    if len({*named.values()}) < len(named):
        raise UsageError(
            f"One column of {path} cannot serve as both {' and '.join(map(FLAGS.__getitem__, named))}."
        )
    others = [0 if column in named.values() else count for column, count in enumerate(matches)]
    columns = dict(named)
    if "file" not in columns:
        columns["file"] = _file_column(path, header, rows, others)
    if _ONE_HOT in header:
        columns["label"] = len(header) - 1
    for role in ("label", "split", "group"):
        found = [at for at in headed(header, role) if at not in columns.values()]
        if found and role not in columns:
            columns[role] = found[0]
    values = {
        column: {_cell(cells, column) for _, cells in rows} - {""}
        for column in range(len(matches))
        if column not in columns.values()
    }
    marked = [
        at for at, found in values.items() if found and _flag(_cell(header, at)) and all(map(_is_mark, found))
    ]
    # A bare "valid" or "test" is as often about something else.
    splits = [at for at, found in values.items() if found and all(map(split_name, found))]
    splits += [at for at in marked if not split_name(_plain(header[at]))]
    if "split" not in columns and splits:
        columns["split"] = _only_split_column(path, header, splits)
    if "label" not in columns and (not is_boxed or any(values[at] for at in values.keys() - {*splits})):
        columns["label"] = _only_label_column(path, header, rows, values, splits)
    rivals = {role: headed(header, role) for role in ("label", "split", "group")}
    rivals["split"] += marked
    if _ONE_HOT in header:
        rivals["label"] += [
            at
            for at, found in values.items()
            if 1 < len(found) <= len(rows) / 2 and not all(map(_is_mark, found))
        ]
    for role in rivals.keys() - named.keys():
        _warn_of_rivals(path, header, rows, role, columns, rivals[role])
    if sites := [column for column in headed(header, "site") if column not in columns.values()]:
        columns["site"] = sites[0]
    return {role: columns[role] for role in (*FLAGS, "site") if role in columns}


def _only_split_column(path: Path, header: list[str], splits: list[int]) -> int:
    if len(splits) > 1:
        names = listed(_cell(header, column) or f"column {column + 1}" for column in splits)
        raise UsageError(f"In {path}, any of {names} may give the splits. Name one with --split-column.")
    return splits[0]


def _only_label_column(
    path: Path, header: list[str], rows: list[Row], values: dict[int, set[str]], splits: list[int]
) -> int:
    """The one whose values repeat, among the columns that have no role yet."""
    most = max(2, len(rows) / 2)
    labels = [at for at, found in values.items() if 0 < len(found) <= most and at not in splits]
    labels = labels or [at for at in values if not header and all(map(str.isdecimal, values[at]))]
    if len(labels) != 1:
        marks, kind = _why_not_one_hot(rows, [*values]), SeveralLabelsError if labels else NoLabelsError
        raise kind(f"{_has(path, header)}{marks} Name the column of classes with --label-column.")
    return labels[0]


def _warn_of_rivals(
    path: Path, header: list[str], rows: list[Row], role: str, columns: dict[str, int], rivals: list[int]
) -> None:
    """Of columns that might have served too, and would divide the images otherwise."""

    def kinds(*places: int | None) -> int:
        return len({tuple(_cell(cells, at) for at in places) for _, cells in rows})

    chosen, free = columns.get(role), [at for at in rivals if at not in columns.values()]
    if names := [f"'{header[at]}'" for at in free if not kinds(at) == kinds(chosen) == kinds(at, chosen)]:
        source = "no column" if chosen is None else f"'{header[chosen]}'"
        warn(
            f"In {path.name}, {source} gives the {role}s, not {listed(names)}. If wrong, give {FLAGS[role]}."
        )
