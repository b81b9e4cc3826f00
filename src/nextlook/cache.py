"""The one folder in which nextlook keeps what it can make or fetch again, and its limit.

It holds the stores of `data/store.py`, and the logs of `remote/pieces.py`. To stay within its limit, it drops
those that were least recently used.
"""

import io
import math
import os
import shutil
import time
import zipfile
import zlib
from contextlib import ExitStack, suppress
from hashlib import blake2b
from pathlib import Path
from threading import Lock
from typing import Any

from nextlook.errors import UsageError
from nextlook.files import locked

VARIABLE = "NEXTLOOK_CACHE"
LIMIT = "NEXTLOOK_CACHE_GB"
ARRAYS, INDEX, FETCHED = ".shelf", ".shelf-index", ".fetched"
SHARE_OF_DISK = 0.9  # of what is free

_LEAST_LIMIT = 2e9  # bytes
_STEP, _STEPS_SPARE = 1 / 64, 8  # of the limit, which a process fetches between two counts; and for others
_IN_USE_SECONDS = 24 * 3600  # for which a store does not give way to fetches

_counted: dict[
    tuple[Path, str | None], tuple[float, bool]
] = {}  # bytes until the next count; whether they fit
_lock = Lock()


def key_of(*parts: object) -> int:
    digest = blake2b(digest_size=8)
    for part in parts:
        digest.update(part if isinstance(part, bytes) else ascii(part).encode() + b"\0")
    return int.from_bytes(digest.digest(), "little") >> 1


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get(VARIABLE) or user_cache_path("nextlook")).expanduser()


def limit_for(source_bytes: float = 0) -> float:
    """In bytes: the user's, or else twice the files of the largest data set in the cache, or 2 GB."""
    if given := os.environ.get(LIMIT):
        with suppress(ValueError):
            if float(given) >= 0:
                return 1e9 * float(given)
        raise UsageError(f"{LIMIT} must be a number of gigabytes, such as 10, not '{given}'.")
    others = (saved(path, "source_bytes") for path in _files(INDEX))
    return max(_LEAST_LIMIT, 2 * source_bytes, *(2 * float(each) for each in others if each is not None))


def cache_size() -> tuple[int, int]:
    """How many stores there are, and their bytes."""
    files = _files(ARRAYS, INDEX, FETCHED)
    return len({path.stem for path in files}), sum(map(size_of, files))


def clear_cache(unused_seconds: float = -math.inf) -> None:
    """It touches only its own files, and none that a run has claimed."""
    for used, path in _by_last_use():
        if time.time() - used > unused_seconds:
            _drop(path)


def has_room(size: int, spared: Path) -> bool:
    """For so many fetched bytes. Counting the folder is slow, so it makes room for a step at a time."""
    with _lock:
        left, fits = _counted.get(key := (cache_folder(), os.environ.get(LIMIT)), (0, False))
        if left < size:
            key[0].mkdir(mode=0o700, parents=True, exist_ok=True)
            used = cache_size()[1]
            limit = min(limit_for(), used + SHARE_OF_DISK * shutil.disk_usage(key[0]).free)
            left, most = max(size, _STEP * limit), limit * (1 - _STEPS_SPARE * _STEP)
            for when, path in _by_last_use() if used + left > most >= left else ():
                is_idle = path.suffix == FETCHED or time.time() - when > _IN_USE_SECONDS
                if used + left > most and is_idle and path != spared:
                    own = _size_with_index(path)
                    used -= own * _drop(path)
            fits = used + left <= most
        _counted[key] = left - size, fits
        return fits


def drop_oldest(size: float, spared: Path | None) -> int:
    """Free that many bytes. It gives those that could still be dropped."""
    left = 0
    for _, path in _by_last_use():
        if path.with_suffix("") != spared:
            own = _size_with_index(path)
            if size <= 0:
                left += own
            elif _drop(path):
                size -= own
    return left


def _drop(path: Path) -> bool:
    with suppress(OSError), ExitStack() as stack:  # which includes a store that is claimed
        if path.suffix == FETCHED:
            path.unlink()
        else:
            stack.callback(locked(path.with_suffix(".lock")).release)
            remove(path)
        return True
    return False


def _by_last_use() -> list[tuple[float, Path]]:
    found = []
    for path in _files(ARRAYS, FETCHED):
        with suppress(OSError):  # another run has just dropped it
            found.append((path.stat().st_mtime, path))
    return sorted(found)


def size_of(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def saved(path: Path, name: str) -> Any:
    """An array of an index, or `None`."""
    import numpy as np  # which `--help` does without

    faults = OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error
    with suppress(*faults), zipfile.ZipFile(path) as archive:  # which has a checksum of its own
        return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
    return None


def _size_with_index(path: Path) -> int:
    return size_of(path) + (size_of(path.with_suffix(INDEX)) if path.suffix == ARRAYS else 0)


def _files(*suffixes: str) -> list[Path]:
    return [path for suffix in suffixes for path in cache_folder().glob(f"{'[0-9a-f]' * 16}{suffix}")]


def remove(stem: Path) -> None:
    """The index goes first, so that it never names what is not there."""
    for suffix in (INDEX, ARRAYS):
        stem.with_suffix(suffix).unlink(missing_ok=True)
