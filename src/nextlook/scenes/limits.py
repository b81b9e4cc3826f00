"""The most that nextlook reads. docs/data.md states them."""

from nextlook.errors import UnreadableImageError

MAX_PIXELS = 1 << 28  # decoded at once; a 200-megapixel phone photograph is below it
MAX_VALUES = 1 << 30  # those pixels, times their channels
MAX_SIDE = 1 << 20
MAX_CHANNELS = 1_024
MAX_METADATA = 1 << 26  # bytes of one description, or of one file that describes an image
MAX_PARTS = 1 << 22  # its tags, and the planes that it states
MAX_DEPTH = 64  # its nesting, and the levels that it states


def fits_memory(height: int, width: int, channels: int) -> bool:
    return height * width <= MAX_PIXELS and height * width * channels <= MAX_VALUES


def check_extent(height: int, width: int, channels: int) -> None:
    """The limits that hold even for an image that is read by its tiles."""
    if channels > MAX_CHANNELS:
        raise UnreadableImageError(
            f"The image has {channels:,} channels, and the limit is {MAX_CHANNELS:,}. Keep fewer bands."
        )
    if max(height, width) > MAX_SIDE:
        raise UnreadableImageError(
            f"The image is {height:,}×{width:,} pixels, and the limit is {MAX_SIDE:,} a side. Shrink it."
        )


def check_decodable(height: int, width: int, channels: int) -> None:
    if not fits_memory(height, width, channels):
        raise UnreadableImageError(
            f"The image is {height:,}×{width:,} pixels of {channels} channel(s), and the limit is "
            f"{MAX_PIXELS:,} pixels or {MAX_VALUES:,} values. Shrink it, or save it as a tiled TIFF."
        )
    check_extent(height, width, channels)
