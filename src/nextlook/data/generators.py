"""Synthetic tasks from the literature, as the arrays of an `.npz` data set."""

import io
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core import seeds
from nextlook.data.dataset import UNSPLIT, Example, fingerprint
from nextlook.data.large_scenes import write_scenes
from nextlook.data.problems import UNREADABLE, Problem, warn_of
from nextlook.data.readers import read_data, refuse_inside_data
from nextlook.data.splitting import set_aside
from nextlook.errors import UnreadableImageError, UsageError
from nextlook.files import save
from nextlook.portable.grid import splitmix
from nextlook.progress import Show, quietly
from nextlook.scenes.images import name_of, open_scene

Labelled = tuple[NDArray[np.uint8], NDArray[np.str_]]  # images (n, height, width[, channels]) and labels

MAX_COPIES = 16
LARGE_TASKS = ("megapixel-mnist", "nested-mnist")

_PIECES_OF_CLUTTER = {"translated-mnist": 0, "cluttered-mnist": 4}
_SCENE, _PIECE = 60, 8  # sides, as in Mnih et al. 2014
_REGION = 5  # the bar task has three by three of them
_SPLITS = ("train", "validation", "test")


def generate(
    task: str,
    out: Path,
    source: Path | None,
    copies: int,
    seed: int,
    scenes: int | None = None,
    show: Show = quietly,
) -> dict[str, int]:
    """Write the task's data set, and return the size of each split."""
    is_large, seed = task in LARGE_TASKS, seeds.given_or_drawn(seed)
    if is_large and (out.exists() or out.suffix == ".npz" or copies != 1):
        raise UsageError(
            f"'{task}' is a folder of images. Give a new folder as --out, and leave out --copies."
        )
    if not is_large and scenes is not None:
        raise UsageError(f"--scenes is for {' and '.join(LARGE_TASKS)}. Use --copies.")
    if not is_large and (out.suffix != ".npz" or out.exists()):
        raise UsageError(f"Cannot write {out}. Give a new file name that ends in .npz.")
    if not 1 <= copies <= MAX_COPIES:
        raise UsageError(f"The number of copies must be from 1 to {MAX_COPIES}, not {copies}.")
    if task == "bars":
        if source is not None or copies > 1:
            raise UsageError("The bar task is always the same 48 images. Leave out --source and --copies.")
        return _written(out, dict.fromkeys(_SPLITS, bars()))
    if source is None:
        raise UsageError(f"'{task}' is made from digits. Give MNIST's folder as --source.")
    refuse_inside_data(out, source)
    if is_large:
        return write_scenes(task, out, grey_digits(source, seed), scenes, seed, show)
    return _written(out, _scenes(source, _PIECES_OF_CLUTTER[task], copies, seed))


def _written(out: Path, splits: dict[str, Labelled]) -> dict[str, int]:
    arrays: dict[str, Any] = {}
    for name, (images, labels) in splits.items():
        arrays |= {f"{name}_images": images, f"{name}_labels": labels}
    np.savez_compressed(file := io.BytesIO(), **arrays)
    save(out, file.getvalue())
    return {name: len(labels) for name, (_, labels) in splits.items()}


def bars() -> Labelled:
    """Larochelle and Hinton's 48 images. A symbol in the centre tells which outer region holds the bar."""
    sites = [site for site in product(range(3), repeat=2) if site != (1, 1)]
    images, labels = [], []
    for (row, column), label, offset in product(sites, ("horizontal", "vertical"), (1, 2, 3)):
        regions = np.zeros((3, 3, _REGION, _REGION), np.uint8)
        regions[1, 1, 2, 2] = regions[1, 1, 1 + row, 1 + column] = regions[1, 1, 2 * row, 2 * column] = 255
        region = regions[row, column] if label == "horizontal" else regions[row, column].T
        region[offset, 1:4] = 255
        images.append(regions.swapaxes(1, 2).reshape(3 * _REGION, 3 * _REGION))
        labels.append(label)
    return np.stack(images), np.array(labels)


def scattered(digits: NDArray[np.uint8], pieces: int, seed: int) -> NDArray[np.uint8]:
    """Each of the digits (n, h, w, channels) somewhere in a scene, plus pieces cut from the others."""
    count, height, width, channels = digits.shape
    everyone = np.arange(count)

    def drawn(limit: int, *purpose: int) -> NDArray[np.int64]:
        return (splitmix(seeds.derive(seed, *purpose), everyone) % np.uint64(limit)).astype(np.int64)

    def somewhere(images: Any, part: tuple[int, int], whole: tuple[int, int], *purpose: int) -> Any:
        """An index to a random part of each image."""
        rows, columns = (
            drawn(whole[axis] - part[axis] + 1, *purpose, axis)[:, None] + np.arange(part[axis])
            for axis in (0, 1)
        )
        return images[:, None, None], rows[:, :, None], columns[:, None, :]

    scenes = np.zeros((count, _SCENE, _SCENE, channels), np.uint8)
    scenes[somewhere(everyone, (height, width), (_SCENE, _SCENE), 0)] = digits
    for number in range(1, pieces + 1):
        others = (everyone + 1 + drawn(max(1, count - 1), number, 0)) % count
        piece = digits[somewhere(others, (_PIECE, _PIECE), (height, width), number, 1)]
        place = somewhere(everyone, (_PIECE, _PIECE), (_SCENE, _SCENE), number, 2)
        scenes[place] += np.minimum(piece, 255 - scenes[place])
    return scenes


def _scenes(source: Path, pieces: int, copies: int, seed: int) -> dict[str, Labelled]:
    """A digit and its pieces stay in one split, however many scenes they appear in."""
    splits = {}
    for name, (digits, labels) in _digit_splits(source, seed).items():
        rounds = range(copies if name == "train" else 1)
        scenes = [scattered(digits, pieces, seeds.derive(seed, _SPLITS.index(name), n)) for n in rounds]
        splits[name] = np.concatenate(scenes), np.tile(labels, len(rounds))
    return splits


def grey_digits(source: Path, seed: int) -> dict[str, Labelled]:
    """For training, with those that could have validated, and for the test."""
    splits = _digit_splits(source, seed)
    if "test" not in splits or splits["test"][0].shape[-1] != 1:
        raise UsageError(
            "The source must be grey, and have enough images to spare some for a test. Give MNIST."
        )
    images, labels = map(
        np.concatenate, zip(*(splits[name] for name in splits if name != "test"), strict=True)
    )
    return {"train": (images[..., 0], labels), "test": (splits["test"][0][..., 0], splits["test"][1])}


def _digit_splits(source: Path, seed: int) -> dict[str, Labelled]:
    given = read_data(source)
    splits = {name: _digits(given[name]) for name in _SPLITS[1:] if name in given}
    digits, labels = _digits([*given.get("train", []), *given.get(UNSPLIT, [])])
    fingerprints = np.array([fingerprint(open_scene(digit)) for digit in digits])
    for name, members in set_aside(fingerprints, labels.tolist(), {*_SPLITS[1:]} - {*splits}, seed).items():
        if (chosen := np.isin(fingerprints, members)).any():
            splits[name] = digits[chosen], labels[chosen]
    return {name: splits[name] for name in _SPLITS if name in splits}


def _digits(examples: list[Example]) -> Labelled:
    skipped: list[Problem] = []
    images: dict[int, Any] = {}
    for index, example in enumerate(examples):
        try:
            pixels = example.open().read()
        except UnreadableImageError as error:
            skipped.append(Problem(name_of(example.source, index), str(error)))
            continue
        fits = pixels.dtype == np.uint8 and all(_PIECE <= side <= _SCENE for side in pixels.shape[:2])
        if not fits or pixels.shape != next(iter(images.values()), pixels).shape:
            raise UsageError(
                f"The source's images must be 8-bit and of one shape, with sides from {_PIECE} to {_SCENE} "
                "pixels. Give MNIST, or data like it."
            )
        images[index] = pixels
    warn_of(UNREADABLE, skipped)
    if not images:
        raise UsageError("A split of the source has no readable images. It needs at least a 'train' split.")
    return np.stack(list(images.values())), np.array([examples[index].label for index in images])
