"""One image, in any of the forms that users hold it, as upright pixels (height, width, channels)."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
import torch
from PIL import Image, ImageOps, UnidentifiedImageError

from nextlook.core.interfaces import Pixels
from nextlook.errors import UnreadableImageError

SUFFIXES = frozenset(
    {
        ".avif",
        ".bmp",
        ".gif",
        ".jfif",
        ".jpeg",
        ".jpg",
        ".pbm",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    }
)
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini"})
_ALPHA_SAMPLES = ((tifffile.EXTRASAMPLE.ASSOCALPHA,), (tifffile.EXTRASAMPLE.UNASSALPHA,))
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True)
class Encoded:
    """An image file held in memory, such as a cell of a table."""

    content: bytes | None
    name: str


def read_image(source: Any) -> Pixels:
    """The pixels of a path, a PIL image, an H×W[×C] array or a [C×]H×W tensor. Their type is kept."""
    if isinstance(source, str | os.PathLike | Encoded | Image.Image):
        with _faults_explained():
            source = _from_pillow(source) if isinstance(source, Image.Image) else _decode(source)
    return as_pixels(source)


def as_pixels(array: Any) -> Pixels:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().movedim(0, -1) if array.ndim == 3 else array.detach().cpu()
    elif isinstance(array, Image.Image):
        array = _from_pillow(array)
    try:
        pixels = np.asarray(array)
    except (TypeError, ValueError) as error:
        raise UnreadableImageError(f"This is not an image array: {error}") from None
    if pixels.dtype.kind not in "biuf" or pixels.ndim not in (2, 3) or pixels.size == 0:
        raise UnreadableImageError(
            "An image must be numbers of shape height × width or height × width × channels, "
            f"not {pixels.dtype} of shape {pixels.shape}."
        )
    return pixels[..., None] if pixels.ndim == 2 else pixels


def name_of(source: Any, index: int) -> str:
    """What to call an image in a message."""
    if isinstance(source, Encoded):
        return source.name
    return str(source) if isinstance(source, str | os.PathLike) else f"image {index}"


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden files and what operating systems leave behind."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
    )


def image_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image file below `folder`, in order. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in ancestors:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from image_files(entry, ancestors | {real})
        elif entry.suffix.lower() in SUFFIXES:
            yield entry


@contextmanager
def _faults_explained() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UnreadableImageError("There is no such file. Check the path.") from None
    except UnidentifiedImageError:
        raise UnreadableImageError("The file is not an image in a known format.") from None
    except Exception as error:  # decoders raise many kinds on damaged files
        raise UnreadableImageError(f"The image cannot be decoded: {error}") from error


def _decode(source: str | os.PathLike[str] | Encoded) -> Pixels:
    with (
        io.BytesIO(source.content or b"") if isinstance(source, Encoded) else Path(source).open("rb") as file
    ):
        if file.read(4) in _TIFF_SIGNATURES and (bands := _tiff_beyond_pillow(file)) is not None:
            return bands
        file.seek(0)
        with Image.open(file) as image:
            return _from_pillow(image)


def _tiff_beyond_pillow(file: IO[bytes]) -> Pixels | None:
    """The first page, if it has more bands or depth than Pillow would keep."""
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        has_alpha = page.extrasamples[-1:] in _ALPHA_SAMPLES
        is_plain = (
            page.photometric != tifffile.PHOTOMETRIC.MINISBLACK or page.samplesperpixel - has_alpha == 1
        )
        if is_plain and page.samplesperpixel <= 4 and page.bitspersample <= 8:
            return None
        if page.samplesperpixel == 1 and page.bitspersample <= 32:
            return None
        pixels = as_pixels(np.moveaxis(page.asarray(), page.axes.find("S"), -1))
        return pixels[..., :-1] if has_alpha else pixels


def _from_pillow(image: Image.Image) -> Pixels:
    image = ImageOps.exif_transpose(image)
    if image.mode in ("1", "L", "LA", "La"):
        return np.asarray(image.convert("L"))
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(image)  # converting would clip these to 8 bits
    if image.mode == "P":
        image = image.convert("RGBA")  # the only route on which Pillow accepts a palette's transparency
    return np.asarray(image.convert("RGB"))
