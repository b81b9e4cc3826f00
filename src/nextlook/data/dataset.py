"""Labelled images, whatever format they came in."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from nextlook.core.interfaces import Pixels
from nextlook.data.images import name_of, read_image
from nextlook.errors import UnreadableImageError, listed, warn

UNSPLIT = "all"  # the name of the only split of data that came without any

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


@dataclass(frozen=True)
class Example:
    source: Any  # anything that `read_image` takes; it is decoded when needed
    label: str


Splits = dict[str, list[Example]]


def split_name(name: str) -> str | None:
    """The standard name of a split, or `None` if this names none."""
    return _SPLIT_NAMES.get(name.lower())


def split_among(words: Iterable[str]) -> str | None:
    """The standard name of the first split that one of the words names, if any."""
    return next(filter(None, map(split_name, words)), None)


def by_split(names: Mapping[Path, str | None], read: Callable[[Path], list[Example]]) -> Splits:
    """The examples of files, under each file's split. Those without one count only if none has any."""
    if any(names.values()) and (others := [file.name for file in names if not names[file]]):
        warn(f"Passed over files that are not train, validation or test: {listed(others)}.")
        names = {file: name for file, name in names.items() if name}
    splits: Splits = {}
    for file, name in names.items():
        splits.setdefault(name or UNSPLIT, []).extend(read(file))
    return splits


def class_name(label: Any) -> str:
    """A label as text. 3 and 3.0 are one class, and so are the two Unicode spellings of 'é'."""
    label = label.item() if hasattr(label, "item") else label
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", label.decode() if isinstance(label, bytes) else str(label))


def sorted_classes(labels: Iterable[str]) -> list[str]:
    """Numbers first and by value, then names."""
    return sorted(set(labels), key=lambda name: (int(name) if name.isdecimal() else float("inf"), name))


def fingerprint(pixels: Pixels) -> int:
    """63 bits that identify an image by its content, wherever and under whatever name it is stored."""
    digest = blake2b(f"{pixels.shape}{pixels.dtype.str}".encode(), digest_size=8)
    digest.update(np.ascontiguousarray(pixels).data)
    return int.from_bytes(digest.digest(), "little") >> 1


def decode(
    examples: Sequence[Example], indices: Iterable[int], skipped: list[str]
) -> Iterator[tuple[int, Pixels]]:
    """Each readable image with its index. The others are described in `skipped`."""
    for index in indices:
        source = examples[index].source
        try:
            pixels = read_image(source)
            if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
                raise UnreadableImageError("The pixels hold NaN or infinity.")
        except UnreadableImageError as error:
            skipped.append(f"{name_of(source, index)} ({error})")
        else:
            yield index, pixels


def warn_of_skipped(skipped: list[str]) -> None:
    if skipped:
        warn(f"Skipped {len(skipped)} unreadable image(s): {listed(skipped)}")


def evenly_spaced(total: int, most: int | None) -> list[int]:
    """At most `most` indices, spread out, since data is often sorted by class."""
    count = total if most is None else min(total, most)
    return [index * total // count for index in range(count)]
