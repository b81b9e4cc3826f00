"""What decoding does to a stored image, in any format. `check` counts these names."""

from nextlook.core.interfaces import Pixels

TURNED = "turned upright"
PALETTE = "palette to RGB"
CMYK = "CMYK to RGB"
OVER_WHITE = "transparency laid over white"
ALPHA_DROPPED = "alpha dropped"
FIRST_ONLY = "first page or frame only"
WIDENED = "scaled up to whole bytes"
MISNAMED = "not the format that its extension names"

Conversions = set[str]


def upright(pixels: Pixels, orientation: object, done: Conversions) -> Pixels:
    """Stored pixels (height, width, ...) as their EXIF or TIFF orientation, 1 to 8, says to show them."""
    if orientation not in range(2, 9):
        return pixels
    done.add(TURNED)
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
