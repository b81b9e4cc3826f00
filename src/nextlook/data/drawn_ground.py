"""Drawn ground as seen from above, of any size: tanks, planes and courts among trees, roofs and roads."""

import csv
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageDraw

from nextlook.core.boxes import Box
from nextlook.progress import Show

Boxed = list[tuple[Box, str]]

SIDE = 384  # of a scene to train on

_PLOT = 192  # pixels a side that one site has to itself
_FIELD = 96  # over which the ground's colour changes
_SIZES = {"tank": (14, 30), "plane": (24, 52), "court": (30, 56)}
_MOST = {"tank": 12, "plane": 4, "court": 3}  # at one site
# Half of a plane, nose first. It is 1 across.
_WING = [
    (0, -0.5),
    (0.07, -0.38),
    (0.07, -0.14),
    (0.5, 0.1),
    (0.5, 0.19),
    (0.07, 0.08),
    (0.05, 0.34),
    (0.2, 0.48),
]
_MOSAIC_TAGS = [  # GeoTIFF's words for half a metre a pixel, its corner, and UTM zone 33N
    (33550, "d", 3, (0.5, 0.5, 0), True),
    (33922, "d", 6, (0, 0, 0, 400_000, 5_500_000, 0), True),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633), True),
]


def drawn_ground(side: int, share: float, random: np.random.Generator) -> tuple[Image.Image, Boxed]:
    """That share of its plots hold a site, with one or more objects of one class."""
    tints = np.array([96, 116, 74]) + random.normal(0, 9, (side // _FIELD + 1,) * 2)[..., None] * [
        1.5,
        1,
        0.9,
    ]
    image = Image.fromarray(tints.astype(np.uint8)).resize((side, side), Image.Resampling.BILINEAR)
    pen, boxes = ImageDraw.Draw(image), Boxed()
    plots = _PLOT * np.array([*np.ndindex(side // _PLOT, side // _PLOT)])
    for corner in plots:
        _clutter(pen, corner, random)
    for corner in plots[random.random(len(plots)) < share]:
        boxes += _site(pen, corner, random)
    return image, boxes


def write_ground(folder: Path, scenes: int, random: np.random.Generator, show: Show) -> Path:
    """Scenes in `folder`/scenes. Returns the table of their boxes."""
    (folder / "scenes").mkdir(parents=True)
    with (table := folder / "boxes.csv").open("w", newline="", encoding="utf-8") as file:
        (rows := csv.writer(file)).writerow(("file", "label", "xmin", "ymin", "xmax", "ymax"))
        for number in range(scenes):
            image, boxes = drawn_ground(SIDE, 0.4, random)
            image.save(folder / "scenes" / (name := f"{number:03}.png"), compress_level=1)
            rows.writerows(
                (name, label, x, y, x + width, y + height) for (y, x, height, width), label in boxes
            )
            show("Drawing the scenes", (number + 1) / scenes)
    return table


def as_mosaic(image: Image.Image) -> bytes:
    """A tiled GeoTIFF with overviews."""
    with tifffile.TiffWriter(file := io.BytesIO()) as tiff:
        for level in range(4):
            tiff.write(
                np.asarray(image.reduce(1 << level)),
                tile=(256, 256),
                compression="zlib",
                compressionargs={"level": 1},
                predictor=True,
                metadata=None,
                subfiletype=int(level > 0),
                extratags=[] if level else _MOSAIC_TAGS,
            )
    return file.getvalue()


def _clutter(pen: ImageDraw.ImageDraw, corner: Any, random: np.random.Generator) -> None:
    """Trees are round, as tanks are, and roofs are oblong, as courts are."""
    if random.random() < 0.25:
        pen.line((corner + random.uniform(0, _PLOT, (2, 2))).ravel().tolist(), (128, 124, 116), 5)
    for _ in range(random.poisson(3)):
        centre, shade = corner + random.uniform(0, _PLOT, 2), int(random.integers(-12, 13))
        pen.circle(centre.tolist(), random.uniform(4, 13), (48 + shade, 78 + shade, 44))
    for _ in range(random.poisson(0.7)):
        centre, turn = corner + random.uniform(0, _PLOT, 2), random.uniform(0, math.pi)
        colour = (150, 92, 72) if random.random() < 0.6 else (168, 168, 172)
        pen.polygon(_placed(_oblong(0.6), centre, random.uniform(14, 40), turn), colour, (70, 62, 58))


def _site(pen: ImageDraw.ImageDraw, corner: Any, random: np.random.Generator) -> Boxed:
    """Its objects stand in rows, close together."""
    label, boxes = str(random.choice([*_SIZES])), Boxed()
    size, count = random.uniform(*_SIZES[label]), random.integers(1, _MOST[label] + 1)
    pitch, columns = 1.2 * size + 2, math.ceil(math.sqrt(count))
    start = corner + random.uniform(0, _PLOT - columns * pitch, 2) + pitch / 2
    for number in range(count):
        centre = start + pitch * np.array(divmod(number, columns)) + random.uniform(-1, 1, 2)
        points = np.array(_object(pen, label, centre, size * random.uniform(0.85, 1), random))
        (left, top), (right, bottom) = points.min(axis=0).astype(int), points.max(axis=0).astype(int) + 1
        boxes.append((Box(int(top), int(left), int(bottom - top), int(right - left)), label))
    return boxes


def _object(
    pen: ImageDraw.ImageDraw, label: str, centre: Any, size: float, random: np.random.Generator
) -> Any:
    """Draws it, and returns the points (x, y) of its outline."""
    turn, white = random.uniform(0, 2 * math.pi), (int(random.integers(195, 245)),) * 3
    if label == "tank":
        pen.circle(centre.tolist(), size / 2, white, (60, 60, 66))
        pen.circle(centre.tolist(), size / 8, (120, 120, 128))
        return [centre - size / 2, centre + size / 2]
    if label == "plane":
        pen.polygon(
            outline := _placed([*_WING, *((-x, y) for x, y in _WING[::-1])], centre, size, turn), white
        )
        return outline
    pen.polygon(outline := _placed(_oblong(0.55), centre, size, turn), (58, 96, 156), white, 2)
    pen.line(_placed([(0, -0.27), (0, 0.27)], centre, size, turn), white, 2)
    return outline


def _oblong(width: float) -> list[tuple[float, float]]:
    return [(x / 2, y * width / 2) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))]


def _placed(points: Any, centre: Any, size: float, turn: float) -> list[tuple[float, float]]:
    cos, sin = size * math.cos(turn), size * math.sin(turn)
    return [(centre[0] + cos * x - sin * y, centre[1] + sin * x + cos * y) for x, y in points]
