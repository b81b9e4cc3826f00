"""The answers that a batch has so far, in SQLite. Each is filed under all that it depends on."""

import hashlib
import inspect
import secrets
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nextlook.batches.jobs import Job, Question
from nextlook.data.catalog import stamp_of
from nextlook.errors import NextlookError, UsageError, first_line
from nextlook.files import make_folder
from nextlook.model.model import Model, classifier_of

_MARK = int.from_bytes(b"nxlk")  # SQLite's `application_id`
_START = f"""
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE; PRAGMA application_id = {_MARK};
CREATE TABLE IF NOT EXISTS entries (batch BLOB, key BLOB, value BLOB, PRIMARY KEY (batch, key)); COMMIT;
"""


class Journal:
    """An entry survives a kill once it is put. One process at a time has the file."""

    def __init__(self, path: Path, model: Model, question: Question, *, resumes: bool) -> None:
        """Unless it `resumes`, earlier answers are not used. They stay, in case that was an oversight."""
        self.path, self._kind, self._resumes = path, question.kind, resumes
        self._batch = _digest(version("nextlook"), _facts_of(model), question)
        make_folder(path.parent)
        with self._explained():
            self._file = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            self._open()
        except NextlookError:
            self.close()
            raise

    def __len__(self) -> int:
        """The answers of this model and question."""
        query = "SELECT count(*) FROM entries WHERE batch = ? AND length(value)"
        return self._one(query, self._batch)

    def answer_to(self, job: Job) -> Any:
        if stored := self._get(job.key):
            with suppress(zlib.error, ValueError):  # a damaged one is worked out again
                answer = self._kind.model_validate_json(zlib.decompress(stored))
                return answer.model_copy(update={"path": job.name})
        return None

    def keep(self, job: Job) -> None:
        """Unless a read failed, since it may not fail again. No name is stored."""
        answer = job.answer
        is_whole = all(cause == "forbidden" for _, cause in getattr(answer, "unread", ()))
        if job.key and answer.error is None and is_whole:
            self._put(job.key, zlib.compress(answer.model_dump_json(exclude={"path"}).encode(), 1))

    def has_written(self, job: Job, out: Path) -> bool:
        """Whether the file is still as it was made from this very answer."""
        return job.key is not None and self._get(self._key_of_output(job, out)) is not None

    def note_written(self, job: Job, out: Path) -> None:
        self._put(self._key_of_output(job, out), b"")

    def close(self, *, remove: bool = False) -> None:
        self._file.close()
        if remove:
            self.path.unlink(missing_ok=True)

    @property
    def is_empty(self) -> bool:
        return not self._one("SELECT count(*) FROM (SELECT 1 FROM entries LIMIT 1)")

    def _open(self) -> None:
        self._one("PRAGMA locking_mode = EXCLUSIVE")  # which also lets its log work on a network's disk
        if self._one("PRAGMA application_id") != _MARK and self.path.stat().st_size:
            raise UsageError(f"{self.path} exists, and is not a journal of nextlook's. Choose another name.")
        with self._explained():
            self._file.executescript(_START)
        if self._resumes and not len(self) and not self.is_empty:
            raise UsageError(
                "This batch began with another model, other options or another release, so it cannot go on. "
                f"Repeat it as it was, or delete {self.path} to start anew."
            )

    def _key_of_output(self, job: Job, out: Path) -> bytes:
        return _digest(job.key, job.answer.model_dump_json(exclude={"path"}), job.name, stamp_of(out))

    def _get(self, key: bytes | None) -> bytes | None:
        query = "SELECT value FROM entries WHERE batch = ? AND key = ?"
        return self._one(query, self._batch, key) if self._resumes else None

    def _put(self, key: bytes, value: bytes) -> None:
        self._one("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", self._batch, key, value)

    def _one(self, statement: str, *values: object) -> Any:
        with self._explained():
            return next(iter(self._file.execute(statement, values).fetchall()), [None])[0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise UsageError(
                    f"Another run is using {self.path}. Wait for it, or write elsewhere."
                ) from None
            raise NextlookError(f"Cannot use {self.path} as a journal: {first_line(error)}.") from None


def key_of(job: Job) -> bytes | None:
    """It changes with the scene's files and its options. Pixels in memory have none."""
    if job.name is None:
        return None
    files, suffix = [job.scene], job.scene.suffix.lower()
    files += [job.scene.with_suffix("")] * (suffix == ".mrxs")  # slides that are several files
    files += [job.scene.parent] * (suffix in (".vms", ".vmu", ".dcm"))
    stamps = [stamp_of(file)[0] for file in files]
    return _digest(str(job.scene.absolute()), stamps, job.options) if all(stamps) else None


def _facts_of(model: Model) -> list[object]:
    """With the source of any parts of the user's own. Where that does not tell all, no later run matches."""
    classifier, identity = classifier_of(model), classifier_of(model).identity
    parts = classifier.method, classifier.method.sensor, classifier.leader
    facts: list[object] = [classifier.config.model_dump_json(), classifier.precision, classifier.digests()]
    try:
        own = [
            kind for kind in map(type, parts) if kind.__module__.split(".")[0] not in ("nextlook", "builtins")
        ]
        facts += [Path(inspect.getfile(kind)).read_bytes() for kind in own]
    except (OSError, TypeError):
        return [secrets.token_bytes()]
    return facts if identity is None or identity.is_sure else [secrets.token_bytes()]


def _digest(*facts: object) -> bytes:
    return hashlib.sha256(ascii(facts).encode()).digest()
