"""A data set's images, decoded once and kept in a store at a canvas's size, or with their levels."""

import math
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.progress import Show
from nextlook.core.scene import Pixels, Scene
from nextlook.data import pyramids, store
from nextlook.data.canvases import CANVAS_FIELDS, Canvases, Stored, canvas_facts, to_canvas
from nextlook.data.dataset import Example
from nextlook.data.parallel import in_parallel
from nextlook.data.problems import Problem
from nextlook.distributed import Ranks
from nextlook.errors import UnreadableImageError
from nextlook.scenes.conversions import EVERY, USUAL, Tally
from nextlook.scenes.images import Encoded, name_of

UNKNOWN = -1  # the fingerprint of an unreadable image

_READING = "Reading the images"
_SURVEY_FIELDS = [
    ("fingerprint", "i8"),
    ("height", "i4"),
    ("width", "i4"),
    ("bands", "i4"),
    ("notes", "i4"),
    ("pixel_size", "f8"),
]
_NOTHING = np.zeros(0)
_SHARED_PIXELS = 1 << 22  # that a rank decodes between two exchanges

Entry = tuple[Pixels, tuple[Any, ...]] | Problem  # an image as it is stored, with its facts


@dataclass(frozen=True)
class Decoded:
    """An entry for each example."""

    fingerprints: NDArray[np.int64]
    canvases: Stored
    problems: list[Problem]


class ImageCache:
    """A file counts as unchanged while its path, size and times are. Arrays are kept for one run only."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        self._sources = [example.source for example in examples]
        self._decoding = examples[0].decoding if examples else USUAL
        self._home = (folder := _home(self._sources)) and (folder, self._decoding)
        stamps = range(len(examples)) if self._home is None else map(_stamp, self._sources)
        self._keys = np.fromiter(stamps, np.int64, len(examples))

    def decoded(self, canvas: tuple[int, int] | None, show: Show) -> Decoded:
        """Without a canvas, each image keeps its own size, and gets its levels."""
        problems, (name, fields), read = [], self._store_for(canvas), partial(self._entry, canvas)
        with store.claimed_store(name, fields, self._keys) as kept:
            missing = np.flatnonzero(store.rows_of(kept.index, self._keys) < 0).tolist()
            kept.require_room(len(missing) * math.prod(canvas or ()))
            for done, (place, outcome) in enumerate(
                zip(missing, in_parallel(read, missing, are_large=canvas is None), strict=True)
            ):
                if isinstance(outcome, Problem):
                    problems.append(outcome)
                else:
                    kept.add(self._keys[place], outcome[0], *outcome[1])
                show(_READING, done / len(missing))
            rows = _rows(kept.index, self._keys)
            content = kept.mapped()
        self._remember(rows)
        canvases = (
            Canvases(content, rows, canvas)
            if canvas
            else pyramids.Pyramids(content, rows, pyramids.openers(self._sources, self._decoding))
        )
        return Decoded(rows["fingerprint"].copy(), canvases, problems)

    def fill(self, canvas: tuple[int, int] | None, ranks: Ranks, show: Show) -> None:
        """The ranks share out what any machine's store lacks, and one on each machine keeps it all."""
        name, fields = self._store_for(canvas)
        lacking = np.flatnonzero(store.rows_of(store.index_of(name, fields), self._keys) < 0)
        counts, lacks, names = zip(
            *ranks.gathered((len(self._keys), lacking, name), patient=True), strict=True
        )
        if len(set(counts)) > 1 or None in names:  # different data is refused later
            return
        missing = np.unique(np.concatenate(lacks)).tolist()
        each = max(1, _SHARED_PIXELS // math.prod(canvas)) if canvas else 2
        for start in range(0, len(missing), each * ranks.size):
            some = missing[start : start + each * ranks.size]
            own = some[ranks.rank :: ranks.size]
            with ranks.together(patient=True):
                entries = dict(zip(own, in_parallel(partial(self._entry, canvas), own), strict=True))
            shares = ranks.gathered(entries)
            with ranks.together(patient=True):
                if ranks.local_rank == 0:
                    self._keep(
                        name, fields, {place: entry for share in shares for place, entry in share.items()}
                    )
            show(_READING, start / len(missing))

    def _keep(self, name: object, fields: store.Fields, entries: dict[int, Entry]) -> None:
        with store.claimed_store(name, fields, verifies=False) as kept:
            are_new = store.rows_of(kept.index, self._keys[[*entries]]) < 0
            for (place, entry), is_new in zip(entries.items(), are_new, strict=True):
                if is_new and not isinstance(entry, Problem):
                    kept.add(self._keys[place], entry[0], *entry[1])
            kept.keep()

    def _store_for(self, canvas: tuple[int, int] | None) -> tuple[object, store.Fields]:
        return self._home and (self._home, *(canvas or ["levels"])), _SURVEY_FIELDS + (
            CANVAS_FIELDS if canvas else pyramids.FIELDS
        )

    def _entry(self, canvas: tuple[int, int] | None, place: int) -> Entry:
        try:
            scene, surveyed = self._read(place, keep_tiles=canvas is None)
            if canvas is None:
                pixels, facts = pyramids.packed(scene)
            else:
                facts = canvas_facts(pixels := to_canvas(scene, *canvas))
            return pixels, (*surveyed, *facts)
        except UnreadableImageError as error:
            return Problem(name_of(self._sources[place], place), str(error))

    def survey(self, places: Sequence[int], show: Show) -> tuple[store.Index, list[Problem]]:
        """The `_SURVEY_FIELDS` of those examples, without keeping their pixels."""

        def read(place: int) -> tuple[float, ...] | Problem:
            try:
                return self._read(place, keep_tiles=True)[1]
            except UnreadableImageError as error:
                return Problem(name_of(self._sources[place], place), str(error))

        problems, rows = [], _rows(store.index_of(self._home, _SURVEY_FIELDS), self._keys[places])
        missing = np.flatnonzero(rows["fingerprint"] == UNKNOWN).tolist()
        outcomes = in_parallel(read, [places[row] for row in missing])
        for done, (row, outcome) in enumerate(zip(missing, outcomes, strict=True)):
            if isinstance(outcome, Problem):
                problems.append(outcome)
            else:
                rows[row] = self._keys[places[row]], 0, 0, 0, *outcome
            show(_READING, done / len(missing))
        self._remember(rows)
        return rows, problems

    def fingerprints(self, show: Show) -> NDArray[np.int64]:
        return self.survey(range(len(self._keys)), show)[0]["fingerprint"]

    def _read(self, place: int, keep_tiles: bool) -> tuple[Scene, tuple[float, ...]]:
        """With its facts, as in `_SURVEY_FIELDS`."""
        scene = self._examples[place].open(loaded=not keep_tiles)
        bits = sum(1 << EVERY.index(name) for name in scene.notes)
        return scene, (self._examples[place].identity(scene), *scene.shape, bits, scene.pixel_size or 0)

    def _remember(self, rows: store.Index) -> None:
        """For later surveys, whatever their canvas."""
        if self._home is None:
            return
        with store.claimed_store(self._home, _SURVEY_FIELDS) as kept:
            is_new = (rows["fingerprint"] != UNKNOWN) & (store.rows_of(kept.index, rows["key"]) < 0)
            for row in rows[is_new][["key", *(name for name, _ in _SURVEY_FIELDS)]]:
                kept.add(row[0], _NOTHING, *row.item()[1:])
            kept.keep()


def conversions_in(rows: store.Index, examples: Sequence[Example]) -> Tally:
    tally = Tally()
    for place in np.flatnonzero(rows["notes"]).tolist():
        names = {name for bit, name in enumerate(EVERY) if rows["notes"][place] >> bit & 1}
        tally.note(name_of(examples[place].source, place), names)
    return tally


def _rows(index: store.Index, keys: NDArray[np.int64]) -> store.Index:
    blank = np.zeros(1, index.dtype)
    blank["fingerprint"] = UNKNOWN
    return np.concatenate([index, blank])[store.rows_of(index, keys)]


def _home(sources: list[Any]) -> str | None:
    """The folder that holds all the files. There is none for arrays, or if it holds the cache too."""
    if not all(isinstance(source, str | os.PathLike | Encoded) for source in sources):
        return None
    folders = {each.origin if isinstance(each, Encoded) else Path(each).parent for each in sources}
    home = Path(os.path.commonpath([folder.absolute() for folder in folders])).resolve()
    return None if store.cache_folder().resolve().is_relative_to(home) else str(home)


def _stamp(source: str | os.PathLike[str] | Encoded) -> int:
    if isinstance(source, Encoded):
        return store.key_of(source.content or b"")
    try:
        found = Path(source).stat()
        if stat.S_ISDIR(found.st_mode):  # OME-Zarr, any of whose files may change
            return store.key_of([_stamp(file) for file in sorted(Path(source).rglob("*")) if file.is_file()])
    except OSError:
        return 0  # it will not decode either
    return store.key_of(str(Path(source).absolute()), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
