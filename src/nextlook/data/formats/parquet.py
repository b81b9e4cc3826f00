"""Parquet as Hugging Face `datasets` writes it: an image column of encoded files, and a label column."""

import json
import re
from pathlib import Path
from typing import Any

from nextlook.data.dataset import Example, Splits, by_split, class_name, split_among
from nextlook.errors import UsageError, listed, warn
from nextlook.scenes.images import Encoded

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class")


def read_parquet(files: list[Path]) -> Splits:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UsageError("Parquet needs the 'parquet' extra. Run: pip install pyarrow") from None

    def read(file: Path) -> list[Example]:
        try:
            with pyarrow.parquet.ParquetFile(file) as parquet:
                table = parquet.read()
        except (pyarrow.ArrowException, OSError) as error:
            raise UsageError(f"{file} is damaged, or not Parquet: {error} Fetch it again.") from None
        return _examples(table, file)

    return by_split({file: _split_of(file) for file in files}, read)


def _split_of(file: Path) -> str | None:
    """From `train-00000-of-00003.parquet`, `mnist-train.parquet` or `train/0000.parquet`."""
    return split_among([*re.split(r"[-_.]", file.stem), file.parent.name])


def _examples(table: Any, file: Path) -> list[Example]:
    metadata = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    named = {
        key: value["names"] for key, value in features.items() if isinstance(value, dict) and "names" in value
    }
    image_column = next((field.name for field in table.schema if _holds_files(field.type)), None)
    label_column = next((name for name in (*_LABEL_COLUMNS, *named) if name in table.column_names), None)
    if image_column is None or label_column is None:
        raise UsageError(
            f"{file} has the columns {listed(table.column_names, 20)}. "
            "It needs a column of encoded images, and one called 'label'."
        )
    names = named.get(label_column)
    examples = []
    rows = zip(table[image_column].to_pylist(), table[label_column].to_pylist(), strict=True)
    for row, (cell, label) in enumerate(rows):
        if label is None or (names and label == -1):  # how `datasets` marks a withheld label
            continue
        if names and label not in range(len(names)):
            raise UsageError(f"{file}, row {row}: label {label!r} is not one of its {len(names)} classes.")
        content = cell["bytes"] if isinstance(cell, dict) else cell
        examples.append(
            Example(
                Encoded(content, f"{file}, row {row}", file), class_name(names[label] if names else label)
            )
        )
    if len(examples) < len(table):
        warn(f"Passed over {len(table) - len(examples)} row(s) of {file} that have no label.")
    return examples


def _holds_files(column_type: Any) -> bool:
    import pyarrow

    if pyarrow.types.is_struct(column_type):
        return column_type.get_field_index("bytes") >= 0
    return pyarrow.types.is_binary(column_type) or pyarrow.types.is_large_binary(column_type)
