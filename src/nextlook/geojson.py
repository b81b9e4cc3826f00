"""An answer's reads and evidence as GeoJSON, for QGIS and QuPath."""

from collections.abc import Sequence
from typing import Any

_COLOURS = {"read": [255, 127, 14], "evidence": [232, 23, 125]}


def geojson_of(answer: Any) -> dict[str, Any]:
    """Of a `Trace` or a `Prediction`: in its `georeference`'s map coordinates, or else in pixels."""
    place = answer.georeference
    reads = [
        _feature(box, "read", f"{kind} {number}", {"read": number}, place)
        for number, (box, kind) in enumerate(zip(answer.boxes, answer.kinds, strict=True), start=1)
    ]
    evidence = [
        _feature(box, "evidence", answer.label, {"rank": rank, "probability": answer.probability}, place)
        for rank, box in enumerate(answer.evidence, start=1)
    ]
    # The `crs` member is from GeoJSON's first specification, which GDAL and QGIS still follow.
    named = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{place and place.epsg}"}}
    return {
        "type": "FeatureCollection",
        **({"crs": named} if place and place.epsg else {}),
        "features": reads + evidence,
    }


def _feature(box: Sequence[int], kind: str, name: str, figures: dict[str, float], place: Any) -> Any:
    """With the properties that QuPath reads."""
    top, left, bottom, right = box[0], box[1], box[0] + box[2], box[1] + box[3]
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
