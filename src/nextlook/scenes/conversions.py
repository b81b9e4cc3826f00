"""What decoding does to a stored image, in any format, and how it fails. `check` counts these names."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import UnidentifiedImageError

from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError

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


@contextmanager
def faults_explained() -> Iterator[None]:
    try:
        yield
    except UnreadableImageError:
        raise
    except FileNotFoundError:
        raise UnreadableImageError("There is no such file. Check the path.") from None
    except UnidentifiedImageError:
        raise UnreadableImageError("The file is not an image in a known format.") from None
    except Exception as error:  # decoders raise many kinds on damaged files
        raise UnreadableImageError(f"The image cannot be decoded: {error}") from error
