"""How each round's model does on what is held out, and whether it beats the round before.

All rounds are scored on today's labels, so labelling more of the held-out scenes improves every figure.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress, product
from statistics import fmean
from typing import Any

import numpy as np

from nextlook.analysis.detection import Matched, average_precision, curve, detection_of
from nextlook.analysis.estimates import auc
from nextlook.core.boxes import Box
from nextlook.core.space import Ints
from nextlook.model.finds import Finds, Found
from nextlook.tasks.normality import ANOMALY
from nextlook.workbench.marks import DONE, Mark, centred_in, of_kind, regions_of, whole
from nextlook.workbench.proposals import NOTHING, Proposals
from nextlook.workbench.rounds import Round

_FEWEST = 5  # scenes or areas, to tell a change from luck
_RESAMPLES = 200

Score = Callable[[Sequence[Any]], float | None]  # of trials


def figures_of(
    rounds: Sequence[Round],
    marks: Mapping[int, list[Mark]],
    proposed: Callable[[Round], Mapping[int, Proposals]],
) -> list[dict[str, Any]]:
    """`marks` are those of the scenes of which some part is held out."""
    rows, before = [], dict[str, tuple[int, list[Any]]]()
    for trained in rounds:
        (name, score, trials_in), proposals = _MEASURES[trained.goal], proposed(trained)
        row: dict[str, Any] = {"round": trained.id, "measure": name, "value": None, "change": None}
        rows.append(row | {"is_searched": marks.keys() <= proposals.keys()})
        if not rows[-1]["is_searched"]:
            continue
        trials = [each for at, own in marks.items() for each in trials_in(own, proposals[at], trained)]
        rows[-1] |= {"value": score(trials) if trials else None, "trials": len(trials)}
        if rows[-1]["value"] is None:
            continue
        if trained.goal == "objects":
            found = detection_of(trials)
            rows[-1] |= {"objects": found.objects, "precision": found.precision, "recall": found.recall}
        if earlier := before.get(trained.goal):
            rows[-1]["change"] = {"since": earlier[0], **_change(score, earlier[1], trials)}
        before[trained.goal] = trained.id, trials
    return rows


def _change(score: Score, earlier: list[Any], later: list[Any]) -> dict[str, float | None]:
    """With a 95% interval, from the same resamples of both rounds' trials."""

    def difference(places: Sequence[int]) -> float | None:
        old, new = (score([trials[at] for at in places]) for trials in (earlier, later))
        return None if old is None or new is None else new - old

    ends = [None, None]
    if len(later) >= _FEWEST:
        draws = np.random.default_rng(0).integers(len(later), size=(_RESAMPLES, len(later))).tolist()
        ends = np.quantile(
            [each for each in map(difference, draws) if each is not None], (0.025, 0.975)
        ).tolist()
    return {"value": difference(range(len(later))), "low": ends[0], "high": ends[1]}


def _searches(marks: list[Mark], proposals: Proposals, _: Round) -> list[Matched]:
    """One for each area that is both held out and done. Elsewhere, an unboxed find need not be false."""
    pairs = product(regions_of(of_kind(marks, "held")), regions_of(of_kind(marks, *DONE)))
    shared = [
        (np.maximum(one[:2], other[:2]), np.minimum(one[:2] + one[2:], other[:2] + other[2:]))
        for one, other in pairs
    ]
    if not (areas := [(*start, *end - start) for start, end in shared if (start < end).all()]):
        return []

    def area_of(boxes: Ints) -> Ints:
        inside = centred_in(boxes, np.array(areas))
        return np.where(inside.any(axis=1), inside.argmax(axis=1), -1)

    objects = of_kind(marks, "object")
    ignored = [(mark.region, "") for mark in of_kind(marks, "ignore")]
    of_finds, of_objects, trials = area_of(proposals.boxes), area_of(regions_of(objects)), []
    for area in range(len(areas)):
        places = np.flatnonzero(of_finds == area)
        found = [_found(proposals, at) for at in places.tolist()]
        counted = int((places < proposals.counted).sum())
        truths = [(mark.region, str(mark.label)) for mark in compress(objects, of_objects == area)]
        trials.append(Matched.of(Finds(objects=found[:counted], doubtful=found[counted:]), truths, ignored))
    return trials


def _found(proposals: Proposals, at: int) -> Found:
    box = Box(*proposals.boxes[at].tolist())._asdict()
    return Found(label=str(proposals.labels[at]), probability=proposals.probabilities[at], **box)


def _mean_precision(trials: Sequence[Matched]) -> float | None:
    names = {name for each in trials for name in each.true_labels.tolist()}
    areas = [average_precision(*curve(trials, name, by_centre=True)) or 0 for name in names]
    return fmean(areas) if areas else None


def _answers(marks: list[Mark], proposals: Proposals, _: Round) -> list[bool]:
    mark = whole(marks, "held") and whole(marks, "label", "empty")
    return [proposals.labels.tolist() == [mark.label or NOTHING]] if mark else []


def _suspicions(marks: list[Mark], proposals: Proposals, trained: Round) -> list[tuple[float, bool]]:
    """A scene's most probable find, and whether it is defective."""
    good = {label for name, label in trained.classes.items() if name != ANOMALY}
    is_defective = any(mark.label not in good for mark in of_kind(marks, "object", "label"))
    is_known = whole(marks, "held") and (is_defective or whole(marks, "label", *DONE))
    return [(proposals.probabilities.max(initial=0), is_defective)] if is_known else []


def _area_under_curve(trials: Sequence[tuple[float, bool]]) -> float | None:
    scores, truths = np.array(trials).T
    found = auc(np.c_[-scores, scores].astype(np.float32), truths.astype(int), np.arange(len(trials)), only=1)
    return found and found.value


_MEASURES: dict[str, tuple[str, Score, Callable[[list[Mark], Proposals, Round], list[Any]]]] = {
    "objects": ("Average precision", _mean_precision, _searches),
    "labels": ("Accuracy", fmean, _answers),
    "anomalies": ("AUC", _area_under_curve, _suspicions),
}
