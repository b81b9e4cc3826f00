"""A scene that is in memory."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nextlook.core.boxes import Box
from nextlook.core.scene import Crop, Pixels, Scene, Weights
from nextlook.errors import UnreadableImageError
from nextlook.scenes.limits import check_extent
from nextlook.scenes.resample import block_means, resampled_in_strips


class ArrayScene(Scene):
    is_lazy = False

    def __init__(self, pixels: Pixels) -> None:
        self._pixels, self.shape, self.dtype = pixels, pixels.shape, pixels.dtype

    def _read(self, level: int, box: Box) -> Pixels:
        return block_means(self._pixels[Box(*(side << level for side in box)).slices], level)

    def read(self, level: int = 0, box: Box | None = None) -> Pixels:
        return super().read(level, box) if level or box else self._pixels

    def __getitem__(self, slices: tuple[slice, slice]) -> Pixels:
        return self._pixels[slices]

    def resampled(self, rows: Weights, columns: Weights) -> NDArray[np.float32]:
        return resampled_in_strips(self._pixels, rows, columns)


def as_scene(crop: Crop) -> Scene:
    """For the public methods of sensors, which take arrays too."""
    return crop if isinstance(crop, Scene) else ArrayScene(crop)


def checked_pixels(array: Any) -> Pixels:
    """Those of an H×W[×C] array or a [C×]H×W tensor."""
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().movedim(0, -1) if array.ndim == 3 else array.detach().cpu()
    try:
        pixels = np.asarray(array)
    except (TypeError, ValueError) as error:
        raise UnreadableImageError(f"This is not an image array: {error}") from None
    if pixels.dtype.kind not in "biuf" or pixels.ndim not in (2, 3) or pixels.size == 0:
        raise UnreadableImageError(
            "An image must be numbers of shape height × width or height × width × channels, "
            f"not {pixels.dtype} of shape {pixels.shape}."
        )
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    check_extent(*pixels.shape)
    return pixels if pixels.dtype.isnative else pixels.astype(pixels.dtype.newbyteorder("="))
