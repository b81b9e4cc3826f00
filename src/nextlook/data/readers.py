"""Recognise a data set's format from what is there."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from nextlook.cache import key_of
from nextlook.data.columns import FLAGS, Columns, Labelling, NoSuchColumnError, columns_of
from nextlook.data.dataset import UNSPLIT, Example, Splits, changed, evenly_spaced, known_by_index, split_name
from nextlook.data.formats import tables
from nextlook.data.formats.arrays import from_arrays, read_npz
from nextlook.data.formats.boxes import check_boxes, with_boxes
from nextlook.data.formats.cifar import find_cifar, read_cifar
from nextlook.data.formats.directories import read_directory
from nextlook.data.formats.idx import is_idx_images, read_idx
from nextlook.data.formats.parquet import read_parquet
from nextlook.data.formats.svhn import read_svhn
from nextlook.data.formats.torch_dataset import from_items
from nextlook.data.listing import is_image_file, visible_entries
from nextlook.data.problems import Report, warn_of
from nextlook.errors import UsageError, listed
from nextlook.remote.requests import pool
from nextlook.remote.urls import NO_LISTING, Url, located
from nextlook.scenes.conversions import USUAL, Decoding

_TRIED = 16  # images at URLs
_FORMATS = (
    "a folder of images for each class, a CSV table of labels, or IDX, Parquet, CIFAR, SVHN or .npz files"
)


class AlreadyRead(Splits):
    """Splits that `read_data` takes as they are."""


def read_data(
    data: Any,
    report: Report = warn_of,
    decoding: Decoding = USUAL,
    usual_columns: Columns | None = None,
    labelling: Labelling | None = None,
) -> Splits:
    """The non-empty splits of a path, (images, labels), a torch data set, or a dict of those, with any boxes.

    `usual_columns` are a model's. They count in a table that has them, unless `data` names its own.
    """
    labelling = labelling or Labelling()
    check_boxes(labelling.boxes)
    return with_boxes(
        _read(data, report, decoding, usual_columns or {}, labelling), labelling.boxes, labelling
    )


def _read(data: Any, report: Report, decoding: Decoding, usual: Columns, labelling: Labelling) -> Splits:
    if isinstance(data, AlreadyRead):
        return decoded_as(data, decoding)
    if isinstance(data, Mapping):
        splits = _read_mapping(data, report, decoding, usual, labelling)
    elif isinstance(data, str | os.PathLike):
        labelling = replace(labelling, columns=columns_of(data))
        splits = _read_with_columns(located(data), report, decoding, labelling, usual)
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
    _require_reachable([each.source for some in splits.values() for each in some])
    return decoded_as(splits, decoding)


def _require_reachable(sources: list[Any]) -> None:
    """Links that have all expired, or a server that is down, get one error and not one for each image."""
    sample = [sources[at] for at in evenly_spaced(len(sources), _TRIED)]
    if all(isinstance(each, Url) and not each.is_dir() for each in sample):
        faults = [each.exception() for each in [pool("stamps").submit(url.stat) for url in sample]]
        if all(faults):
            raise cast(Exception, faults[0])


def decoded_as(splits: Splits, decoding: Decoding) -> Splits:
    if next(iter(splits.values()))[0].decoding == decoding:
        return splits
    return changed(splits, partial(replace, decoding=decoding))


def refuse_inside_data(out: Path, data: Any, flag: str = "--out") -> None:
    for source in data.values() if isinstance(data, dict) else [data]:
        if isinstance(source, dict):
            refuse_inside_data(out, source, flag)
        elif isinstance(source, str | os.PathLike) and out.resolve().is_relative_to(
            located(source).resolve()
        ):
            raise UsageError(f"{out} is inside the data, {source}. Give {flag} a place outside it.")


def _read_mapping(
    data: Mapping[str, Any], report: Report, decoding: Decoding, usual: Columns, labelling: Labelling
) -> Splits:
    splits: dict[str, list[Example]] = {}
    for key, value in data.items():
        name = split_name(str(key))
        if name is None:
            raise UsageError(f"There is no split '{key}'. Use 'train', 'validation' or 'test'.")
        first, *others = _read(value, report, decoding, usual, labelling).values()
        if others:
            raise UsageError(f"The data given as '{key}' has splits of its own. Pass it alone.")
        if known_by_index(first):  # two splits may have the same labels in the same order
            first = [replace(each, index_key=key_of(each.index_key, key)) for each in first]
        splits.setdefault(name, []).extend(first)
    return splits


def _read_with_columns(
    path: Path, report: Report, decoding: Decoding, labelling: Labelling, usual: Columns
) -> Splits:
    asked = labelling.columns
    if usual.keys() - asked.keys():
        with suppress(NoSuchColumnError):
            return _read_path(path, report, decoding, replace(labelling, columns=usual | asked))
    splits = _read_path(path, report, decoding, labelling)
    if asked and tables.origin_of(splits) is None:
        raise UsageError(f"No table gives the labels of {path}. Leave out {listed(map(FLAGS.get, asked))}.")
    return splits


def _read_path(path: Path, report: Report, decoding: Decoding, labelling: Labelling) -> Splits:
    if isinstance(path, Url) and path.is_web_folder:
        raise UsageError(f"{path}: {NO_LISTING}")
    if not path.exists():
        raise UsageError(f"There is no data at {path}. Check the path.")
    if is_image_file(path):
        if labelling.boxes is None:
            raise UsageError(
                f"{path} is one image, so it is a data set only with --boxes. Or give {_FORMATS}."
            )
        return {UNSPLIT: [Example(path, "")]}
    entries = visible_entries(path) if path.is_dir() else [path]
    if idx_files := [entry for entry in entries if is_idx_images(entry)]:
        return read_idx(idx_files, turns_emnist=not decoding.as_first_release)
    if parquet_files := _parquet_files(entries):
        return read_parquet(parquet_files, path if path.is_dir() else path.parent, labelling.columns)
    if not any(entry.is_dir() for entry in entries):
        archives = [entry for entry in entries if entry.suffix.lower() == ".npz"]
        if len(archives) == 1:
            return read_npz(archives[0])
        if matlab_files := [entry for entry in entries if entry.suffix.lower() == ".mat"]:
            return read_svhn(matlab_files)
    if cifar := find_cifar(path, entries):
        return read_cifar(cifar)
    if path.is_dir():
        return read_directory(path, report, labelling)
    if path.suffix.lower() in (*tables.SUFFIXES, ".txt"):  # which Excel gives to its tab-separated files
        return tables.read_table(path, report, labelling)
    raise UsageError(f"{path} is not a data set. Give {_FORMATS}.")


def _parquet_files(entries: list[Path]) -> list[Path]:
    """Among `entries` or, as in a Hub repository, one or two folders down."""
    files = [entry for entry in entries if entry.suffix.lower() == ".parquet"]
    for pattern in ("[!.]*.parquet", "[!.]*/[!.]*.parquet"):
        files = files or [file for entry in entries if entry.is_dir() for file in sorted(entry.glob(pattern))]
    return files


def output_path(
    out: str | os.PathLike[str] | None,
    data: Any,
    flag: str,
    suffixes: Sequence[str] = (".png", ".svg", ".pdf"),
) -> Path | None:
    """Checked before the work begins."""
    if out is None:
        return None
    out = Path(out)
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise UsageError(f"Cannot write {out}. Give {flag} a file name that ends in {' or '.join(suffixes)}.")
    refuse_inside_data(out, data, flag)
    return out
