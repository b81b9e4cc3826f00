"""The queue of proposals that await a verdict."""

import heapq
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box, box_centres
from nextlook.errors import UsageError
from nextlook.workbench.editing import add
from nextlook.workbench.marks import Id, Kind, Mark, Sent, centred_in, of_kind, regions_of
from nextlook.workbench.project import ConflictError, MissingError, Project
from nextlook.workbench.proposals import NOTHING, Proposals

Order = Literal["useful", "probable", "random"]

AHEAD = 4  # the items that the page gets at once, so that it can fetch their pictures early

_LEAST = 0.05  # the probability of a find that is worth a glance
_NEIGHBOURHOOD = 1_024  # pixels a side
_CONTEXT, _LEAST_VIEW = 3.5, 96  # a view's side: in sides of the find, and in pixels


class Verdict(Sent):
    """On the proposal with that index in a scene. `label` accepts it as another class than the model's."""

    scene: Id
    index: int
    verdict: Literal["accept", "reject", "unsure"]
    label: Id | None = None


class _Ranked(NamedTuple):
    revision: int
    waiting: int
    best: list[tuple[float, int, int]]  # a score, the scene, and an index there


class Queue:
    """Only a scene whose marks have changed is ranked again, so the next item comes quickly."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._ranked: tuple[object, dict[int, _Ranked]] = None, {}

    def head(self, number: int, proposed: Mapping[int, Proposals], order: Order) -> dict[str, Any]:
        key, ranked = self._ranked
        ranked, revisions = dict(ranked) if key == (number, order) else {}, self._project.revisions()
        for scene, proposals in proposed.items():
            if scene not in ranked or ranked[scene].revision != revisions[scene]:
                marks = self._project.marks(scene) if revisions[scene] else []
                scores = _scores(proposals, marks, order, (number, scene))
                best = [(scores[at], scene, at) for at in np.argsort(-scores)[:AHEAD].tolist() if scores[at]]
                ranked[scene] = _Ranked(revisions[scene], int(np.count_nonzero(scores)), best)
        self._ranked = (number, order), ranked
        head = heapq.nlargest(AHEAD, (each for one in ranked.values() for each in one.best))
        return {
            "waiting": sum(each.waiting for each in ranked.values()),
            "items": [_item(scene, index, proposed[scene]) for _, scene, index in head],
        }


def _scores(proposals: Proposals, marks: list[Mark], order: Order, seed: tuple[int, int]) -> NDArray[Any]:
    """They are 0 for what is not in the queue. A verdict on what is held out would bias the figures."""
    chances, held = proposals.probabilities, regions_of(of_kind(marks, "held"))
    is_held = len(held) > 0 if proposals.is_of_scene else centred_in(proposals.boxes, held).any(axis=1)
    is_waiting = proposals.pending(marks) & ~np.asarray(is_held) & (chances >= _LEAST)
    if order == "random":
        return is_waiting * (1 - np.random.default_rng(seed).random(len(chances)))
    return is_waiting * (chances if order == "probable" else usefulness(proposals, marks))


def usefulness(proposals: Proposals, marks: list[Mark]) -> NDArray[np.float64]:
    """What a verdict would teach (n,): most where the model is in doubt, and nothing nearby is labelled.

    A likely find counts for more than an unlikely one, since it gives either a new example or the hardest
    kind of negative. Its neighbours look much like it, so each label there makes the next worth far less.
    """
    chances = proposals.probabilities
    if proposals.is_of_scene:
        return 1.001 - chances
    known = regions_of(of_kind(marks, "object", "rejected"))
    cells, own = ((box_centres(each) // _NEIGHBOURHOOD) @ (1, 1 << 12) for each in (known, proposals.boxes))
    nearby = np.sort(cells).searchsorted(own, "right") - np.sort(cells).searchsorted(own)
    return (2 * chances * (1 - chances) + chances) / (1 + nearby) ** 2


def _item(scene: int, index: int, proposals: Proposals) -> dict[str, Any]:
    box = None if proposals.is_of_scene else Box(*proposals.boxes[index].tolist())
    return {
        "scene": scene,
        "index": index,
        "label": int(proposals.labels[index]) or None,
        "probability": float(proposals.probabilities[index]),
        "box": box,
        "view": box and view_around(box, max(_LEAST_VIEW, _CONTEXT * max(box[2:])), proposals.size),
        "wide": box and view_around(box, 3 * max(_LEAST_VIEW, _CONTEXT * max(box[2:])), proposals.size),
    }


def view_around(box: Box, side: float, size: tuple[int, int]) -> Box:
    """A square, moved or cut to lie in the scene."""
    sides = np.minimum(int(side), size)
    corner = (box_centres(box) - sides / 2).clip(0, size - sides).astype(int)
    return Box(*corner.tolist(), *sides.tolist())


def judge(project: Project, number: int, proposed: Mapping[int, Proposals], given: Verdict) -> Mark:
    """The mark that the verdict made."""
    if (proposals := proposed.get(given.scene)) is None or given.index not in range(len(proposals.boxes)):
        raise MissingError("The model proposed no such thing. Reload the page.")
    if given.label and given.verdict != "accept":
        raise UsageError("Only what is accepted has a class.")
    label = given.label or int(proposals.labels[given.index])
    if given.verdict == "reject" and label == NOTHING:
        raise UsageError("The model says that nothing is here. To disagree, choose the class that is.")
    yes, no = ("label", "empty") if proposals.is_of_scene else ("object", "rejected")
    kinds: dict[str, Any] = {"accept": yes if label else no, "reject": no, "unsure": "ignore"}
    kind: Kind = kinds[given.verdict]
    mark = Mark(
        scene=given.scene,
        kind=kind,
        box=None if proposals.is_of_scene else proposals.boxes[given.index].tolist(),
        label=label if kind == yes else None,
        origin="reviewed",
        round=number,
    )
    with project.transaction():
        if not proposals.pending(project.marks(given.scene))[given.index]:
            raise ConflictError("That one was settled in another tab, so your verdict was not saved.")
        add(project, mark)
    return mark
