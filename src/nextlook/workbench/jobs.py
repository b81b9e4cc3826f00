"""Starts and stops the one process that trains and searches."""

import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import RLock
from typing import Any

from nextlook.files import make_folder
from nextlook.workbench.project import ConflictError, Project
from nextlook.workbench.rounds import Goal, Round, State, record, rounds_of, trained_round, update

# With -P, no file in the current folder is imported.
_WORKER = [sys.executable, "-P", "-m", "nextlook.workbench.process"]


class Jobs:
    def __init__(self, project: Project, files: dict[str, Path], options: dict[str, Any]) -> None:
        self._project, self._order = project, {"project": project.folder, "files": files, "options": options}
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = RLock()
        self._settle("cancelled", "The studio was closed before this round had finished.")

    def rounds(self) -> dict[int, Round]:
        with self._lock:
            if self._process and self._process.poll() is not None:
                self.stop("failed", "It stopped without a word, as happens when memory runs out.")
            return rounds_of(self._project)

    def train(self, goal: Goal, minutes: float, after: int | None, afresh: bool) -> Round:
        """It takes the place of any search, which can go on later."""
        with self._lock:
            number, began = len(self._make_way()) + 1, datetime.now(UTC).isoformat(timespec="seconds")
            new = Round(id=number, began=began, goal=goal, minutes=minutes, after=after, afresh=afresh)
            record(self._project, new)
            self._start(number)
            return new

    def search(self, number: int) -> None:
        """The scenes that a round's model has not seen yet."""
        with self._lock:
            trained_round(self._project, number)
            self._make_way()
            update(self._project, number, state="searching", doing="Starting", progress=0)
            self._start(number)

    def cancel(self, number: int) -> None:
        with self._lock:
            if (found := self.rounds().get(number)) and found.is_busy:
                self.stop()

    def stop(self, state: State = "cancelled", note: str | None = None) -> None:
        """All that it writes is whole or absent, so the process is simply killed."""
        with self._lock:
            if process := self._process:
                process.kill()
                process.communicate()
                self._process = None
            self._settle(state, note)

    def _make_way(self) -> dict[int, Round]:
        if any(each.state == "training" for each in self.rounds().values()):
            raise ConflictError("A model is being trained. Wait for it, or cancel it.")
        self.stop()
        return self.rounds()

    def _start(self, number: int) -> None:
        make_folder(logs := self._project.folder / "logs")
        with (logs / f"round-{number}.txt").open("ab") as log:
            # In a session of its own, so that Ctrl-C reaches only the studio, which then ends it.
            self._process = subprocess.Popen(
                _WORKER, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `rounds` reports its end
            pickle.dump(self._order | {"round": number}, self._process.stdin)
            self._process.stdin.flush()

    def _settle(self, state: State, note: str | None) -> None:
        """A round whose process has gone keeps its model, if it had finished one."""
        for each in rounds_of(self._project).values():
            if each.is_busy:
                notes = (
                    (*each.notes, note) if note and (state == "failed" or not each.has_model) else each.notes
                )
                update(
                    self._project, each.id, state="ready" if each.has_model else state, notes=notes, doing=""
                )
            if not each.has_model:
                shutil.rmtree(self._project.model_folder(each.id), ignore_errors=True)
