"""Existing annotations as marks. What the project already has is left as it is."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

from nextlook.data.columns import Labelling
from nextlook.data.dataset import UNSPLIT, Described, Example, Splits
from nextlook.data.formats.boxes import with_boxes
from nextlook.data.readers import read_data
from nextlook.errors import UsageError, first_line, listed
from nextlook.web.problems import without_folders
from nextlook.workbench.editing import add, class_for
from nextlook.workbench.library import Library
from nextlook.workbench.marks import Mark
from nextlook.workbench.project import ConflictError, Project

_MOST_UNPACKED, _MOST_FILES = 2 << 30, 200_000  # bytes, and members of an archive

Upload = tuple[str, BinaryIO]  # its name, and its content


def import_upload(
    project: Project, library: Library, uploads: list[Upload], are_done: bool
) -> dict[str, Any]:
    """Any export that `--boxes` takes, as its files or as an archive."""
    with tempfile.TemporaryDirectory() as scratch:
        # A reader looks for class names up to three folders above a file, and must meet only the upload's.
        (folder := Path(scratch, "a", "b", "upload")).mkdir(parents=True)
        for name, content in uploads:
            _unpack(PureWindowsPath(name).name, content, folder)
        files = [*folder.iterdir()]
        try:
            report = import_boxes(project, library, files[0] if len(files) == 1 else folder, are_done)
        except UsageError as error:
            raise UsageError(without_folders(str(error), [folder])) from None
        return report | {"left_out": [without_folders(each, [folder]) for each in report["left_out"]]}


def _unpack(name: str, content: BinaryIO, folder: Path) -> None:
    try:
        if not name.lower().endswith(".zip"):
            with (folder / name).open("xb") as file:
                return shutil.copyfileobj(content, file)
        with zipfile.ZipFile(content) as archive:
            members = archive.infolist()
            if len(members) > _MOST_FILES or sum(each.file_size for each in members) > _MOST_UNPACKED:
                limits = f"{_MOST_UNPACKED >> 30} GB or {_MOST_FILES:,} files"
                raise UsageError(f"it holds over {limits}, so leave its images out")
            archive.extractall(folder)  # which keeps each name inside the folder
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise UsageError(f"'{name}' cannot be imported: {cause}.") from None


def import_boxes(project: Project, library: Library, path: Path, are_done: bool) -> dict[str, Any]:
    """With `are_done`, each scene that has a box is marked as done."""
    examples = [Example(each.source, "", decoding=library.decoding) for each in library.entries.values()]
    splits = with_boxes({UNSPLIT: examples}, path, Labelling(things=[*project.classes().values()]))
    assert isinstance(splits, Described)

    def marks() -> Iterator[Mark]:
        for scene, example, is_test in _by_scene(splits, library):
            own: list[dict[str, Any]] = [
                *(
                    {"kind": "object", "box": box, "label": class_for(project, name)}
                    for box, name in example.boxes
                ),
                *({"kind": "ignore", "box": box} for box, _ in example.ignored),
                *[{"kind": "done"}] * (are_done and bool(example.boxes)),
                *[{"kind": "held"}] * is_test,
            ]
            yield from (Mark(scene=scene, origin="imported", **each) for each in own)

    left_out = [f"{each.count:,} {each.reason}: {listed(each.examples)}" for each in splits.left_out]
    return {"added": _added(project, marks()), "format": splits.box_format, "left_out": left_out}


def import_labels(project: Project, library: Library, folder: Path) -> dict[str, Any]:
    """Those that `train` would read in the folder: from class folders, or from a table."""
    scenes = [*_by_scene(read_data(folder, decoding=library.decoding), library)]
    single = [(scene, each.names) for scene, each, _ in scenes if len(each.names) <= 1]

    def marks() -> Iterator[Mark]:
        for scene, names in single:
            label = class_for(project, names[0]) if names else None
            yield Mark(scene=scene, kind="label" if names else "empty", label=label, origin="imported")
        yield from (
            Mark(scene=scene, kind="held", origin="imported") for scene, _, is_test in scenes if is_test
        )

    left_out = [f"{count:,} scene(s) with several labels"] if (count := len(scenes) - len(single)) else []
    return {"added": _added(project, marks()), "format": "the folder's labels", "left_out": left_out}


def _by_scene(splits: Splits, library: Library) -> Iterator[tuple[int, Example, bool]]:
    """With whether it is in a test split, which stays held out."""
    numbers: dict[object, int] = {entry.source: scene for scene, entry in library.entries.items()}
    for name, examples in splits.items():
        for each in examples:
            if isinstance(each.source, os.PathLike) and (scene := numbers.get(each.source)):
                yield scene, each, name == "test"


def _added(project: Project, marks: Iterable[Mark]) -> list[dict[str, Any]]:
    """So importing a file twice adds nothing."""
    added = []
    with project.transaction():
        known = {_gist(mark) for some in project.marks_by_scene().values() for mark in some}
        for mark in marks:
            if _gist(mark) not in known:
                with suppress(ConflictError):
                    add(project, mark)
                    added.append(mark.model_dump())
    return added


def _gist(mark: Mark) -> tuple[object, ...]:
    return mark.scene, mark.kind, mark.box, mark.label
