"""The API for training, reviewing and understanding."""

import json
from collections import Counter
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Response
from pydantic import Field

from nextlook.cache import key_of
from nextlook.core.boxes import Box
from nextlook.errors import UsageError
from nextlook.model.finds import Finds
from nextlook.web.problems import as_json
from nextlook.workbench import exporting
from nextlook.workbench.desk import Number, TheDesk, Trained
from nextlook.workbench.figures import figures_of
from nextlook.workbench.marks import Id, Sent, centred_in, of_kind
from nextlook.workbench.proposals import Proposals, answer_of
from nextlook.workbench.review import Order, Verdict, judge, view_around
from nextlook.workbench.rounds import trained_round
from nextlook.workbench.scene_routes import DOWNLOAD, download
from nextlook.workbench.teaching import Syllabus

router = APIRouter(prefix="/api")

_After = Annotated[int, Query(ge=0, lt=2**31, description="A round, or 0 for none.")]
_MARGIN = 1.2  # the side of a random square's view, over its own


class Training(Sent):
    """It goes on from the model of the round `after`, unless it starts `afresh`."""

    minutes: float = Field(default=2, ge=0.01, le=1_440)
    after: Id | None = None
    afresh: bool = False


@router.get("/state")
def state(desk: TheDesk) -> Response:
    """The page asks for this every second or so, to follow training and other tabs."""
    project, counts, rounds = desk.project, desk.tally("kind", "label"), desk.jobs.rounds()
    classes = [
        {"id": at, "name": name, "boxes": counts["object", at], "scenes": counts["label", at]}
        for at, name in project.classes().items()
    ]
    gone = json.dumps([*project.revisions().keys() - desk.library.entries.keys()])
    statement = (
        "SELECT round, count(*) FROM answers WHERE scene NOT IN (SELECT value FROM json_each(?)) GROUP BY 1"
    )
    searched = Counter(dict(map(tuple, project.rows(statement, gone))))
    shown = [
        each.model_dump() | {"searched": searched[at], "notes": [*map(desk.told, each.notes)]}
        for at, each in rounds.items()
    ]
    return as_json(
        {
            "name": desk.folder.name,
            "key": f"{key_of(str(project.folder)):x}",
            "scenes": len(desk.library.entries),
            "revision": project.value("SELECT sum(revision) FROM scenes"),
            "classes": classes,
            "rounds": shown,
        }
    )


@router.get("/plan")
def plan(desk: TheDesk, after: _After = 0) -> Response:
    """What a training would learn now, and from how many marks of each kind."""
    syllabus, earlier = Syllabus.of(desk.project, desk.library), after and trained_round(desk.project, after)
    known = {"taught": Counter(mark.kind for mark in syllabus.teaching), "scenes": len(syllabus.marks)}
    try:
        return as_json(known | {"goal": syllabus.goal(earlier or None)})
    except UsageError as error:
        return as_json(known | {"goal": None, "reason": str(error)})


@router.post("/rounds")
def train(desk: TheDesk, given: Training) -> Response:
    earlier = trained_round(desk.project, given.after) if given.after else None
    goal = Syllabus.of(desk.project, desk.library).goal(None if given.afresh else earlier)
    return as_json(
        desk.jobs.train(goal, given.minutes, given.after, given.afresh or not earlier).model_dump()
    )


@router.post("/rounds/{number}/cancel")
def cancel(desk: TheDesk, number: Number) -> Response:
    desk.jobs.cancel(number)
    return as_json({})


@router.post("/rounds/{number}/search")
def search(desk: TheDesk, trained: Trained) -> Response:
    desk.jobs.search(trained.id)
    return as_json({})


@router.get("/rounds/{number}/queue")
def queue(desk: TheDesk, trained: Trained, order: Order = "useful") -> Response:
    return as_json(desk.queue.head(trained.id, desk.shelf.of(trained), order))


@router.post("/rounds/{number}/verdicts")
def verdict(desk: TheDesk, trained: Trained, given: Verdict, order: Order = "useful") -> Response:
    """The mark that it made, and the queue after it."""
    mark = judge(desk.project, trained.id, proposed := desk.shelf.of(trained), given)
    return as_json({"mark": mark.model_dump(), **desk.queue.head(trained.id, proposed, order)})


@router.get("/rounds/{number}/scenes")
def found_in_each(desk: TheDesk, trained: Trained) -> Response:
    """By scene, the number of counted finds."""
    return as_json(
        {scene: each.counted for scene, each in desk.shelf.of(trained).items() if not each.is_of_scene}
    )


@router.get("/rounds/{number}/scenes/{scene}")
def answer(desk: TheDesk, trained: Trained, scene: Number) -> Response:
    """What the model made of a scene, or null if it has not got there."""
    if (given := answer_of(desk.project, trained, scene)) is None:
        return as_json(None)
    proposals = Proposals.of(given, trained.classes)
    columns = (
        proposals.boxes,
        proposals.labels,
        proposals.probabilities,
        proposals.pending(desk.project.marks(scene)),
    )
    finds = [
        {"index": at, "box": box, "label": label or None, "probability": chance, "is_pending": is_pending}
        for at, (box, label, chance, is_pending) in enumerate(
            zip(*(each.tolist() for each in columns), strict=True)
        )
    ]
    fault = proposals.fault and desk.told(proposals.fault)
    if not isinstance(given, Finds):
        reads = [("search", 0, box) for box in given.boxes[1:]]
        return as_json({"fault": fault, "whole": next(iter(finds), None), "finds": [], "reads": reads})
    counts = [each.model_dump() | {"label": trained.classes[name]} for name, each in given.counts.items()]
    plain = given.model_dump(include={"reads", "expected", "expected_cell", "pixels_read"})
    return as_json({"fault": fault, "finds": finds, "counts": counts, "is_partial": given.partial, **plain})


@router.get("/rounds/{number}/counts")
def counts(desk: TheDesk, trained: Trained) -> Response:
    """The counts in all the scenes, and the next random square."""
    census, proposed = desk.census(trained), desk.shelf.of(trained)
    scenes = desk.project.rows(
        "SELECT DISTINCT scene FROM marks WHERE kind = 'counted' AND round = ?", trained.id
    )
    marks = [mark for (scene,) in scenes for mark in of_kind(desk.project.marks(scene), "counted")]
    summary = census.summary([mark for mark in marks if mark.round == trained.id])
    if square := summary["next"]:
        square |= _surroundings(square["box"], proposed[square["scene"]])
    return as_json(summary | {"left_out": sum(bool(each.fault) for each in proposed.values())})


def _surroundings(box: Box, proposals: Proposals) -> dict[str, Any]:
    inside = np.flatnonzero(centred_in(proposals.boxes[: proposals.counted], np.array([box]))[:, 0])
    finds = [{"box": proposals.boxes[at].tolist(), "label": int(proposals.labels[at])} for at in inside]
    return {"view": view_around(box, _MARGIN * max(box[2:]), proposals.size), "finds": finds}


@router.get("/figures")
def figures(desk: TheDesk) -> Response:
    marks = desk.project.marks_by_scene()
    held = {scene: marks[scene] for scene in desk.library.entries if of_kind(marks[scene], "held")}
    trained = [each for each in desk.jobs.rounds().values() if each.has_model]
    return as_json({"held": len(held), "rounds": figures_of(trained, held, desk.shelf.of)})


@router.get("/commands")
def commands(desk: TheDesk, after: _After = 0) -> Response:
    return as_json(desk.commands(trained_round(desk.project, after) if after else None))


@router.get("/rounds/{number}/exports/{name}", responses=DOWNLOAD)
def export(desk: TheDesk, trained: Trained, name: Literal["finds.csv", "finds.zip", "model.zip"]) -> Response:
    return download(name, exporting.OF_ROUNDS[name](desk.project, desk.library, trained))
