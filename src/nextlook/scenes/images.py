"""One image, in any of the forms that users hold it, as upright pixels (height, width, channels)."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from nextlook.core.scene import Pixels, Scene
from nextlook.errors import FetchError, UnreadableImageError
from nextlook.remote.urls import Url, is_url, located, name_of_place
from nextlook.scenes import conversions, maps, ome_zarr, pillow, slides
from nextlook.scenes.arrays import ArrayScene, checked_pixels
from nextlook.scenes.conversions import USUAL, Decoding, Notes, faults_explained
from nextlook.scenes.tiles import TiledScene

_SLIDE_SUFFIXES = (".svs", ".ndpi", ".scn")
_TIFF_SUFFIXES = ("", ".tif", ".tiff", ".btf", ".qptiff", ".avs", ".lsm", *_SLIDE_SUFFIXES)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True)
class Encoded:
    """An image file held in memory, such as a cell of a table."""

    content: bytes | None
    name: str
    origin: Path  # the file that holds it
    suffix: str = ""  # if it was a file of its own

    def opened(self) -> IO[bytes]:
        file = io.BytesIO(self.content or b"")
        # Readers seek the rest of a set beside a file, and for a nameless one, in the working folder.
        file.name = str(Path(os.devnull, "image"))
        return file


class Deferred(ABC):
    """An image that is made when it is asked for, such as an item of a torch data set."""

    @abstractmethod
    def read(self) -> Any:
        """Anything else that `open_scene` takes."""

    def name(self) -> str | None:
        """What to call it in a message, if not by its index."""
        return None


def open_scene(source: Any, decoding: Decoding = USUAL) -> Scene:
    """A path or a URL, a PIL image, an H×W[×C] array or a [C×]H×W tensor.

    The pixels' type is kept, unless some may lack data: they are then floats, and NaN there. A tiled file
    stays where it is.
    """
    source = source.read() if isinstance(source, Deferred) else source
    if isinstance(source, Scene):
        return source
    with _fetching(source) as place:
        scene = _opened(place, decoding)
        scene.traffic = place.traffic if isinstance(place, Url) else None
    return scene


@contextmanager
def _fetching(source: Any) -> Iterator[Any]:
    """Decoders pass over much that they cannot read, but a failed fetch must not change a scene."""
    if not (is_url(source) and isinstance(given := located(source), Url)):
        yield source
        return
    url = given.as_scene()
    try:
        if not url.is_dir():
            beside = maps.ask_for_sidecars(url)  # while the file's own start is on its way
            url.open().close()
            wait(each for *_, each in beside)
        yield url
    except UnreadableImageError:
        if url.traffic.fault is None:
            raise
    if url.traffic.fault is not None:
        raise FetchError(url.traffic.fault)


def _opened(source: Any, decoding: Decoding) -> Scene:
    notes = Notes()
    if isinstance(source, str | os.PathLike | Encoded):
        with faults_explained():
            decoded = _decode(source, notes, decoding)
    else:
        decoded = as_pixels(source, decoding, notes)
    notes.pixel_size = notes.pixel_size or decoding.pixel_size
    if decoding.nodata is None and not decoding.as_second_release:
        decoded = (
            decoded.without_fill(notes)
            if isinstance(decoded, TiledScene)
            else conversions.without_fill(decoded, notes)
        )
    if not isinstance(decoded, TiledScene):
        conversions.note_gaps(decoded, notes)
        return notes.given_to(ArrayScene(decoded))
    sample = decoded.sample() if decoded.dtype.kind in "if" else None
    if sample is not None and (decoded.is_all_sampled or not np.isnan(sample).all()):
        conversions.note_gaps(sample, notes)
    return notes.given_to(decoded)


def as_pixels(array: Any, decoding: Decoding = USUAL, notes: Notes | None = None) -> Pixels:
    """Those of an array, a tensor or a PIL image, such as a live sensor's read."""
    if isinstance(array, Image.Image):
        with faults_explained():
            array = pillow.pixels_of(array, Notes() if notes is None else notes, decoding)
    return _marked(array, decoding.nodata)


def header_of(path: Path, decoding: Decoding) -> tuple[tuple[int, int], float | None]:
    """A scene's size as it is stored, so not always upright, and its pixel size. Nothing is decoded."""
    with _fetching(path) as place:
        header = _header_of(place, decoding)
    return header


def _header_of(path: Path, decoding: Decoding) -> tuple[tuple[int, int], float | None]:
    if path.is_dir() or path.suffix.lower() in slides.SUFFIXES:
        return (scene := open_scene(path, decoding)).size, scene.pixel_size
    with faults_explained(), path.open("rb") as file:
        notes = Notes()
        if file.read(4) not in _TIFF_SIGNATURES:
            size = pillow.size_of(file)
            if maps.may_be_placed(file, sidecars := maps.sidecars_of(path)):
                maps.place(file, path, sidecars, notes)
            return size, notes.pixel_size or decoding.pixel_size
        from nextlook.scenes.tiff import Tiff

        (picture := Tiff(path.open("rb"), decoding, path)).locate(notes)
        size = (
            slides.open_slide(path, notes, decoding).size
            if picture.needs_stitching
            else picture.levels[0].size
        )
        return size, notes.pixel_size or decoding.pixel_size


def name_of(source: Any, index: int) -> str:
    """What to call an image in a message."""
    if isinstance(source, Encoded):
        return source.name
    if isinstance(source, Deferred) and (name := source.name()):
        return name
    return name_of_place(source) if isinstance(source, str | os.PathLike) else f"image {index}"


def _marked(array: Any, nodata: float | None) -> Pixels:
    pixels = checked_pixels(array)
    return pixels if nodata is None else conversions.with_gaps(pixels, conversions.equal_to(pixels, nodata))


def _decode(
    source: str | os.PathLike[str] | Encoded, notes: Notes, decoding: Decoding
) -> Pixels | TiledScene:
    path = None if isinstance(source, Encoded) else located(source)

    def opened() -> IO[bytes]:
        return source.opened() if isinstance(source, Encoded) else located(source).open("rb")

    suffix = (source.suffix if isinstance(source, Encoded) else located(source).suffix).lower()
    if path is not None and path.is_dir():
        if not ome_zarr.is_zarr(path):
            if is_url(path) and not any(path.iterdir()):
                raise FetchError("The server has no OME-Zarr there (HTTP 404). Check the address.")
            raise UnreadableImageError("This is a folder, and not OME-Zarr. Give an image in it.")
        return ome_zarr.open_zarr(path, notes, decoding)
    with opened() as file:
        if not (signature := file.read(4)):
            raise UnreadableImageError("The file is empty.")
        if suffix in slides.SUFFIXES:
            if path is None:
                raise UnreadableImageError(
                    f"A {suffix} slide is read only from its place on disk. Give its path."
                )
            return slides.open_slide(path, notes, decoding)
        if suffix == ".vsi":
            raise UnreadableImageError("A .vsi holds only a slide's preview. Convert the slide to OME-TIFF.")
        if signature not in _TIFF_SIGNATURES:
            return _by_pillow(file, path, suffix, notes, decoding)
        from nextlook.scenes.tiff import Tiff  # tifffile is slow to import

        notes.update([conversions.MISNAMED] * (suffix not in _TIFF_SUFFIXES))
        picture = Tiff(opened(), decoding, path)
        if picture.needs_stitching:
            if path is None:
                raise UnreadableImageError("This slide must be stitched from a file on disk. Save it as one.")
            picture.locate(notes)
            return slides.open_slide(path, notes, decoding)
        picture.describe(notes)
        if not picture.is_decodable:
            if path is not None and suffix in _SLIDE_SUFFIXES and find_spec("openslide") and not is_url(path):
                return slides.open_slide(path, notes, decoding)
            picture.check_fit_for_pillow()
            return _marked(pillow.decode(file, "", notes, decoding), picture.nodata)
    return picture.tiled(notes) if picture.has_tiles else checked_pixels(picture.whole(notes))


def _by_pillow(file: IO[bytes], path: Path | None, suffix: str, notes: Notes, decoding: Decoding) -> Pixels:
    pixels = _marked(pillow.decode(file, suffix, notes, decoding), decoding.nodata)
    sidecars = maps.sidecars_of(path) if path else {}
    if maps.may_be_placed(file, sidecars):
        maps.place(file, path, sidecars, notes)
    if "mask" not in sidecars or decoding.as_second_release:
        return pixels
    from nextlook.scenes.tiff_levels import masks_beside

    stored = conversions.upright(pixels, notes.orientation, Notes()).shape[:2]  # turned twice, or not at all
    mask = masks_beside(sidecars["mask"], stored, lease=notes)[0].whole(Notes())
    return conversions.with_gaps(pixels, conversions.upright(mask[..., :1], notes.orientation, notes) == 0)
