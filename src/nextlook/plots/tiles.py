"""A scene's pixels as pictures for a browser: the tiles of the viewer, and crops."""

import io
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nextlook.core.boxes import Box
from nextlook.core.scene import Pixels, Scene
from nextlook.errors import UsageError

TILE = 256  # pixels a side, as in viewer.js
VIEWER = Path(__file__).with_name("assets")

_QUALITY = 88
_OUTLIERS = 0.1  # per cent of a band's values, at each end


def leaflet_folder() -> Path:
    return Path(str(files("xstatic.pkg.leaflet") / "data"))


class Picture(NamedTuple):
    content: bytes
    media_type: str


@dataclass(frozen=True)
class Display:
    """Which bands are shown, as grey or as red, green and blue, and which values are black and white."""

    bands: tuple[int, ...]
    ranges: NDArray[np.float64]  # (2, the scene's bands)

    @classmethod
    def of(cls, scene: Scene) -> Self:
        """Bytes are shown as they are. Any other band is stretched over its own range."""
        count, sample = scene.shape[2], None if scene.dtype == np.uint8 else scene.sample()
        ranges = np.tile([[0.0], [255.0]], count)
        for band in range(count) if sample is not None else ():
            values = np.asarray(sample)[..., band].astype(np.float64)
            if (values := values[np.isfinite(values)]).size:
                low, high = np.percentile(values, (_OUTLIERS, 100 - _OUTLIERS))
                ranges[:, band] = (low, high) if low < high else (values.min(), values.max())
        return cls((0, 1, 2) if count >= 3 else (0,), ranges)

    def changed(self, bands: tuple[int, ...], black: float, white: float) -> "Display":
        """`black` and `white` are shares of each band's range."""
        if len(bands) not in (0, 1, 3) or max(bands, default=0) >= self.ranges.shape[1]:
            raise UsageError(f"Choose one band or three, of this scene's {self.ranges.shape[1]}.")
        low, high = self.ranges
        return Display(bands or self.bands, low + np.outer((black, white), high - low))

    def picture(self, pixels: Pixels, is_exact: bool) -> Picture:
        """A pixel without data is transparent."""
        low, high = self.ranges[:, self.bands].astype(np.float32)
        values = (pixels[..., self.bands] - low) * (255 / np.where(high == low, 1, high - low))
        is_known, shown = ~np.isnan(values).any(axis=-1), np.nan_to_num(values).clip(0, 255).round()
        image = Image.fromarray(shown.astype(np.uint8)[..., 0 if len(self.bands) == 1 else slice(None)])
        if not is_known.all():
            image.putalpha(Image.fromarray(255 * is_known.astype(np.uint8)))
        kind = "png" if is_exact or not is_known.all() else "jpeg"
        image.save(file := io.BytesIO(), kind, quality=_QUALITY, subsampling=0, compress_level=1)
        return Picture(file.getvalue(), f"image/{kind}")


def top_level(size: tuple[int, int], side: int = TILE) -> int:
    """The finest at which something of this size is at most `side` pixels long."""
    return ((max(size) - 1) // side).bit_length()


def tile_box(scene: Scene, level: int, row: int, column: int) -> Box:
    """In the level's pixels. The scene's edge cuts the last ones short."""
    height, width = np.minimum(np.subtract(scene.size_at(level), (row * TILE, column * TILE)), TILE).tolist()
    if min(height, width) < 1 or level > top_level(scene.size):
        raise UsageError(f"This scene has no tile in row {row} and column {column} of level {level}.")
    return Box(row * TILE, column * TILE, height, width)


def crop_of(scene: Scene, box: Box, side: int, display: Display) -> Picture:
    """A box of the scene's own pixels, at the finest level at which it is at most `side` long."""
    level = top_level((box.height, box.width), side)
    shrunk = Box(box.top >> level, box.left >> level, max(1, box.height >> level), max(1, box.width >> level))
    return display.picture(scene.read(level, shrunk), is_exact=not level and max(box[2:]) <= TILE)
