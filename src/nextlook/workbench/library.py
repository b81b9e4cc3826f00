"""The user's scenes, which are only ever read. A request names one by its number, and never by its path."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from cachetools import LRUCache

from nextlook.cache import key_of
from nextlook.core.scene import Scene
from nextlook.data.catalog import stamp_of
from nextlook.data.formats.folders import without_derived
from nextlook.data.listing import image_files, is_image_file
from nextlook.data.problems import warn_of
from nextlook.errors import UnreadableImageError, UsageError, listed, warn
from nextlook.plots.tiles import Display
from nextlook.remote.urls import Url, is_url
from nextlook.scenes.conversions import Decoding
from nextlook.scenes.images import open_scene
from nextlook.workbench.marks import Mark
from nextlook.workbench.project import MissingError, Project

HELD_EVERY = 7  # of so many new scenes, one is held out

_OPEN_BYTES, _OPEN_SCENES = 1 << 30, 32
_SAMPLES, _SAMPLE = 16, 1 << 14  # pieces of a file, and their bytes, that tell it from another


@dataclass(frozen=True)
class Entry:
    name: str
    source: Path
    content: int  # the same for its copies


def files_in(folder: Path) -> dict[str, Path]:
    """By their names in the page. `folder` may also be one scene."""
    if isinstance(folder, Url) and folder.is_web_folder:
        raise UsageError(f"{folder}: a web server cannot list a folder. Give one scene, or a bucket.")
    if not folder.exists():
        raise UsageError(f"There is nothing at {folder}. Check the path, or try `nextlook studio --demo`.")
    if is_image_file(folder):
        return {folder.name: folder}
    files = without_derived([*image_files(folder)], folder, warn_of) if folder.is_dir() else []
    if not files:
        raise UsageError(f"There are no images in {folder}. Give a folder of scenes, or one scene.")
    return {file.relative_to(folder).as_posix(): file for file in files}


def enrol(project: Project, files: dict[str, Path]) -> None:
    """Give each new file a number. One that was only renamed keeps its own, and so its labels."""
    known = {os.fsdecode(row["name"]): row for row in project.rows("SELECT * FROM scenes")}
    stamps = {name: stamp_of(file)[0] for name, file in files.items()}
    unseen = [name for name in files if name not in known or known[name]["stamp"] != stamps[name]]
    contents = {name: _content_of(files[name], name) for name in unseen}
    gone = {row["content"]: row for name, row in known.items() if name not in files}
    if known and not known.keys() & files.keys() and not gone.keys() & contents.values():
        raise UsageError(f"The project in {project.folder} is of other scenes. Give another --project.")
    new, replaced = dict[int, int](), []
    with project.transaction():
        for name, content in contents.items():
            facts = os.fsencode(name), stamps[name], content
            if (row := known.get(name) or gone.pop(content, None)) is None:
                insert = "INSERT INTO scenes (name, stamp, content) VALUES (?, ?, ?) RETURNING id"
                new[project.value(insert, *facts)] = content
                continue
            project.rows("UPDATE scenes SET name = ?, stamp = ?, content = ? WHERE id = ?", *facts, row["id"])
            if row["content"] != content:
                project.rows("DELETE FROM answers WHERE scene = ?", row["id"])
                replaced += [name] * bool(row["revision"])
        _hold_out(project, new, {row["content"] for row in known.values()})
    if replaced:
        warn(f"These files have changed since they were labelled, so check their labels: {listed(replaced)}.")


def _hold_out(project: Project, new: dict[int, int], earlier: set[int]) -> None:
    """The order of the contents' keys is as good as random, and gives copies the same lot."""
    held = set(sorted({*new.values()} - earlier)[HELD_EVERY - 1 :: HELD_EVERY])
    for scene in (scene for scene, content in new.items() if content in held):
        project.put(Mark(scene=scene, kind="held"))


def _content_of(file: Path, name: str) -> int:
    """A remote file, and a folder as OME-Zarr is, go by their name and size."""
    size = stamp_of(file)[1]
    if is_url(file) or file.is_dir():
        return key_of(size, name)
    with suppress(OSError), file.open("rb") as stream:
        pieces = []
        for start in range(0, size, max(_SAMPLE, -(-size // _SAMPLES))):
            stream.seek(start)
            pieces.append(stream.read(_SAMPLE))
        return key_of(size, b"".join(pieces))
    return key_of(size, name)


class Library:
    """The enrolled scenes that are there. A few stay open."""

    def __init__(self, project: Project, files: dict[str, Path], decoding: Decoding) -> None:
        rows = {os.fsdecode(row["name"]): row for row in project.rows("SELECT * FROM scenes")}
        self.entries = {
            rows[name]["id"]: Entry(name, file, rows[name]["content"])
            for name, file in files.items()
            if name in rows
        }
        self.decoding, self._sizes = decoding, dict[int, tuple[int, int]]()
        self._open, self._lock = LRUCache[int, tuple[Scene, Display]](_OPEN_BYTES, _room_for), Lock()
        self._opening = {number: Lock() for number in self.entries}

    def entry(self, number: int) -> Entry:
        if number not in self.entries:
            raise MissingError("There is no such scene in the folder. Reload the page.")
        return self.entries[number]

    def opened(self, number: int) -> tuple[Scene, Display]:
        """A view asks for many tiles at once, and they all wait for one decoding."""
        entry = self.entry(number)
        with self._opening[number]:
            with self._lock:
                if number in self._open:
                    return self._open[number]
            try:
                scene = open_scene(entry.source, self.decoding)
            except UnreadableImageError as error:
                raise UnreadableImageError(f"{entry.name} cannot be read. {error}") from None
            opened, self._sizes[number] = (scene, Display.of(scene)), scene.size
            with self._lock:
                self._open[number] = opened
            return opened

    def size_of(self, number: int) -> tuple[int, int]:
        return self._sizes.get(number) or self.opened(number)[0].size


def _room_for(opened: tuple[Scene, Display]) -> int:
    return min(_OPEN_BYTES, max(_OPEN_BYTES // _OPEN_SCENES, 0 if opened[0].is_lazy else opened[0].nbytes))
