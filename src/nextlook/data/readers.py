"""Recognise a data set's format from what is there."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nextlook.data.dataset import UNSPLIT, Example, Splits, known_by_index, split_name
from nextlook.data.formats import tables
from nextlook.data.formats.arrays import from_arrays, read_npz
from nextlook.data.formats.cifar import find_cifar, read_cifar
from nextlook.data.formats.folders import read_folders
from nextlook.data.formats.idx import is_idx_images, read_idx
from nextlook.data.formats.parquet import read_parquet
from nextlook.data.formats.svhn import read_svhn
from nextlook.data.formats.torch_dataset import from_items
from nextlook.data.listing import visible_entries
from nextlook.data.problems import Report, warn_of
from nextlook.data.store import key_of
from nextlook.errors import UsageError

_FORMATS = (
    "a folder of images for each class, a CSV table of labels, or IDX, Parquet, CIFAR, SVHN or .npz files"
)


class AlreadyRead(Splits):
    """Splits that `read_data` takes as they are."""


def read_data(data: Any, report: Report = warn_of) -> Splits:
    """The non-empty splits of a path, (images, labels), a torch data set, or a dict of those."""
    if isinstance(data, AlreadyRead):
        return data
    if isinstance(data, Mapping):
        splits = _read_mapping(data, report)
    elif isinstance(data, str | os.PathLike):
        splits = _read_path(Path(data), report)
    elif isinstance(data, tuple | list) and len(data) == 2 and hasattr(data[0], "__len__"):
        splits = {UNSPLIT: from_arrays(*data)}
    elif hasattr(data, "__getitem__") and not isinstance(data, np.ndarray):
        splits = {UNSPLIT: from_items(data)}
    else:
        raise UsageError(
            f"Cannot read data from {type(data).__name__}. Pass a path, or a pair (images, labels)."
        )
    for name in [name for name, examples in splits.items() if not examples]:
        del splits[name]
    if not splits:
        where = f" in {data}" if isinstance(data, str | os.PathLike) else ""
        raise UsageError(f"Found no labelled images{where}. Give {_FORMATS}.")
    return splits


def refuse_inside_data(out: Path, data: Any) -> None:
    for source in data.values() if isinstance(data, dict) else [data]:
        if isinstance(source, str | os.PathLike) and out.resolve().is_relative_to(Path(source).resolve()):
            raise UsageError(f"{out} is inside the data, {source}. Choose an --out outside it.")


def _read_mapping(data: Mapping[str, Any], report: Report) -> Splits:
    splits: dict[str, list[Example]] = {}
    for key, value in data.items():
        name = split_name(str(key))
        if name is None:
            raise UsageError(f"There is no split '{key}'. Use 'train', 'validation' or 'test'.")
        first, *others = read_data(value, report).values()
        if others:
            raise UsageError(f"The data given as '{key}' has splits of its own. Pass it alone.")
        if known_by_index(first):  # two splits may have the same labels in the same order
            first = [replace(each, index_key=key_of(each.index_key, key)) for each in first]
        splits.setdefault(name, []).extend(first)
    return splits


def _read_path(path: Path, report: Report) -> Splits:
    if not path.exists():
        raise UsageError(f"There is no data at {path}. Check the path.")
    entries = visible_entries(path) if path.is_dir() else [path]
    if idx_files := [entry for entry in entries if is_idx_images(entry)]:
        return read_idx(idx_files)
    if parquet_files := _parquet_files(entries):
        return read_parquet(parquet_files)
    if not any(entry.is_dir() for entry in entries):
        archives = [entry for entry in entries if entry.suffix.lower() == ".npz"]
        if len(archives) == 1:
            return read_npz(archives[0])
        if matlab_files := [entry for entry in entries if entry.suffix.lower() == ".mat"]:
            return read_svhn(matlab_files)
    if cifar := find_cifar(path, entries):
        return read_cifar(cifar)
    if path.is_dir():
        found = [entry for entry in entries if entry.suffix.lower() in tables.SUFFIXES and entry.is_file()]
        splits = tables.read_tables_in(path, found, report) if found else None
        return read_folders(path, report) if splits is None else splits
    if _is_table(path):
        return tables.read_table(path, report)
    raise UsageError(f"{path} is not a data set. Give {_FORMATS}.")


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (*tables.SUFFIXES, ".txt")  # which Excel gives to its tab-separated files


def _parquet_files(entries: list[Path]) -> list[Path]:
    """Among `entries` or, as in a Hub repository, one folder down."""
    files = [entry for entry in entries if entry.suffix.lower() == ".parquet"]
    return files or [
        file for entry in entries if entry.is_dir() for file in sorted(entry.glob("[!.]*.parquet"))
    ]


def output_path(out: str | os.PathLike[str] | None, data: Any, suffix: str = ".png") -> Path | None:
    """Checked before the work begins."""
    if out is None:
        return None
    out = Path(out)
    if out.suffix.lower() != suffix or out.is_dir():
        raise UsageError(f"Cannot write {out}. Give a file name that ends in {suffix}.")
    refuse_inside_data(out, data)
    return out
