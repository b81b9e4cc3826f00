"""Whole slides that only OpenSlide reads."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError
from nextlook.remote.urls import is_url
from nextlook.scenes.conversions import Decoding, Notes
from nextlook.scenes.lengths import in_metres
from nextlook.scenes.limits import MAX_METADATA, MAX_PARTS
from nextlook.scenes.tiles import Level, TiledScene

# Ventana's are TIFF, but their tiles overlap.
SUFFIXES = frozenset({".mrxs", ".vms", ".vmu", ".svslide", ".bif", ".czi", ".dcm"})

_TILE = 256


@dataclass
class _SlideLevel(Level):
    slide: Any
    number: int
    origin: tuple[int, int]  # the top and left of the scanned region, at the finest level
    background: str

    def decoded(self, row: int, column: int) -> Pixels:
        shrinking = self.slide.level_downsamples[self.number]
        # OpenSlide counts in the finest level's pixels. It rounds Leica's down to the level's.
        whole = math.ceil if self.slide.properties["openslide.vendor"] == "leica" else round
        top, left = (
            start + whole(at * _TILE * shrinking)
            for start, at in zip(self.origin, (row, column), strict=True)
        )
        region = self.slide.read_region((left, top), self.number, self.tile_size)
        self.count(1)
        # What was not scanned is transparent.
        ground = Image.new("RGBA", region.size, self.background)
        return np.asarray(Image.alpha_composite(ground, region))[..., :3]


def open_slide(path: Path, notes: Notes, decoding: Decoding) -> TiledScene:
    """Its scanned region, whose corner is also QuPath's origin."""
    if is_url(path):
        raise UnreadableImageError(
            "Only OpenSlide reads this slide, and only from a disk. Download it, or convert it to OME-TIFF."
        )
    try:
        import openslide
    except (ImportError, OSError):
        raise UnreadableImageError(
            "This slide needs the 'slides' extra. Run: pip install openslide-python openslide-bin"
        ) from None
    if path.suffix.lower() == ".vms":
        _check_count_of_parts(path)
    try:
        slide = openslide.OpenSlide(os.fspath(path))
    except openslide.OpenSlideUnsupportedFormatError:
        raise UnreadableImageError(
            "The file is no whole slide that OpenSlide knows. Save it as TIFF."
        ) from None
    stated, (full_width, full_height) = slide.properties, slide.dimensions
    top, left, height, width = (
        int(stated.get(f"openslide.bounds-{name}", default))
        for name, default in (("y", 0), ("x", 0), ("height", full_height), ("width", full_width))
    )
    notes.pixel_size = in_metres(stated.get("openslide.mpp-x"), "um") or notes.pixel_size
    background = f"#{stated.get('openslide.background-color', 'ffffff')}"
    levels: list[Level] = [
        _SlideLevel(
            _size_at(size[::-1], (full_height, full_width), (height, width)),
            (_TILE, _TILE),
            3,
            slide,
            number,
            (top, left),
            background,
            nodata=decoding.nodata,
        )
        for number, size in enumerate(slide.level_dimensions)
    ]
    return TiledScene(levels, np.zeros((0, 3), np.uint8))


def _check_count_of_parts(path: Path) -> None:
    """OpenSlide makes room for them all, and ends the process if it cannot."""
    with path.open("rb") as file:
        counts = re.findall(rb"NoJpeg(?:Columns|Rows)[ \t]*=[ \t+0]*(\d{1,30})", file.read(MAX_METADATA))
    if max(map(int, counts), default=0) ** 2 > MAX_PARTS:
        raise UnreadableImageError(
            f"The slide states over {math.isqrt(MAX_PARTS):,} parts a side. Copy it again."
        )


def _size_at(level: tuple[int, int], full: tuple[int, int], region: tuple[int, int]) -> tuple[int, int]:
    """The region's, at a level of that size. OpenSlide's downsample is a mean, and true of neither side."""
    if region == full:
        return level
    shrinking = max(full) / max(level)
    if abs(max(full) / round(shrinking) - max(level)) <= 1:
        shrinking = round(shrinking)
    return max(1, round(region[0] / shrinking)), max(1, round(region[1] / shrinking))
