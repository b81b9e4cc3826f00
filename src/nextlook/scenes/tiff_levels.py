"""One level of a TIFF: its tiles, its mask, and what its stored values mean."""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from nextlook.core.boxes import Box
from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError, first_line
from nextlook.remote.ranges import RangeFile
from nextlook.remote.requests import Span
from nextlook.scenes import conversions
from nextlook.scenes.conversions import Notes
from nextlook.scenes.jpeg2000 import aperio_rgb
from nextlook.scenes.limits import MAX_DEPTH, check_decodable
from nextlook.scenes.tiles import Level, Place

_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_REMOTE = weakref.WeakKeyDictionary[TiffFile, RangeFile]()


class Lease:
    """A file stays open while something holds this."""


def opened_tiff(file: IO[bytes], **flags: Any) -> TiffFile:
    """tifffile reads its structure. Its tiles are fetched here, if it is remote."""
    file.seek(0)
    if not isinstance(raw := getattr(file, "raw", None), RangeFile):
        return TiffFile(file, **flags)
    # It would seek the other files of an OME set on this machine.
    _REMOTE[tiff := TiffFile(file, _multifile=False, **flags)] = raw
    return tiff


@dataclass
class TiffLevel(Level):
    pages: list[Any]  # one, or one for each band
    keeps_alpha: bool = False
    applies_palette: bool = True
    alpha_marks_gaps: bool = False
    mask: "TiffLevel | None" = None  # GDAL's, which is 0 where there is no data. It may be finer.
    lease: Lease | None = None

    @classmethod
    def of(cls, pages: list[Any]) -> "TiffLevel":
        """A strip counts as a tile."""
        key = pages[0].keyframe
        tile = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, key.imagewidth)
        size, samples = (key.imagelength, key.imagewidth), len(pages) * key.samplesperpixel
        return cls(size, tile, samples, pages, is_remote=key.parent in _REMOTE)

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
        self._want_all()
        planes = [page.asarray(maxworkers=1).reshape(self.key.shaped)[:, 0] for page in self.pages]
        samples = _joined([plane for each in planes for plane in each])
        return self.finished(samples, Box(0, 0, *self.size), notes)

    def stored_bytes(self) -> Iterator[bytes]:
        self._want_all()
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
            gaps.append(self._masked(self.mask, box)[..., : samples.shape[-1]] if samples.size else False)
        colours = self._colours(samples, notes)
        return conversions.with_gaps(colours, reduce(np.logical_or, gaps)) if gaps else colours

    def _masked(self, mask: "TiffLevel", box: Box) -> Pixels:
        """Whether the mask is 0 at the centre of each pixel."""
        if mask.size == self.size:
            return mask.read(box) == 0
        rows, columns = (
            (2 * np.arange(start, start + count) + 1) * fine // (2 * side)
            for start, count, fine, side in zip(box[:2], box[2:], mask.size, self.size, strict=True)
        )
        under = Box(rows[0], columns[0], rows[-1] + 1 - rows[0], columns[-1] + 1 - columns[0])
        rows, columns, gaps = rows - rows[0], columns - columns[0], np.empty((*box[2:], mask.samples), bool)
        for (top, left, height, width), tile in mask.tiles(under):
            down = slice(*rows.searchsorted([top, top + height]))
            across = slice(*columns.searchsorted([left, left + width]))
            gaps[down, across] = tile[np.ix_(rows[down] - top, columns[across] - left)] == 0
        return gaps

    def want(self, places: Sequence[Place]) -> None:
        _REMOTE[self.key.parent].want(
            _span(page, index) for place in places for page in self.pages for index in self._indices(*place)
        )
        if self.mask is not None and self.mask.size == self.size and self.mask.tile_size == self.tile_size:
            self.mask.prefetch(places)

    def _want_all(self) -> None:
        self.prefetch(self.touched(Box(0, 0, *self.size)))

    def _indices(self, row: int, column: int) -> range:
        """Of a tile's planes, in a page."""
        down, across = (-(-side // tile) for side, tile in zip(self.size, self.tile_size, strict=True))
        return range(row * across + column, self.key.shaped[0] * down * across, down * across)

    def decoded(self, row: int, column: int) -> Pixels:
        key, planes = self.key, []
        for page in self.pages:
            for index in self._indices(row, column):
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


def masks_beside(path: Path | None, size: tuple[int, int], lease: object) -> list[TiffLevel]:
    """The levels of a .msk, from the finest."""
    masks = [TiffLevel.of([page]) for page in pages_beside(path, lease)]
    if path and size not in [each.size for each in masks[:1]]:
        raise UnreadableImageError(
            f"Its mask {path.name} is of another size. Make it again, or move it away."
        )
    return masks


def pages_beside(path: Path | None, lease: object) -> list[Any]:
    """Of a TIFF that stays open as long as the lease."""
    if path is None:
        return []
    try:
        weakref.finalize(lease, (file := path.open("rb")).close)
        (tiff := opened_tiff(file)).filehandle.set_lock(True)
        return [page.aspage() for page in islice(tiff.pages, MAX_DEPTH)]
    except Exception as error:  # tifffile raises many kinds
        raise UnreadableImageError(f"{path.name} beside it cannot be read: {first_line(error)}") from error


def _span(page: Any, index: int) -> Span:
    return int(page.dataoffsets[index]), int(page.dataoffsets[index] + page.databytecounts[index])


def _stored(page: Any, index: int) -> bytes:
    if remote := _REMOTE.get(page.parent):
        return remote.fetch(*_span(page, index))
    handle = page.parent.filehandle
    with handle.lock:
        handle.seek(page.dataoffsets[index])
        return handle.read(page.databytecounts[index])


def _joined(planes: list[Pixels]) -> Pixels:
    return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)
