"""Which of a folder's files are images."""

import re
from collections.abc import Iterator
from pathlib import Path

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".gif", ".bmp", ".webp", ".avif", ".heic", ".heif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".btf", ".svs", ".ndpi"}
    | {".dcm", ".jxl"}  # not read, but worth a word
)
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini"})
# Camera raw files and map overviews begin as TIFF does, and lie beside their pictures.
_COMPANIONS = frozenset({".arw", ".cr2", ".dng", ".nef", ".pef", ".srw", ".ovr", ".msk"})
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|II[*+]\0|MM\0[*+]|RIFF....WEBP", re.DOTALL)


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden files and what operating systems leave behind."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
    )


def is_image_file(path: Path) -> bool:
    """By its extension or, failing that, its first bytes."""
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
    for entry in visible_entries(folder):
        if is_image_file(entry):
            yield entry
        elif entry.is_dir():
            yield from image_files(entry, ancestors | {real})
