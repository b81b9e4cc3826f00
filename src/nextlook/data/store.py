"""The cache's storage: arrays on disk, each under a 63-bit key, and read through a memory map.

A store is a file that only grows, and an index that is replaced whole once what it names is on disk. So a
killed run leaves nothing half-made, and a run that has mapped the file is not disturbed by the next.
"""

import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.cache import (
    ARRAYS,
    INDEX,
    SHARE_OF_DISK,
    VARIABLE,
    cache_folder,
    cache_size,
    clear_cache,
    drop_oldest,
    key_of,
    limit_for,
    remove,
    saved,
    size_of,
)
from nextlook.data.packing import aligned
from nextlook.errors import NextlookError, warn
from nextlook.files import atomic_write, locked
from nextlook.progress import tell

_VERSION = 4  # part of every name, so raise it with any change to how images are decoded or kept
_UNUSED_SECONDS = 30 * 24 * 3600

Index = NDArray[np.void]  # a row for each array: its "key", "start" and "end" in bytes, "crc", and any facts
Fields = list[tuple[str, str]]  # of those facts


def index_of(name: object, fields: Fields) -> Index:
    """That of a store, which is empty if the store is missing or damaged. It needs no claim."""
    row, stem = np.dtype([("key", "i8"), ("start", "i8"), ("end", "i8"), ("crc", "u4"), *fields]), _stem(name)
    index = saved(stem.with_suffix(INDEX), "index")
    if index is not None and index.dtype == row and index["end"].max() <= size_of(stem.with_suffix(ARRAYS)):
        return index
    return np.zeros(0, row)


def rows_of(index: Index, keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """The row of each key, or −1."""
    if not len(index):
        return np.full(keys.shape, -1)
    order = index["key"].argsort()
    rows = order[np.searchsorted(index["key"], keys, sorter=order).clip(max=len(index) - 1)]
    return np.where(index["key"][rows] == keys, rows, -1)


def gathered(content: NDArray[np.uint8], starts: NDArray[np.int64], dtype: Any, count: int) -> NDArray[Any]:
    """Copies (..., count) of the arrays that begin at `starts` (...)."""
    windows = np.lib.stride_tricks.sliding_window_view(content, count * np.dtype(dtype).itemsize)
    return windows[starts].view(dtype)


class ArrayStore:
    """Without a `stem`, it is a temporary file."""

    def __init__(self, stem: Path | None, index: Index, source_bytes: int) -> None:
        self._stem, self._source_bytes = stem, source_bytes
        self._open(index)
        free = shutil.disk_usage(stem.parent if stem else tempfile.gettempdir()).free
        self._others = cache_size()[1] - self._size if stem else 0  # bytes that could be dropped
        self.limit = min(limit_for(source_bytes), self._size + self._others + SHARE_OF_DISK * free)

    def _open(self, index: Index) -> None:
        self._index: Index = index
        self._count = self._kept = len(index)
        self._end = int(index["end"].max(initial=0))
        if self._stem and not len(index):
            remove(self._stem)  # and not truncated, since a run may have it mapped
        self._file = self._stem.with_suffix(ARRAYS).open("a+b") if self._stem else tempfile.TemporaryFile()  # noqa: SIM115
        self._file.truncate(self._end)  # of what a killed run left

    @property
    def index(self) -> Index:
        return self._index[: self._count]

    @property
    def room(self) -> float:
        """The bytes that it may still take, if every other store gives way."""
        return self.limit - self._size

    def room_beside(self, rows: int) -> float:
        """`room`, less what the index of that many more arrays takes."""
        return self.room - 2 * rows * self._index.itemsize

    def add(self, key: int, array: NDArray[Any] | bytes, *facts: object) -> None:
        content = aligned(array if isinstance(array, bytes) else array.tobytes())
        if content and self._others > max(0, self.room - len(content)):
            self._others = drop_oldest(self._others + len(content) - self.room, self._stem)
        self._file.write(content)
        if self._count == len(self._index):
            self._index = np.concatenate([self._index, np.zeros(self._count // 2 + 64, self._index.dtype)])
        self._index[self._count] = key, self._end, self._end + len(content), zlib.crc32(content), *facts
        self._count, self._end = self._count + 1, self._end + len(content)

    def keep(self) -> None:
        """Make what was added last beyond this run."""
        self._file.flush()
        if self._stem and self._count > self._kept:
            os.fsync(self._file.fileno())
            np.savez(archive := io.BytesIO(), index=self.index, source_bytes=self._source_bytes)
            atomic_write(self._stem.with_suffix(INDEX), archive.getvalue())
            self._kept = self._count

    def mapped(self) -> NDArray[np.uint8]:
        """The file's bytes, which stay valid after the store is closed."""
        self.keep()
        return np.asarray(np.memmap(self._file, mode="r")) if self._end else np.zeros(0, np.uint8)

    def empty(self) -> None:
        self._kept = 0
        self.close()
        self._open(self._index[:0])

    def close(self) -> None:
        """What was not kept is dropped, so that a failed run leaves the disk as it was."""
        with suppress(OSError):  # of what a full disk has no room for
            self._file.close()
        if self._stem and self._kept:
            os.truncate(self._stem.with_suffix(ARRAYS), int(self._index["end"][self._kept - 1]))
        elif self._stem:
            remove(self._stem)

    @property
    def _size(self) -> int:
        """With its index, and as much again for the facts that a catalog keeps beside it."""
        return self._end + 2 * (self._count * self._index.itemsize + 1024)


@contextmanager
def claimed_store(
    name: object,
    fields: Fields,
    in_use: NDArray[np.int64] | None = None,
    source_bytes: int = 0,
    verifies: bool = True,
) -> Iterator[ArrayStore]:
    """The store of that name, for this run alone, or with `None` a temporary one.

    It is emptied first if it is damaged, or if much of the limit is taken by other keys than those `in_use`.
    """
    try:
        with ExitStack() as stack:
            stem = _stem(name) if name is not None and _claim(_stem(name), stack) else None
            index = index_of(stem and name, fields)
            if stem and not _is_sound(stem, index, in_use if verifies else index["key"][:0]):
                index = index[:0]
            store = stack.enter_context(closing(ArrayStore(stem, index, source_bytes)))
            unused = index[:0] if in_use is None else index[~np.isin(index["key"], in_use)]
            if store.room < 0 or (unused["end"] - unused["start"]).sum() > store.limit / 4:
                store.empty()
            if stem:
                os.utime(stem.with_suffix(ARRAYS))
                clear_cache(_UNUSED_SECONDS)
            try:
                yield store
            except KeyboardInterrupt:
                store.keep()
                raise
            if stem and (excess := cache_size()[1] - store.limit) > 0:  # images were fetched meanwhile
                drop_oldest(excess, stem)
    except OSError as error:
        raise NextlookError(
            f"Could not write the cache in {cache_folder() if name else tempfile.gettempdir()}: "
            f"{error.strerror}. Make room, or set {VARIABLE if name else 'TMPDIR'} to another folder."
        ) from error


def _stem(name: object) -> Path:
    return cache_folder() / f"{key_of(_VERSION, name):016x}"


def _claim(stem: Path, stack: ExitStack) -> bool:
    try:
        stem.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds copies of users' images
        try:
            lock = locked(stem.with_suffix(".lock"))
        except TimeoutError:
            tell(
                "Waiting for another run that is reading the same images.",
                f"If that run was killed, delete {stem.with_suffix('.lock')}.held, if that exists.",
            )
            lock = locked(stem.with_suffix(".lock"), timeout=-1)
    except OSError as error:
        warn(f"Nothing is cached, since {stem.parent} is not writable: {error.strerror}. Set {VARIABLE}.")
        return False
    stack.callback(lock.release)
    return True


def _is_sound(stem: Path, index: Index, in_use: NDArray[np.int64] | None) -> bool:
    if not stem.with_suffix(INDEX).exists():
        return False
    needed = index if in_use is None else index[np.isin(index["key"], in_use)]
    is_sound = len(index) > 0
    if is_sound:
        with stem.with_suffix(ARRAYS).open("rb") as file:
            for start, end, crc in needed[needed["end"] > needed["start"]][["start", "end", "crc"]].tolist():
                file.seek(start)
                is_sound = is_sound and zlib.crc32(file.read(end - start)) == crc
    if not is_sound:
        warn(f"The cache {stem.with_suffix(ARRAYS)} is damaged, so it is made again from the images.")
    return is_sound
