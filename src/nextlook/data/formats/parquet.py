"""Parquet as Hugging Face `datasets` writes it: a column of images, encoded or by path, and one of labels."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nextlook.data.columns import FLAGS, Columns, NoSuchColumnError
from nextlook.data.dataset import (
    UNSPLIT,
    Described,
    Example,
    Splits,
    class_name,
    split_name,
    splits_named,
    with_splits,
)
from nextlook.data.formats.finder import Finder
from nextlook.errors import UsageError, listed, warn
from nextlook.scenes.images import Encoded

_IMAGE_COLUMNS = ("image", "img", "image_path", "path", "file_name", "filename", "file")
_LABEL_COLUMNS = ("label", "labels", "fine_label", "class")
_SHARD = re.compile(r"(?P<split>\w+)-\d{5}-of-\d{5}.*")
_BATCH_ROWS = 64  # Arrow holds at most 2 GiB of a nested column in one piece


def read_parquet(files: list[Path], root: Path, asked: Columns) -> Splits:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UsageError("Parquet needs the 'parquet' extra. Run: pip install pyarrow") from None
    splits, finder, origins = Splits(), Finder(root), dict[str, None]()
    for file, name in _splits_of(files, root).items():
        try:
            with file.open("rb") as content, pyarrow.parquet.ParquetFile(content) as parquet:
                columns = _columns(parquet.schema_arrow, file, asked)
                for split, example in _examples(parquet, columns, file, finder):
                    splits.setdefault(split or name, []).append(example)
        except (pyarrow.ArrowException, OSError) as error:
            raise UsageError(f"{file} is damaged, or not Parquet: {error} Fetch it again.") from None
        origins[f"Parquet ({', '.join(f'{role}: {each}' for role, each in columns.items())})"] = None
    return Described(splits, "; ".join(origins))


def _splits_of(files: list[Path], root: Path) -> dict[Path, str]:
    """As `datasets` finds them: in a shard's name, or else in its folder's, or else in its own."""
    by_folder = splits_named({file: file.parent.name for file in files if file.parent != root})
    shards = {file: found["split"] for file in files if (found := _SHARD.fullmatch(file.stem))}
    by_shard = {
        file: name for file, text in shards.items() if (name := split_name(text.rstrip("0123456789")))
    }
    by_name = splits_named({file: re.sub(r"-\d+-of-\d+.*", "", file.stem) for file in files})
    names = with_splits(
        {file: by_shard.get(file) or by_folder.get(file) or by_name.get(file) for file in files},
        split_name(root.name.removeprefix("partial-")) or UNSPLIT,
    )
    configs = {file.parent.parent if by_folder.get(file) else file.parent for file in names}
    if len(configs) > 1:
        folders = listed(sorted(str(each.relative_to(root)) for each in configs))
        raise UsageError(f"{root} holds several configurations: {folders}. Give the folder of one.")
    return names


def _class_names(schema: Any) -> dict[str, list[str]]:
    features = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    return {
        key: each["names"] for key, each in features.items() if isinstance(each, dict) and "names" in each
    }


def _columns(schema: Any, file: Path, asked: Columns) -> Columns:
    has = f"{file} has the columns {listed(schema.names, 20)}."
    for role, name in asked.items():
        if name not in schema.names:
            raise NoSuchColumnError(f"{has} Give one of them as {FLAGS[role]}, not '{name}'.")
    encoded = [field.name for field in schema if _holds_files(field.type)]
    candidates = {
        "file": [name for name in _IMAGE_COLUMNS if name in (encoded or schema.names)][:1] or encoded,
        "label": [name for name in _LABEL_COLUMNS if name in schema.names][:1] or [*_class_names(schema)],
    }
    for role, what in (("file", "images"), ("label", "labels")):
        if role not in asked and len(candidates[role]) != 1:
            raise UsageError(f"{has} Name that of the {what} with {FLAGS[role]}.")
    return {role: names[0] for role, names in candidates.items() if role not in asked} | asked


def _examples(
    parquet: Any, columns: Columns, file: Path, finder: Finder
) -> Iterator[tuple[str | None, Example]]:
    names, unlabelled = _class_names(parquet.schema_arrow).get(columns["label"]), 0
    batches = parquet.iter_batches(_BATCH_ROWS, columns=[*{*columns.values()}], use_threads=False)
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        where = f"{file}, row {number}"
        cell, label, split, group = (row.get(columns.get(role)) for role in FLAGS)
        if label is None or (names and label == -1):  # how `datasets` marks a withheld label
            unlabelled += 1
            continue
        if isinstance(label, list | dict):
            raise UsageError(
                f"{where}: the label is {label!r}, and an image has one class. Change --label-column."
            )
        if names and label not in range(len(names)):
            raise UsageError(f"{where}: label {label!r} is not one of its {len(names)} classes.")
        if split is not None and not split_name(str(split)):
            raise UsageError(f"{where} has the split '{split}'. Use train, validation or test.")
        example = Example(
            _source(cell, where, file, finder),
            class_name(names[label] if names else label),
            None if group is None else class_name(group),
        )
        yield split and split_name(split), example
    if unlabelled:
        warn(f"Passed over {unlabelled} row(s) of {file} that have no label.")


def _source(cell: Any, where: str, file: Path, finder: Finder) -> Encoded | Path:
    content, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, cell)
    if isinstance(content, bytes) or not isinstance(path, str):
        return Encoded(content if isinstance(content, bytes) else None, where, file)
    found = finder.find(path)
    return found[0] if len(found) == 1 else finder.root / path  # which is then reported as missing


def _holds_files(column_type: Any) -> bool:
    import pyarrow

    if pyarrow.types.is_struct(column_type):
        return column_type.get_field_index("bytes") >= 0
    return pyarrow.types.is_binary(column_type) or pyarrow.types.is_large_binary(column_type)
