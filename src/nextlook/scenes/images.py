"""One image, in any of the forms that users hold it, as upright pixels (height, width, channels)."""

import io
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import Image

from nextlook.core.boxes import Box
from nextlook.core.scene import LazyPixels, Pixels, Scene
from nextlook.errors import UnreadableImageError
from nextlook.scenes import conversions, pillow, tiff
from nextlook.scenes.conversions import Conversions, faults_explained
from nextlook.scenes.limits import check_extent
from nextlook.scenes.tiles import TiledPixels

_TIFF_SUFFIXES = ("", ".tif", ".tiff", ".btf", ".svs", ".ndpi")


@dataclass(frozen=True)
class Encoded:
    """An image file held in memory, such as a cell of a table."""

    content: bytes | None
    name: str
    origin: Path  # the file that holds it


class Deferred(ABC):
    """An image that is made when it is asked for, such as an item of a torch data set."""

    @abstractmethod
    def read(self) -> Any:
        """Anything else that `open_scene` takes."""


def open_scene(source: Any, done: Conversions | None = None) -> Scene:
    """A path, a PIL image, an H×W[×C] array or a [C×]H×W tensor. The pixels' type is kept.

    A tiled TIFF stays on disk. `done` gets the names of the conversions made.
    """
    done = set() if done is None else done
    source = source.read() if isinstance(source, Deferred) else source
    if isinstance(source, str | os.PathLike | Encoded):
        with faults_explained():
            source = _decode(source, done)
    return source if isinstance(source, LazyPixels) else as_pixels(source)


def read_image(source: Any) -> Pixels:
    """All the pixels of anything that `open_scene` takes."""
    scene = open_scene(source)
    return scene.whole() if isinstance(scene, LazyPixels) else scene


def as_pixels(array: Any) -> Pixels:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().movedim(0, -1) if array.ndim == 3 else array.detach().cpu()
    elif isinstance(array, Image.Image):
        with faults_explained():
            array = pillow.pixels_of(array, set())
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


def name_of(source: Any, index: int) -> str:
    """What to call an image in a message."""
    if isinstance(source, Encoded):
        return source.name
    return str(source) if isinstance(source, str | os.PathLike) else f"image {index}"


def _decode(source: str | os.PathLike[str] | Encoded, done: Conversions) -> Scene:
    def opened() -> IO[bytes]:
        return io.BytesIO(source.content or b"") if isinstance(source, Encoded) else Path(source).open("rb")

    suffix = "" if isinstance(source, Encoded) else Path(source).suffix.lower()
    with opened() as file:
        signature = file.read(4)
        if not signature:
            raise UnreadableImageError("The file is empty.")
        if signature not in tiff.SIGNATURES:
            return pillow.decode(file, suffix, done)
        if suffix not in _TIFF_SUFFIXES:
            done.add(conversions.MISNAMED)
        picture = tiff.Tiff(opened())
        if not picture.is_decodable:
            picture.check_fit_for_pillow()
            return pillow.decode(file, "", done)
    if picture.has_tiles:
        return TiledPixels(picture, Box(0, 0, *picture.levels[0].size), picture.blank(done))
    return picture.whole(done)
