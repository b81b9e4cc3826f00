"""A remote file that is read by range: only what is asked for, many ranges at once, and none twice."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from itertools import pairwise
from threading import Lock, RLock
from typing import Any

from nextlook.addresses import Address
from nextlook.errors import FetchError
from nextlook.remote import requests
from nextlook.remote.pieces import Piece, Pieces, log_of, pieces_of
from nextlook.remote.requests import Meta, MissingError, RefusedError, Span

HEADER = 1 << 14  # bytes that are fetched beyond a read of a file's structure

_GAP = 16  # bytes between two ranges of one request. GDAL puts 8 between tiles.
_LONGEST = 1 << 20  # bytes, up to which ranges are joined


class Traffic:
    """The fetches of one scene, whichever of its files they are from."""

    def __init__(self) -> None:
        self.fault: str | None = None  # the first, which a decoder may have swallowed
        self._reported = 0
        self._sent, self._running, self._lock = Counter[str](), set[Future[Any]](), Lock()

    @property
    def bytes(self) -> int:
        with self._lock:
            return self._sent.total()

    def settled(self) -> int:
        """End its fetches, and give the bytes that came since this was last asked."""
        wait(self.stop())
        before, self._reported = self._reported, self.bytes
        return self._reported - before

    def count(self, address: Address, size: int) -> None:
        with self._lock:
            self._sent["/".join(address.names)] += size

    def of_scene(self, address: Address) -> "Traffic":
        """A new one, which takes over what it cost to recognise that scene."""
        own, start = Traffic(), "/".join(address.names) + "/"
        with self._lock:
            for name in [name for name in self._sent if f"{name}/".startswith(start)]:
                own._sent[name] = self._sent.pop(name)
        return own

    def start(self, job: str, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        self._running.add(future := requests.pool(job).submit(work, *arguments))
        future.add_done_callback(self._running.discard)
        return future

    def stop(self) -> list[Future[Any]]:
        """Drop what has not begun, and give the rest."""
        return [each for each in self._running.copy() if not each.cancel()]

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except FetchError as error:
            self.fault = self.fault or str(error)
            self.stop()
            raise


class RangeFile(io.RawIOBase):
    """`known` has what is known of files, by their names. Threads may share all but its position."""

    def __init__(self, address: Address, known: dict[str, Meta | None], traffic: Traffic) -> None:
        self._address, self._known, self._traffic = address, known, traffic
        self._log, self._lock, self._position = log_of(address), RLock(), 0
        self._coming: dict[Span, Future[list[Piece]]] = {}
        self._held: Pieces | None = None
        self._last = Piece(0, b"")
        self.name = "".join(address.names[-1:])

    @property
    def meta(self) -> Meta:
        """Cached pieces count only once the server has confirmed the file, and the right to read it."""
        with self._lock:
            if (meta := self._known.get(str(self._address))) is not None:
                return meta
            # A link that is signed for GET refuses HEAD, and some servers have no ranges.
            first, second = (self._first_byte, self._head)[:: 1 if self._address.query else -1]
            with self._noting_absence():
                try:
                    return first()
                except RefusedError:
                    return second()

    def begin(self, span: Span | None = (0, HEADER)) -> None:
        """One request gives both what the file is and its start, or with `None` all of it."""
        with self._lock, self._noting_absence():
            if self._known.get(str(self._address)) is None and not self._log.exists():
                self._first(span)
            self.meta  # noqa: B018

    def whole(self) -> bytes:
        self.begin(None)
        return self.fetch(0, self.meta.size)

    def fetch(self, start: int, end: int) -> bytes:
        parts, end = [], min(end, self.meta.size)
        while start < end:
            piece = self._piece_at(start, end)
            parts.append(piece.content[start - piece.start : end - piece.start])
            start = piece.end
        return b"".join(parts)

    def want(self, spans: Iterable[Span]) -> None:
        """Start to fetch what is neither here nor on its way."""
        with self._lock:
            size, runs = self.meta.size, list[list[int]]()
            self._pieces.catch_up()
            for start, end in sorted(spans):
                start = max(start, runs[-1][-1]) if runs else start
                for first, last in self._needed(start, min(end, size)):
                    if runs and self._may_join(runs[-1], first, last):
                        runs[-1].append(last)
                    else:
                        runs.append([first, last])
            for cuts in runs:
                self._coming[cuts[0], cuts[-1]] = self._traffic.start("ranges", self._get, cuts, self.meta)

    def readinto(self, buffer: Any) -> int:
        """Tables of a file's structure lie together, so it fetches some more."""
        view, start = memoryview(buffer).cast("B"), self._position
        if start >= self.meta.size or not view:
            return 0
        piece = self._piece_at(start, start + len(view) + min(len(view), _LONGEST) + HEADER // 2)
        count = min(len(view), piece.end - start)
        view[:count] = memoryview(piece.content)[start - piece.start :][:count]
        self._position += count
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.meta.size)[whence]) < 0:
            raise ValueError("A position cannot lie before the file's start.")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    @property
    def _pieces(self) -> Pieces:
        self._held = self._held or pieces_of(self._log, self.meta)
        return self._held

    @contextmanager
    def _noting_absence(self) -> Iterator[None]:
        try:
            yield
        except MissingError:
            self._known[str(self._address)] = None
            raise

    def _head(self) -> Meta:
        meta = self._known[str(self._address)] = requests.head(self._address)
        return meta

    def _first_byte(self) -> Meta:
        return self._first((0, 1))

    def _first(self, span: Span | None) -> Meta:
        meta, content = requests.get(self._address, span)
        self._traffic.count(self._address, len(content))
        self._known[str(self._address)], self._last = meta, Piece(0, content)
        if any(self._pieces.lacking(0, len(content))):
            self._pieces.add([self._last])
        return meta

    def _piece_at(self, position: int, end: int) -> Piece:
        """If it must be fetched, all up to `end` is."""
        piece: Piece | None = self._last
        while not (piece and piece.start <= position < piece.end):
            if (piece := self._pieces.at(position)) is None:
                with self._lock:
                    if self._future_at(position) is None and any(self._needed(position, position + 1)):
                        self.want([(position, end)])
                    future = self._future_at(position)
                with self._traffic.watching(), suppress(CancelledError):
                    piece = next(each for each in future.result() if each.end > position) if future else None
        self._last = piece
        return piece

    def _future_at(self, position: int) -> Future[list[Piece]] | None:
        self._coming = {span: each for span, each in self._coming.items() if not each.cancelled()}
        return next((each for (start, end), each in self._coming.items() if start <= position < end), None)

    def _needed(self, start: int, end: int) -> Iterator[Span]:
        """The parts that are neither here nor on their way."""
        for first, last in sorted(span for span in self._coming if span[0] < end and span[1] > start):
            yield from self._pieces.lacking(start, first)
            start = last
        yield from self._pieces.lacking(start, end)

    def _may_join(self, cuts: list[int], first: int, last: int) -> bool:
        gap = cuts[-1], first
        if first - cuts[-1] > _GAP or last - cuts[0] > _LONGEST:
            return False
        return first == cuts[-1] or [*self._needed(*gap)] == [gap]

    def _get(self, cuts: list[int], meta: Meta) -> list[Piece]:
        """A failed range stays among those on their way, so that its reader gets the error."""
        span = cuts[0], cuts[-1]
        content = requests.get(self._address, None if span == (0, meta.size) else span, meta)[1]
        self._traffic.count(self._address, len(content))
        if len(content) != span[1] - span[0]:
            raise FetchError("The server sent another range than was asked for. Use another server.")
        pieces = [Piece(start, content[start - span[0] : end - span[0]]) for start, end in pairwise(cuts)]
        self._pieces.add(pieces)
        with self._lock:
            del self._coming[span]
        return pieces
