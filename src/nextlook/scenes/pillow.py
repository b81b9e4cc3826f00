"""The formats that Pillow decodes."""

import re
import threading
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageSequence
from PIL.ImageFile import ImageFile

from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError
from nextlook.scenes import conversions, jpeg2000
from nextlook.scenes.conversions import USUAL, Decoding, Notes
from nextlook.scenes.limits import check_decodable

_HEIF_BRANDS = re.compile(rb"ftyp(....)*?he(i[cxms]|vc)", re.DOTALL)
# Pillow keeps the high bytes of a 16-bit colour PNG. These ways to unpack its rows give the low ones.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}
_CONVERSIONS = {"1": [conversions.WIDENED], "P": [conversions.PALETTE], "CMYK": [conversions.CMYK]}
_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}  # asking Pillow would load all of its plug-ins
_PILLOWS_LIMIT = threading.Lock()


def decode(file: IO[bytes], suffix: str, notes: Notes, decoding: Decoding) -> Pixels:
    with _opened(file) as image:
        if image.format == "EPS":  # which Pillow would hand to Ghostscript
            raise UnreadableImageError("The file is PostScript. Save it as PNG.")
        check_decodable(image.height, image.width, len(image.getbands()))
        kind = "JPEG" if image.format == "MPO" else image.format  # a phone's JPEG, with its depth map
        if suffix and _FORMATS.get(suffix) != kind and Image.registered_extensions().get(suffix) != kind:
            notes.add(conversions.MISNAMED)
        if kind not in ("JPEG", "TIFF") and getattr(image, "is_animated", False):
            if "pages" in decoding.keep:
                return _frames_as_bands(image, notes, decoding)
            notes.add(conversions.FIRST_ONLY)
        if kind == "PNG" and image.tile[0].args in _LOW_BYTES:
            return _deep_png(image, file, notes, decoding)
        if kind == "JPEG2000" and (pixels := _unusual_jpeg2000(file, notes, decoding)) is not None:
            return pixels
        return pixels_of(image, notes, decoding)


def pixels_of(image: Image.Image, notes: Notes, decoding: Decoding = USUAL) -> Pixels:
    return conversions.upright(_colours(image, notes, decoding), _orientation(image), notes)


def size_of(file: IO[bytes]) -> tuple[int, int]:
    """As stored, from the header."""
    with _opened(file) as image:
        return image.height, image.width


def _frames_as_bands(image: ImageFile, notes: Notes, decoding: Decoding) -> Pixels:
    check_decodable(image.height, image.width, 3 * getattr(image, "n_frames", 1))
    return np.dstack([pixels_of(frame, notes, decoding) for frame in ImageSequence.Iterator(image)])


def _unusual_jpeg2000(file: IO[bytes], notes: Notes, decoding: Decoding) -> Pixels | None:
    """Pillow turns deep white into black, and takes any second or fourth band for alpha."""
    file.seek(0)
    count, bits, _, has_alpha = jpeg2000.components(content := file.read())
    has_alpha |= decoding.as_first_release and count in (2, 4)
    is_colour = count == 3 and jpeg2000.GREY not in content[:1024]
    if count == 1 or (bits <= 8 and (is_colour or has_alpha)):
        return None
    notes.update([conversions.WIDENED] * (bits % 8 > 0))
    values = jpeg2000.decoded(content, bits)
    return _without_alpha(values, notes, decoding) if has_alpha else values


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


def _colours(image: Image.Image, notes: Notes, decoding: Decoding) -> Pixels:
    if image.mode == "F" or image.mode.startswith("I"):  # converting would clip these to 8 bits
        return np.asarray(image, np.uint16 if image.mode == "I" and image.format == "PPM" else None)
    if image.mode == "P" and ("indices" in decoding.keep or conversions.LUT_IGNORED in notes):
        return np.asarray(image)
    notes.update(_CONVERSIONS.get(image.mode, ()))
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if not image.has_transparency_data:
        return np.asarray(image if image.mode == mode else image.convert(mode))
    values = np.asarray(image.convert(f"{mode}A"))
    if image.format == "TIFF" and "alpha" not in decoding.keep:
        notes.add(conversions.BAND_DROPPED if np.ptp(values[..., -1]) else conversions.ALPHA_DROPPED)
        return values[..., :-1]
    return _without_alpha(values, notes, decoding)


def _without_alpha(values: Pixels, notes: Notes, decoding: Decoding) -> Pixels:
    """The colours of unsigned values (height, width, colours + alpha), as a viewer shows them."""
    white, colours, alpha = np.iinfo(values.dtype).max, values[..., :-1], values[..., -1:]
    if "alpha" in decoding.keep:
        return values
    if alpha.min() == white:
        notes.add(conversions.ALPHA_DROPPED)
        return colours
    ink = (white - colours).astype(f"u{2 * values.itemsize}") * alpha
    if not ink.any() and alpha.any():  # a white drawing
        notes.add(conversions.OVER_BLACK)
        return alpha.repeat(colours.shape[-1], axis=-1)
    notes.add(conversions.OVER_WHITE)
    return (white - (ink + white // 2) // white).astype(values.dtype)


def _deep_png(image: ImageFile, file: IO[bytes], notes: Notes, decoding: Decoding) -> Pixels:
    packing = str(image.tile[0].args)
    high, orientation = np.asarray(image, np.uint16), _orientation(image)
    with _opened(file) as again:
        again.tile = [tile._replace(args=_LOW_BYTES[packing]) for tile in again.tile]
        low = np.asarray(again)
    values = high[..., ::3] << 8 | low[..., 1::2] if packing == "LA;16B" else high << 8 | low
    colours = values if packing == "RGB;16B" else _without_alpha(values, notes, decoding)
    return conversions.upright(colours, orientation, notes)
