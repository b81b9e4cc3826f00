"""Reads, evidence and finds as GeoJSON, for QGIS and QuPath."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

FINDS_MARK = "nextlook find"
UNKNOWN_CRS = 'LOCAL_CS["unknown",UNIT["unknown",1]]'  # the scene's own, which its files do not name

_COLOURS = {"read": "ff7f0e", "evidence": "e8177d"}
# Bright, to stand out on ground and on tissue.
_OF_CLASSES = "ff2d95 00e5ff ffe600 7cff3a ff7a1a b388ff ff3b30 3d7bff 00ffb3 ffb3d9".split()  # noqa: SIM905


def geojson_of(answer: Any) -> dict[str, Any]:
    """Of a `Trace` or a `Prediction`: in its `georeference`'s map coordinates, or else in pixels."""

    def feature(box: Sequence[int], kind: str, name: str, **figures: float) -> dict[str, Any]:
        properties = {"objectType": "annotation", "name": name, **_for_qupath(kind, _COLOURS[kind], figures)}
        return _feature(box, properties, answer.georeference)

    reads = [
        feature(box, "read", f"{kind} {number}", read=number)
        for number, (box, kind) in enumerate(zip(answer.boxes, answer.kinds, strict=True), start=1)
    ]
    evidence = [
        feature(box, "evidence", answer.label, rank=rank, probability=answer.probability)
        for rank, box in enumerate(answer.evidence, start=1)
    ]
    return _collection(reads + evidence, answer.georeference)


def geojson_of_finds(finds: Any) -> dict[str, Any]:
    """The counted objects of a `Finds`. QGIS styles by plain properties, and QuPath reads nested ones."""
    colours, features = class_colours(finds), []
    for each in finds.objects:
        figures = {"probability": each.probability}
        nested = _for_qupath(each.label, colours[each.label], figures)
        properties = {"label": each.label, **figures, "objectType": "detection", **nested}
        features.append(_feature(each.box, properties, finds.georeference))
    return _collection(features, finds.georeference, generator=FINDS_MARK, partial=finds.partial)


def geojson_of_labels(
    objects: Iterable[tuple[Sequence[int], str, str]], classes: Sequence[str], place: Any
) -> dict[str, Any]:
    """Of a person's boxes, each with its class and its origin."""
    colours, features = dict(zip(classes, cycle(_OF_CLASSES))), []
    for box, name, origin in objects:
        plain = {"label": name, "origin": origin, "objectType": "annotation"}
        features.append(_feature(box, plain | _for_qupath(name, colours[name], {}), place))
    return _collection(features, place)


def classes_in(finds: Any) -> list[str]:
    """In the model's order."""
    return [*dict.fromkeys([*finds.counts, *(each.label for each in (*finds.objects, *finds.doubtful))])]


def class_colours(finds: Any) -> dict[str, str]:
    """As six hexadecimal digits."""
    return dict(zip(classes_in(finds), cycle(_OF_CLASSES)))


def _collection(features: list[dict[str, Any]], place: Any, **members: object) -> dict[str, Any]:
    # `crs` is from GeoJSON's first specification. GDAL and QGIS still follow it, and else assume degrees.
    if place:
        name = f"urn:ogc:def:crs:EPSG::{place.epsg}" if place.epsg else place.wkt or UNKNOWN_CRS
        members["crs"] = {"type": "name", "properties": {"name": name}}
    return {"type": "FeatureCollection", **members, "features": features}


def _for_qupath(name: str, colour: str, figures: dict[str, float]) -> dict[str, Any]:
    """QuPath refuses a class that has no colour."""
    return {"classification": {"name": name, "color": [*bytes.fromhex(colour)]}, "measurements": figures}


def _feature(box: Sequence[int], properties: dict[str, Any], place: Any) -> dict[str, Any]:
    top, left, bottom, right = box[0], box[1], box[0] + box[2], box[1] + box[3]
    ring = [[left, top], [left, bottom], [right, bottom], [right, top], [left, top]]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [place.to_map(ring).tolist() if place else ring]},
        "properties": properties,
    }
