"""Synthetic tasks with small evidence in large scenes, as folders of images with labels and boxes."""

import csv
import itertools
import math
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from nextlook.core.boxes import Box, overlap
from nextlook.data.parallel import in_parallel
from nextlook.errors import UsageError
from nextlook.files import make_folder, partial_beside
from nextlook.progress import Show
from nextlook.scenes.resample import block_means
from nextlook.scenes.tiff import OWN_SOFTWARE

Digits = tuple[NDArray[np.uint8], NDArray[np.str_]]  # (n, height, width) and their labels
Drawn = tuple[str, list[Box]]  # a scene's label, and where its evidence is

MAX_SCENES = 100_000
MEGAPIXEL_SIDE = 1_500
NESTED_SIDE = 17_408

_SCRIBBLES = 50
_TILE = 256
_NESTED_LEVELS = (0, 2, 4, 6)
_MARKS = 4  # at each level: one cue, and its decoys


def write_scenes(
    task: str,
    out: Path,
    digits: Mapping[str, Digits],
    scenes: int | None,
    seed: int,
    show: Show,
    side: int = MEGAPIXEL_SIDE,
) -> dict[str, int]:
    """Each split's scenes are made from its own digits. The folder appears only once it is whole."""
    is_nested = task == "nested-mnist"
    scenes = 5_000 if scenes is None else scenes
    if not 10 <= scenes <= MAX_SCENES:
        raise UsageError(f"The number of scenes must be from 10 to {MAX_SCENES:,}, not {scenes}.")
    if any(max(images.shape[1:]) > 32 or len(set(labels.tolist())) < 3 for images, labels in digits.values()):
        raise UsageError(
            "The source needs three classes in each split, and sides of at most 32 pixels. Give MNIST."
        )
    counts = {"train": scenes, "test": scenes // (10 if is_nested else 5)}
    partial_folder, suffix = partial_beside(out), ".tif" if is_nested else ".png"
    jobs = [
        (split, f"images/{split}-{number:05}{suffix}")
        for split, count in counts.items()
        for number in range(count)
    ]
    shape = digits["train"][0].shape[1:]
    scribbles = {
        split: _scribbles(shape, np.random.default_rng([seed, number])) for number, split in enumerate(counts)
    }

    def drawn(number: int) -> Drawn:
        (split, name), random = jobs[number], np.random.default_rng([seed, len(counts), number])
        if is_nested:
            return _nested(partial_folder / name, digits[split], random)
        return _megapixel(partial_folder / name, digits[split], scribbles[split], side, random)

    labels: list[tuple[Any, ...]] = [("file", "label", "split")]
    boxes: list[tuple[Any, ...]] = [("file", "label", "xmin", "ymin", "xmax", "ymax")]
    make_folder(partial_folder / "images")
    try:
        for (split, name), (label, found) in zip(jobs, in_parallel(drawn, range(len(jobs))), strict=True):
            labels.append((name, label, split))
            boxes += [
                (name, label, left, top, left + width, top + height) for top, left, height, width in found
            ]
            show("Drawing the scenes", len(labels) / len(jobs))
        for name, rows in (("labels.csv", labels), ("boxes.csv", boxes)):
            with (partial_folder / name).open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
        partial_folder.rename(out)
    finally:
        shutil.rmtree(partial_folder, ignore_errors=True)
    return counts


def _scribbles(shape: tuple[int, ...], random: np.random.Generator) -> NDArray[np.uint8]:
    """Each is two straight strokes from a corner, at 0° to 72°, of which the second may be flipped."""

    def stroke() -> NDArray[np.bool_]:
        image, angle = Image.new("1", (shape[1], shape[0])), random.uniform(0, math.radians(72))
        ImageDraw.Draw(image).line([0, 0, 99 * math.sin(angle), 99 * math.cos(angle)], fill=1)
        return np.array(image)

    strokes = [
        stroke() | np.flip(stroke(), tuple(np.flatnonzero(random.random(2) < 1 / 3)))
        for _ in range(_SCRIBBLES)
    ]
    return (np.array(strokes) * random.uniform(0.8, 1, (_SCRIBBLES, *shape)) * 255).astype(np.uint8)


def _megapixel(
    path: Path, digits: Digits, scribbles: NDArray[np.uint8], side: int, random: np.random.Generator
) -> Drawn:
    """Katharopoulos and Fleuret 2019: three digits of the scene's class, two of others, and scribbles."""
    (images, labels), scene, boxes = digits, np.zeros((side, side), np.uint8), list[Box]()
    label, shape = random.choice(np.unique(labels)), np.array(images.shape[1:])
    for index in [
        *random.choice(np.flatnonzero(labels == label), 3),
        *random.choice(np.flatnonzero(labels != label), 2),
    ]:
        anywhere = (
            Box(*random.integers(side - shape + 1).tolist(), *shape.tolist()) for _ in itertools.count()
        )
        box = next(box for box in anywhere if not any(overlap(box, each) for each in boxes))
        scene[box.slices] = images[index]
        boxes.append(box)
    for scribble in scribbles[random.integers(len(scribbles), size=_SCRIBBLES)]:
        scene[Box(*random.integers(shape, side - 2 * shape + 1).tolist(), *shape.tolist()).slices] = scribble
    Image.fromarray(scene).save(path, compress_type=zlib.Z_RLE)
    return str(label), boxes[:3]


def _nested(path: Path, digits: Digits, random: np.random.Generator) -> Drawn:
    """Four grey squares. One holds four chequers; one of those holds four digits; and one of those is sharp.

    Each mark adds nothing to the mean of a pixel two levels up, so only the next level tells cue from decoy.
    """
    (images, labels), square = digits, np.full((512, 512), 88.0)
    chequer = np.kron(64 * (np.indices((4, 4)).sum(axis=0) % 2) - 32, np.ones((32, 32)))
    chequers, cells = (_slots(4, side, random) for side in (128, 32))
    for corner in chequers:
        square[_at(corner, chequer)] += chequer
    chosen, margin = random.integers(len(images), size=_MARKS), (32 - np.array(images.shape[1:])) // 2
    for number, (corner, index) in enumerate(zip(chequers[0] + cells, chosen, strict=True)):
        ink = np.zeros((32, 32))
        ink[_at(margin, images[index])] = images[index] / 2
        square[_at(corner, ink)] += (_blurred(ink, 2) if number else ink) - _blurred(ink, 4)
    corners = _slots(NESTED_SIDE // 1024, 1024, random) + 64 * random.integers(8, size=(_MARKS, 2))
    _write_pyramid(path, corners, [square, *[np.full_like(square, 88)] * (_MARKS - 1)])
    return str(labels[chosen[0]]), [
        Box(*(corners[0] + chequers[0] + cells[0] + margin).tolist(), *images.shape[1:])
    ]


def _at(corner: NDArray[Any], like: NDArray[Any]) -> tuple[slice, slice]:
    return Box._make([*corner, *like.shape]).slices


def _slots(count: int, side: int, random: np.random.Generator) -> NDArray[np.int64]:
    """The corners (marks, 2) of different cells among count × count."""
    return side * np.stack(np.divmod(random.choice(count**2, _MARKS, replace=False), count), axis=-1)


def _blurred(pixels: NDArray[Any], level: int) -> NDArray[Any]:
    return np.kron(block_means(pixels[..., None], level)[..., 0], np.ones((1 << level,) * 2))


def _write_pyramid(path: Path, corners: NDArray[np.int64], squares: list[NDArray[Any]]) -> None:
    """Black, but for those squares. An empty tile takes no room in a TIFF."""
    with tifffile.TiffWriter(path) as file:
        for level in _NESTED_LEVELS:
            tiles: dict[tuple[int, ...], NDArray[np.uint8]] = {}
            for corner, square in zip(corners >> level, squares, strict=True):
                pixels = block_means(square[..., None], level)[..., 0].round()
                start, reach = corner % _TILE, (corner % _TILE + len(pixels) - 1) // _TILE + 1
                block = np.zeros(reach * _TILE, np.uint8)
                block[_at(start, pixels)] = pixels
                for place in np.ndindex(*reach):
                    tile = tiles.setdefault(
                        tuple((corner // _TILE + place).tolist()), np.zeros((_TILE, _TILE), np.uint8)
                    )
                    tile |= block[_at(np.array(place) * _TILE, tile)]
            count = -(-(side := NESTED_SIDE >> level) // _TILE)
            role: dict[str, Any] = {"subfiletype": 1} if level else {"subifds": len(_NESTED_LEVELS) - 1}
            content = (
                zlib.compress(tiles[place].tobytes(), 1) if place in tiles else b""
                for place in np.ndindex(count, count)
            )
            file.write(
                content,
                shape=(side, side),
                dtype="uint8",
                tile=(_TILE, _TILE),
                compression="zlib",
                maxworkers=1,
                software=OWN_SOFTWARE,
                **role,
            )
