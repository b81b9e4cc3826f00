"""A round's work, in a process of its own: `nextlook.train`, and then an answer for every scene."""

import random
import time
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextlook.errors import NextlookError, NextlookWarning, first_line, printable
from nextlook.model.model import load
from nextlook.model.storage import CHECKPOINT
from nextlook.training.request import decoding_of
from nextlook.training.train import train
from nextlook.workbench.editing import class_for
from nextlook.workbench.library import Library
from nextlook.workbench.project import Project
from nextlook.workbench.proposals import Shelf, save_answer
from nextlook.workbench.rounds import Round, rounds_of, update
from nextlook.workbench.teaching import EMPTY, Syllabus

_REPORT_SECONDS = 0.5
# These warnings do not apply, since the studio keeps scenes of its own to judge a model by.
_EXPECTED = "There are too few images or groups to spare any", "No image was left to validate"


@dataclass(frozen=True)
class Order:
    project: Path
    files: dict[str, Path]
    options: dict[str, Any]  # for `train`
    round: int


class Work:
    def __init__(self, order: Order) -> None:
        self._order, self._project, self._reported = order, Project(order.project), 0.0
        self._library = Library(self._project, order.files, decoding_of(order.options))

    def run(self) -> None:
        try:
            if not self._round.has_model:
                self._train()
            self._search()
        except Exception as error:
            traceback.print_exc()
            cause = str(error) if isinstance(error, NextlookError) else f"It failed: {first_line(error)}"
            state = "ready" if self._round.has_model else "failed"
            self._update(state=state, notes=(*self._round.notes, _as_text(cause)))
        finally:
            self._project.close()

    @property
    def _round(self) -> Round:
        return rounds_of(self._project)[self._order.round]

    def _update(self, **facts: Any) -> None:
        update(self._project, self._order.round, **facts)

    def _show(self, doing: str, fraction: float) -> None:
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self._update(doing="Learning" if " stage, " in doing else doing, progress=min(fraction, 1))

    def _train(self) -> None:
        project, own = self._project, self._round
        reviewed = rounds_of(project).get(own.after or 0)
        earlier = None if own.afresh else reviewed
        with project.transaction():  # so that nothing is held out between reading a mark and noting it
            syllabus = Syllabus.of(project, self._library)
            for mark in syllabus.teaching:
                project.rows("INSERT OR IGNORE INTO learned VALUES (?, ?, ?, ?, ?)", mark.scene, *mark.region)
        goal, taught = syllabus.goal(earlier), Counter(mark.kind for mark in syllabus.teaching)
        if earlier and not _can_go_on(earlier, goal, syllabus.classes):
            earlier = None
        self._update(goal=goal, taught=dict(taught), afresh=earlier is None, doing="Reading the scenes")
        proposed = Shelf(project, {*self._library.entries}).of(reviewed) if reviewed else {}
        data, options = syllabus.lessons(goal, earlier, proposed, own.id)
        with warnings.catch_warnings(record=True, action="always", category=NextlookWarning) as caught:
            model = train(
                data,
                out=(folder := project.model_folder(own.id)),
                start_from=project.model_folder(earlier.id) if earlier else None,
                config=self._order.options,
                minutes=None if "epochs" in self._order.options else own.minutes,
                seed=self._order.options.get("seed", own.id),
                progress=self._show,
                overwrite=True,
                **options,
            )
        (folder / CHECKPOINT).unlink()  # a round is never resumed, and this is thrice the model's size
        ids = {name: at for at, name in syllabus.classes.items()} | (earlier.classes if earlier else {})
        names = [name for name in model.classes if name != EMPTY or name in ids]
        notes = [_as_text(each.message) for each in caught if each.category is NextlookWarning]
        self._update(
            state="searching",
            classes={name: ids.get(name) or class_for(project, name) for name in names},
            notes=tuple(each for each in notes if not each.startswith(_EXPECTED)),
            doing="Searching",
            progress=0,
        )

    def _search(self) -> None:
        """The held-out scenes come first, for the figures, and the others in a random order."""
        project, own, entries = self._project, self._round, self._library.entries
        model = load(project.model_folder(own.id))
        self._update(findable=tuple(own.classes[name] for name in model.findable))
        searched = {row[0] for row in project.rows("SELECT scene FROM answers WHERE round = ?", own.id)}
        held = {row[0] for row in project.rows("SELECT scene FROM marks WHERE kind = 'held'")}
        random.Random(own.id).shuffle(scenes := [scene for scene in entries if scene not in searched])
        size = self._library.decoding.pixel_size
        for done, scene in enumerate(
            sorted(scenes, key=lambda at: at not in held), len(entries) - len(scenes)
        ):

            def show(_: str, fraction: float, done: int = done) -> None:
                self._show(
                    f"Searching scene {done + 1:,} of {len(entries):,}", (done + fraction) / len(entries)
                )

            show("", 0)
            answer = (
                model.predict(entries[scene].source, pixel_size=size)
                if own.goal == "labels"
                else model.find(entries[scene].source, pixel_size=size, progress=show)
            )
            save_answer(project, own.id, scene, answer.model_copy(update={"path": None}))
        self._update(state="ready", doing="", progress=1)


def _can_go_on(earlier: Round, goal: str, classes: dict[int, str]) -> bool:
    """A model knows its classes by name, so after a renaming it starts afresh."""
    are_kept = all(classes.get(label) == name for name, label in earlier.classes.items())
    return earlier.goal == goal and (are_kept or goal == "anomalies")


def _as_text(message: object) -> str:
    return printable(message).encode(errors="replace").decode()
