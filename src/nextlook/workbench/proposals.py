"""What a model proposed in each scene, and which of that still awaits a verdict."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Self

import numpy as np
import shapely
from cachetools import LRUCache
from numpy.typing import NDArray

from nextlook.core.boxes import box_centres
from nextlook.core.space import Ints
from nextlook.model.finds import Finds
from nextlook.model.prediction import Prediction
from nextlook.workbench.marks import EVERYWHERE, Mark, of_kind, regions_of, whole
from nextlook.workbench.project import Project
from nextlook.workbench.rounds import Round

NOTHING = 0  # in place of a class's id

_ALIKE = 6  # the ratio of two boxes' areas, beyond which they are of different things
_ROUNDS_KEPT = 8


def save_answer(project: Project, number: int, scene: int, answer: Finds | Prediction) -> None:
    content = zlib.compress(answer.model_dump_json().encode())
    project.rows("REPLACE INTO answers (round, scene, answer) VALUES (?, ?, ?)", number, scene, content)


def answer_of(project: Project, trained: Round, scene: int) -> Finds | Prediction | None:
    content = project.value("SELECT answer FROM answers WHERE round = ? AND scene = ?", trained.id, scene)
    return content and _parsed(trained, content)


def _parsed(trained: Round, content: bytes) -> Finds | Prediction:
    return (Prediction if trained.goal == "labels" else Finds).model_validate_json(zlib.decompress(content))


@dataclass(frozen=True)
class Proposals:
    """One scene's, from the most probable. A model of labels has one, whose box is `EVERYWHERE`."""

    boxes: Ints  # (n, 4)
    labels: Ints  # the classes' ids
    probabilities: NDArray[np.float64]
    counted: int  # the first so many are more probable than not
    size: tuple[int, int]
    fault: str | None  # why the scene could not be judged

    @classmethod
    def of(cls, answer: Finds | Prediction, classes: dict[str, int]) -> Self:
        if isinstance(answer, Finds):
            rows = [(*each.box, each.label, each.probability) for each in answer.objects + answer.doubtful]
            counted, size = len(answer.objects), answer.size
        else:
            rows = [(*EVERYWHERE, answer.label, answer.probability or 0)] if answer.label else []
            counted, size = len(rows), (0, 0)
        return cls(
            np.array([row[:4] for row in rows], np.int64).reshape(-1, 4),
            np.array([classes.get(row[4], NOTHING) for row in rows], np.int64),
            np.array([row[5] for row in rows], np.float64),
            counted,
            size,
            answer.error or answer.held,
        )

    @property
    def is_of_scene(self) -> bool:
        return self.size == (0, 0)

    @cached_property
    def _centres(self) -> shapely.STRtree:
        return shapely.STRtree(np.asarray(shapely.points(box_centres(self.boxes))))

    def pending(self, marks: Sequence[Mark]) -> NDArray[np.bool_]:
        """Those (n,) that no mark settles. That goes by place, so a verdict holds for later rounds too."""
        if self.is_of_scene:
            return np.full(len(self.boxes), not whole(marks, "label", "empty", "ignore"))
        marks = of_kind(marks, "object", "rejected", "done", "empty", "ignore")
        is_pending, regions = np.ones(len(self.boxes), np.bool_), regions_of(marks)
        if not (marks and len(self.boxes)):
            return is_pending
        shapes = shapely.box(*regions[:, :2].T, *(regions[:, :2] + regions[:, 2:]).T)
        mark, find = self._centres.query(np.asarray(shapes))
        is_area = np.array([each.kind not in ("object", "rejected") for each in marks])[mark]
        is_same = np.array([each.label or -1 for each in marks])[mark] == self.labels[find]
        ratios = self.boxes[find, 2:].prod(axis=1) / regions[mark, 2:].prod(axis=1)
        is_pending[find[is_area | is_same | (np.maximum(ratios, 1 / ratios) <= _ALIKE)]] = False
        return is_pending


class Shelf:
    """The proposals of a few rounds, in memory. It keeps up with a search that is under way."""

    def __init__(self, project: Project, scenes: set[int]) -> None:
        self._project, self._scenes, self._lock = project, scenes, Lock()
        self._rounds = LRUCache[int, tuple[int, dict[int, Proposals]]](_ROUNDS_KEPT)

    def of(self, trained: Round) -> dict[int, Proposals]:
        """By scene, for those that have been searched."""
        with self._lock:
            last, known = self._rounds.get(trained.id, (0, {}))
            statement = "SELECT * FROM answers WHERE id > ? AND +round = ? ORDER BY id"
            if rows := self._project.rows(statement, last, trained.id):
                known = known | {
                    row["scene"]: Proposals.of(_parsed(trained, row["answer"]), trained.classes)
                    for row in rows
                    if row["scene"] in self._scenes
                }
                self._rounds[trained.id] = rows[-1]["id"], known
            return known
