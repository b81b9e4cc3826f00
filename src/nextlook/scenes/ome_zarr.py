"""OME-Zarr 0.4 and 0.5, on disk."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError
from nextlook.scenes import conversions
from nextlook.scenes.conversions import METRES, Decoding, Notes
from nextlook.scenes.limits import check_decodable
from nextlook.scenes.tiles import Level, TiledScene


@dataclass
class _ZarrLevel(Level):
    array: Any
    planes: tuple[int | slice, ...]  # along each axis before y and x

    def decoded(self, row: int, column: int) -> Pixels:
        height, width = self.tile_size
        rows, columns = slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)
        values = self.array[*self.planes, rows, columns]
        self.count(1)
        return np.moveaxis(values.reshape(-1, *values.shape[-2:]), 0, -1)


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def open_zarr(path: Path, notes: Notes, decoding: Decoding) -> TiledScene:
    try:
        import zarr
    except ImportError:
        raise UnreadableImageError("OME-Zarr needs the 'zarr' extra. Run: pip install zarr") from None
    group: Any = zarr.open_group(path, mode="r")
    if "bioformats2raw.layout" in _stated(group):
        notes.update([conversions.ONE_SERIES] * (decoding.series is None and "1" in group))
        group = group[str(decoding.series or 0)]
    if "multiscales" not in (stated := _stated(group)):
        what = "a plate or a well" if {"plate", "well"} & stated.keys() else "no OME-Zarr image"
        raise UnreadableImageError(
            f"This is {what}. Give the folder of one image, such as plate.zarr/B/03/0."
        )
    scales = stated["multiscales"][0]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in scales.get("axes", "tczyx")]
    arrays = [group[str(each["path"])] for each in scales["datasets"]]
    last_types = {axis.get("type", "space") for axis in axes[-2:]}
    if {array.ndim for array in arrays} != {len(axes)} or last_types != {"space"}:
        raise UnreadableImageError(
            "Its 'axes' do not fit its arrays, or do not end in y and x. Convert it again."
        )
    are_bands = [
        axis.get("type", axis["name"]) in ("channel", "c") or "pages" in decoding.keep for axis in axes[:-2]
    ]
    sides = list(zip(arrays[0].shape, are_bands, strict=False))
    notes.update([conversions.FIRST_ONLY] * any(side > 1 and not is_band for side, is_band in sides))
    notes.pixel_size = _pixel_size(scales, axes[-1])
    planes = tuple(slice(None) if is_band else 0 for is_band in are_bands)
    bands, levels = math.prod(side for side, is_band in sides if is_band), list[Level]()
    for array in arrays:
        check_decodable(array.chunks[-2], array.chunks[-1], math.prod(array.chunks[:-2]))
        # A level that shrinks the depth too shows another plane.
        if array.shape[:-2] == arrays[0].shape[:-2]:
            levels.append(
                _ZarrLevel(array.shape[-2:], array.chunks[-2:], bands, array, planes, nodata=decoding.nodata)
            )
    if any(math.prod(level.size) > math.prod(levels[0].size) for level in levels):
        raise UnreadableImageError("Its levels do not begin with the finest. Convert it again.")
    return TiledScene(levels, np.zeros((0, bands), arrays[0].dtype.newbyteorder("=")))


def _stated(group: Any) -> dict[str, Any]:
    attributes = dict(group.attrs)
    return attributes.get("ome", attributes)  # 0.5 nests them


def _pixel_size(scales: dict[str, Any], across: dict[str, Any]) -> float | None:
    steps = [
        step for each in (scales["datasets"][0], scales) for step in each.get("coordinateTransformations", [])
    ]
    factors = [step["scale"][-1] for step in steps if "scale" in step]
    return METRES.get(across.get("unit", ""), 0) * math.prod(factors) or None if factors else None
