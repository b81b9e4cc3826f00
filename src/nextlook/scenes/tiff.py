"""The first picture of a TIFF file: its bands, its levels of detail, and what its stored values mean."""

import logging
import math
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import IO, Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from nextlook.core.boxes import Box
from nextlook.core.preprocessing import white_of
from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError
from nextlook.scenes import conversions
from nextlook.scenes.conversions import Conversions
from nextlook.scenes.limits import check_decodable, check_extent, fits_memory

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_RECENT_BYTES = 1 << 21  # of decoded tiles, for each level
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_KNOWN_COLOURS = (*_GREYS, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
_BUILT_IN = (COMPRESSION.NONE, COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.PACKBITS)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a damaged file gets our one message


@dataclass(frozen=True)
class Level:
    """The picture at one resolution."""

    pages: list[Any]  # one, or one for each band
    keeps_alpha: bool = False
    fetched: Counter[str] = field(
        default_factory=Counter, compare=False
    )  # "tiles" and "bytes", from the file
    _recent: dict[tuple[int, int], Pixels] = field(default_factory=dict, compare=False)  # decoded tiles

    @property
    def key(self) -> TiffPage:
        return self.pages[0].keyframe

    @property
    def size(self) -> tuple[int, int]:
        return self.key.imagelength, self.key.imagewidth

    @property
    def tile_size(self) -> tuple[int, int]:
        """A strip counts as a tile."""
        key = self.key
        return (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, key.imagewidth)

    @property
    def samples(self) -> int:
        return len(self.pages) * self.key.samplesperpixel

    def whole(self) -> Pixels:
        check_decodable(*self.size, self.samples)
        check_decodable(*self.tile_size, self.samples)
        planes = [page.asarray(maxworkers=1).reshape(self.key.shaped)[:, 0] for page in self.pages]
        return self.colours(_joined([plane for each in planes for plane in each]))

    def tiles(self, box: Box) -> Iterator[tuple[Box, Pixels]]:
        """The part of the box in each tile that it touches, counted from the box's corner, and its pixels."""
        height, width = self.tile_size
        check_decodable(height, width, self.samples)
        bottom, right = box.top + box.height, box.left + box.width
        for row in range(box.top // height, -(-bottom // height)):
            for column in range(box.left // width, -(-right // width)):
                top, left = max(box.top, row * height), max(box.left, column * width)
                extent = min(bottom, (row + 1) * height) - top, min(right, (column + 1) * width) - left
                inside = Box(top - row * height, left - column * width, *extent)
                pixels = self.colours(self._tile(row, column)[inside.slices])
                yield Box(top - box.top, left - box.left, *extent), pixels

    def stored_bytes(self) -> Iterator[bytes]:
        return (_stored(page, index) for page in self.pages for index in range(len(page.dataoffsets)))

    def colours(self, samples: Pixels, done: Conversions | None = None) -> Pixels:
        """Stored values (..., samples) as grey, RGB or bands."""
        key, done = self.key, set() if done is None else done
        # Alpha is not laid over white: here it marks missing data, or is a fourth band under a wrong tag.
        if key.extrasamples and key.extrasamples[-1] in _ALPHAS and not self.keeps_alpha:
            done.add(conversions.ALPHA_DROPPED)
            samples = samples[..., :-1]
        if key.photometric == PHOTOMETRIC.PALETTE and key.colormap is not None:
            done.add(conversions.PALETTE)
            palette = key.colormap >> 8 if key.colormap.max() > 255 else key.colormap
            return palette.T.astype(np.uint8)[samples[..., 0].astype(np.intp)]
        if samples.dtype.kind not in "bu":
            return samples
        samples = samples.view(np.uint8) if samples.dtype.kind == "b" else samples
        white = np.iinfo(samples.dtype).max
        if isinstance(key.bitspersample, int) and key.bitspersample < 8 * samples.itemsize:
            done.add(conversions.WIDENED)
            samples = (samples * np.float32(white / (2**key.bitspersample - 1))).round().astype(samples.dtype)
        if key.photometric == PHOTOMETRIC.SEPARATED and samples.shape[-1] == 4:
            done.add(conversions.CMYK)
            light = (white - samples).astype(np.float32)
            return (light[..., :3] * light[..., 3:] / white).round().astype(samples.dtype)
        return white - samples if key.photometric == PHOTOMETRIC.MINISWHITE else samples

    def _tile(self, row: int, column: int) -> Pixels:
        """Small reads often fall in one tile."""
        recent = self._recent
        if (row, column) not in recent:
            tile = self._decoded(row, column)
            while recent and tile.nbytes * (len(recent) + 1) > _RECENT_BYTES:
                del recent[next(iter(recent))]
            recent[row, column] = tile
        return recent[row, column]

    def _decoded(self, row: int, column: int) -> Pixels:
        key, planes = self.key, []
        down, across = (-(-side // tile) for side, tile in zip(self.size, self.tile_size, strict=True))
        for page in self.pages:
            for plane in range(key.shaped[0]):
                index = (plane * down + row) * across + column
                content = _stored(page, index)
                self.fetched.update(tiles=int(bool(content)), bytes=len(content))
                values, _, shape = key.decode(
                    content or None, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader
                )
                planes.append((np.full(shape, key.nodata, key.dtype) if values is None else values)[0])
        return _joined(planes)


class Tiff:
    """Owns its file, and closes it when dropped."""

    def __init__(self, file: IO[bytes]) -> None:
        weakref.finalize(self, file.close)
        self._series = series = _own_series(file)
        self._axes = _axes_of(series)
        # tifffile stores some arrays as a page for each row, and ImageJ some stacks as a single page.
        self._is_array = self._axes == "YXC" and series.keyframe.samplesperpixel == 1
        self._is_array |= series.is_truncated and "C" in self._axes
        self.levels = [self._level(level) for level in series.levels]  # from the finest
        for page in (page for level in self.levels for page in level.pages):
            ends = np.add(page.dataoffsets, page.databytecounts)
            if ends.max() > page.parent.filehandle.size:
                raise UnreadableImageError("The file is truncated. Copy it again.")
        self.orientation = self.levels[0].key.tags.valueof("Orientation", 1)
        check_extent(*self.levels[0].size, self.levels[0].samples)

    @property
    def is_decodable(self) -> bool:
        """Here, and not only by Pillow."""
        key = self.levels[0].key
        is_known = key.photometric in _KNOWN_COLOURS or key.compression == COMPRESSION.JPEG
        is_plain = key.compression in _BUILT_IN and key.predictor < 3
        return is_known and ((is_plain and key.bitspersample in (1, 8, 16, 32, 64)) or _has_codecs())

    @property
    def has_tiles(self) -> bool:
        """Whether a part can be read without the rest."""
        finest = self.levels[0]
        is_cut = finest.key.is_tiled or len(self.levels) > 1
        return is_cut and self.orientation == 1 and finest.key.imagedepth == 1 and not self._is_array

    def check_fit_for_pillow(self) -> None:
        """Refuses what Pillow would read with less depth or fewer bands, or could not hold."""
        finest = self.levels[0]
        key, bits = finest.key, finest.key.bitspersample
        if finest.samples == 1:
            is_deep = key.photometric == PHOTOMETRIC.MINISBLACK and (key.sampleformat, bits) in (
                (1, 16),
                (3, 32),
            )
            fits = is_deep or bits <= 8
        else:
            fits = bits == 8 and key.photometric not in _GREYS and key.extrasamples in ((), (1,), (2,))
        if not _has_codecs() and (self._is_array or not fits or not fits_memory(*finest.size, 4)):
            raise UnreadableImageError("This TIFF needs the 'tiff' extra. Run: pip install imagecodecs")

    def whole(self, done: Conversions) -> Pixels:
        finest = self.levels[0]
        if self._is_array:
            sides = dict(zip(self._axes, self._series.shape, strict=True))
            check_decodable(sides["Y"], sides["X"], self._series.size // (sides["Y"] * sides["X"]))
            array = np.moveaxis(
                self._series.asarray(maxworkers=1), [*map(self._axes.index, "YXC")], [0, 1, 2]
            )
            return array.reshape(*array.shape[:3], -1)[..., 0]
        self.blank(done)
        pixels = finest.whole()
        if finest.keeps_alpha and pixels.shape[2] == 4 and (pixels[..., 3] == white_of(pixels.dtype)).all():
            done.add(conversions.ALPHA_DROPPED)
            pixels = pixels[..., :3]
        return conversions.upright(pixels, self.orientation, done)

    def blank(self, done: Conversions) -> Pixels:
        """No pixels (0, channels), in the picture's type."""
        finest = self.levels[0]
        if len(self._series) > len(finest.pages) or finest.key.imagedepth > 1:
            done.add(conversions.FIRST_ONLY)
        return finest.colours(np.zeros((0, finest.samples), finest.key.dtype), done)

    def _level(self, series: TiffPageSeries) -> Level:
        """The first page, or each band's in a stack."""
        axes, key = self._axes, series.keyframe
        if self._is_array or "C" not in axes or key.samplesperpixel > 1:
            # Unless told otherwise, tifffile calls the last of any four bands alpha.
            is_band = (
                self._series.kind == "shaped" and key.photometric == PHOTOMETRIC.RGB and key.dtype != np.uint8
            )
            return Level([series[0]], keeps_alpha=is_band)
        axis = axes.index("C")
        check_extent(1, 1, series.shape[axis])
        step = math.prod(series.shape[axis + 1 : axes.index("Y")])
        return Level([series[band * step] for band in range(series.shape[axis])])


def _own_series(file: IO[bytes]) -> TiffPageSeries:
    """The first picture that is no thumbnail, and lies in this file: OME's may be spread over several."""
    for options in ({}, {"is_ome": False}):
        file.seek(0)
        tiff = TiffFile(file, **options)  # type: ignore[arg-type]
        for series in sorted(tiff.series, key=lambda each: each.keyframe.is_reduced):
            if series.kind != "ome" or all(page is not None and page.parent is tiff for page in series):
                return series
    raise UnreadableImageError("The file holds no picture.")


def _axes_of(series: TiffPageSeries) -> str:
    """The bands of an array without names for its axes are at the end that differs, or else the shorter."""
    if series.axes != "QYX":
        return series.axes
    first, middle, last = series.shape
    return "CYX" if middle == last or (first != middle and first <= last) else "YXC"


def _has_codecs() -> bool:
    return find_spec("imagecodecs") is not None


def _stored(page: Any, index: int) -> bytes:
    handle = page.parent.filehandle
    handle.seek(page.dataoffsets[index])
    return handle.read(page.databytecounts[index])


def _joined(planes: list[Pixels]) -> Pixels:
    return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)
