"""A scene's place on a map, and boxes as GeoJSON."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextlook.core.boxes import Box

METRES = {
    "nm": 1e-9,
    "um": 1e-6,
    "µm": 1e-6,
    "\\u00b5m": 1e-6,
    "micron": 1e-6,
    "mm": 1e-3,
    "cm": 1e-2,
    "m": 1.0,
}
METRES |= {"nanometer": 1e-9, "micrometer": 1e-6, "millimeter": 1e-3, "centimeter": 1e-2, "meter": 1.0}

_COLOURS = {"read": [255, 127, 14], "evidence": [232, 23, 125]}


@dataclass(frozen=True)
class Georeference:
    """(x, y) on the map = matrix · (column, row, 1), for the corners of pixels."""

    matrix: tuple[tuple[float, ...], ...]  # (2, 3)
    epsg: int | None

    def to_map(self, points: ArrayLike) -> NDArray[np.float64]:
        matrix = np.array(self.matrix)
        return np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]

    def to_pixels(self, points: ArrayLike) -> NDArray[np.float64]:
        matrix = np.array(self.matrix)
        return (np.asarray(points) - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T


def feature(box: Box, kind: str, name: str, figures: dict[str, float], place: Georeference | None) -> Any:
    """With the properties that QuPath reads."""
    top, left, bottom, right = box.top, box.left, box.top + box.height, box.left + box.width
    ring = [[left, top], [left, bottom], [right, bottom], [right, top], [left, top]]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [place.to_map(ring).tolist() if place else ring]},
        "properties": {
            "objectType": "annotation",
            "name": name,
            "classification": {"name": kind, "color": _COLOURS[kind]},
            "measurements": figures,
        },
    }


def collection(features: list[Any], place: Georeference | None) -> dict[str, Any]:
    """The `crs` member is from GeoJSON's first specification, which GDAL and QGIS still follow."""
    named = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{place and place.epsg}"}}
    return {
        "type": "FeatureCollection",
        **({"crs": named} if place and place.epsg else {}),
        "features": features,
    }
