"""Where a search looked and what it expects elsewhere, on a grid over the scene, and as a GeoTIFF."""

import warnings
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray

from nextlook.core.boxes import covered
from nextlook.core.scene import Georeference
from nextlook.geojson import FINDS_MARK
from nextlook.model.finds import Finds

MOST_CELLS = 2_048  # along a side

_LEAST_CELL = 4  # pixels


def bands_of(finds: Finds, most: int = MOST_CELLS) -> dict[str, NDArray[np.float32]]:
    """Each (rows, columns) covers exactly the scene. `write_finds` says what they hold."""
    cell = max(_LEAST_CELL, -(-max(finds.size) // most))
    shape = rows, columns = -(-finds.size[0] // cell), -(-finds.size[1] // cell)
    bands = {name: np.zeros(shape, np.float32) for name in ("search", "random", "expected", "unread")}
    for kind, level, box in (*finds.reads, *(("unread", 0, box) for box, _ in finds.unread)):
        if kind != "overview":
            touched = (
                slice(max(0, each.start), max(0, each.stop)) for each in covered(box, finds.size, shape)
            )
            cells = bands[kind][*touched]
            np.maximum(cells, 0.5**level, out=cells)
    if (expected := np.array(finds.expected)).size:
        by_row = _shared_out(expected, finds.expected_cell, finds.size[0], rows)
        bands["expected"][:] = _shared_out(by_row.T, finds.expected_cell, finds.size[1], columns).T
    return bands


def geotiff_of(finds: Finds) -> bytes:
    """On the scene's map, or else in its pixels' coordinates."""
    bands, place = bands_of(finds), finds.georeference or Georeference(((1, 0, 0), (0, 1, 0)), None)
    count, rows, columns = (values := np.stack([*bands.values()])).shape
    matrix = np.array(place.matrix) * [finds.size[1] / columns, finds.size[0] / rows, 1]
    grid = {"width": columns, "height": rows, "crs": place.crs, "transform": rasterio.Affine(*matrix.flat)}
    storage = {"tiled": True, "compress": "deflate", "interleave": "band"}
    warnings.filterwarnings("ignore", "The given matrix is equal to Affine.identity")
    with rasterio.MemoryFile() as file:
        with file.open("GTiff", count=count, dtype=values.dtype, **grid, **storage) as dataset:
            # Before the pixels, so that the mark lies at the start of the file.
            dataset.update_tags(TIFFTAG_SOFTWARE=FINDS_MARK)
            dataset.descriptions = tuple(bands)
            dataset.write(values)
        return file.read()


def _shared_out(amounts: NDArray[Any], cell: float, side: int, count: int) -> NDArray[np.float64]:
    """Rows of `cell` pixels, as `count` equal rows of the same side, with the same sum."""
    edges = np.minimum(np.arange(len(amounts) + 1) * cell, side)
    at = np.interp(np.linspace(0, side, count + 1), edges, np.arange(len(edges)))
    row = np.minimum(at.astype(int), len(amounts) - 1)
    above = amounts.cumsum(axis=0)[row] - (1 - (at - row))[:, None] * amounts[row]
    return np.diff(above, axis=0).clip(min=0)
