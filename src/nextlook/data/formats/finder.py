"""From what a table calls an image to its file."""

import re
import unicodedata
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from nextlook.data.dataset import split_name
from nextlook.data.listing import SUFFIXES, image_files, is_image_file
from nextlook.remote.urls import Url, is_url, located

# Label Studio's local files and uploads, and any other address.
_URL = re.compile(
    r".*/local-files/?\?d=(?P<served>[^&]+).*"
    r"|.*/data/upload/(\d+/)?([0-9a-f]{8}-)?(?P<uploaded>[^/]+)"
    r"|\w+://(?P<remote>[^?]+).*"
)


class Finder:
    """Finds the images below `root`, by their names with or without folders and extensions."""

    def __init__(self, root: Path, files: list[Path] | None = None) -> None:
        self.root, self._given = root, files

    @cached_property
    def files(self) -> list[Path]:
        return list(image_files(self.root)) if self._given is None else self._given

    def find(self, cell: str, split: str | None = None, label: str = "") -> list[Path]:
        """Every file that the cell may mean. The folder of the row's split or label breaks a tie."""
        if is_url(cell) and (own := self._urls.get(located(cell))):
            return [own]
        found = self._find(cell, split, label)
        if not found and (url := _URL.fullmatch(cell)):
            found = self._find(unquote(url["served"] or url["uploaded"] or url["remote"]), split, label)
        return found

    def _find(self, cell: str, split: str | None, label: str) -> list[Path]:
        text = cell.replace("\\", "/")
        parts = [_folded(part) for part in text.split("/") if part not in ("", ".")]
        if not parts:
            return []
        if "/" in text and (exact := self._at(text)):
            return [exact]
        *folders, name = parts
        stem, _, suffix = name.rpartition(".")
        # A spreadsheet drops the leading zeros of a name that is a number.
        names = name, stem * (f".{suffix}" in SUFFIXES), _unpadded(name)
        ends = ((*folders[start:], each) for each in names for start in range(len(folders) + 1))
        found = next(filter(None, map(self._by_end.get, ends)), [])
        if folders and found:
            # Only a folder that is not here can be another machine's name for one that is.
            is_here = tuple(folders) in self._known_folders
            found = [file for file in found if self._lies_in(file, folders, is_here)]
        for fits in (
            lambda file: text.rpartition("/")[2] in (file.name, file.stem),
            lambda file: split is not None and split in map(split_name, self.folders(file)),
            lambda file: _folded(label) in self.folders(file),
            lambda file: self.folders(file) == folders,
        ):
            found = list(filter(fits, found)) or found if len(found) > 1 else found
        return found

    def folders(self, file: Path) -> list[str]:
        """Those between the root and the file, without their case."""
        parts, depth = file.parts, len(self.root.parts)
        return list(map(_folded, parts[depth:-1])) if parts[:depth] == self.root.parts else []

    def _at(self, text: str) -> Path | None:
        if is_url(self.root):  # whose files are known, since each question would be a request
            return self._urls.get(self.root / text)
        try:
            path = self.root / text
            return path if path.is_file() or (path.is_dir() and is_image_file(path)) else None
        except (OSError, ValueError):  # no path at all, such as a long remark
            return None

    @cached_property
    def _urls(self) -> dict[Path, Path]:
        return {file: file for file in self.files if is_url(file)}

    @cached_property
    def _by_end(self) -> dict[tuple[str, ...], list[Path]]:
        """Under each end of its path: any last folders, and its name, its stem or its number."""
        found: dict[tuple[str, ...], list[Path]] = {}
        for file in self.files:
            folders, stem = self.folders(file), _folded(file.stem)
            for name in {_folded(file.name), stem, _unpadded(stem)}:
                for start in range(len(folders) + 1):
                    found.setdefault((*folders[start:], name), []).append(file)
        return found

    @cached_property
    def _known_folders(self) -> set[tuple[str, ...]]:
        return {tuple(self.folders(file)) for file in self.files}

    def _lies_in(self, file: Path, folders: list[str], is_here: bool) -> bool:
        """Whether one path ends the other."""
        own = self.folders(file)
        shared = all(one == other for one, other in zip(own[::-1], folders[::-1], strict=False))
        return shared and not (is_here and len(own) < len(folders))


class LinkFinder(Finder):
    """It takes a cell's word for a URL. So it does for a relative path on a web server, which lists none."""

    def __init__(self, finder: Finder) -> None:
        super().__init__(finder.root, finder.files)
        self._is_on_web = isinstance(self.root, Url) and not self.root.address.is_bucket

    def find(self, cell: str, split: str | None = None, label: str = "") -> list[Path]:
        if is_url(cell):
            return [located(cell)]
        if not self._is_on_web:
            return super().find(cell, split, label)
        file = self.root / cell.replace("\\", "/")
        return [file] * (file.suffix.lower() in SUFFIXES or ".zarr" in cell.lower())


def _unpadded(name: str) -> str:
    """A number without its leading zeros, marked so that it is no other name."""
    return f"/{name.lstrip('0')}" if name.isdecimal() else name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
