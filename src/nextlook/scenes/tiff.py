"""One picture of a TIFF file: its bands, its levels of detail, and what its stored values mean."""

import logging
import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from importlib.util import find_spec
from typing import IO, Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from nextlook.core.boxes import Box
from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError
from nextlook.portable.units import white_of
from nextlook.scenes import conversions
from nextlook.scenes.conversions import Decoding, Notes
from nextlook.scenes.jpeg2000 import aperio_rgb
from nextlook.scenes.limits import check_decodable, check_extent, fits_memory
from nextlook.scenes.placement import pixel_size_of
from nextlook.scenes.tiles import Level, TiledScene

OWN_SOFTWARE = "nextlook"  # whose generated files leave out just the tiles that are black

_ONE_SCAN = ("svs", "ndpi", "philips", "qpi")  # whose other series are the label, and photographs of it
_GIVE_RGB = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_KNOWN_COLOURS = (*_GREYS, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
_BUILT_IN = (COMPRESSION.NONE, COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.PACKBITS)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a damaged file gets our one message


class _Lease:
    """A file stays open while something holds this."""


@dataclass
class TiffLevel(Level):
    pages: list[Any]  # one, or one for each band
    keeps_alpha: bool = False
    applies_palette: bool = True
    alpha_marks_gaps: bool = False
    mask: "TiffLevel | None" = None  # GDAL's, which is 0 where there is no data
    lease: _Lease | None = None

    @classmethod
    def of(cls, pages: list[Any]) -> "TiffLevel":
        """A strip counts as a tile."""
        key = pages[0].keyframe
        tile = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, key.imagewidth)
        return cls((key.imagelength, key.imagewidth), tile, len(pages) * key.samplesperpixel, pages)

    @property
    def key(self) -> TiffPage:
        return self.pages[0].keyframe

    @property
    def has_alpha(self) -> bool:
        """Alpha is not laid over white: here it marks missing data, or is a fourth band under a wrong tag."""
        return bool(self.key.extrasamples) and self.key.extrasamples[-1] in _ALPHAS and not self.keeps_alpha

    @property
    def lacks_tiles(self) -> bool:
        return not all(all(page.databytecounts) for page in self.pages)

    def whole(self, notes: Notes) -> Pixels:
        check_decodable(*self.size, self.samples)
        check_decodable(*self.tile_size, self.samples)
        if self.lacks_tiles or self.key.compression == COMPRESSION.APERIO_JP2000_YCBC:
            return self.read(Box(0, 0, *self.size))
        planes = [page.asarray(maxworkers=1).reshape(self.key.shaped)[:, 0] for page in self.pages]
        samples = _joined([plane for each in planes for plane in each])
        return self.finished(samples, Box(0, 0, *self.size), notes)

    def stored_bytes(self) -> Iterator[bytes]:
        return (_stored(page, index) for page in self.pages for index in range(len(page.dataoffsets)))

    def finished(self, samples: Pixels, box: Box, notes: Notes | None = None) -> Pixels:
        """Grey, RGB or bands."""
        notes, gaps = Notes() if notes is None else notes, []
        if self.has_alpha:
            samples, alpha = samples[..., :-1], samples[..., -1:]
            is_just_a_mask = self.alpha_marks_gaps and np.isin(alpha, (0, alpha.max(initial=0))).all()
            is_idle = alpha.size and (is_just_a_mask or alpha.min() == alpha.max())
            notes.add(conversions.ALPHA_DROPPED if is_idle else conversions.BAND_DROPPED)
            gaps += [alpha == 0] * self.alpha_marks_gaps
        if self.nodata is not None:
            gaps.append(conversions.equal_to(samples, self.nodata))
        if self.mask is not None:
            gaps.append(self.mask.read(box) == 0 if samples.size else False)
        colours = self._colours(samples, notes)
        return conversions.with_gaps(colours, reduce(np.logical_or, gaps)) if gaps else colours

    def decoded(self, row: int, column: int) -> Pixels:
        key, planes = self.key, []
        down, across = (-(-side // tile) for side, tile in zip(self.size, self.tile_size, strict=True))
        for page in self.pages:
            for plane in range(key.shaped[0]):
                index = (plane * down + row) * across + column
                content = _stored(page, index)
                self.count(int(bool(content)), len(content))
                values, _, shape = key.decode(
                    content or None, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader
                )
                if values is None:
                    values = np.full(shape, self._background).astype(key.dtype)
                elif key.compression == COMPRESSION.APERIO_JP2000_YCBC:
                    values = aperio_rgb(content, values)
                planes.append(values[0])
        return _joined(planes)

    @property
    def _background(self) -> float:
        """Scanners leave out the tiles of bare glass."""
        if self.nodata is not None:
            return self.nodata
        is_slide = self.key.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and self.key.dtype == np.uint8
        return 255 if is_slide and not self.key.parent.is_geotiff else self.key.nodata

    def _colours(self, samples: Pixels, notes: Notes) -> Pixels:
        key = self.key
        if key.photometric == PHOTOMETRIC.PALETTE and key.colormap is not None:
            if not self.applies_palette:
                return samples
            palette = key.colormap >> 8 if key.colormap.max() > 255 else key.colormap
            colours = palette.T.astype(np.uint8)[samples.astype(np.intp)]
            return colours.reshape(*samples.shape[:-1], 3 * samples.shape[-1])
        if samples.dtype.kind not in "bu":
            return samples
        samples = samples.view(np.uint8) if samples.dtype.kind == "b" else samples
        white = np.iinfo(samples.dtype).max
        if isinstance(key.bitspersample, int) and key.bitspersample < 8 * samples.itemsize:
            notes.add(conversions.WIDENED)
            samples = (samples * np.float32(white / (2**key.bitspersample - 1))).round().astype(samples.dtype)
        if key.photometric == PHOTOMETRIC.SEPARATED and samples.shape[-1] == 4:
            notes.add(conversions.CMYK)
            light = (white - samples).astype(np.float32)
            return (light[..., :3] * light[..., 3:] / white).round().astype(samples.dtype)
        return white - samples if key.photometric == PHOTOMETRIC.MINISWHITE else samples


class Tiff:
    """Its file is closed once nothing reads from it."""

    def __init__(self, file: IO[bytes], decoding: Decoding) -> None:
        self._lease = _Lease()
        weakref.finalize(self._lease, file.close)
        self._tiff, pictures = _own_series(file)
        self._tiff.filehandle.set_lock(True)
        self._decoding, self._series = decoding, _chosen(pictures, decoding.series)
        series = self._series
        self._has_others = len(pictures) > 1 and decoding.series is None and series.kind not in _ONE_SCAN
        self._axes = _axes_of(series)
        # tifffile stores some arrays as a page for each row, and ImageJ some stacks as a single page.
        self._is_array = self._axes.rfind("C") > self._axes.find("Y") and series.keyframe.samplesperpixel == 1
        self._is_array |= series.is_truncated and ("C" in self._axes or "pages" in decoding.keep)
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
        is_known = key.photometric in _KNOWN_COLOURS or key.compression in _GIVE_RGB
        is_plain = key.compression in _BUILT_IN and key.predictor < 3
        return is_known and ((is_plain and key.bitspersample in (1, 8, 16, 32, 64)) or _has_codecs())

    @property
    def has_tiles(self) -> bool:
        """Whether a part can be read without the rest."""
        finest = self.levels[0]
        is_cut = finest.key.is_tiled or len(self.levels) > 1
        return is_cut and self.orientation == 1 and finest.key.imagedepth == 1 and not self._is_array

    @property
    def is_map(self) -> bool:
        return any(tag in self.levels[0].key.tags for tag in ("ModelTiepointTag", "ModelTransformationTag"))

    @property
    def offset(self) -> int | None:
        """Of the picture's directory, unless that is the first."""
        return None if (own := self.levels[0].key.offset) == self._tiff.pages.first.offset else own

    @property
    def nodata(self) -> float | None:
        return self.levels[0].nodata

    def check_fit_for_pillow(self) -> None:
        """Refuses what Pillow would read with less depth or fewer bands, or could not hold."""
        finest = self.levels[0]
        key, bits = finest.key, finest.key.bitspersample
        if finest.samples == 1:
            is_deep = (key.sampleformat, bits) in ((1, 16), (3, 32))
            fits = bits <= 8 or (is_deep and key.photometric == PHOTOMETRIC.MINISBLACK)
        else:
            fits = bits == 8 and key.photometric not in _GREYS and key.extrasamples in ((), (1,), (2,))
        fits = fits and key.offset == self._tiff.pages.first.offset and finest.mask is None
        if not _has_codecs() and (self._is_array or not fits or not fits_memory(*finest.size, 4)):
            raise UnreadableImageError("This TIFF needs the 'tiff' extra. Run: pip install imagecodecs")

    def describe(self, notes: Notes) -> None:
        """Note what is known before any pixel is read."""
        finest, decoding = self.levels[0], self._decoding
        notes.pixel_size = pixel_size_of(self._tiff, finest.key)
        notes.orientation = self.orientation
        is_chosen = "lut" in decoding.keep or "indices" in decoding.keep
        has_palette = finest.key.photometric == PHOTOMETRIC.PALETTE and not is_chosen
        applies = {
            conversions.FIRST_ONLY: not self._is_array
            and (len(self._series) > len(finest.pages) or finest.key.imagedepth > 1),
            conversions.ONE_SERIES: self._has_others,
            conversions.ABSENT_TILES: finest.nodata is None
            and finest.key.software != OWN_SOFTWARE
            and finest.lacks_tiles,
            conversions.LUT_APPLIED if finest.applies_palette else conversions.LUT_IGNORED: has_palette,
        }
        notes.update(name for name, is_so in applies.items() if is_so)

    def tiled(self, notes: Notes) -> TiledScene:
        finest = self.levels[0]
        stored = np.zeros((0, finest.samples), finest.key.dtype)
        finest.finished(stored[None], Box(0, 0, 1, 0), notes)
        # Whether any pixel lacks data is not known until all are read.
        notes.update([conversions.NODATA] * (finest.nodata is not None or finest.mask is not None))
        return TiledScene([*self.levels], stored)

    def whole(self, notes: Notes) -> Pixels:
        finest = self.levels[0]
        if self._is_array:
            return Level.finished(finest, self._array(notes), Box(0, 0, *finest.size))
        pixels = finest.whole(notes)
        is_guessed = finest.keeps_alpha and "alpha" not in self._decoding.keep
        if is_guessed and pixels.shape[2] == 4 and (pixels[..., 3] == white_of(pixels.dtype)).all():
            notes.add(conversions.ALPHA_DROPPED)
            pixels = pixels[..., :3]
        return conversions.upright(pixels, self.orientation, notes)

    def _array(self, notes: Notes) -> Pixels:
        axes, shape = self._axes, self._series.shape
        height, width = (shape[axes.index(name)] for name in "YX")
        check_decodable(height, width, self._series.size // (height * width))
        array = self._series.asarray(maxworkers=1).reshape(shape)
        array = np.moveaxis(
            array, [axes.index(name) for name in "YXC" if name in axes], range(2 + ("C" in axes))
        )
        if "pages" in self._decoding.keep:
            return array.reshape(height, width, -1)
        notes.update([conversions.FIRST_ONLY] * (array[0, 0, 0].size > 1))
        return array.reshape(*array.shape[:3], -1)[..., 0]

    def _level(self, series: TiffPageSeries) -> TiffLevel:
        key, keep, is_corrected = series.keyframe, self._decoding.keep, not self._decoding.as_first_release
        level = TiffLevel.of(self._pages(series))
        # Unless told otherwise, tifffile calls the last of any four bands alpha.
        is_band = (
            self._series.kind == "shaped" and key.photometric == PHOTOMETRIC.RGB and key.dtype != np.uint8
        )
        level.keeps_alpha = is_band or "alpha" in keep or len(level.pages) > 1
        # ImageJ's lookup table is only for display.
        level.applies_palette = "lut" in keep or not ("indices" in keep or self._tiff.is_imagej)
        level.nodata, level.lease = self._decoding.nodata, self._lease
        if is_corrected:
            finest = self._series.keyframe
            if level.nodata is None and "GDAL_NODATA" in finest.tags:
                level.nodata = float(finest.tags["GDAL_NODATA"].value.replace(",", "."))
            level.alpha_marks_gaps = self._tiff.is_geotiff
            pages: Any = self._tiff.pages if self._tiff.is_geotiff else ()
            masks = [page for page in pages if page.keyframe.is_mask and page.shape[:2] == level.size]
            level.mask = TiffLevel.of(masks[:1]) if masks else None
        return level

    def _pages(self, series: TiffPageSeries) -> list[Any]:
        """The first, or each band's in a stack."""
        axes = self._axes
        if "pages" in self._decoding.keep and not self._is_array:
            check_extent(1, 1, len(series))
            return list(series)
        if self._is_array or "C" not in axes or series.keyframe.samplesperpixel > 1:
            return [series[0]]
        axis = axes.index("C")
        check_extent(1, 1, series.shape[axis])
        step = math.prod(series.shape[axis + 1 : axes.index("Y")])
        return [series[band * step] for band in range(series.shape[axis])]


def _own_series(file: IO[bytes]) -> tuple[TiffFile, list[TiffPageSeries]]:
    """The pictures that lie in this file, since a set may be spread over several, and are no thumbnails."""
    for options in ({}, {"is_ome": False, "is_ndtiff": False}):
        file.seek(0)
        tiff = TiffFile(file, is_mmstack=False, **options)  # type: ignore[arg-type]
        own = [
            series
            for series in tiff.series
            if series.kind not in ("ome", "ndtiff")
            or all(page is not None and page.parent is tiff for page in series)
        ]
        if own:
            pictures = [each for each in own if not (each.keyframe.is_reduced or each.keyframe.is_mask)]
            return tiff, pictures or own[:1]
    raise UnreadableImageError("The file holds no picture.")


def _chosen(pictures: list[TiffPageSeries], number: int | None) -> TiffPageSeries:
    """By default the first or, of a scanner that puts its overview first, the largest."""
    if number is None:
        is_tiled = all(each.keyframe.is_tiled for each in pictures)
        return max(pictures, key=lambda each: each.keyframe.size) if is_tiled else pictures[0]
    if number >= len(pictures):
        raise UnreadableImageError(f"The file has {len(pictures)} series, so none is number {number}.")
    return pictures[number]


def _axes_of(series: TiffPageSeries) -> str:
    """Of an array without names for its axes, the last three that are longer than 1 hold the picture.

    Its bands are at the end that differs, or else the shorter.
    """
    long = [axis for axis, side in enumerate(series.shape) if side > 1][-3:]
    if series.axes.lstrip("Q") != "YX" or len(long) < 3:
        return series.axes
    first, middle, last = (series.shape[axis] for axis in long)
    names = "CYX" if middle == last or (first != middle and first <= last) else "YXC"
    return "".join(names[long.index(axis)] if axis in long else "Q" for axis in range(len(series.shape)))


def _has_codecs() -> bool:
    return find_spec("imagecodecs") is not None


def _stored(page: Any, index: int) -> bytes:
    handle = page.parent.filehandle
    with handle.lock:
        handle.seek(page.dataoffsets[index])
        return handle.read(page.databytecounts[index])


def _joined(planes: list[Pixels]) -> Pixels:
    return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)
