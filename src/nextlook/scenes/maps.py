"""Where a scene lies on a map, as GDAL reads it from GeoTIFF keys and from the files beside an image."""

import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.scene import Georeference
from nextlook.errors import UnreadableImageError
from nextlook.files import read_text
from nextlook.remote.requests import Span, pool
from nextlook.remote.urls import Url
from nextlook.scenes import conversions
from nextlook.scenes.conversions import Notes
from nextlook.scenes.lengths import in_metres
from nextlook.scenes.limits import MAX_METADATA

# No other format may be tried: a VRT under an image's name could make GDAL fetch any address.
_DRIVERS = ["GTiff", "PNG", "JPEG", "JP2OpenJPEG", "WEBP", "BMP", "GIF", "PNM"]
_USUAL_WORLD_FILES = {".jpeg": ".jpw", ".jp2": ".j2w"}
_JPEG_2000 = b"\0\0\0\x0cjP  \r\n\x87\n"
_MAP_BOXES = re.compile(rb"uuid\xb1\x4b\xf8\xbd|gml\.data")  # GeoJP2's, and GMLJP2's
_TRUE_TO_SCALE = 0.01  # a projection that distorts less, as UTM does, keeps its round pixel size
_FARTHEST = 1e15  # of any map's units
_WGS84 = 4326
_CONTROL_ERROR = 0.5  # pixels


def sidecars_of(path: Path) -> dict[str, Path]:
    """The files beside an image that belong to it: "world", "prj", "aux", "mask" and "overviews"."""
    if isinstance(path, Url):
        return _sidecars_at(path)
    found = dict[str, Path]()
    for kind, start, end in _sought(os.fspath(path), path.suffix):
        for each in (start + end.lower(), start + end.upper()):
            if os.access(each, os.F_OK):  # many times quicker than `Path.exists`, and every image is asked
                found[kind] = Path(each)
    return found


def ask_for_sidecars(url: Url) -> list[tuple[str, Url, Future[bool]]]:
    """All at once. A link with a query is good for one file, and a .prj counts only with a world file."""
    sought = [] if url.address.query else _sought(url.name, url.suffix)
    case = str.upper if url.suffix.isupper() else str.lower
    beside = [(kind, url.with_name(start + case(end))) for kind, start, end in sought if kind != "prj"]
    return [(kind, each, pool("sidecars").submit(each.is_offered)) for kind, each in beside]


def _sidecars_at(url: Url) -> dict[str, Any]:
    found = {kind: each for kind, each, is_there in ask_for_sidecars(url) if is_there.result()}
    # Some servers give the image itself, whatever name is asked for.
    found = {kind: each for kind, each in found.items() if each.ranges().meta != url.ranges().meta}
    if found and (projection := url.with_suffix(".PRJ" if url.suffix.isupper() else ".prj")).is_offered():
        found["prj"] = projection
    return found


def _sought(name: str, ending: str) -> list[tuple[str, str, str]]:
    """Each one's kind, the start of its name, and its ending."""
    stem, worlds = name.removesuffix(ending), [".wld", ".tab", _USUAL_WORLD_FILES.get(ending.lower(), ".wld")]
    worlds += [f"{ending[:2]}{ending[-1]}w", f"{ending}w"] if ending else []
    sought = [("world", stem, each) for each in dict.fromkeys(worlds)] + [("prj", stem, ".prj")]
    return [*sought, ("aux", name, ".aux.xml"), ("mask", name, ".msk"), ("overviews", name, ".ovr")]


def may_be_placed(file: IO[bytes], sidecars: dict[str, Path]) -> bool:
    """By a file beside it or, if it is JPEG 2000, by a box of its own."""
    file.seek(0)
    is_marked = file.read(12) == _JPEG_2000 and _MAP_BOXES.search(file.read(1 << 16)) is not None
    return is_marked or "world" in sidecars or "aux" in sidecars


def place(
    file: IO[bytes],
    path: Path | None,
    sidecars: dict[str, Path],
    notes: Notes,
    offset: int | None = None,
    tags: Iterable[Span] = (),
) -> float | None:
    """Note the upright scene's place and its pixel size on the ground, and give any nodata that GDAL knows.

    A TIFF's picture is that whose directory lies at the offset, or else its first. `tags` says where
    the directories and their values lie.
    """
    for each in filter(None, map(sidecars.get, ("world", "prj", "aux"))):
        if not each.is_file() or each.stat().st_size > MAX_METADATA:
            raise UnreadableImageError(
                f"{each.name} is no file of up to {MAX_METADATA >> 20} MB. Move it away."
            )
    try:
        with _opened(file, path, sidecars, offset, tags) as dataset:
            (matrix, crs), size, nodata = _stated(dataset), dataset.shape, dataset.nodata
        if matrix is None:
            notes.update([conversions.UNPLACED] * ("world" in sidecars))
            return nodata
        notes.georeference = Georeference(_upright(matrix, size, notes.orientation), None)
        # GDAL leaves a .prj unread beside these formats, but many programs write one with a world file.
        if (
            text := crs.to_wkt(version="WKT2_2019")
            if crs
            else "prj" in sidecars and read_text(sidecars["prj"])
        ):
            notes.georeference = Georeference(notes.georeference.matrix, *_named(text))
            notes.pixel_size = in_metres(_on_the_ground(matrix, size, text), "m") or notes.pixel_size
        return nodata
    except Exception:  # of GDAL, PROJ or the disk; damaged metadata does not spoil a picture
        notes.add(conversions.UNPLACED)
        return None


def coded(place: Georeference, pixel: tuple[float, float]) -> list[Any]:
    """Its x, y and EPSG code. Where the scene's CRS has no code, they are its longitude and latitude."""
    x, y = place.to_map(pixel).tolist()
    convert = _to_wgs84(place.wkt) if place.wkt else None
    return [*convert(x, y), _WGS84] if convert else [x, y, place.epsg]


@contextmanager
def _opened(
    file: IO[bytes], path: Path | None, sidecars: dict[str, Path], offset: int | None, tags: Iterable[Span]
) -> Iterator[Any]:
    import rasterio

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module=__name__)
    with rasterio.Env(), ExitStack() as stack:
        if path is None:
            file.seek(0)
            name = stack.enter_context(rasterio.MemoryFile(file.read())).name
        elif isinstance(path, Url):
            name = str(_stand_in(file, path, sidecars, tags, Path(stack.enter_context(TemporaryDirectory()))))
        elif (name := str(path.absolute())) != name.encode(errors="replace").decode():
            name = f"/dev/fd/{file.fileno()}"  # GDAL takes only names in UTF-8
        name = name if offset is None else f"GTIFF_DIR:off:{offset}:{name}"
        yield stack.enter_context(rasterio.DatasetReader(name, driver=_DRIVERS))


def _stand_in(
    file: IO[bytes], url: Url, sidecars: dict[str, Path], tags: Iterable[Span], folder: Path
) -> Path:
    """GDAL would fetch a URL anew, so it gets a copy. That of a TIFF is sparse, and has only its tags."""
    image = folder / f"scene{url.suffix * url.suffix[1:].isalnum()}"
    with image.open("wb") as copy:
        for start, end in [*tags] or [(0, url.stat().st_size)]:
            copy.seek(file.seek(start))
            copy.write(file.read(end - start))
    for each in filter(None, map(sidecars.get, ("world", "aux"))):
        image.with_name(image.stem + each.name.removeprefix(url.stem)).write_bytes(each.read_bytes())
    return image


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
    if not ((abs(matrix) < _FARTHEST).all() and np.linalg.det(matrix[:, :2])):
        raise ValueError("The pixels have no area, or lie on no map.")
    return matrix, crs


def _upright(matrix: NDArray[np.float64], size: tuple[int, int], orientation: int) -> Any:
    """GDAL places the pixels as they are stored, whatever their orientation."""
    height, width = size
    corners = np.array([[(0, 0, 1), (width, 0, 1)], [(0, height, 1), (width, height, 1)]])
    (origin, right), (below, _) = conversions.upright(corners, orientation, Notes())
    to_stored = np.stack([np.sign(right - origin), np.sign(below - origin), origin], axis=1)
    return tuple(map(tuple, (matrix @ to_stored).tolist()))


@lru_cache(64)
def _crs(text: str) -> Any:
    """Without any heights."""
    import pyproj

    crs = pyproj.CRS(text.strip())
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


@lru_cache(64)
def _to_wgs84(text: str) -> Any:
    import pyproj

    with suppress(pyproj.exceptions.ProjError):  # a site's own grid, or another planet's
        return pyproj.Transformer.from_crs(_crs(text), _WGS84, always_xy=True).transform
    return None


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
