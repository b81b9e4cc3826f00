"""A data set's scenes: what they are, and the copies of them that training reads."""

import math
import os
import secrets
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import Any, Self, cast

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from nextlook import cache
from nextlook.core.boxes import Box
from nextlook.core.scene import Pixels, Scene
from nextlook.data import store, stored
from nextlook.data.dataset import Example
from nextlook.data.packing import Packed, Packer
from nextlook.data.parallel import in_parallel
from nextlook.data.problems import Problem
from nextlook.data.stored import Form, Stored
from nextlook.data.units import white_and_peak
from nextlook.distributed import Ranks
from nextlook.errors import FetchError, NextlookError, UnreadableImageError, warn
from nextlook.portable.scales import factor_between, scaled_size
from nextlook.progress import Show, quietly
from nextlook.remote.requests import pool
from nextlook.remote.urls import Url, common_folder, is_url, located
from nextlook.scenes.areas import Area
from nextlook.scenes.conversions import EVERY, USUAL, Tally
from nextlook.scenes.images import Encoded, header_of, name_of
from nextlook.scenes.maps import sidecars_of
from nextlook.scenes.views import at_pixel_size

UNKNOWN = -1  # the fingerprint of an unreadable image

_READING = "Reading the images"
_FACTS = [("fingerprint", "i8"), ("height", "i4"), ("width", "i4"), ("bands", "i4"), ("notes", "i4")]
_FACTS += [("pixel_size", "f8")]
_ROW = _FACTS + stored.FIELDS  # of a copy
_SHARED_PIXELS = 1 << 22  # that a rank decodes between two exchanges
_OPEN_FILES = 32
_RECENT_BYTES = 1 << 29  # of the copies that the cache had no room for, in memory

Places = Sequence[int] | NDArray[np.int64]
_Copy = tuple[Packed, tuple[Any, ...]]  # with `_FACTS`, and `stored.FIELDS` up to `finest`


@dataclass(frozen=True)
class Extents:
    """Of some examples, in their order. An unreadable one has zeros."""

    sizes: NDArray[np.int64]  # (examples, 2), at the catalog's pixel size
    pixel_sizes: NDArray[np.float64]  # as their files state them, or 0


@dataclass(frozen=True)
class Facts(Extents):
    fingerprints: NDArray[np.int64]  # or `UNKNOWN`
    bands: NDArray[np.int32]
    conversions: Tally
    problems: list[Problem]


class Catalog:
    """A file counts as unchanged while its path, size and times are. Arrays are kept for one run only."""

    pixel_size: float | None = None  # to which the scenes that state another are brought

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples, self._decoding = examples, examples[0].decoding if examples else USUAL
        sources = [example.source for example in examples]
        self._home = (folder := _home(sources)) and (folder, self._decoding)
        self._in_parallel = partial(in_parallel, are_far=(are_far := is_far(sources)))
        found = (pool("stamps").map if are_far else map)(stamp_of, sources)
        stamps, sizes = np.array([*found], np.int64).reshape(-1, 2).T
        self._stamps, self._bytes = stamps, int(sizes.sum())
        self._keys = stamps if self._home else np.arange(len(examples))

    def at_pixel_size(self, metres: float) -> Self:
        """The same scenes at that pixel size, with their boxes, as far as they state a size of their own."""
        (scaled := copy(self)).pixel_size, examples = metres, list(self.examples)
        facts = scaled.survey(
            boxed := [place for place, each in enumerate(examples) if each.boxes or each.ignored or each.done]
        )
        for place, own, size in zip(boxed, facts.pixel_sizes.tolist(), facts.sizes.tolist(), strict=True):
            if (factor := factor_between(own, metres)) != 1:
                boxes, ignored = (
                    tuple((_scaled(box, factor, size), label) for box, label in some)
                    for some in (examples[place].boxes, examples[place].ignored)
                )
                done = tuple(_scaled(box, factor, size) for box in examples[place].done)
                examples[place] = replace(examples[place], boxes=boxes, ignored=ignored, done=done)
        scaled.examples = examples
        return scaled

    def name(self, place: int) -> str:
        return name_of(self.examples[place].source, place)

    def headers(self, places: Places | None = None) -> Extents:
        """Quick, but the sizes are not always upright. What is no file has zeros."""

        def header(place: int) -> tuple[float, ...]:
            if isinstance(source := self.examples[place].source, str | os.PathLike | Area):
                with suppress(UnreadableImageError):  # which is reported when it is decoded
                    size, own = (
                        (source.box[2:], source.pixel_size)
                        if isinstance(source, Area)
                        else header_of(located(source), self._decoding)
                    )
                    return *scaled_size(size, factor_between(own, self.pixel_size)), own or 0
            return 0, 0, 0

        found = np.array([*self._in_parallel(header, self._listed(places))], float).reshape(-1, 3)
        return Extents(found[:, :2].astype(np.int64), found[:, 2])

    def fingerprints(self, show: Show = quietly) -> NDArray[np.int64]:
        return self.survey(None, show).fingerprints

    def survey(self, places: Places | None = None, show: Show = quietly) -> Facts:
        """It keeps no pixels, and decodes only what it has never seen."""
        places = self._listed(places)
        rows = _rows(store.index_of(self._home, _FACTS), self._keys[places])
        return self._completed(rows, places, {}, show)

    def keep(self, form: Form, places: Places | None = None, show: Show = quietly) -> tuple[Stored, Facts]:
        """Copy the scenes at `places` into the cache. Both results list every example."""
        places, problems, packer = self._listed(places), dict[int, Problem](), Packer()
        known = _rows(store.index_of(self._home, _FACTS), self._keys)
        with store.claimed_store(self._store_name(form), _ROW, self._keys[places], self._bytes) as kept:
            if kept.room > kept.limit / 2 and _short(form, kept.index):  # it was made under a lower limit
                kept.empty()
            lacking = store.rows_of(kept.index, self._keys[places]) < 0
            missing = np.array(places, np.int64)[lacking].tolist()
            allowed = kept.room_beside(len(missing)) / (len(missing) or 1)
            work = partial(self._tried, partial(self._copy, form, allowed))
            outcomes = self._in_parallel(work, missing, are_large=form.canvas is None)
            for done, (place, outcome) in enumerate(zip(missing, outcomes, strict=True)):
                if isinstance(outcome, Problem):
                    problems[place] = outcome
                else:
                    _add(kept, packer, self._keys[place], outcome, len(missing) - done - 1)
                show(_READING, done / len(missing))
            rows, content, limit = _rows(kept.index, self._keys), kept.mapped(), kept.limit
        if short := _short(form, rows[places]):
            warn(
                f"The cache may take {limit / 1e9:,.1f} GB, so {short:,} image(s) are decoded again whenever "
                f"training needs them, which is slow. To allow more, set {cache.LIMIT} or free some disk."
            )
        for name, _ in _FACTS:
            known[name][places] = rows[name][places]
        facts = self._completed(known, self._listed(None), problems, show)
        rows["height"], rows["width"] = facts.sizes.T
        recopy = cached(LRUCache(_RECENT_BYTES, _bytes_of), lock=Lock())(partial(self._recopy, form))
        return Stored(form, content, rows, np.arange(len(rows)), self._from_source, recopy), facts

    def share(self, form: Form, places: Places, ranks: Ranks, show: Show) -> None:
        """Before `keep`: the ranks share out what any machine's cache lacks, and one on each keeps it all."""
        name, places = self._store_name(form), np.array(places, np.int64)
        lacking = places[store.rows_of(store.index_of(name, _ROW), self._keys[places]) < 0]
        given = ranks.gathered((len(self._keys), lacking, name), patient=True)
        counts, lacks, names = zip(*given, strict=True)
        if len(set(counts)) > 1 or None in names:  # different data is refused later
            return
        missing = np.unique(np.concatenate(lacks)).tolist()
        packer, allowed = Packer(), 0.9 * cache.limit_for(self._bytes) / len(places)
        work = partial(self._tried, partial(self._copy, form, allowed))
        each = ranks.size * (max(1, _SHARED_PIXELS // math.prod(form.canvas)) if form.canvas else 2)
        for start in range(0, len(missing), each):
            own, to_come = missing[start : start + each][ranks.rank :: ranks.size], len(missing) - start
            with ranks.together(patient=True):
                made = dict(zip(own, self._in_parallel(work, own), strict=True))
            made = {place: entry for share in ranks.gathered(made) for place, entry in share.items()}
            with ranks.together(patient=True):
                if ranks.local_rank == 0:
                    with store.claimed_store(name, _ROW, source_bytes=self._bytes, verifies=False) as kept:
                        are_new = store.rows_of(kept.index, self._keys[[*made]]) < 0
                        for (place, entry), is_new in zip(made.items(), are_new, strict=True):
                            to_come -= 1
                            if is_new and not isinstance(entry, Problem):
                                _add(kept, packer, int(self._keys[place]), entry, to_come)
                        kept.keep()
            show(_READING, start / len(missing))

    def _listed(self, places: Places | None) -> list[int]:
        return list(range(len(self.examples)) if places is None else map(int, places))

    def _tried(self, work: Callable[[int], Any], place: int) -> Any:
        try:
            return work(place)
        except UnreadableImageError as error:
            return Problem(self.name(place), str(error))

    def _facts(self, place: int, scene: Scene | None = None) -> tuple[float, ...]:
        """As in `_FACTS`."""
        scene = scene or self.examples[place].open()
        bits = sum(1 << EVERY.index(name) for name in scene.notes)
        return self.examples[place].identity(scene), *scene.shape, bits, scene.pixel_size or 0

    def _completed(
        self, rows: store.Index, places: list[int], problems: dict[int, Problem], show: Show
    ) -> Facts:
        """From the rows of `_FACTS` at those places, of which some are still unknown."""
        missing = [
            row for row in np.flatnonzero(rows["fingerprint"] == UNKNOWN) if places[row] not in problems
        ]
        outcomes = self._in_parallel(partial(self._tried, self._facts), [places[row] for row in missing])
        for done, (row, outcome) in enumerate(zip(missing, outcomes, strict=True)):
            if isinstance(outcome, Problem):
                problems[places[row]] = outcome
            else:
                rows[row] = 0, 0, 0, 0, *outcome
            show(_READING, done / len(missing))
        self._remember(rows, self._keys[places])
        sizes, conversions = np.stack([rows["height"], rows["width"]], axis=-1, dtype=np.int64), Tally()
        for row in np.flatnonzero(rows["pixel_size"]):
            factor = factor_between(rows["pixel_size"][row], self.pixel_size)
            sizes[row] = scaled_size(sizes[row].tolist(), factor)
        for row in np.flatnonzero(rows["notes"]):
            notes = (name for bit, name in enumerate(EVERY) if rows["notes"][row] >> bit & 1)
            conversions.note(self.name(places[row]), notes)
        found = [problems[place] for place in sorted(problems)]
        return Facts(sizes, rows["pixel_size"], rows["fingerprint"].copy(), rows["bands"], conversions, found)

    def _remember(self, rows: store.Index, keys: NDArray[np.int64]) -> None:
        if self._home is None:
            return
        with store.claimed_store(self._home, _FACTS, source_bytes=self._bytes) as kept:
            is_new = (rows["fingerprint"] != UNKNOWN) & (store.rows_of(kept.index, keys) < 0)
            facts = rows[is_new][[name for name, _ in _FACTS]].tolist()
            for key, row in zip(keys[is_new], facts, strict=True):
                kept.add(key, b"", *row)
            kept.keep()

    def _store_name(self, form: Form) -> object:
        return self._home and (self._home, form, self.pixel_size)

    def _copy(self, form: Form, allowed: float, place: int) -> _Copy:
        scene = self.examples[place].open(loaded=form.canvas is not None)
        copies = form.copies(scene, self.pixel_size)
        finest = min(copies)
        facts = *self._facts(place, scene), copies[finest].dtype.char, *white_and_peak(copies[finest]), finest
        return Packed.of([*copies.values()], allowed), facts

    def _recopy(self, form: Form, place: int) -> dict[int, Pixels]:
        with self._watched(place):
            return form.copies(self.examples[place].open(loaded=form.canvas is not None), self.pixel_size)

    @cached_property
    def _opened(self) -> Callable[[int], Scene]:
        """A few files stay open, since a batch reads each of its scenes many times."""
        examples = self.examples
        recent = LRUCache[Any, Scene](_RECENT_BYTES, _room_for)
        return cached(recent, lock=Lock())(lambda place: examples[place].open())

    def _from_source(self, place: int, read: Callable[[Scene], Any]) -> Any:
        with self._watched(place):
            return read(at_pixel_size(self._opened(place), self.pixel_size))

    @contextmanager
    def _watched(self, place: int) -> Iterator[None]:
        """Around a read of a source that was sound when training began."""
        source, mend = self.examples[place].source, "Restore it, and go on with --resume, or train again."
        try:
            yield
        except UnreadableImageError as error:
            raise NextlookError(f"{self.name(place)} can no longer be read: {error} {mend}") from None
        # A folder's stamp takes too long, and each fetch checks a URL's.
        is_file = isinstance(source, str | os.PathLike) and not (is_url(source) or Path(source).is_dir())
        if is_file and (stamp := stamp_of(source)[0]) != self._stamps[place]:
            raise NextlookError(
                f"{self.name(place)} {'changed' if stamp else 'vanished'} during training. {mend}"
            )


def _add(kept: store.ArrayStore, packer: Packer, key: int, made: _Copy, to_come: int) -> None:
    content, count, plain = packer.fitted(made[0], kept.room_beside(to_come + 1), to_come)
    kept.add(key, content, *made[1], count, plain)


def _short(form: Form, rows: store.Index) -> int:
    """How many scenes lack a level."""
    counts = Counter(rows[rows["fingerprint"] != UNKNOWN][["finest", "kept"]].tolist())
    return sum(count for (finest, kept), count in counts.items() if kept < len(form.copied_levels(finest)))


def _bytes_of(copies: dict[int, Pixels]) -> int:
    return sum(each.nbytes for each in copies.values())


def _room_for(scene: Scene) -> int:
    return min(_RECENT_BYTES, max(_RECENT_BYTES // _OPEN_FILES, 0 if scene.is_lazy else scene.nbytes))


def _scaled(box: Box, factor: float, size: list[int]) -> Box:
    """Rounded outwards, within a scene of that size."""
    starts = np.minimum(np.floor(np.multiply(box[:2], factor).round(6)), np.subtract(size, 1))
    ends = np.minimum(np.ceil((np.add(box[:2], box[2:]) * factor).round(6)), size)
    return Box(*map(int, (*starts, *(ends - starts))))


def _rows(index: store.Index, keys: NDArray[np.int64]) -> store.Index:
    blank = np.zeros(1, index.dtype)
    blank["fingerprint"] = UNKNOWN
    return np.concatenate([index, blank])[store.rows_of(index, keys)]


def _home(sources: list[Any]) -> str | None:
    """The folder that holds all the files. There is none for arrays, or if it holds the cache too."""
    if not sources or not all(isinstance(source, str | os.PathLike | Encoded | Area) for source in sources):
        return None
    folders = {each.origin if isinstance(each, Encoded | Area) else located(each).parent for each in sources}
    if any(map(is_url, folders)):
        return "/".join(common_folder(folder / "any" for folder in folders).parts) or "several servers"
    home = Path(os.path.commonpath([folder.absolute() for folder in folders])).resolve()
    return None if cache.cache_folder().resolve().is_relative_to(home) else str(home)


def is_far(sources: Iterable[Any]) -> bool:
    """Whether any is at a URL."""
    return any(is_url(each.origin if isinstance(each, Area) else each) for each in sources)


def _stamp_at(url: Any) -> tuple[int, int]:
    with suppress(FetchError):
        (stamp, size), beside = url.stamp, () if url.is_dir() else sidecars_of(url).values()
        return cache.key_of(stamp, [cast(Url, each).stamp for each in beside]), size
    return secrets.randbits(62), 0  # it may yet be fetched, and must then share no key


def stamp_of(source: Any) -> tuple[int, int]:
    """A number that changes when a file does, and the source's bytes. Each is 0 if it cannot be told."""
    if isinstance(source, Encoded):
        return cache.key_of(source.content or b""), len(source.content or b"")
    if isinstance(source, Area):
        return source.stamp, source.nbytes
    if not isinstance(source, str | os.PathLike):
        return 0, getattr(source, "nbytes", 0)
    if is_url(source):
        return _stamp_at(located(source))
    try:
        found = Path(source).stat()
        if stat.S_ISDIR(found.st_mode):  # OME-Zarr, any of whose files may change
            stamps = [stamp_of(file) for file in sorted(Path(source).rglob("*")) if file.is_file()]
            return cache.key_of(stamps), sum(size for _, size in stamps)
        beside = [each.stat().st_mtime_ns for each in sidecars_of(Path(source)).values()]
    except OSError:
        return 0, 0  # it will not decode either
    times = found.st_mtime_ns, found.st_ctime_ns
    return cache.key_of(str(Path(source).absolute()), found.st_size, *times, *beside), found.st_size
