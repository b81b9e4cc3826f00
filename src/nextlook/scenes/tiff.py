"""One picture of a TIFF file: its bands, its levels of detail, and what the file states of it."""

import logging
import math
import weakref
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from nextlook.core.boxes import Box
from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError
from nextlook.portable.units import white_of
from nextlook.remote.requests import Span
from nextlook.scenes import conversions, maps, scanners
from nextlook.scenes.conversions import Decoding, Notes
from nextlook.scenes.descriptions import description_of
from nextlook.scenes.limits import check_decodable, check_extent, fits_memory
from nextlook.scenes.pixel_sizes import pixel_size_of, second_release_pixel_size
from nextlook.scenes.tiff_levels import Lease, TiffLevel, masks_beside, opened_tiff, pages_beside
from nextlook.scenes.tiles import Level, TiledScene

OWN_SOFTWARE = "nextlook"  # whose generated files leave out just the tiles that are black

_GIVE_RGB = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC)
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_KNOWN_COLOURS = (*_GREYS, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
_BUILT_IN = (COMPRESSION.NONE, COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.PACKBITS)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a damaged file gets our one message


class Tiff:
    """Its file is closed once nothing reads from it."""

    def __init__(self, file: IO[bytes], decoding: Decoding, path: Path | None = None) -> None:
        self._lease, self._file, self._path, self._decoding = Lease(), file, path, decoding
        weakref.finalize(self._lease, file.close)
        self._sidecars = maps.sidecars_of(path) if path else {}
        self._tiff = opened_tiff(file, is_mmstack=False)
        self._description = description_of(self._tiff, path)
        self.needs_stitching = decoding.series is None and scanners.needs_stitching(
            self._tiff, self._description
        )
        self._tiff, pictures = _own_series(self._tiff, file)
        self._tiff.filehandle.set_lock(True)
        if decoding.series is None:
            pictures = scanners.scans_among(pictures, self._tiff, self._description)
        self._series = series = _chosen(pictures, decoding.series)
        self._is_alone = len(pictures) == 1
        self._axes = _axes_of(series)
        # tifffile stores some arrays as a page for each row, and ImageJ some stacks as a single page.
        self._is_array = self._axes.rfind("C") > self._axes.find("Y") and series.keyframe.samplesperpixel == 1
        self._is_array |= series.is_truncated and ("C" in self._axes or "pages" in decoding.keep)
        self.levels = self._levels()  # from the finest
        for page in (page for level in self.levels for page in level.pages):
            ends = np.add(page.dataoffsets, page.databytecounts)
            if ends.max() > page.parent.filehandle.size:
                raise UnreadableImageError("The file is truncated. Copy it again.")
        self.orientation = self.levels[0].key.tags.valueof("Orientation", 1)
        check_extent(*self.levels[0].size, self.levels[0].samples)

    @property
    def is_decodable(self) -> bool:
        """Here, and not only by Pillow."""
        return _is_decodable(self.levels[0].key)

    @property
    def has_tiles(self) -> bool:
        """Whether a part can be read without the rest."""
        finest = self.levels[0]
        is_cut = finest.key.is_tiled or len(self.levels) > 1
        return is_cut and self.orientation == 1 and finest.key.imagedepth == 1 and not self._is_array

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

    def locate(self, notes: Notes) -> None:
        """Note its pixel size, and its place on a map."""
        decoding = self._decoding
        notes.orientation = self.orientation
        notes.pixel_size = pixel_size_of(self._tiff, self._series[0], self._description)
        if self._is_map or "aux" in self._sidecars:
            nodata = maps.place(self._file, self._path, self._sidecars, notes, self._offset, self._tags())
            is_earlier = decoding.as_first_release or decoding.as_second_release
            if nodata is not None and decoding.nodata is None and not is_earlier:
                for level in self.levels:
                    level.nodata = nodata  # an .aux.xml overrides the tag
        if decoding.as_second_release:
            earlier = second_release_pixel_size(self._tiff, notes.georeference, self._description)
            notes.pixel_size = earlier or notes.pixel_size

    def describe(self, notes: Notes) -> None:
        """Note what is known before any pixel is read."""
        finest, decoding = self.levels[0], self._decoding
        self.locate(notes)
        is_chosen = "lut" in decoding.keep or "indices" in decoding.keep
        has_palette = finest.key.photometric == PHOTOMETRIC.PALETTE and not is_chosen
        applies = {
            conversions.FIRST_ONLY: not self._is_array
            and (len(self._series) > len(finest.pages) or finest.key.imagedepth > 1),
            conversions.ONE_SERIES: not self._is_alone and decoding.series is None,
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

    @property
    def _offset(self) -> int | None:
        """Of the picture's directory, unless that is the first."""
        page: Any = self._series[0]
        return None if page.offset == self._tiff.pages.first.offset else page.offset

    def _tags(self) -> Iterator[Span]:
        yield 0, 16
        for page in (self._tiff.pages.first, self._series.keyframe):
            yield page.offset, page.offset + 16 + 20 * len(page.tags)  # as BigTIFF's, which are the longer
            yield from ((tag.valueoffset, tag.valueoffset + tag.valuebytecount) for tag in page.tags)

    @property
    def _is_map(self) -> bool:
        tags = self._series.keyframe.tags
        return "ModelTiepointTag" in tags or "ModelTransformationTag" in tags or "world" in self._sidecars

    def _levels(self) -> list[TiffLevel]:
        levels = [self._level(self._pages(each)) for each in self._series.levels]
        finest, is_earlier = levels[0], self._decoding.as_second_release
        levels = [each for each in levels if not scanners.is_padded(self._tiff, finest.size, each.size)]
        # GDAL's masks and overviews are pages of the file, in any order, or lie in files beside it.
        is_gdals = self._tiff.is_geotiff or (self._series.kind == "generic" and not is_earlier)
        pages: Any = [page.aspage() for page in self._tiff.pages] if is_gdals else []
        masks = [TiffLevel.of([page]) for page in pages if page.is_mask]
        if not is_earlier and self._offset is None:
            masks = masks or masks_beside(self._sidecars.get("mask"), finest.size, self._lease)
        if not is_earlier and self._is_alone and len(self._series) == 1:
            overviews = [page for page in pages if page.is_reduced and page.is_tiled and self._is_map]
            with suppress(UnreadableImageError):  # without them it is only slower
                overviews += pages_beside(self._sidecars.get("overviews"), self._lease)
            more = [self._level([page]) for page in overviews if _is_overview(page, finest.key)]
            levels = sorted(
                {each.size: each for each in more + levels}.values(), key=lambda each: -sum(each.size)
            )
        if any(mask.size == finest.size for mask in masks) and not self._decoding.as_first_release:
            for level in levels:
                finer = [mask for mask in masks if np.greater_equal(mask.size, level.size).all()]
                level.mask = min(finer, key=lambda mask: mask.size)
        return levels

    def _level(self, pages: list[Any]) -> TiffLevel:
        key, keep, is_corrected = pages[0].keyframe, self._decoding.keep, not self._decoding.as_first_release
        level = TiffLevel.of(pages)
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
            level.alpha_marks_gaps = self._tiff.is_geotiff or (
                self._is_map and not self._decoding.as_second_release
            )
        return level

    def _pages(self, series: TiffPageSeries) -> list[Any]:
        """The first, or each band's in a stack."""
        axes = self._axes
        if "pages" in self._decoding.keep and not self._is_array:
            check_extent(1, 1, len(series))
            return list(series)
        if self._is_array or "C" not in axes or series.keyframe.samplesperpixel > 1:
            return [scanners.plane_in_focus(series)]
        axis = axes.index("C")
        check_extent(1, 1, series.shape[axis])
        step = math.prod(series.shape[axis + 1 : axes.index("Y")])
        return [series[band * step] for band in range(series.shape[axis])]


def _is_overview(page: TiffPage, finest: TiffPage) -> bool:
    """Whether it holds the same bands, with both sides shrunk by one factor, and can be decoded."""
    full, size = (np.array([each.imagelength, each.imagewidth]) for each in (finest, page))
    shrinking = full.max() / max(1, size.max())
    bands = {
        (each.dtype, each.bitspersample, each.samplesperpixel, each.extrasamples, each.colormap is None)
        for each in (finest, page)
    }
    is_shrunk = shrinking > 1 and size.min() > 0 and abs(full / shrinking - size).max() < 2
    return bool(is_shrunk) and len(bands) == 1 and not page.is_mask and _is_decodable(page)


def _is_decodable(page: TiffPage) -> bool:
    is_known = page.photometric in _KNOWN_COLOURS or page.compression in _GIVE_RGB
    is_plain = page.compression in _BUILT_IN and page.predictor < 3
    return is_known and ((is_plain and page.bitspersample in (1, 8, 16, 32, 64)) or _has_codecs())


def _own_series(tiff: TiffFile, file: IO[bytes]) -> tuple[TiffFile, list[TiffPageSeries]]:
    """The pictures that lie in this file, since a set may be spread over several, and are no thumbnails."""
    for is_alone in (False, True):
        if is_alone:
            tiff = opened_tiff(file, is_mmstack=False, is_ome=False, is_ndtiff=False)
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
