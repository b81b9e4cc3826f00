"""From what a table calls an image to its file."""

import unicodedata
from functools import cached_property
from pathlib import Path

from nextlook.data.dataset import split_name
from nextlook.data.listing import image_files


class Finder:
    """Finds the images below `root`, by their names with or without folders and extensions."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        return list(image_files(self.root))

    def find(self, cell: str, split: str | None = None, label: str = "") -> list[Path]:
        """Every file that the cell may mean. The folder of the row's split or label breaks a tie."""
        text = cell.replace("\\", "/")
        parts = [_folded(part) for part in text.split("/") if part not in ("", ".")]
        if not parts:
            return []
        if "/" in text and (exact := self._at(text)):
            return [exact]
        *folders, name = parts
        # A spreadsheet drops the leading zeros of a name that is a number.
        found = self._by_name.get(name) or self._by_name.get(f"/{name.lstrip('0')}" * name.isdecimal(), [])
        found = [file for file in found if not folders or self._lies_in(file, folders)]
        for fits in (
            lambda file: text.rpartition("/")[2] in (file.name, file.stem),
            lambda file: split is not None and split in map(split_name, self._folders(file)),
            lambda file: _folded(label) in self._folders(file),
            lambda file: self._folders(file) == folders,
        ):
            found = list(filter(fits, found)) or found if len(found) > 1 else found
        return found

    def _at(self, text: str) -> Path | None:
        try:
            return self.root / text if (self.root / text).is_file() else None
        except (OSError, ValueError):  # no path at all, such as a long remark
            return None

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Under each name and stem; a number also under "/" and its digits without leading zeros."""
        found: dict[str, list[Path]] = {}
        for file in self.files:
            stem = _folded(file.stem)
            for name in {_folded(file.name), stem, *[f"/{stem.lstrip('0')}"] * stem.isdecimal()}:
                found.setdefault(name, []).append(file)
        return found

    def _folders(self, file: Path) -> list[str]:
        return list(map(_folded, file.parts[len(self.root.parts) : -1]))

    def _lies_in(self, file: Path, folders: list[str]) -> bool:
        """Whether one path ends the other. The table's may start higher, as on another machine, or lower."""
        return all(own == given for own, given in zip(self._folders(file)[::-1], folders[::-1], strict=False))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
