"""Reading text, and writes that either happen whole or leave what was there."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charset_normalizer import from_bytes
from filelock import FileLock, Timeout

from nextlook.errors import NextlookError, UsageError, warn

_LOCK = ".lock"


def atomic_write(path: Path, content: bytes) -> None:
    """Replace `path` by one rename, once the content is safely on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise NextlookError(
            f"Could not write {path}: {error.strerror}. What was there is unchanged."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    """A file as editors and spreadsheets save it: UTF-8 or UTF-16, or else Windows-1252."""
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


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system drops the claim if the process dies."""
    make_folder(folder)
    lock = FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(
            f"Another run is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()
