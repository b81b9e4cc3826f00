"""GeoJSON, in a map's coordinates or, as QuPath writes it, in pixels."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.scene import Georeference
from nextlook.data.formats.annotations.drawings import Drawing, Kind, Outline, Size, marks_ignored
from nextlook.data.formats.annotations.reading import NO_OBJECTS, Reading
from nextlook.errors import UsageError
from nextlook.scenes.limits import MAX_DEPTH
from nextlook.scenes.markup import TOO_DEEP

GEOJSON, QUPATH = "GeoJSON", "QuPath"

_DEGREES = "OGC:CRS84"
_TYPES = ("Feature", "FeatureCollection", "GeometryCollection", "Point", "LineString", "Polygon")
_CLASS_KEYS = ("classification", "label", "class", "class_name", "classname", "category")
_DETECTIONS = ("detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject")
_ANNOTATIONS = ("annotation", "tmaCore", "tma_core", "PathAnnotationObject", "TMACoreObject")
_OTHER_PLANES = "shape(s) on another plane of a stack than the first"
_PIECES = 16  # of a shape's longer side, since a straight edge bends in another projection

Shapes = NDArray[np.object_]  # of shapely's polygons, lines and points


@dataclass(frozen=True)
class Layer:
    source: Path
    shapes: Shapes
    properties: list[dict[str, Any]]  # of each shape
    crs: str | None  # as the file states it, which GeoJSON's first specification allowed
    is_qupath: bool

    @classmethod
    def of(cls, content: Any, source: Path) -> "Layer":
        import shapely

        try:
            parts = [*_parts(content, {}, None, 0)]
        except shapely.errors.ShapelyError as error:
            raise ValueError(str(error)) from None
        shapes, properties, systems = zip(*parts, strict=True) if parts else ((), (), ())
        if not (abs(shapely.get_coordinates(np.array(shapes, object))) < 1e15).all():
            raise ValueError("a coordinate is not a finite number")
        if len(set(systems)) > 1:
            raise ValueError("its features state different CRSs")
        crs = next(iter(systems), None)
        return cls(source, np.array(shapes, object), [*properties], crs, any(map(_is_qupath, properties)))

    @property
    def is_in_pixels(self) -> bool:
        """Whatever the scene."""
        return self.is_qupath and not self.crs

    def in_pixels(self, place: Georeference | None, size: Size | None) -> Shapes:
        """On a scene of that size, which lies there."""
        import shapely

        if self.is_in_pixels or not len(self.shapes):
            return self.shapes
        points = shapely.get_coordinates(self.shapes)
        may_be_degrees = bool((abs(points) <= (360, 90)).all())
        if place is None or size is None:
            self._refuse_if_on_a_map(points, may_be_degrees)
            return self.shapes
        # GeoJSON is in degrees unless it says otherwise, but files in a map's own units often say nothing.
        systems = [self.crs] if self.crs else [_DEGREES, None] if may_be_degrees else [None]
        scene = shapely.box(0, 0, size[1], size[0])
        for crs in systems:
            if shapely.intersects(shapely.envelope(shapes := self._placed(crs, place)), scene).any():
                return shapes
        is_inside = (points >= 0).all() and (points <= size[::-1]).all()
        return self.shapes if is_inside and not (self.crs or may_be_degrees) else shapes

    def why_outside(self, place: Georeference | None) -> str:
        if place is None or self.is_in_pixels:
            return "Its coordinates are read as the scene's pixels. Check that it belongs to this scene."
        stated = f"It is in {_name_of(self.crs)}" if self.crs else "It states no CRS"
        if place.crs is None:
            return f"{stated}, and the scene's world file does not name its own. Put a .prj file beside that."
        return (
            f"{stated}, and the scene is in {_name_of(place.crs)}. Converted to that, it lies elsewhere. "
            "Check the CRS of each, and that they belong together."
        )

    def _refuse_if_on_a_map(self, points: NDArray[np.float64], may_be_degrees: bool) -> None:
        import shapely

        if self.crs:  # some tools state degrees for anything
            system = _system(self.crs)
            is_on_a_map = may_be_degrees if system.is_geographic else not system.is_engineering
        else:  # read as pixels, degrees give specks
            bounds = shapely.bounds(self.shapes)
            largest = (bounds[:, 2:] - bounds[:, :2]).max() or np.ptp(points, axis=0).max()
            is_on_a_map = may_be_degrees and 0 < largest < 1
        if is_on_a_map:
            raise UsageError(
                f"{self.source} is in {_name_of(self.crs or _DEGREES)}, and its scene has no place on a map. "
                "Give a GeoTIFF or a world file, or save the shapes in pixels."
            )

    def _placed(self, crs: str | None, place: Georeference) -> Shapes:
        import shapely

        if not (crs and place.crs and (project := _projection(crs, place.crs))):
            return shapely.transform(self.shapes, place.to_pixels)
        bounds = shapely.bounds(self.shapes)
        steps = ((bounds[:, 2:] - bounds[:, :2]).max(axis=1) / _PIECES).clip(min=1e-9)
        shapes, is_large = self.shapes.copy(), steps > (1e-3 if _system(crs).is_geographic else 100)
        shapes[is_large] = shapely.segmentize(shapes[is_large], steps[is_large])

        def to_pixels(points: NDArray[np.float64]) -> NDArray[np.float64]:
            return place.to_pixels(np.nan_to_num(np.stack(project(*points.T), axis=-1)).clip(-1e12, 1e12))

        return shapely.transform(shapes, to_pixels)


def is_geojson(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else content
    return first == [] or (isinstance(first, dict) and str(first.get("type")).removeprefix("Multi") in _TYPES)


def read_geojson(content: Any, path: Path, reading: Reading) -> Iterator[Drawing]:
    layer = Layer.of(content, path)
    drawing = Drawing(QUPATH if layer.is_qupath else GEOJSON, path, layer=layer)
    keys = _class_keys(layer, reading.classes)
    for number, (shape, properties) in enumerate(zip(layer.shapes, layer.properties, strict=True), start=1):
        name = next((each for each in map(properties.get, keys) if each not in (None, "")), None)
        if isinstance(name, dict):
            name = name.get("name") or ": ".join(name.get("names", ())) or None
        name = None if name is None else str(name).removesuffix(".0" * isinstance(name, float))
        kind: Kind = "point" if shape.geom_type == "Point" else "shape"
        outline = Outline(number, name, (0, 0, 0, 0), kind, marks_ignored(properties))
        if layer.is_qupath and any(map(properties.get("plane", {}).get, "zt")):
            reading.leave_out(_OTHER_PLANES, drawing.where(outline))
        elif not (layer.is_qupath and name and name.endswith("*")):  # which QuPath itself does not measure
            drawing.outlines.append(outline)
        elif name == "Ignore*":
            drawing.outlines.append(outline._replace(name=None, is_ignored=True))
        else:
            reading.leave_out(NO_OBJECTS, drawing.where(outline))
    yield drawing


def leave_out_containers(drawings: list[Drawing], reading: Reading) -> None:
    """QuPath detects cells inside an annotation. Without a class, that only says where it searched."""
    layers = {each: each.layer.properties for each in drawings if each.layer}
    if not any(_kind(each) in _DETECTIONS for some in layers.values() for each in some):
        return
    for drawing, properties in layers.items():
        outlines, drawing.outlines = drawing.outlines, []
        for each in outlines:
            if (
                each.name is None
                and not each.is_ignored
                and _kind(properties[each.number - 1]) in _ANNOTATIONS
            ):
                reading.leave_out(NO_OBJECTS, drawing.where(each))
            else:
                drawing.outlines.append(each)


def _class_keys(layer: Layer, classes: Collection[str]) -> list[str]:
    """Of the usual properties, or else of any, the one that holds the data's classes."""
    known = {name.casefold() for name in classes if not name.isdecimal()}
    keys = dict.fromkeys(key for each in layer.properties for key in each)
    usual = [key for name in _CLASS_KEYS for key in keys if key.casefold() == name]
    if layer.is_qupath and usual:
        return usual
    for key in usual or keys:
        if any(
            isinstance(value := each.get(key), str) and value.casefold() in known for each in layer.properties
        ):
            return [key]
    return usual


def _parts(
    item: Any, properties: dict[str, Any], crs: str | None, depth: int
) -> Iterator[tuple[Any, dict[str, Any], str | None]]:
    """Each polygon, line or point, with its feature's properties and its CRS."""
    from shapely.geometry import shape

    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(item, dict) and item.get("crs"):
        stated = item["crs"]["properties"]
        crs = str(stated.get("name") or f"EPSG:{stated['code']}")
    if isinstance(item, list) or item["type"] in ("FeatureCollection", "GeometryCollection"):
        for each in item if isinstance(item, list) else item.get("features", item.get("geometries")):
            yield from _parts(each, properties, crs, depth + 1)
    elif item["type"] == "Feature":
        own = {**(item.get("properties") or {})}
        if item.get("id") in (*_DETECTIONS, *_ANNOTATIONS):  # as QuPath 0.2 has it
            own.setdefault("objectType", item["id"])
        if plane := (item["geometry"] or {}).get("plane"):  # QuPath's too, as are the children
            own["plane"] = plane
        yield from _parts([item["geometry"] or [], own.pop("childObjects", [])], own, crs, depth + 1)
    else:
        with np.errstate(invalid="ignore"):
            whole = shape(item)
        yield from ((each, properties, crs) for each in getattr(whole, "geoms", [whole]) if not each.is_empty)


def _kind(properties: dict[str, Any]) -> Any:
    return properties.get("objectType") or properties.get("object_type")


def _is_qupath(properties: dict[str, Any]) -> bool:
    named = properties.get("classification")
    return (
        _kind(properties) in (*_DETECTIONS, *_ANNOTATIONS)
        or (isinstance(named, dict) and bool(named.keys() & {"color", "colorRGB"}))
        or "isLocked" in properties
    )


@lru_cache(8)
def _system(crs: str) -> Any:
    import pyproj

    try:
        return pyproj.CRS(crs)
    except (pyproj.exceptions.ProjError, ValueError):
        raise UsageError(f"There is no CRS '{crs[:80]}'. Save the shapes with an EPSG code.") from None


def _name_of(crs: str) -> str:
    system = _system(crs)
    code = f", EPSG:{epsg}" if (epsg := system.to_epsg()) else ""
    return f"{'longitude and latitude' if system.is_geographic else 'a projection'} ({system.name}{code})"


@lru_cache(8)
def _projection(source: str, target: str) -> Any:
    """`None` if the coordinates stay as they are."""
    import pyproj

    if _system(source).is_engineering or _system(source).equals(_system(target), ignore_axis_order=True):
        return None
    try:
        return pyproj.Transformer.from_crs(_system(source), _system(target), always_xy=True).transform
    except pyproj.exceptions.ProjError:
        raise UsageError(
            f"Cannot convert from {_name_of(source)} to {_name_of(target)}. "
            "Save the shapes in the scene's CRS."
        ) from None
