"""Which of a folder's files are images."""

from collections.abc import Iterator
from pathlib import Path

_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".gif", ".bmp", ".webp", ".avif", ".heic", ".heif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".btf", ".svs"}
)
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini"})
# Not TIFF's: camera raw files and map overviews, which lie beside their pictures, begin as it does.
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden files and what operating systems leave behind."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
    )


def is_image_file(path: Path) -> bool:
    """By its extension or, failing that, its first bytes."""
    if path.suffix.lower() in _SUFFIXES:
        return not path.is_dir()
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(4).startswith(_SIGNATURES)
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
