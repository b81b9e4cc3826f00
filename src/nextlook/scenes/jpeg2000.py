"""JPEG 2000 where Pillow misreads it, and the colours of Aperio's tiles."""

import re
from typing import NamedTuple

import numpy as np

from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError

_START = b"\xff\x4f\xff\x51"  # of a codestream, and of its segment of sizes
GREY = b"colr\1\0\0\0\0\0\x11"  # the box of that colour space, which GDAL gives to any bands
_FROM_YCBCR = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)


class Components(NamedTuple):
    count_: int
    bits: int
    is_subsampled: bool
    has_alpha: bool


def components(content: bytes) -> Components:
    start = content.index(_START)
    count, sizes = int.from_bytes(content[start + 40 : start + 42]), content[start + 42 :]
    # Only a box of channel definitions can say that a band is opacity.
    defined = re.search(rb"cdef..(?:.{6})*?..\0[\1\2]", content[:start], re.DOTALL)
    return Components(count, (sizes[0] & 0x7F) + 1, count > 1 and sizes[4:6] != b"\1\1", defined is not None)


def decoded(content: bytes, bits: int) -> Pixels:
    """(height, width, components), with deep values scaled up to 16 bits."""
    try:
        from imagecodecs import jpeg2k_decode
    except ImportError:
        raise UnreadableImageError(
            "This JPEG 2000 needs the 'tiff' extra. Run: pip install imagecodecs"
        ) from None
    values = np.atleast_3d(jpeg2k_decode(content))
    if values.dtype.kind != "u" or bits == 8 * values.itemsize:
        return values
    return (values * np.float32(np.iinfo(values.dtype).max / (2**bits - 1))).round().astype(values.dtype)


def aperio_rgb(content: bytes, tile: Pixels) -> Pixels:
    """Compression 33003 holds YCbCr, which the decoder converts only where it is subsampled."""
    if components(content).is_subsampled:
        return tile
    return ((tile - np.array([0, 128, 128], np.float32)) @ _FROM_YCBCR).round().clip(0, 255).astype(np.uint8)
