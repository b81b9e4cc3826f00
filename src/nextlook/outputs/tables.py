"""The finds of many scenes in one file, which is written scene by scene: CSV, or COCO results."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Self

from nextlook.data.dataset import class_name
from nextlook.data.spreadsheets import Row, as_csv
from nextlook.errors import UsageError, first_line, listed, warn
from nextlook.files import read_text
from nextlook.model.finds import Finds
from nextlook.scenes.maps import coded

COLUMNS = ("path", "label", "probability", "xmin", "ymin", "xmax", "ymax", "map_x", "map_y", "epsg")


class CsvTable:
    """A row for each counted object. `train --boxes` takes the same headings."""

    start, end = as_csv([COLUMNS]), b""

    def rows(self, finds: Finds) -> bytes:
        place, rows = finds.georeference, list[Row]()
        for each in finds.objects:
            top, left, height, width = each.box
            on_map = coded(place, (left + width / 2, top + height / 2)) if place else [None] * 3
            corners = left, top, left + width, top + height
            rows.append([finds.path, each.label, float(f"{each.probability:.7g}"), *corners, *on_map])
        return as_csv(rows, starts_file=False)


@dataclass
class CocoResults:
    """They hold the doubtful finds too, since average precision ranks them all."""

    images: Sequence[Any]  # each scene's id, in turn, or None to leave it out
    categories: dict[str, Any]
    _scenes: int = field(default=0, init=False)
    _separator: str = field(default="", init=False)

    start, end = b"[", b"]\n"

    @classmethod
    def of(cls, paths: Sequence[str | None], classes: Sequence[str], ids: Path | None) -> Self:
        """With the ids of a COCO file, or else with numbers from 1."""
        if ids is None:
            return cls(range(1, len(paths) + 1), {name: at for at, name in enumerate(classes, start=1)})
        try:
            content = json.loads(read_text(ids))
            images = [(str(each["file_name"]), each["id"]) for each in content["images"]]
            named = {class_name(each["name"]): each["id"] for each in content["categories"]}
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise UsageError(f"{ids} is no COCO file with images and categories: {fault}.") from None
        named = {name.casefold(): number for name, number in named.items()} | named
        categories = {name: named.get(name, named.get(name.casefold())) for name in classes}
        numbers = _image_ids(paths, images, ids)
        _report_unknown("scenes", zip(paths, numbers, strict=True), ids)
        _report_unknown("classes", categories.items(), ids)
        return cls(numbers, categories)

    def rows(self, finds: Finds) -> bytes:
        image, lines = self.images[self._scenes], []
        self._scenes += 1
        for each in (*finds.objects, *finds.doubtful):
            if image is not None and (category := self.categories[each.label]) is not None:
                box = [each.left, each.top, each.width, each.height]
                result = {"image_id": image, "category_id": category, "bbox": box, "score": each.probability}
                names = {"file_name": finds.path, "category_name": each.label}
                lines.append(self._separator + json.dumps(result | names))
                self._separator = ",\n"
        return "".join(lines).encode()


def _image_ids(paths: Sequence[str | None], images: list[tuple[str, Any]], ids: Path) -> list[Any]:
    """Of the images with a scene's name, that whose path ends most like the scene's."""
    by_stem: dict[str, list[tuple[list[str], Any]]] = {}
    for name, number in images:
        by_stem.setdefault((parts := _backwards(name))[0], []).append((parts, number))
    numbers = []
    for path in paths:
        own = _backwards(str(Path(path or "/").absolute()))
        fits = [(_shared(own, parts), number) for parts, number in by_stem.get(own[0], ())]
        most = max((shared for shared, _ in fits), default=None)
        best = [number for shared, number in fits if shared == most]
        if len(best) > 1:
            raise UsageError(f"{path} fits {len(best)} images of {ids}. Give those names with their folders.")
        numbers.append(best[0] if best else None)
    uses = Counter(number for number in numbers if number is not None)
    if twins := [path for path, number in zip(paths, numbers, strict=True) if uses[number] > 1]:
        raise UsageError(f"Several scenes fit one image of {ids}: {listed(twins, 3)}. Give just its scenes.")
    return numbers


def _backwards(name: str) -> list[str]:
    """A file's stem and ending, and then its folders from the nearest."""
    path = PurePosixPath(class_name(name).replace("\\", "/").casefold())
    return [path.stem, path.suffix, *path.parent.parts[::-1]]


def _shared(one: list[str], other: list[str]) -> int:
    """The length of their common start."""
    return [*map(str.__eq__, one, other), False].index(False)


def _report_unknown(kind: str, numbered: Iterable[tuple[Any, Any]], ids: Path) -> None:
    pairs = list(numbered)
    if unknown := [name for name, number in pairs if number is None]:
        if len(unknown) == len(pairs):
            raise UsageError(f"{ids} has none of these {kind}: {listed(unknown, 3)}. Give their COCO file.")
        warn(f"{ids} lacks some {kind}, which the COCO results leave out: {listed(unknown, 3)}.")
