"""Which of a folder's files are images."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from nextlook.scenes import slides
from nextlook.scenes.ome_zarr import is_zarr

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".gif", ".bmp", ".webp", ".avif", ".heic", ".heif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".btf", ".j2k"}
    | {".svs", ".ndpi", ".scn", ".qptiff", *slides.SUFFIXES}
    | {".jxl"}  # not read, but worth a word
)
# What operating systems and file servers leave behind.
_CLUTTER = frozenset(
    {
        "__macosx",
        "thumbs.db",
        "desktop.ini",
        "$recycle.bin",
        "system volume information",
        "lost+found",
        "__pycache__",
    }
    | {"@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "@tmp", "~snapshot"}
)
# Camera raw files and map overviews begin as TIFF does, and lie beside their pictures.
_COMPANIONS = frozenset({".arw", ".cr2", ".dng", ".nef", ".pef", ".srw", ".ovr", ".msk"})
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|II[*+]\0|MM\0[*+]|RIFF....WEBP", re.DOTALL)


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden files and what operating systems leave behind."""
    return [folder / name for name in _visible_names(folder)]


def _visible_names(folder: Path) -> list[str]:
    """Names take a fraction of the memory of paths."""
    return sorted(name for name in os.listdir(folder) if name[0] != "." and name.lower() not in _CLUTTER)  # noqa: PTH208


def is_image_file(path: Path) -> bool:
    """By its extension or, failing that, its first bytes. An OME-Zarr image is a folder."""
    if path.suffix.lower() == ".zarr":
        return is_zarr(path)
    if path.suffix.lower() in SUFFIXES:
        return not path.is_dir()
    try:
        if path.suffix.lower() in _COMPANIONS or not path.is_file():
            return False
        with path.open("rb") as file:
            return _SIGNATURE.match(file.read(12)) is not None
    except OSError:
        return False


def image_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image file below `folder`, in order. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in ancestors:
        return
    for entry in map(folder.joinpath, _visible_names(folder)):
        if is_image_file(entry):
            yield entry
        elif entry.is_dir():
            yield from image_files(entry, ancestors | {real})
