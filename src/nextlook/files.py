"""Reading text, and writes that either happen whole or leave what was there."""

import errno
import math
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nextlook.errors import NextlookError, UsageError, warn

if TYPE_CHECKING:  # `predict` needs neither this nor charset_normalizer, and starts sooner without
    from filelock import BaseFileLock

_LOCK = ".lock"
_ABANDONED_SECONDS = 3600
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


def partial_beside(path: Path) -> Path:
    """A name that no file of the user's has, for what will become `path`."""
    return path.with_name(f".nextlook-{secrets.token_hex(8)}.partial")


def save(path: Path, content: bytes) -> None:
    """Write a file that a user asked for, and make its folder."""
    make_folder(path.parent)
    atomic_write(path, content)


def atomic_write(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


@contextmanager
def atomic_file(path: Path, partial: Path | None = None) -> Iterator[IO[bytes]]:
    """What is written to `partial` replaces `path` by one rename, once it is safely on disk."""
    partial = partial or partial_beside(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except BrokenPipeError:  # of standard output
        raise
    except OSError as error:
        raise NextlookError(
            f"Could not write {path}: {error.strerror}. What was there is unchanged."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    """A file as editors and spreadsheets save it: UTF-8 or UTF-16, or else Windows-1252."""
    from charset_normalizer import from_bytes

    readings = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf)
    # Nearly any bytes are Windows-1252, and on a short table its ranking can put that above valid UTF-8.
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None:
        raise UsageError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    if text.encoding == "cp1252":
        warn(f"{path} is not UTF-8, so it is read as Windows-1252. If names look odd, save it as UTF-8.")
    return str(text)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {folder}: {error.strerror}. Choose another path.") from None


def locked(path: Path, timeout: float = 0) -> "BaseFileLock":
    """An acquired lock. On a file system without `flock` it is a file, which can outlive a killed run."""
    from filelock import FileLock, SoftFileLock

    lock: BaseFileLock = FileLock(path)
    try:
        lock.acquire(timeout)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        (lock := SoftFileLock(f"{path}.held")).acquire(timeout)
    return lock


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the folder's only writer."""
    from filelock import Timeout

    make_folder(folder)
    try:
        lock = locked(folder / _LOCK)
    except Timeout as busy:
        raise UsageError(
            f"Another run is writing to {folder}. Wait for it, or choose another folder. "
            f"If that run was killed, delete {busy.lock_file}."
        ) from None
    try:
        for partial in folder.glob(".nextlook-*.partial"):  # which a killed write leaves
            with suppress(OSError):
                if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                    partial.unlink()
        yield
    finally:
        lock.release()
