"""CIFAR-10 and CIFAR-100 as their authors ship them: binary or Python, in the archive or unpacked."""

import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nextlook.data.dataset import Example, Splits, class_name
from nextlook.data.formats.arrays import from_arrays
from nextlook.data.formats.plain_pickles import as_bytes, read_table
from nextlook.data.listing import visible_entries
from nextlook.errors import UsageError, listed

_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_NAME_FILES = ("batches.meta", "batches.meta.txt", "meta", "fine_label_names.txt")
_ARCHIVES = (".tar.gz", ".tgz", ".tar")
_SHAPE = (3, 32, 32)
_VALUES = 3 * 32 * 32
_LARGEST_FILE = 1 << 28  # CIFAR-100's training file has 155 MB


def find_cifar(path: Path, entries: list[Path]) -> Path | None:
    """The folder of batches or else the archive, at `path` or among its entries."""
    folders = [entry for entry in entries if entry.is_dir()]
    if not folders and _holds_batches(path):
        return path
    if folders and not all(map(_holds_batches, folders)):
        return None
    found = folders or [entry for entry in entries if entry.name.lower().endswith(_ARCHIVES)]
    if len(found) > 1:
        raise UsageError(f"{path} holds several data sets: {listed(each.name for each in found)}. Give one.")
    return found[0] if found else None


def read_cifar(source: Path) -> Splits:
    try:
        files = dict(_files(source))
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise UsageError(f"{source} cannot be read: {error}. Fetch it again.") from None
    batches = sorted(filter(_BATCH.fullmatch, files))
    name_file = next((name for name in _NAME_FILES if name in files), None)
    if not batches:
        raise UsageError(f"{source} is not a CIFAR archive. Unpack it, and give the folder.")
    if name_file is None:
        raise UsageError(f"{source} lacks the file of class names, such as batches.meta. Fetch it again.")
    splits: Splits = {}
    name = name_file
    try:
        classes = _classes(name, files[name])
        for name in batches:
            split = "test" if name.startswith("test") else "train"
            splits.setdefault(split, []).extend(_examples(name, files[name], classes))
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UsageError(f"{name} in {source} is damaged, or not CIFAR's: {error}. Fetch it again.") from None
    return splits


def _holds_batches(folder: Path) -> bool:
    return folder.is_dir() and any(
        _BATCH.fullmatch(entry.name) and entry.is_file() for entry in folder.iterdir()
    )


def _files(source: Path) -> Iterator[tuple[str, bytes]]:
    """The batches and the class names. An archive is never unpacked to disk."""

    def is_wanted(name: str) -> bool:
        return name in _NAME_FILES or bool(_BATCH.fullmatch(name))

    if source.is_dir():
        wanted = [file for file in visible_entries(source) if file.is_file() and is_wanted(file.name)]
        yield from ((file.name, file.read_bytes()) for file in wanted)
        return
    with source.open("rb") as packed, tarfile.open(fileobj=packed) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if member.isfile() and is_wanted(name):
                if member.size > _LARGEST_FILE:
                    raise UsageError(f"{name} in {source} is larger than any of CIFAR's. Check the path.")
                if content := archive.extractfile(member):
                    yield name, content.read()


def _classes(name: str, content: bytes) -> list[str]:
    if name.endswith(".txt"):
        return list(map(class_name, content.decode("utf-8-sig").split()))
    table = read_table(content)
    return list(map(class_name, table.get("fine_label_names") or table["label_names"]))


def _examples(name: str, content: bytes, classes: list[str]) -> list[Example]:
    labels: Any
    if name.endswith(".bin"):
        label_bytes = 1 if "batch" in name else 2  # CIFAR-100's coarse label comes before the fine one
        records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _VALUES)
        pixels, labels = records[:, label_bytes:], records[:, label_bytes - 1].tolist()
    else:
        table = read_table(content)
        pixels, labels = as_bytes(table["data"]), table.get("fine_labels") or table["labels"]
    if not set(labels) <= set(range(len(classes))):
        raise ValueError(f"it has labels beyond the {len(classes)} classes")
    images = np.ascontiguousarray(pixels.reshape(-1, *_SHAPE).transpose(0, 2, 3, 1))
    return from_arrays(images, [classes[label] for label in labels])
