"""Which of a folder's files are images."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nextlook.remote.urls import Url, is_url
from nextlook.scenes import slides
from nextlook.scenes.ome_zarr import is_zarr, kind_of

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".gif", ".bmp", ".webp", ".avif", ".heic", ".heif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".btf", ".j2k"}
    | {".svs", ".ndpi", ".scn", ".qptiff", ".avs", *slides.SUFFIXES}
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
_TRESTLES = re.compile(r"\.(full|fmap|tif-\d+b)")  # a Trestle slide's photographs, and pieces of its levels
_HAMAMATSUS = re.compile(rb"^(?:ImageFile|MapFile|MacroImage)[^=\n]*=(.*)", re.MULTILINE)
_DICOM_SLIDE = b"1.2.840.10008.5.1.4.1.1.77.1.6"
_DICOM_SERIES = re.compile(rb" \0\x0d\0UI..[\d.]{1,64}\0? \0\x0e\0UI..([\d.]+)", re.DOTALL)  # after the study
_HEADER = 1 << 16  # bytes
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|II[*+]\0|MM\0[*+]|RIFF....WEBP", re.DOTALL)


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden files, what operating systems leave, and slides' parts."""
    return [folder / name for name in _visible_names(folder)]


def _visible_names(folder: Path) -> list[str]:
    """Names take a fraction of the memory of paths."""
    every = (each.name for each in folder.iterdir()) if is_url(folder) else os.listdir(folder)  # noqa: PTH208
    names = sorted(name for name in every if name[0] != "." and name.lower() not in _CLUTTER)
    parts = set(_parts_of_slides(folder, names))
    return [name for name in names if name not in parts] if parts else names


def _parts_of_slides(folder: Path, names: list[str]) -> Iterator[str]:
    """Some slides are several files, and each is one scene. The largest of a DICOM series stands for it."""
    series: dict[bytes, list[tuple[int, str]]] = {}
    for name in names:
        if name.lower().endswith(".mrxs"):
            yield name[: -len(".mrxs")]
        elif name.lower().endswith((".vms", ".vmu", ".dcm")):
            with suppress(OSError), (folder / name).open("rb") as file:
                header = file.read(_HEADER)
                if not name.lower().endswith(".dcm"):
                    yield from {os.fsdecode(part.strip()) for part in _HAMAMATSUS.findall(header)} - {name}
                elif _DICOM_SLIDE in header and (found := _DICOM_SERIES.search(header)):
                    series.setdefault(found[1], []).append(((folder / name).stat().st_size, name))
    yield from (name for files in series.values() for _, name in sorted(files)[:-1])


def is_image_file(path: Path) -> bool:
    """By its extension or, failing that, its first bytes. An OME-Zarr image or plate is a folder."""
    if isinstance(path, Url) and path.suffix.lower() in (".csv", ".tsv", ".txt", ".json", ".xml"):
        return False  # which saves a request for each file of an export
    if path.suffix.lower() == ".zarr":
        return is_zarr(path)
    if path.suffix.lower() in SUFFIXES:
        return not path.is_dir()
    try:
        if not path.is_file():
            return kind_of(path) in ("image", "plate")
        if path.suffix.lower() in _COMPANIONS or _TRESTLES.fullmatch(path.suffix.lower()):
            return False
        with path.open("rb") as file:
            return _SIGNATURE.match(file.read(12)) is not None
    except OSError:
        return False


def image_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image below `folder`, in order, with a plate's fields. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in ancestors:
        return
    if isinstance(folder, Url) and not folder.address.is_bucket:  # a web server lists nothing
        yield from [folder] * folder.is_dir()
        return
    if kind_of(folder) == "image" or (
        folder.suffix.lower() == ".zarr" and is_zarr(folder) and not kind_of(folder)
    ):
        yield folder
        return
    for entry in map(folder.joinpath, _visible_names(folder)):
        if entry.is_dir():
            yield from image_files(entry, ancestors | {real})
        elif is_image_file(entry):
            yield entry
