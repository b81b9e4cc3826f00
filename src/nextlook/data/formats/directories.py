"""A folder of image files. Its labels come from tables or class folders, for the whole or for each split."""

from pathlib import Path

from nextlook.data.columns import Columns
from nextlook.data.dataset import UNSPLIT, Splits, split_among, words_of
from nextlook.data.formats import tables
from nextlook.data.formats.folders import has_class_folders, read_classes, split_folders, subfolders
from nextlook.data.formats.tables import Tabled, origin_of
from nextlook.data.listing import visible_entries
from nextlook.data.problems import Report
from nextlook.errors import UsageError, listed, warn


def read_directory(root: Path, report: Report, columns: Columns) -> Splits:
    named, paths = split_folders(root), _tables_in(root)
    # A table for a flat val/ leaves the class folders of train/ to speak for themselves.
    listed_splits = {split_among(words_of(path.stem)) for path in paths}
    by_folders = {
        folder: name
        for folder, name in named.items()
        if None not in listed_splits and name not in listed_splits and has_class_folders(folder)
    }
    splits = tables.read_tables_in(root, paths, report, columns, [*by_folders]) if paths else None
    if splits is not None:
        return _with_folders(splits, by_folders, report, {})
    # A class may be called "train" too, but a split holds folders or a table.
    if not any(subfolders(folder) or _tables_in(folder) for folder in named):
        if len(named) == len(subfolders(root)) > 1:
            raise UsageError(
                f"The splits in {root} have no labels. "
                "Give each a folder for each class, or list the images in a labels.csv."
            )
        return {UNSPLIT: read_classes(root, report)}
    if others := [folder.name for folder in subfolders(root) if folder not in named]:
        warn(f"Passed over folders of {root} that are not train, validation or test: {listed(others)}.")
    return _with_folders({}, named, report, columns)


def _with_folders(splits: Splits, named: dict[Path, str], report: Report, columns: Columns) -> Splits:
    origins = [origin_of(splits)]
    for folder, name in named.items():
        paths = _tables_in(folder)
        found = tables.read_tables_in(folder, paths, report, columns) if paths else None
        if found is None:
            splits.setdefault(name, []).extend(read_classes(folder, report))
        else:
            splits.setdefault(name, []).extend(each for some in found.values() for each in some)
            origins.append(f"{folder.name}/{origin_of(found)}")
    return Tabled(splits, "; ".join(filter(None, origins))) if any(origins) else splits


def _tables_in(folder: Path) -> list[Path]:
    """A text file counts only if it is named for a split, as train.txt is, and nothing else gives labels."""
    files = [entry for entry in visible_entries(folder) if entry.suffix.lower() in (*tables.SUFFIXES, ".txt")]
    found = [file for file in files if file.suffix.lower() != ".txt" and file.is_file()]
    lists = [file for file in files if tables.is_list_name(file) and file.is_file()]
    return found or ([] if not lists or has_class_folders(folder) else lists)
