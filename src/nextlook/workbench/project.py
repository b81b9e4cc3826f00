"""A project's folder: one SQLite file of labels and finds, and a folder for each model."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

from nextlook.errors import NextlookError, UsageError
from nextlook.files import make_folder
from nextlook.workbench.marks import Mark

VERSION = 1
FILE = "labels.sqlite"

_APPLICATION = int.from_bytes(b"nxlk")
_BOX = "top", "left", "height", "width"
_TABLES = f"""
-- `name` is a path below the folder of scenes, `stamp` changes when the file does, and `content` is the same
-- for its copies. `revision` grows with each edit of its marks.
CREATE TABLE scenes (
    id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, stamp INTEGER NOT NULL, content INTEGER NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE classes (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE);
CREATE TABLE marks (
    id TEXT PRIMARY KEY, scene INTEGER NOT NULL REFERENCES scenes, kind TEXT NOT NULL,
    label INTEGER REFERENCES classes, origin TEXT NOT NULL, round INTEGER REFERENCES rounds, count INTEGER,
    top INTEGER, left INTEGER, height INTEGER, width INTEGER
);
CREATE INDEX marks_by_scene ON marks (scene);
-- The places of all the marks that any training was given. They can never be held out.
CREATE TABLE learned (
    scene INTEGER REFERENCES scenes, top INTEGER, left INTEGER, height INTEGER, width INTEGER,
    PRIMARY KEY (scene, top, left, height, width)
) WITHOUT ROWID;
CREATE TABLE rounds (id INTEGER PRIMARY KEY, facts TEXT NOT NULL);
-- What a round's model made of a scene: the JSON of a `Finds` or a `Prediction`, under zlib.
CREATE TABLE answers (
    id INTEGER PRIMARY KEY AUTOINCREMENT, round INTEGER NOT NULL REFERENCES rounds,
    scene INTEGER NOT NULL REFERENCES scenes, answer BLOB NOT NULL, UNIQUE (round, scene)
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
"""


class ConflictError(UsageError):
    """What was asked no longer fits, since the project has changed."""


class MissingError(UsageError):
    """There is no such scene, class or round."""


class Project:
    """Any thread or process may use it. A change is on the disk by the time that its transaction ends."""

    def __init__(self, folder: Path) -> None:
        make_folder(folder)
        self.folder, self._lock, file = folder.absolute(), RLock(), folder / FILE
        try:
            self._database = sqlite3.connect(file, 30, isolation_level=None, check_same_thread=False)
            self._database.row_factory = sqlite3.Row
            if not self.rows("SELECT 1 FROM sqlite_master"):
                self._database.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {_TABLES} COMMIT;")
            self._database.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL;")
        except (sqlite3.Error, NextlookError) as error:
            cause = error.__cause__ or error
            raise UsageError(f"Cannot open {file}: {cause}. Restore it, or give another --project.") from None
        if self.value("PRAGMA application_id") != _APPLICATION:
            raise UsageError(f"{file} is another program's. Give another --project.")
        if self.value("PRAGMA user_version") > VERSION:
            raise UsageError(f"A later release of nextlook saved {file}. Upgrade to open it.")

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def model_folder(self, number: int) -> Path:
        return self.folder / "models" / f"round-{number}"

    def rows(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            try:
                return self._database.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise NextlookError(f"Could not use {self.folder / FILE}: {error}.") from error

    def value(self, statement: str, *values: Any) -> Any:
        return next((row[0] for row in self.rows(statement, *values)), None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of it happens or none, and nothing else changes meanwhile. One may lie inside another."""
        with self._lock:
            if self._database.in_transaction:
                yield
                return
            self.rows("BEGIN IMMEDIATE")
            try:
                yield
                self.rows("COMMIT")
            finally:
                self._database.rollback()

    def classes(self) -> dict[int, str]:
        return {row["id"]: row["name"] for row in self.rows("SELECT * FROM classes ORDER BY id")}

    def revisions(self) -> dict[int, int]:
        """By scene."""
        return {row[0]: row[1] for row in self.rows("SELECT id, revision FROM scenes")}

    def mark(self, key: str) -> Mark | None:
        return next(map(_mark_of, self.rows("SELECT * FROM marks WHERE id = ?", key)), None)

    def marks(self, scene: int) -> list[Mark]:
        return [*map(_mark_of, self.rows("SELECT * FROM marks WHERE scene = ? ORDER BY rowid", scene))]

    def marks_by_scene(self) -> defaultdict[int, list[Mark]]:
        found = defaultdict[int, list[Mark]](list)
        for mark in map(_mark_of, self.rows("SELECT * FROM marks ORDER BY scene, rowid")):
            found[mark.scene].append(mark)
        return found

    def put(self, mark: Mark) -> None:
        """Unchecked. `editing.apply` has the rules."""
        fields = mark.id, mark.scene, mark.kind, mark.label, mark.origin, mark.round, mark.count
        self.rows(f"INSERT INTO marks VALUES ({', '.join('?' * 11)})", *fields, *mark.box or [None] * 4)
        self._touch(mark.scene)

    def remove(self, mark: Mark) -> None:
        self.rows("DELETE FROM marks WHERE id = ?", mark.id)
        self._touch(mark.scene)

    def _touch(self, scene: int) -> None:
        self.rows("UPDATE scenes SET revision = revision + 1 WHERE id = ?", scene)


def _mark_of(row: sqlite3.Row) -> Mark:
    fields = dict(row)
    box = tuple(fields.pop(side) for side in _BOX)
    return Mark(**fields, box=None if None in box else box)
