"""Where a scene lies on a map, as GDAL reads it from GeoTIFF keys and from the files beside an image."""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.scene import Georeference
from nextlook.errors import UnreadableImageError
from nextlook.files import read_text
from nextlook.scenes import conversions
from nextlook.scenes.conversions import Notes
from nextlook.scenes.limits import MAX_METADATA

# No other format may be tried: a VRT under an image's name could make GDAL fetch any address.
_DRIVERS = ["GTiff", "PNG", "JPEG", "JP2OpenJPEG", "WEBP", "BMP", "GIF", "PNM"]
_USUAL_WORLD_FILES = {".jpeg": ".jpw", ".jp2": ".j2w"}
_TRUE_TO_SCALE = 0.01  # a projection that distorts less, as UTM does, keeps its round pixel size
_CONTROL_ERROR = 0.5  # pixels


def sidecars_of(path: Path) -> dict[str, Path]:
    """Those files beside an image that GDAL reads with it, as "world", "aux" and "mask"."""
    name, ending, found = os.fspath(path), path.suffix, dict[str, Path]()
    stem, worlds = name.removesuffix(ending), [".wld", ".tab", _USUAL_WORLD_FILES.get(ending.lower(), ".wld")]
    worlds += [f"{ending[:2]}{ending[-1]}w", f"{ending}w"] if ending else []
    for kind, start, endings in (
        ("world", stem, worlds),
        ("aux", name, [".aux.xml"]),
        ("mask", name, [".msk"]),
    ):
        for each in {start + case(end) for end in endings for case in (str.lower, str.upper)}:
            if os.access(each, os.F_OK):  # many times quicker than `Path.exists`, and every image is asked
                found[kind] = Path(each)
    return found


def place(
    file: IO[bytes], path: Path | None, sidecars: dict[str, Path], notes: Notes, offset: int | None = None
) -> float | None:
    """Note the upright scene's place and its pixel size on the ground, and give any nodata that GDAL knows.

    A TIFF's picture is that whose directory lies at the offset, or else its first.
    """
    try:
        if any(each.stat().st_size > MAX_METADATA for kind, each in sidecars.items() if kind != "mask"):
            raise UnreadableImageError(
                f"A file beside it, which may place it, is over {MAX_METADATA:,} bytes."
            )
        with _opened(file, path, offset) as dataset:
            (matrix, crs), size, nodata = _stated(dataset), dataset.shape, dataset.nodata
        if matrix is None:
            notes.update([conversions.UNPLACED] * ("world" in sidecars))
            return nodata
        notes.georeference = Georeference(_upright(matrix, size, notes.orientation), None)
        if text := crs.to_wkt(version="WKT2_2019") if crs else _projection_file(path):
            notes.georeference = Georeference(notes.georeference.matrix, *_named(text))
            notes.pixel_size = _on_the_ground(matrix, size, text) or notes.pixel_size
        return nodata
    except UnreadableImageError:
        raise
    except Exception:  # of GDAL, PROJ or the disk; damaged metadata does not spoil a picture
        notes.add(conversions.UNPLACED)
        return None


@contextmanager
def _opened(file: IO[bytes], path: Path | None, offset: int | None) -> Iterator[Any]:
    import rasterio

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module=__name__)
    with rasterio.Env(), ExitStack() as stack:
        if path is None:
            file.seek(0)
            name = stack.enter_context(rasterio.MemoryFile(file.read())).name
        elif (name := str(path.absolute())) != name.encode(errors="replace").decode():
            name = f"/dev/fd/{file.fileno()}"  # GDAL takes only names in UTF-8
        name = name if offset is None else f"GTIFF_DIR:off:{offset}:{name}"
        yield stack.enter_context(rasterio.DatasetReader(name, driver=_DRIVERS))


def _stated(dataset: Any) -> tuple[NDArray[np.float64] | None, Any]:
    """The matrix (2, 3) of the stored pixels, and the CRS. Control points serve if they need no warping."""
    matrix, crs, (points, points_crs) = np.reshape(dataset.transform[:6], (2, 3)), dataset.crs, dataset.gcps
    if dataset.transform.is_identity:
        if not points:
            return None, None
        pixels, ground = np.hsplit(
            np.array([(each.col, each.row, 1, each.x, each.y) for each in points]), [3]
        )
        fit, _, rank, _ = np.linalg.lstsq(pixels, ground, rcond=None)
        matrix, crs = fit.T, points_crs
        if rank < 3 or abs((pixels @ fit - ground) @ np.linalg.inv(fit[:2])).max() > _CONTROL_ERROR:
            raise ValueError("The control points lie on no regular grid.")
    if not (np.isfinite(matrix).all() and np.linalg.det(matrix[:, :2])):
        raise ValueError("The pixels have no area.")
    return matrix, crs


def _upright(matrix: NDArray[np.float64], size: tuple[int, int], orientation: int) -> Any:
    """GDAL places the pixels as they are stored, whatever their orientation."""
    height, width = size
    corners = np.array([[(0, 0, 1), (width, 0, 1)], [(0, height, 1), (width, height, 1)]])
    (origin, right), (below, _) = conversions.upright(corners, orientation, Notes())
    to_stored = np.stack([np.sign(right - origin), np.sign(below - origin), origin], axis=1)
    return tuple(map(tuple, (matrix @ to_stored).tolist()))


def _projection_file(path: Path | None) -> str | None:
    """GDAL leaves a .prj unread beside most images, but many programs write one with a world file."""
    for each in (path.with_suffix(".prj"), path.with_suffix(".PRJ")) if path else ():
        if each.is_file() and each.stat().st_size <= MAX_METADATA:
            return read_text(each).strip()
    return None


@lru_cache(64)
def _crs(text: str) -> Any:
    """Without any heights."""
    import pyproj

    crs = pyproj.CRS(text)
    return crs.sub_crs_list[0] if crs.is_compound else crs


@lru_cache(64)
def _named(text: str) -> tuple[int | None, str | None]:
    """Its EPSG code, or else its WKT. A looser match may have another datum."""
    code = _crs(text).to_epsg(min_confidence=90)
    return code, None if code else _crs(text).to_wkt()


@lru_cache(64)
def _to_longitude_and_latitude(text: str) -> Any:
    import pyproj

    return pyproj.Transformer.from_crs(_crs(text), _crs(text).geodetic_crs, always_xy=True).transform


def _on_the_ground(matrix: NDArray[np.float64], size: tuple[int, int], text: str) -> float | None:
    """In metres, the side of a square with the area of the pixel at the scene's centre."""
    crs = _crs(text)
    unit = crs.axis_info[0]
    nominal = math.sqrt(abs(np.linalg.det(matrix[:, :2]))) * unit.unit_conversion_factor
    if crs.geodetic_crs is None:  # a site's own grid
        return None if unit.unit_name == "unknown" else nominal
    corners = np.add([(0, 0), (1, 0), (0, 1)], np.divide(size[::-1], 2)) @ matrix[:, :2].T + matrix[:, 2]
    angles = np.array(_to_longitude_and_latitude(text)(*corners.T))  # (2, 3)
    x, y = np.degrees(angles * crs.geodetic_crs.axis_info[0].unit_conversion_factor)
    headings, _, lengths = crs.get_geod().inv(x[[0, 0]], y[[0, 0]], x[1:], y[1:])
    side = math.sqrt(lengths.prod() * abs(np.sin(np.radians(headings[0] - headings[1]))))
    if not 0 < side < math.inf:  # the centre lies off the globe
        return None if crs.is_geographic else nominal
    return nominal if abs(side / nominal - 1) < _TRUE_TO_SCALE else side
