"""Boxes as GeoJSON."""

from typing import Any

from nextlook.core.boxes import Box
from nextlook.core.scene import Georeference

_COLOURS = {"read": [255, 127, 14], "evidence": [232, 23, 125]}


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
