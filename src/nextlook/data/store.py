"""The cache's storage: arrays on disk, each under a 63-bit key, and read through a memory map.

A store is a file that only grows, and an index that is replaced whole once what it names is on disk. So a
killed run leaves nothing half-made, and a run that has mapped the file is not disturbed by the next.
"""

import io
import math
import os
import shutil
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nextlook.errors import NextlookError, UsageError, warn
from nextlook.files import atomic_write, locked
from nextlook.progress import tell

VARIABLE = "NEXTLOOK_CACHE"

_VERSION = 3  # part of every name, so raise it with any change to how images are decoded or kept
_ARRAYS, _INDEX = ".shelf", ".shelf-index"
_UNUSED_SECONDS = 30 * 24 * 3600
_TOLERATED_WASTE = 1 << 28  # bytes
_ALIGNMENT = 8

Index = NDArray[np.void]  # a row for each array: its "key", "start" and "end" in bytes, "crc", and any facts
Fields = list[tuple[str, str]]  # of those facts


def key_of(*parts: object) -> int:
    digest = blake2b(digest_size=8)
    for part in parts:
        digest.update(part if isinstance(part, bytes) else ascii(part).encode() + b"\0")
    return int.from_bytes(digest.digest(), "little") >> 1


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get(VARIABLE) or user_cache_path("nextlook")).expanduser()


def index_of(name: object, fields: Fields) -> Index:
    """That of a store, which is empty if the store is missing or damaged. It needs no claim."""
    row, stem = np.dtype([("key", "i8"), ("start", "i8"), ("end", "i8"), ("crc", "u4"), *fields]), _stem(name)
    with suppress(OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error):
        with zipfile.ZipFile(stem.with_suffix(_INDEX)) as archive:  # which has a checksum of its own
            index = np.load(io.BytesIO(archive.read("index.npy")), allow_pickle=False)
        if index.dtype == row and index["end"].max() <= stem.with_suffix(_ARRAYS).stat().st_size:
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
    def __init__(self, file: IO[bytes], index: Index, index_path: Path | None) -> None:
        self._file, self._index_path = file, index_path
        self._index, self._count = index, len(index)
        self._kept = len(index)
        self._end = int(index["end"].max(initial=0))
        file.truncate(self._end)  # of what a killed run left

    @property
    def index(self) -> Index:
        return self._index[: self._count]

    def require_room(self, size: int) -> None:
        folder = tempfile.gettempdir() if self._index_path is None else self._index_path.parent
        if size > (free := shutil.disk_usage(folder).free):
            raise UsageError(
                f"The cache needs at least {size / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f}. "
                f"Lower --size, or set {'TMPDIR' if self._index_path is None else VARIABLE} to a larger disk."
            )

    def add(self, key: int, array: NDArray[Any], *facts: object) -> None:
        content = array.tobytes()
        content += bytes(-len(content) % _ALIGNMENT)
        self._file.write(content)
        if self._count == len(self._index):
            self._index = np.concatenate([self._index, np.zeros(self._count // 2 + 64, self._index.dtype)])
        self._index[self._count] = key, self._end, self._end + len(content), zlib.crc32(content), *facts
        self._count, self._end = self._count + 1, self._end + len(content)

    def keep(self) -> None:
        """Make what was added last beyond this run."""
        self._file.flush()
        if self._index_path is not None and self._count > self._kept:
            os.fsync(self._file.fileno())
            np.savez(saved := io.BytesIO(), index=self.index)
            atomic_write(self._index_path, saved.getvalue())
            self._kept = self._count

    def mapped(self) -> NDArray[np.uint8]:
        """The file's bytes, which stay valid after the store is closed."""
        self.keep()
        return np.asarray(np.memmap(self._file, mode="r")) if self._end else np.zeros(0, np.uint8)


@contextmanager
def claimed_store(
    name: object, fields: Fields, in_use: NDArray[np.int64] | None = None, verifies: bool = True
) -> Iterator[ArrayStore]:
    """The store of that name, for this run alone, or with `None` a temporary one.

    It is emptied first if it is damaged, or if most of it is not among the keys `in_use`.
    """
    try:
        with ExitStack() as stack:
            if name is None or not _claim(_stem(name), stack):
                file = stack.enter_context(tempfile.TemporaryFile())
                yield ArrayStore(file, index_of(None, fields), None)
                return
            stem, index = _stem(name), index_of(name, fields)
            if not _is_sound(stem, index, in_use if verifies else index["key"][:0]) or (
                in_use is not None and _is_mostly_waste(index, in_use)
            ):
                index = index[:0]
                _remove(stem)
            store = ArrayStore(
                stack.enter_context(stem.with_suffix(_ARRAYS).open("a+b")), index, stem.with_suffix(_INDEX)
            )
            os.utime(stem.with_suffix(_ARRAYS))
            clear_cache(_UNUSED_SECONDS)
            try:
                yield store
            except KeyboardInterrupt:
                store.keep()
                raise
    except OSError as error:
        raise NextlookError(
            f"Could not write the cache: {error.strerror}. Make room, or set {VARIABLE} to another folder."
        ) from error


def cache_size() -> tuple[int, int]:
    """How many stores there are, and their bytes."""
    files = [path for suffix in (_ARRAYS, _INDEX) for path in _files(suffix)]
    return len({path.stem for path in files}), sum(path.stat().st_size for path in files)


def clear_cache(unused_seconds: float = -math.inf) -> None:
    """It touches only its own files, and none that a run has claimed."""
    for path in _files(_ARRAYS):
        with suppress(OSError), ExitStack() as stack:  # which includes a store that is claimed
            if time.time() - path.stat().st_mtime > unused_seconds:
                stack.callback(locked(path.with_suffix(".lock")).release)
                _remove(path)


def _files(suffix: str) -> list[Path]:
    return list(cache_folder().glob(f"{'[0-9a-f]' * 16}{suffix}"))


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
    if not stem.with_suffix(_INDEX).exists():
        return False
    needed = index if in_use is None else index[np.isin(index["key"], in_use)]
    is_sound = len(index) > 0
    if is_sound:
        with stem.with_suffix(_ARRAYS).open("rb") as file:
            for start, end, crc in needed[needed["end"] > needed["start"]][["start", "end", "crc"]].tolist():
                file.seek(start)
                is_sound = is_sound and zlib.crc32(file.read(end - start)) == crc
    if not is_sound:
        warn(f"The cache {stem.with_suffix(_ARRAYS)} is damaged, so it is made again from the images.")
    return is_sound


def _is_mostly_waste(index: Index, in_use: NDArray[np.int64]) -> bool:
    sizes = index["end"] - index["start"]
    waste = sizes[~np.isin(index["key"], in_use)].sum()
    return bool(waste > max(_TOLERATED_WASTE, sizes.sum() / 2))


def _remove(stem: Path) -> None:
    """The index goes first, so that it never names what is not there."""
    for suffix in (_INDEX, _ARRAYS):
        stem.with_suffix(suffix).unlink(missing_ok=True)
