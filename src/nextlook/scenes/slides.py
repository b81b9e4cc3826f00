"""Whole slides that only OpenSlide reads."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from nextlook.core.scene import Pixels
from nextlook.errors import UnreadableImageError
from nextlook.scenes.conversions import Decoding, Notes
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
        top, left = (
            start + round(at * _TILE * shrinking)
            for start, at in zip(self.origin, (row, column), strict=True)
        )
        region = self.slide.read_region((left, top), self.number, self.tile_size)
        self.count(1)
        # What was not scanned is transparent.
        ground = Image.new("RGBA", region.size, self.background)
        return np.asarray(Image.alpha_composite(ground, region))[..., :3]


def open_slide(path: str | os.PathLike[str], notes: Notes, decoding: Decoding) -> TiledScene:
    """Its scanned region, whose corner is also QuPath's origin."""
    try:
        import openslide
    except (ImportError, OSError):
        raise UnreadableImageError(
            "This slide needs the 'slides' extra. Run: pip install openslide-python openslide-bin"
        ) from None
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
    notes.pixel_size = 1e-6 * float(stated.get("openslide.mpp-x", 0)) or None
    background = f"#{stated.get('openslide.background-color', 'ffffff')}"
    levels: list[Level] = [
        _SlideLevel(
            (max(1, round(height / shrinking)), max(1, round(width / shrinking))),
            (_TILE, _TILE),
            3,
            slide,
            number,
            (top, left),
            background,
            nodata=decoding.nodata,
        )
        for number, shrinking in enumerate(slide.level_downsamples)
    ]
    return TiledScene(levels, np.zeros((0, 3), np.uint8))
