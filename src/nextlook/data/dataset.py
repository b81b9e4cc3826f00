"""Labelled images, whatever format they came in."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nextlook.core.boxes import Box
from nextlook.core.scene import Pixels, Scene
from nextlook.data.problems import LeftOut
from nextlook.errors import UnreadableImageError, listed, warn
from nextlook.portable.units import white_of
from nextlook.scenes.arrays import ArrayScene
from nextlook.scenes.conversions import USUAL, Decoding
from nextlook.scenes.images import open_scene
from nextlook.tasks.several_labels import SeveralLabels

UNSPLIT = "all"  # the name of the only split of data that came without any

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
# Hugging Face's `datasets` knows these too. Alone, as a folder, each might be a class.
_RARER_SPLIT_NAMES = {"dev": "validation", "eval": "test", "evaluation": "test"}
_SPLIT_FILLERS = {"set", "sets", "data", "split", "images", "part", "partial"}

Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class Example:
    source: Any  # anything that `open_scene` takes; it is decoded when needed
    label: str
    group: str | None = None  # such as a patient, whose images must stay in one split
    boxes: tuple[tuple[Box, str], ...] = ()  # where its evidence is known to be, and of which class
    index_key: int | None = None  # in place of a fingerprint, if its pixels change from one read to the next
    site: str | None = None  # such as a hospital or a line, for which `eval` gives figures of its own
    decoding: Decoding = USUAL
    is_one_name: bool = False  # so a ";" in its label joins nothing
    # Such as crowds, which are neither evidence nor background. The class "" stands for all.
    ignored: tuple[tuple[Box, str], ...] = ()
    # Where all is boxed, even if the boxes are partial. A small one marks a thing that only seems an object.
    done: tuple[Box, ...] = ()

    @property
    def names(self) -> list[str]:
        """Of its classes, if a scene may have several."""
        return SeveralLabels.names_in(self)

    def open(self, loaded: bool = False) -> Scene:
        """With `loaded`, even a tiled file is decoded if it fits in memory, so that any fault shows."""
        scene = open_scene(self.source, self.decoding)
        scene = scene.loaded() if loaded else scene
        if not scene.is_lazy:
            require_finite(scene.read())
        return scene

    def identity(self, scene: Scene) -> int:
        """From its pixels, as they were read."""
        return fingerprint(scene) if self.index_key is None else self.index_key


Splits = dict[str, list[Example]]


class Described(Splits):
    """Splits, with what a user is told of their labels."""

    def __init__(
        self,
        splits: Splits,
        origin: str | None,
        by_boxes: bool = False,
        point_size: int | None = None,
        box_format: str | None = None,
        left_out: Sequence[LeftOut] = (),
    ) -> None:
        super().__init__(splits)
        self.origin = origin  # the tables and the columns that were used, or the boxes
        self.by_boxes = by_boxes  # whether each scene's labels are just those of its boxes
        self.point_size = point_size  # if there were points among the boxes
        self.box_format, self.left_out = box_format, left_out


def label_of_boxes(boxes: Iterable[tuple[Box, str]]) -> str:
    """A lone name ends in ";" too, so that it does not read as one label a scene."""
    names = sorted({name for _, name in boxes})
    return ";".join(names) + ";" * (len(names) == 1)


def changed(splits: Splits, change: Callable[[Example], Example]) -> Splits:
    result = copy(splits)  # which keeps where its labels came from
    result.update({name: list(map(change, examples)) for name, examples in splits.items()})
    return result


def split_name(name: str) -> str | None:
    """The standard name of a split, or `None` if this names none."""
    return _SPLIT_NAMES.get(name.lower())


def split_among(words: Iterable[str]) -> str | None:
    """The standard name of the first split that one of the words names, if any."""
    return next(filter(None, map(split_name, words)), None)


def words_of(name: str) -> list[str]:
    """Of seg_train, TrainSet, trainset or train0."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-z]{3})(?=(set|data)$)", " ", name)
    return re.findall(r"t10k|[^\W\d_]+", spaced.casefold())


def other_words(name: str) -> list[str]:
    """Those that say nothing of a split."""
    return [
        word
        for word in words_of(name)
        if not (split_name(word) or word in (*_SPLIT_FILLERS, *_RARER_SPLIT_NAMES))
    ]


def splits_named(names: Mapping[Key, str]) -> dict[Key, str | None]:
    """The split that each name holds a word for. Beside a plain "test", "test_ood" is something else."""
    words = {
        key: [word for word in words_of(name) if word not in _SPLIT_FILLERS] for key, name in names.items()
    }
    found = {key: split_among(each) for key, each in words.items()}
    if "train" in found.values():
        rarer = {
            key: next(filter(None, map(_RARER_SPLIT_NAMES.get, each)), None) for key, each in words.items()
        }
        found = {
            key: name or (None if rarer[key] in found.values() else rarer[key]) for key, name in found.items()
        }
    fewest: dict[str | None, int] = {}
    for key, name in found.items():
        fewest[name] = min(fewest.get(name, len(words[key])), len(words[key]))
    return {key: name if len(words[key]) == fewest[name] else None for key, name in found.items()}


def with_splits(names: Mapping[Path, str | None], otherwise: str = UNSPLIT) -> dict[Path, str]:
    """The files that have a split or, if none has, all of them in that one."""
    if not any(names.values()):
        return dict.fromkeys(names, otherwise)
    if others := [file.name for file in names if not names[file]]:
        warn(f"Passed over files that are not train, validation or test: {listed(others)}.")
    return {file: name for file, name in names.items() if name}


def class_name(label: Any) -> str:
    """A label as text. 3 and 3.0 are one class, and so are the two Unicode spellings of 'é'."""
    label = label.item() if hasattr(label, "item") else label
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", label.decode() if isinstance(label, bytes) else str(label))


def fingerprint(scene: Scene) -> int:
    """63 bits that identify an image by its content, wherever and under whatever name it is stored."""
    digest = blake2b(f"{scene.shape}{scene.dtype.str}".encode(), digest_size=8)
    for piece in scene.identity():
        digest.update(piece)
    return int.from_bytes(digest.digest(), "little") >> 1


def other_fingerprints(
    pixels: Pixels, types: Iterable[str], white: float | None, channels: int
) -> Iterator[int]:
    """Those that an image had, if it is a converted copy of one with such a type, white and channels."""
    is_recoloured = (channels, pixels.shape[2]) == (1, 3) and (pixels == pixels[..., :1]).all()
    pixels, own_white = pixels[..., :1] if is_recoloured else pixels, white_of(pixels.dtype)
    for dtype in map(np.dtype, types):
        if dtype == pixels.dtype and not is_recoloured:
            continue
        for was, now in {(1, 1), (white or 1, own_white or 1), (1, 256 if own_white == 65535 else 1)}:
            values = pixels.astype(np.float64) * was / now
            with np.errstate(invalid="ignore", over="ignore"):
                copy = (values if dtype.kind == "f" else values.round()).astype(dtype)
            yield fingerprint(ArrayScene(copy))


def require_finite(pixels: Pixels) -> None:
    if pixels.dtype.kind == "f" and np.isinf(pixels).any():
        raise UnreadableImageError("The pixels hold infinity. Put NaN where there is no data.")


def evenly_spaced(total: int, most: int | None) -> list[int]:
    """At most `most` indices, spread out, since data is often sorted by class."""
    count = total if most is None else min(total, most)
    return [index * total // count for index in range(count)]


def strangers(splits: Splits) -> list[str]:
    """The splits that share no class with training. Beside one class, they may hold just its anomalies."""
    names = {split: {name for each in some for name in each.names} for split, some in splits.items()}
    known = names.get("train", set())
    return [split for split, own in names.items() if len(known) > 1 and own and not own & known]


def known_by_index(examples: Iterable[Example]) -> bool:
    return any(example.index_key is not None for example in examples)
