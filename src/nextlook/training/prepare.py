"""From a data set to the tensors that the trainer works on."""

from collections import Counter
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import torch
from torch import Tensor

from nextlook.config import ModelConfig, StopConfig
from nextlook.core.geometry import Geometry
from nextlook.core.interfaces import Pixels
from nextlook.data import canvases
from nextlook.data.dataset import (
    UNSPLIT,
    Example,
    Splits,
    decode,
    evenly_spaced,
    fingerprint,
    sorted_classes,
    warn_of_skipped,
)
from nextlook.data.parts import PARTS, Parts, set_aside, shuffled
from nextlook.errors import UsageError, listed, warn
from nextlook.progress import Show
from nextlook.training.options import Options

_SIZE_SAMPLE = 101
_TINY = 100
_MAX_CANVAS_VALUES = 16 << 30


@dataclass(frozen=True)
class Images:
    canvases: Tensor  # (images, height, width, channels), in the training images' units
    labels: Tensor  # (images,)

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Prepared:
    config: ModelConfig
    train: Images
    validation: list[tuple[Pixels, int]]  # canvases and labels, shuffled: any first few are a fair sample
    parts: Parts
    digest: str  # changes with any image, label or split


@dataclass(frozen=True)
class _Decoded:
    fingerprint: int
    label: str
    canvas: Pixels | None  # test images need none


def prepare(splits: Splits, options: Options, show: Show) -> Prepared:
    pool = [*splits.get("train", []), *splits.get(UNSPLIT, [])]
    if not pool:
        raise UsageError(
            f"The data has only: {listed(splits)}. Add a 'train' split, or give it without splits."
        )
    geometry = options.geometry_for(_default_size(pool))
    if len(pool) * geometry.height * geometry.width > _MAX_CANVAS_VALUES:
        raise UsageError(
            f"{len(pool):,} images of {geometry.height}×{geometry.width} pixels would not fit in memory. "
            "Lower --size."
        )
    given = {"train": pool} | {name: splits[name] for name in ("validation", "test") if name in splits}
    skipped: list[str] = []
    decoded = {
        name: _decode_split(name, examples, geometry, skipped, show) for name, examples in given.items()
    }
    warn_of_skipped(skipped)

    members = _assign_parts(decoded, options)
    classes = sorted_classes(image.label for images in members.values() for image in images)
    _check_amounts(members, classes)
    channels, white = canvases.common_format(_canvases(members["train"] + members["validation"]))
    number = {name: index for index, name in enumerate(classes)}
    labels = torch.tensor([number[image.label] for image in members["train"]])
    train = Images(canvases.stack(_canvases(members["train"]), channels, white), labels)
    held_out = [
        members["validation"][i] for i in shuffled(np.arange(len(members["validation"])), options.seed)
    ]
    validation = [(image.canvas, number[image.label]) for image in held_out if image.canvas is not None]
    config = ModelConfig(
        method=options.method,
        classes=tuple(classes),
        geometry=geometry,
        preprocessing=canvases.fit_preprocessing(train.canvases, white),
        stop=StopConfig(steps=options.episode_steps),
        settings=options.settings_for(geometry, channels, len(classes), len(train)).model_dump(mode="json"),
    )
    contents = {
        name: [(image.fingerprint, image.label) for image in images] for name, images in members.items()
    }
    parts = {
        name: np.array([image for image, _ in pairs], dtype=np.int64) for name, pairs in contents.items()
    }
    digest = blake2b(repr(contents).encode(), digest_size=16).hexdigest()
    return Prepared(config, train, validation, parts, digest)


def _default_size(pool: list[Example]) -> tuple[int, int]:
    skipped: list[str] = []
    sizes = [pixels.shape[:2] for _, pixels in decode(pool, evenly_spaced(len(pool), _SIZE_SAMPLE), skipped)]
    if not sizes:
        raise UsageError(f"The training images cannot be read: {listed(skipped, 3)}")
    return canvases.default_canvas(sizes)


def _decode_split(
    name: str, examples: list[Example], geometry: Geometry, skipped: list[str], show: Show
) -> list[_Decoded]:
    """Sorted by content, so that renaming or reordering files changes nothing."""
    decoded = []
    for index, pixels in decode(examples, range(len(examples)), skipped):
        canvas = None if name == "test" else canvases.to_canvas(pixels, geometry.height, geometry.width)
        decoded.append(_Decoded(fingerprint(pixels), examples[index].label, canvas))
        show(f"Reading the {name} images", index / len(examples))
    return sorted(decoded, key=lambda image: (image.fingerprint, image.label))


def _canvases(images: list[_Decoded]) -> list[Pixels]:
    return [image.canvas for image in images if image.canvas is not None]


def _assign_parts(decoded: dict[str, list[_Decoded]], options: Options) -> dict[str, list[_Decoded]]:
    """Keep the given splits, and take the missing parts out of the training images."""
    pool = decoded["train"]
    wanted = ({"validation", "calibration"} if options.calibration else {"validation"}) - set(decoded)
    if len(decoded) == 1:
        wanted.add("test")
    fingerprints = np.array([image.fingerprint for image in pool], dtype=np.int64)
    made = set_aside(fingerprints, [image.label for image in pool], wanted, options.seed_of_split)
    taken = {
        name: [pool[i] for i in np.flatnonzero(np.isin(fingerprints, images))]
        for name, images in made.items()
    }
    return {name: taken.get(name, decoded.get(name, [])) for name in PARTS}


def _check_amounts(members: dict[str, list[_Decoded]], classes: list[str]) -> None:
    counts = Counter(image.label for image in members["train"])
    if len(counts) < 2:
        raise UsageError(
            f"Training needs at least two classes, and found only: {listed(counts)}. Add another."
        )
    if counts.total() < _TINY:
        warn(f"There are only {counts.total()} training images, so expect the model to be unreliable.")
    if single := [name for name in classes if counts[name] == 1]:
        warn(f"These classes have only one training image: {listed(single)}.")
    if absent := [name for name in classes if counts[name] == 0]:
        warn(f"These classes have no training image, and will not be recognised: {listed(absent)}.")
    if not members["validation"]:
        warn("There are too few images to set any aside for validation, so the last weights are kept.")
