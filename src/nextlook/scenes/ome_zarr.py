"""OME-Zarr 0.4 and 0.5."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError
from nextlook.remote.ranges import Traffic
from nextlook.remote.requests import pool
from nextlook.remote.urls import Url, is_url
from nextlook.scenes import conversions
from nextlook.scenes.conversions import Decoding, Notes
from nextlook.scenes.lengths import in_metres
from nextlook.scenes.limits import MAX_CHANNELS, MAX_DEPTH, MAX_METADATA, check_decodable
from nextlook.scenes.tiles import Level, Place, TiledScene

_COLLECTION = "bioformats2raw.layout"
_VALUES_AHEAD = 1 << 26  # of a remote level's chunks, that wait to be read


@dataclass
class _ZarrLevel(Level):
    array: Any
    places: tuple[int, int]  # of the axes y and x
    bands: list[int]  # the axes that are read whole. Any other is read at 0.
    traffic: Traffic | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_remote, self._coming = self.traffic is not None, dict[Place, Future[Pixels]]()

    def want(self, places: Sequence[Place]) -> None:
        """Only zarr knows where a chunk's bytes lie, so chunks are decoded ahead too."""
        assert self.traffic
        most = max(2, _VALUES_AHEAD // (math.prod(self.tile_size) * self.samples))
        with self._lock:
            for place in places:
                if place not in self._coming and len(self._coming) < most:
                    self._coming[place] = self.traffic.start("chunks", self._decoded, *place)

    def decoded(self, row: int, column: int) -> Pixels:
        with self._lock:
            coming = self._coming.pop((row, column), None)
        return self._decoded(row, column) if coming is None or coming.cancel() else coming.result()

    def _decoded(self, row: int, column: int) -> Pixels:
        index = [slice(None) if axis in self.bands else slice(1) for axis in range(self.array.ndim)]
        for axis, at, side in zip(self.places, (row, column), self.tile_size, strict=True):
            index[axis] = slice(at * side, (at + 1) * side)
        values = np.moveaxis(self.array[*index], self.places, (0, 1))
        self.count(1)
        return values.reshape(*values.shape[:2], -1)


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def kind_of(folder: Path) -> str | None:
    """It is "image", "plate", "well", or none of OME-Zarr's."""
    with suppress(OSError, ValueError, TypeError, AttributeError):  # which opening it will explain
        stated = _stated(folder)
        kinds = {"plate": "plate", "well": "well", "multiscales": "image", _COLLECTION: "image"}
        return next((kind for key, kind in kinds.items() if key in stated), None)
    return None


def open_zarr(path: Path, notes: Notes, decoding: Decoding) -> TiledScene:
    scales, arrays = _multiscales(path, notes, decoding)
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in scales.get("axes", "tczyx")]
    types = [
        axis.get("type") or {"c": "channel", "t": "time"}.get(axis["name"].lower(), "space") for axis in axes
    ]
    names, space = (
        [axis["name"].lower() for axis in axes],
        [at for at, each in enumerate(types) if each == "space"],
    )
    if {array.ndim for array in arrays} != {len(axes)} or len(space) < 2:
        raise UnreadableImageError("Its 'axes' do not fit its arrays, or lack y and x. Convert it again.")
    # The specification only recommends the order z, y, x.
    y, x = map(names.index, "yx") if {"y", "x"} <= {*names} else space[-2:]
    others, shape = [axis for axis in range(len(axes)) if axis not in (y, x)], arrays[0].shape
    bands = [axis for axis in others if types[axis] == "channel" or "pages" in decoding.keep]
    notes.update([conversions.FIRST_ONLY] * any(shape[axis] > 1 for axis in others if axis not in bands))
    notes.pixel_size = _pixel_size(scales, x, axes[x].get("unit"))
    samples, levels = math.prod(shape[axis] for axis in bands), list[Level]()
    traffic = path.traffic if isinstance(path, Url) else None
    for array in arrays:
        size, tile = (array.shape[y], array.shape[x]), (array.chunks[y], array.chunks[x])
        check_decodable(*tile, math.prod(array.chunks[axis] for axis in others))
        # A level that shrinks the depth too shows another plane.
        if all(array.shape[axis] == shape[axis] for axis in others):
            levels.append(
                _ZarrLevel(size, tile, samples, array, (y, x), bands, traffic, nodata=decoding.nodata)
            )
    if any(math.prod(level.size) > math.prod(levels[0].size) for level in levels):
        raise UnreadableImageError("Its levels do not begin with the finest. Convert it again.")
    return TiledScene(levels, np.zeros((0, samples), arrays[0].dtype.newbyteorder("=")))


def _multiscales(path: Path, notes: Notes, decoding: Decoding) -> tuple[dict[str, Any], list[Any]]:
    """What the image states, and its levels' arrays."""
    try:
        import zarr
    except ImportError:
        raise UnreadableImageError("OME-Zarr needs the 'zarr' extra. Run: pip install zarr") from None
    stated = _stated(path)
    if kind := next((kind for kind in ("plate", "well") if kind in stated), None):
        raise UnreadableImageError(
            f"This is a {kind}, whose fields are the images. Give one, such as plate.zarr/B/03/0, or a table "
            "that names them."
        )
    store: Any = path
    version: Any = 3 if (path / "zarr.json").is_file() else 2
    if isinstance(path, Url):
        from nextlook.scenes.zarr_store import UrlStore

        store = UrlStore(path, "zarr.json" if version == 3 else ".zgroup")
    group: Any = zarr.open_group(store, mode="r", use_consolidated=False, zarr_format=version)
    if _COLLECTION in stated and "multiscales" not in stated:
        numbered = [each.name for each in path.iterdir() if each.name.isdecimal()]
        if is_url(path) and not numbered:  # a web server lists nothing, but the numbers have no gaps
            numbered = [*takewhile(lambda name: is_zarr(path / name), map(str, range(MAX_CHANNELS)))]
        series, number = (
            _stated(path / "OME").get("series") or sorted(numbered, key=int),
            decoding.series or 0,
        )
        if number >= len(series):
            raise UnreadableImageError(f"The folder has {len(series)} series, so none is number {number}.")
        notes.update([conversions.ONE_SERIES] * (decoding.series is None and len(series) > 1))
        group = group[series[number]]
        stated = _stated(path / group.path)
    if "multiscales" not in stated:
        raise UnreadableImageError("This is no OME-Zarr image: it has no 'multiscales'. Convert it again.")
    if len(datasets := (scales := stated["multiscales"][0])["datasets"]) > MAX_DEPTH:
        raise UnreadableImageError(f"It has more levels than the limit of {MAX_DEPTH}. Convert it again.")
    in_turn: Any = pool("levels").map if is_url(path) else map
    arrays = [*in_turn(group.__getitem__, (str(each["path"]) for each in datasets))]
    if not all(each.size and each.dtype.kind in "biuf" for each in arrays):  # others' codecs may be pickle
        raise UnreadableImageError("One of its arrays is empty, or holds no plain numbers. Convert it again.")
    return scales, arrays


def _stated(folder: Path) -> dict[str, Any]:
    """A group's attributes, which can be told without the extra."""
    for file in (each for name in ("zarr.json", ".zattrs") if (each := folder / name).is_file()):
        if file.stat().st_size > MAX_METADATA:
            raise UnreadableImageError(f"Its {file.name} is over the limit of {MAX_METADATA >> 20} MB.")
        try:
            content = json.loads(file.read_bytes())
        except RecursionError:
            raise UnreadableImageError(f"Its {file.name} is nested too deeply. Convert it again.") from None
        attributes = content.get("attributes", {}) if file.name == "zarr.json" else content
        return attributes.get("ome", attributes)  # 0.5 nests them
    return {}


def _pixel_size(scales: dict[str, Any], axis: int, unit: str | None) -> float | None:
    steps = [
        step
        for each in (scales["datasets"][0], scales)
        for step in each.get("coordinateTransformations") or ()
    ]
    factors = [step["scale"][axis] for step in steps if "scale" in step]
    return in_metres(abs(math.prod(map(float, factors))), unit) if factors else None
