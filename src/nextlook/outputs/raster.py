"""Where a search looked and what it expects elsewhere, on a grid over the scene, and as a GeoTIFF."""

import io
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from nextlook.core.boxes import covered
from nextlook.core.scene import Georeference
from nextlook.geojson import FINDS_MARK
from nextlook.model.finds import Finds

MOST_CELLS = 2_048  # along a side

_LEAST_CELL = 4  # pixels
_TRANSFORMATION, _KEYS, _NUMBERS, _TEXT, _GDAL_METADATA = 34264, 34735, 34736, 34737, 42112  # TIFF tags
_RASTER_TYPE, _PIXEL_IS_AREA = 1025, 1


def bands_of(finds: Finds, most: int = MOST_CELLS) -> dict[str, NDArray[np.float32]]:
    """Each (rows, columns) covers exactly the scene. docs/find.md says what they hold."""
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
    bands = bands_of(finds)
    values, place = (
        np.stack([*bands.values()]),
        finds.georeference or Georeference(((1, 0, 0), (0, 1, 0)), None),
    )
    down, across = np.divide(finds.size, values.shape[1:])
    names = "".join(
        f'<Item name="DESCRIPTION" sample="{number}" role="description">{name}</Item>'
        for number, name in enumerate(bands)
    )
    matrix = np.array(place.matrix) * [across, down, 1]
    tifffile.imwrite(
        file := io.BytesIO(),
        values,
        photometric="minisblack",
        planarconfig="separate",
        tile=(256, 256),
        compression="zlib",
        metadata=None,
        software=FINDS_MARK,
        extratags=[
            *geotags(matrix, *place.geokeys),
            (_GDAL_METADATA, "s", 0, f"<GDALMetadata>{names}</GDALMetadata>", True),
        ],
    )
    return file.getvalue()


def geotags(matrix: Any, keys: tuple[int, ...], numbers: tuple[float, ...] = (), text: str = "") -> list[Any]:
    """For tifffile. The matrix (2, 3) is of the pixels' corners, whatever the keys' own file had."""
    transformation = np.diag([0.0, 0, 0, 1])
    transformation[:2, [0, 1, 3]] = matrix
    entries = np.array(keys[: len(keys) // 4 * 4], int).reshape(-1, 4)
    entries[entries[:, 0] == _RASTER_TYPE, 3] = _PIXEL_IS_AREA
    tags = (
        (_TRANSFORMATION, "d", transformation.ravel().tolist()),
        (_KEYS, "H", entries.ravel().tolist()),
        (_NUMBERS, "d", numbers),
        (_TEXT, "s", text.encode()),
    )
    return [(code, kind, len(value), value, True) for code, kind, value in tags if value]


def _shared_out(amounts: NDArray[Any], cell: float, side: int, count: int) -> NDArray[np.float64]:
    """Rows of `cell` pixels, as `count` equal rows of the same side, with the same sum."""
    edges = np.minimum(np.arange(len(amounts) + 1) * cell, side)
    at = np.interp(np.linspace(0, side, count + 1), edges, np.arange(len(edges)))
    row = np.minimum(at.astype(int), len(amounts) - 1)
    above = amounts.cumsum(axis=0)[row] - (1 - (at - row))[:, None] * amounts[row]
    return np.diff(above, axis=0).clip(min=0)
