"""Large tiled GeoTIFFs with overviews, made of small boxed scenes."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from nextlook import Box

Boxed = list[tuple[Box, str]]
Scene = tuple[Path, Boxed]
Placed = tuple[int, int, Image.Image]  # a top, a left, and the picture

_TILE = 256
_PLOT = 512
_GRID = 256  # pixels, on which sparse scenes lie, so that each level has them at whole pixels


def write_mosaic(path: Path, scenes: Sequence[Scene], side: int) -> Boxed:
    """Whole scenes in rows, with black between. Once all are used they come again, mirrored."""
    order = [scenes[at] for at in np.random.default_rng(0).permutation(len(scenes))]
    endless = cycle([(*scene, is_mirrored) for is_mirrored in (False, True) for scene in order])
    mosaic, boxes, top, left, tallest = Image.new("RGB", (side, side)), Boxed(), 0, 0, 0
    while True:
        # Scenes of a like height share a row, which leaves less black.
        for file, own, is_mirrored in sorted(
            islice(endless, 64), key=lambda each: Image.open(each[0]).height
        ):
            image = Image.open(file)
            if left + image.width > side:
                top, left, tallest = top + tallest, 0, 0
            if top + image.height > side:
                _write(path, [(0, 0, mosaic)], (top + tallest, side))
                return boxes
            mosaic.paste(
                image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_mirrored else image, (left, top)
            )
            for (y, x, height, width), name in own:
                boxes.append(
                    (
                        Box(top + y, left + (image.width - x - width if is_mirrored else x), height, width),
                        name,
                    )
                )
            left, tallest = left + image.width, max(tallest, image.height)


def write_sparse(path: Path, scenes: Sequence[Scene], side: int) -> Boxed:
    """Each scene once, at a random place on black."""
    plots, placed, boxes = side // (8 * _GRID), [], Boxed()
    random = np.random.default_rng(0)
    for plot, (file, own) in zip(random.choice(plots**2, len(scenes), replace=False), scenes, strict=True):
        top, left = (_GRID * (8 * np.array(divmod(plot, plots)) + random.integers(0, 2, 2))).tolist()
        placed.append((top, left, Image.open(file).convert("RGB")))
        boxes += [(box._replace(top=top + box.top, left=left + box.left), name) for box, name in own]
    _write(path, placed, (side, side))
    return boxes


def write_ground(path: Path, scenes: Sequence[Scene], side: int) -> Boxed:
    """Plots of real ground from edge to edge. Only one in a hundred is from a boxed scene."""
    random, placed, boxes = np.random.default_rng(0), [], Boxed()
    large = [scene for scene in scenes if min(Image.open(scene[0]).size) >= _PLOT]
    empty = [Image.open(file).convert("RGB").crop((0, 0, _PLOT, _PLOT)) for file, own in large if not own]
    empty += [each.transpose(way) for each in empty for way in Image.Transpose]
    boxed = [
        (file, own)
        for file, own in large
        if own and all(max(y + h, x + w) <= _PLOT for (y, x, h, w), _ in own)
    ]
    corners = [*product(range(0, side, _PLOT), repeat=2)]
    for rank, (top, left) in zip(random.permutation(len(corners)), corners, strict=True):
        if rank % 100:
            placed.append((top, left, empty[random.integers(len(empty))]))
        else:
            file, own = boxed[rank // 100 % len(boxed)]
            placed.append((top, left, Image.open(file).convert("RGB").crop((0, 0, _PLOT, _PLOT))))
            boxes += [(box._replace(top=top + box.top, left=left + box.left), name) for box, name in own]
    _write(path, placed, (side, side))
    return boxes


def _write(path: Path, placed: list[Placed], size: tuple[int, int]) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for level in range((max(size) // 512).bit_length() + 1):
            height, width = (-(-side >> level) for side in size)
            reduced = {
                key: each.reduce(1 << level) for key, each in {id(each): each for *_, each in placed}.items()
            }
            shrunk = [(top >> level, left >> level, reduced[id(image)]) for top, left, image in placed]
            tiff.write(
                _tiles(shrunk, height, width),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(_TILE, _TILE),
                photometric="rgb",
                compression="zstd",
                subfiletype=int(level > 0),
                metadata=None,
            )


def _tiles(placed: list[Placed], height: int, width: int) -> Iterator[np.ndarray | None]:
    """A tile that no picture touches is left out of the file."""
    for top, left in product(range(0, height, _TILE), range(0, width, _TILE)):
        if not left:
            in_row = [(y, x, image) for y, x, image in placed if y - _TILE < top < y + image.height]
        tile = None if top or left else np.zeros((_TILE, _TILE, 3), np.uint8)  # the first gives the type
        for y, x, image in in_row:
            if x - _TILE < left < x + image.width:
                part = np.asarray(image.crop((left - x, top - y, left - x + _TILE, top - y + _TILE)))
                tile = part if tile is None else np.maximum(tile, part)
        yield tile
