"""What decoding does to a stored image, in any format: its options, what it notes, and how it fails."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from PIL import UnidentifiedImageError
from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from nextlook.core.scene import Georeference, Pixels, Scene
from nextlook.core.schema import Schema
from nextlook.errors import UnreadableImageError, listed, warn
from nextlook.portable.units import white_of

TURNED = "turned upright"
PALETTE = "palette to RGB"
CMYK = "CMYK to RGB"
OVER_WHITE = "transparency laid over white"
OVER_BLACK = "transparency laid over black"
ALPHA_DROPPED = "alpha dropped"
BAND_DROPPED = "a band tagged as alpha dropped"
FIRST_ONLY = "first page or frame only"
ONE_SERIES = "one of several series"
LUT_APPLIED = "lookup table applied"
LUT_IGNORED = "ImageJ lookup table ignored"
ABSENT_TILES = "absent tiles filled"
NODATA = "pixels without data are left out"
FILL_VALUE = "a likely fill value is left out"
WIDENED = "scaled up to whole bytes"
UNPLACED = "its place on a map, or the CRS, cannot be read"
MISNAMED = "not the format that its extension names"

# Those that can lose content, each with its remedy. They are warned of, and the others are only counted.
LOSSES = {
    OVER_WHITE: "To keep it as a band, train with --keep alpha.",
    OVER_BLACK: "Over white it would be blank. To keep it as a band, train with --keep alpha.",
    BAND_DROPPED: "If it holds data, such as near infrared, train with --keep alpha.",
    FIRST_ONLY: "To read them all as bands, train with --keep pages.",
    ONE_SERIES: "To choose another, train with --series N, which counts from 0.",
    LUT_APPLIED: "To read the stored values, train with --keep indices.",
    LUT_IGNORED: "To read its colours, train with --keep lut.",
    ABSENT_TILES: "They are white in colour, and else 0. To leave them out, train with --nodata 0.",
    NODATA: "The model sees the training images' mean there.",
    FILL_VALUE: "If a value such as -9999 is data, train with another as --nodata.",
    UNPLACED: "Check any world file or .prj beside it, or warp it with gdalwarp.",
}
# The cache keeps them as bits in this order.
EVERY = (TURNED, PALETTE, CMYK, ALPHA_DROPPED, WIDENED, MISNAMED, *LOSSES)

_USUAL_FILLS = (-9999, -32767, -32768, -99999, -(2**31))
_APART = 0.9  # a fill value lies beyond all data, which reaches at most this share of it


class Decoding(Schema):
    """How a model's images are decoded. docs/images.md describes it."""

    keep: tuple[Literal["alpha", "pages", "indices", "lut"], ...] = ()
    series: NonNegativeInt | None = None
    nodata: float | None = None  # in place of a file's own
    pixel_size: PositiveFloat | None = Field(default=None, exclude=True)  # of files that state none
    # Models from before these were known learned from nodata as if it were data, and from EMNIST as stored.
    as_first_release: bool = False
    # Those up to the second learned without sidecar files, from fill values, and by its pixel sizes.
    as_second_release: bool = False

    @field_validator("keep", mode="before")
    @classmethod
    def _as_a_set(cls, names: Any) -> Any:
        """From a list, or from "alpha,pages"."""
        names = names.replace(",", " ").split() if isinstance(names, str) else names
        return sorted(set(map(str, names))) if isinstance(names, list | tuple | set) else names


USUAL = Decoding()


class Notes(set[str]):
    """What a decoder finds out: its conversions, and what the file states about the world."""

    pixel_size: float | None = None  # in metres
    georeference: Georeference | None = None
    orientation = 1  # of the stored pixels

    def given_to(self, scene: Scene) -> Scene:
        scene.notes = frozenset(self)
        scene.pixel_size, scene.georeference = self.pixel_size, self.georeference
        return scene


class Tally:
    """How many images each remark applies to."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.first: dict[str, str] = {}

    def note(self, image: str, remarks: Iterable[str], *, at_once: bool = False) -> None:
        """With `at_once`, it warns of each loss when it first occurs."""
        for remark in sorted(remarks):
            self.counts[remark] += 1
            self.first.setdefault(remark, image)
            if at_once and self.counts[remark] == 1:
                self._warn(remark)

    def take_in(self, other: "Tally") -> None:
        self.counts += other.counts
        self.first = self.first | other.first | self.first

    def warn_of_losses(self, more_than: int = 0) -> None:
        for remark in self.first:
            if self.counts[remark] > more_than:
                self._warn(remark)

    def _warn(self, remark: str) -> None:
        """A remark that is no conversion holds its own remedy."""
        if remark in LOSSES or remark not in EVERY:
            others = self.counts[remark] - 1
            which = self.first[remark] + (f" and {others:,} more image(s)" if others else "")
            warn(f"{which}: {remark}. {LOSSES.get(remark, '')}".strip())

    @property
    def harmless(self) -> str:
        return listed(
            (f"{name} ({count:,})" for name, count in self.counts.most_common() if name not in LOSSES), 9
        )


def upright(pixels: Pixels, orientation: Any, notes: Notes) -> Pixels:
    """Stored pixels (height, width, ...) as their EXIF or TIFF orientation, 1 to 8, says to show them."""
    if orientation not in range(2, 9):
        return pixels
    notes.add(TURNED)
    notes.orientation = int(orientation)
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def equal_to(pixels: Pixels, nodata: float) -> Pixels:
    """Where (height, width, channels or 1) data is missing. In a colour, one band at 0 is only a colour."""
    with np.errstate(over="ignore"):
        is_missing = pixels == (pixels.dtype.type(nodata) if pixels.dtype.kind == "f" else nodata)
    return is_missing.all(axis=-1, keepdims=True) if pixels.dtype.kind == "u" else is_missing


def with_gaps(pixels: Pixels, is_missing: Pixels | bool) -> Pixels:
    """Floats with NaN there. Those from 8 or 16 bits run from 0 to 1, so that white stays white."""
    scaled = pixels.astype(np.float32) / np.float32(white_of(pixels.dtype) or 1)
    return np.where(is_missing, np.float32(np.nan), scaled)


def fill_value(pixels: Pixels) -> float | None:
    """A value that marks missing data by custom, such as -9999, if it stands apart from all the rest."""
    if pixels.dtype.kind not in "if":
        return None
    for extreme in (np.fmin, np.fmax):
        value = extreme.reduce(pixels, axis=None)
        if float(value) in _USUAL_FILLS or 1e30 < abs(float(value)) < np.inf:
            near = pixels < _APART * value if value < 0 else pixels > _APART * value
            if value == extreme(value, 0) and (pixels[near] == value).all():
                return float(value)
    return None


def note_gaps(pixels: Pixels, notes: Notes) -> None:
    if pixels.dtype.kind == "f" and np.isnan(pixels.min()):
        if np.isnan(np.fmin.reduce(pixels, axis=None)):
            raise UnreadableImageError("The image holds no data: every pixel is NaN or nodata.")
        notes.update([NODATA] * (FILL_VALUE not in notes))


def without_fill(pixels: Pixels, notes: Notes) -> Pixels:
    if (fill := fill_value(pixels)) is None:
        return pixels
    notes.add(FILL_VALUE)
    return with_gaps(pixels, equal_to(pixels, fill))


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
