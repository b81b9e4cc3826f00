"""The parts of a remote file that were fetched: in the cache on disk or, failing that, in memory.

On disk, a file's pieces are appended to one log, which several processes may share. Each has a checksum and
the file's version, so a log that is damaged, outdated or dropped only costs a new fetch.
"""

import os
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from nextlook import cache
from nextlook.addresses import Address
from nextlook.remote.requests import Meta, Span, settings_of

_HEADER = struct.Struct("<qqqI")  # the version, the piece's start and end, and its CRC
_IN_MEMORY = -1
_memory, _memory_lock = LRUCache[tuple[int, int, int], bytes](1 << 28, len), Lock()


class Piece(NamedTuple):
    start: int
    content: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.content)


def log_of(address: Address) -> Path:
    """A link that is signed again has the same one."""
    endpoints = sorted(each for each in settings_of(address) if "URL" in each[0] or "ENDPOINT" in each[0])
    return cache.cache_folder() / f"{cache.key_of(str(address), endpoints):016x}{cache.FETCHED}"


def version_of(log: Path, meta: Meta) -> int:
    return cache.key_of(log.name, meta.size, meta.mark, meta.nonce)


def pieces_of(log: Path, meta: Meta) -> "Pieces":
    return _shared(None if meta.nonce else log, version_of(log, meta))


class Pieces:
    def __init__(self, log: Path | None, version: int) -> None:
        self._log, self._version, self._lock = log, version, Lock()
        self._spans: list[tuple[int, int, int]] = []  # each with its place in the log
        self._known = 0  # bytes of the log
        self.catch_up()

    def catch_up(self) -> None:
        """Learn of what any process has added to the log."""
        with self._lock, suppress(OSError):
            if self._log and (size := self._log.stat().st_size) != self._known:
                for span in self._logged(self._log, size):
                    self._note(span)

    def lacking(self, start: int, end: int) -> Iterator[Span]:
        while start < end:
            with self._lock:
                at = bisect_right(self._spans, (start + 1,))
                reach = self._spans[at - 1][1] if at else 0
                stop = min(end, self._spans[at][0]) if at < len(self._spans) else end
            if reach <= start:
                yield start, stop
            start = reach if reach > start else stop

    def at(self, position: int) -> Piece | None:
        with self._lock:
            at = bisect_right(self._spans, (position + 1,))
            start, end, place = span = self._spans[at - 1] if at else (0, 0, 0)
        if end <= position:
            return None
        if (content := self._read(*span)) is not None:
            return Piece(start, content)
        with self._lock:  # a log that has lost one piece has most likely lost all
            self._spans = [each for each in self._spans if each != span and _IN_MEMORY in (each[2], place)]
            if self._log and place != _IN_MEMORY:
                with suppress(OSError):
                    self._log.unlink()
        return None

    def add(self, pieces: list[Piece]) -> None:
        records = [
            _HEADER.pack(self._version, each.start, each.end, zlib.crc32(each.content)) + each.content
            for each in pieces
        ]
        place = self._append(b"".join(records))
        for each, record in zip(pieces, records, strict=True):
            if place == _IN_MEMORY:
                with _memory_lock, suppress(ValueError):  # of one that is larger than all the room
                    _memory[self._version, each.start, each.end] = each.content
            with self._lock:
                self._note((each.start, each.end, place))
            place += len(record) * (place != _IN_MEMORY)

    def _note(self, span: tuple[int, int, int]) -> None:
        if not (at := bisect_right(self._spans, span)) or self._spans[at - 1] != span:
            self._spans.insert(at, span)

    def _append(self, records: bytes) -> int:
        with suppress(OSError):
            if self._log and cache.has_room(len(records), spared=self._log):
                with self._log.open("ab", buffering=0) as file:  # one write, which no other can part
                    if file.write(records) == len(records):
                        return file.tell() - len(records)
        return _IN_MEMORY

    def _read(self, start: int, end: int, place: int) -> bytes | None:
        if place == _IN_MEMORY or self._log is None:
            with _memory_lock:
                return _memory.get((self._version, start, end))
        with suppress(OSError), self._log.open("rb") as file:
            file.seek(place)
            header, content = file.read(_HEADER.size), file.read(end - start)
            if header == _HEADER.pack(self._version, start, end, zlib.crc32(content)):
                return content
        return None

    def _logged(self, log: Path, size: int) -> Iterator[tuple[int, int, int]]:
        self._known *= self._known < size  # or it was dropped, and begun again
        with log.open("rb", buffering=0) as file:
            while file.seek(self._known) + _HEADER.size < size:
                version, start, end, _ = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
                if version != self._version or not 0 <= start < end:
                    self._known = 0
                    log.unlink()
                    return
                if (following := self._known + _HEADER.size + end - start) > size:  # it is being written
                    return
                yield start, end, self._known
                self._known = following
        os.utime(log)


_shared = lru_cache(4096)(Pieces)
