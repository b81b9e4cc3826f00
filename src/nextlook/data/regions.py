"""`nextlook.read_regions`: a mask or polygons as the boxes that an episode may not touch."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from nextlook.core.boxes import Box
from nextlook.core.options import MAX_FORBIDDEN
from nextlook.data.formats.annotations.documents import faults_named, json_of
from nextlook.data.formats.annotations.geojson import GEOJSON, Layer
from nextlook.data.formats.annotations.masks import mask_of
from nextlook.errors import UsageError
from nextlook.scenes.images import open_scene

_CELLS = 1_024  # along the longer side, at most

Ring = NDArray[np.float64]  # (points, 2), as x and y


def read_regions(file: str | os.PathLike[str], image: Any = None) -> list[Box]:
    """Boxes that cover a mask's non-zero pixels or a GeoJSON file's polygons, to pass as `forbidden`.

    They cover a little more where the outline is finer than 1/1,024 of the scene, and never less.

    Args:
        file: An image, or a `.geojson` file.
        image: The scene, as `Model.look` takes it. A mask is stretched over it, and if it lies on a map,
            polygons other than QuPath's are in map coordinates. Without it, the file is in pixels.

    >>> cloud = np.zeros((12, 16), np.uint8)
    >>> cloud[:4, 8:] = 255
    >>> Image.fromarray(cloud).save("cloud.png")
    >>> read_regions("cloud.png")
    [Box(top=0, left=8, height=4, width=8)]
    """
    path = Path(file)
    if not path.is_file():
        raise UsageError(f"There is no mask or GeoJSON file at {path}. Check the path.")
    scene = None if image is None else open_scene(image)
    size, place = (None, None) if scene is None else (scene.size, scene.georeference)
    if path.suffix.lower() not in (".geojson", ".json"):
        mask = mask_of(path)
        height, width = size or mask.shape
        if abs(len(mask) * width - mask.shape[1] * height) > 2 * max(height, width):
            raise UsageError(
                f"{path} is {len(mask)}×{mask.shape[1]}, and the scene is {height}×{width}. "
                "Give a mask of the scene's proportions."
            )
        return _covering(mask, height / len(mask), width / mask.shape[1])
    with faults_named(path, GEOJSON):
        layer = Layer.of(json_of(path), path)
    if not (polygons := [*map(_rings, layer.in_pixels(place, size))]):
        return []
    reach = np.concatenate([rings[0] for rings in polygons]).max(axis=0)[::-1].clip(1, 2**30)
    height, width = size or map(math.ceil, reach)
    cell = math.ceil(max(height, width) / _CELLS)
    if not (cells := _painted(polygons, height, width, cell)).any():
        raise UsageError(f"The polygons of {path} all lie outside the scene. {layer.why_outside(place)}")
    return _covering(cells, cell, cell)


def _rings(shape: Any) -> list[Ring]:
    """A polygon's outside and then its holes, or a line or a point."""
    lines = [shape.exterior, *shape.interiors] if shape.geom_type == "Polygon" else [shape]
    return [np.array(line.coords)[:, :2] for line in lines]


def _painted(polygons: list[list[Ring]], height: int, width: int, cell: int) -> NDArray[np.bool_]:
    shape = -(-width // cell), -(-height // cell)
    total = Image.new("1", shape)
    for rings in polygons:
        layer = Image.new("1", shape) if len(rings) > 1 else total
        draw = ImageDraw.Draw(layer)
        lines = [
            np.floor(np.vstack([ring, ring[:1]]) / cell).clip(-(2**20), 2**20).ravel().tolist()
            for ring in rings
        ]
        for number, line in enumerate(lines):
            draw.polygon(line, fill=number == 0)
        for line in lines:  # a cell that an edge only grazes counts too
            draw.line(line, fill=1, width=3)
        if layer is not total:
            total.paste(1, mask=layer)
    return np.asarray(total)


def _covering(cells: NDArray[np.bool_], tall: float, wide: float) -> list[Box]:
    """Cells are merged four at a time until they, and then the boxes, are few enough."""
    while max(cells.shape) > _CELLS or len(runs := _rectangles(cells)) > MAX_FORBIDDEN:
        padded = np.pad(cells, [(0, side % 2) for side in cells.shape])
        cells = padded[::2, ::2] | padded[1::2, ::2] | padded[::2, 1::2] | padded[1::2, 1::2]
        tall, wide = 2 * tall, 2 * wide
    corners = [
        (math.floor(top * tall), math.floor(left * wide), math.ceil(bottom * tall), math.ceil(right * wide))
        for top, left, bottom, right in runs
    ]
    return [Box(top, left, bottom - top, right - left) for top, left, bottom, right in corners]


def _rectangles(cells: NDArray[np.bool_]) -> list[tuple[int, int, int, int]]:
    """The top, left, bottom and right of each run of a row, joined with the same run in the rows below."""
    found, began = [], dict[tuple[int, int], int]()
    for row, line in enumerate(np.pad(cells, ((0, 1), (1, 1)))):
        runs = {(left, right) for left, right in np.flatnonzero(np.diff(line)).reshape(-1, 2).tolist()}
        found += [(top, run[0], row, run[1]) for run, top in began.items() if run not in runs]
        began = {run: began.get(run, row) for run in sorted(runs)}
    return found
