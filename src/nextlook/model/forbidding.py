"""The files of `--forbid`, as the regions of each image."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from nextlook.core.boxes import Box, overlap
from nextlook.data.formats.annotations import without_ending
from nextlook.data.regions import read_regions
from nextlook.errors import UsageError
from nextlook.remote.urls import Url
from nextlook.scenes.areas import Area


class Forbidding:
    """Masks, GeoJSON files, and folders of those that are named as the images are."""

    def __init__(self, places: Iterable[Any]) -> None:
        self._places = [*map(Path, places)]
        if missing := [each for each in self._places if not each.exists()]:
            raise UsageError(f"There is no mask, GeoJSON file or folder at {missing[0]}. Check the path.")

    def regions_of(self, image: Any) -> list[Box]:
        if isinstance(image, Area):
            return [
                box._replace(top=box.top - image.box.top, left=box.left - image.box.left)
                for box in self.regions_of(image.origin)
                if overlap(box, image.box)
            ]
        files = (self._files_for(image, each) if each.is_dir() else [each] for each in self._places)
        return [box for some in files for file in some for box in read_regions(file, image)]

    def _files_for(self, image: Any, folder: Path) -> list[Path]:
        """Those named after it. Any subfolders must be like its own, and the deepest win."""
        if not isinstance(image, Path | Url):
            raise UsageError(
                f"This image is no file, so nothing in {folder} is named after it. Give one mask."
            )
        above, fitting = image.absolute().parent.parts, dict[int, list[Path]]()
        for file in self._by_image.get((folder, image.stem), ()):
            own = file.parent.relative_to(folder).parts
            if above[len(above) - len(own) :] == own:
                fitting.setdefault(len(own), []).append(file)
        if not fitting:
            raise UsageError(
                f"{folder} has no regions for {image.name}. Add a mask for it, which may be blank."
            )
        return fitting[max(fitting)]

    @cached_property
    def _by_image(self) -> dict[tuple[Path, str], list[Path]]:
        found: dict[tuple[Path, str], list[Path]] = {}
        for folder in filter(Path.is_dir, self._places):
            for file in sorted(filter(Path.is_file, folder.rglob("[!.]*"))):
                for name in {file.stem, without_ending(file.stem)}:
                    found.setdefault((folder, name), []).append(file)
        return found
