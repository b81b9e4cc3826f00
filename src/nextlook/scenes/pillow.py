"""The formats that Pillow decodes."""

import re
import threading
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile

from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError
from nextlook.scenes import conversions
from nextlook.scenes.conversions import Conversions
from nextlook.scenes.limits import check_decodable

_HEIF_BRANDS = re.compile(rb"ftyp(....)*?he(i[cxms]|vc)", re.DOTALL)
# Pillow keeps the high bytes of a 16-bit colour PNG. These ways to unpack its rows give the low ones.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}
_PILLOWS_LIMIT = threading.Lock()


def decode(file: IO[bytes], suffix: str, done: Conversions) -> Pixels:
    with _opened(file) as image:
        if image.format == "EPS":  # which Pillow would hand to Ghostscript
            raise UnreadableImageError("The file is PostScript. Save it as PNG.")
        check_decodable(image.height, image.width, len(image.getbands()))
        kind = "JPEG" if image.format == "MPO" else image.format  # a phone's JPEG, with its depth map
        if suffix and Image.registered_extensions().get(suffix) != kind:
            done.add(conversions.MISNAMED)
        if kind != "JPEG" and getattr(image, "is_animated", False):
            done.add(conversions.FIRST_ONLY)
        if kind == "PNG" and image.tile[0].args in _LOW_BYTES:
            return _deep_png(image, file, done)
        return pixels_of(image, done)


def pixels_of(image: Image.Image, done: Conversions) -> Pixels:
    return conversions.upright(_colours(image, done), _orientation(image), done)


def _opened(file: IO[bytes]) -> ImageFile:
    file.seek(4)
    if _HEIF_BRANDS.match(file.read(36)):
        _register_heif()
    file.seek(0)
    # Pillow's own limit on pixels is below what phones take. Ours is checked next.
    with _PILLOWS_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(file)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _register_heif() -> None:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise UnreadableImageError("HEIC needs the 'heif' extra. Run: pip install pillow-heif") from None
    register_heif_opener()


def _orientation(image: Image.Image) -> object:
    """Ask only after decoding, in which some formats turn themselves."""
    with suppress(Exception):  # damaged metadata does not spoil a picture
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _colours(image: Image.Image, done: Conversions) -> Pixels:
    if image.mode == "F" or image.mode.startswith("I"):  # converting would clip these to 8 bits
        return np.asarray(image, np.uint16 if image.mode == "I" and image.format == "PPM" else None)
    done |= {"1": {conversions.WIDENED}, "P": {conversions.PALETTE}, "CMYK": {conversions.CMYK}}.get(
        image.mode, set()
    )
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if not image.has_transparency_data:
        return np.asarray(image if image.mode == mode else image.convert(mode))
    values = np.asarray(image.convert(f"{mode}A"))
    if image.format == "TIFF":
        done.add(conversions.ALPHA_DROPPED)
        return values[..., :-1]
    return _over_white(values, done)


def _over_white(values: Pixels, done: Conversions) -> Pixels:
    """The colours of unsigned values (height, width, colours + alpha), as a viewer shows them."""
    white, colours, alpha = np.iinfo(values.dtype).max, values[..., :-1], values[..., -1:]
    if alpha.min() == white:
        done.add(conversions.ALPHA_DROPPED)
        return colours
    done.add(conversions.OVER_WHITE)
    ink = (white - colours).astype(f"u{2 * values.itemsize}") * alpha
    return (white - (ink + white // 2) // white).astype(values.dtype)


def _deep_png(image: ImageFile, file: IO[bytes], done: Conversions) -> Pixels:
    packing = str(image.tile[0].args)
    high, orientation = np.asarray(image, np.uint16), _orientation(image)
    with _opened(file) as again:
        again.tile = [tile._replace(args=_LOW_BYTES[packing]) for tile in again.tile]
        low = np.asarray(again)
    values = high[..., ::3] << 8 | low[..., 1::2] if packing == "LA;16B" else high << 8 | low
    colours = values if packing == "RGB;16B" else _over_white(values, done)
    return conversions.upright(colours, orientation, done)
