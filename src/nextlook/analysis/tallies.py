"""From each image's answer to `evaluate`'s figures: by class, by group, and under stop rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis.estimates import Figure, Interval, auc, balanced_share, confusion_of, mean, share
from nextlook.core.boxes import Box, box_centres, overlap
from nextlook.core.calibration import Recall
from nextlook.core.space import Ints, Space
from nextlook.core.trace import Trace, label_index

MOST_CONFUSED = 1_000  # classes; with more, the matrix is left out


@dataclass(frozen=True, kw_only=True)
class ClassResult:
    """After the last glimpse. A fraction of no images is `None`."""

    images: int
    accuracy: float | None  # among the class's images: its recall
    precision: float | None  # among the images that were given this class
    auc: float | None = None  # against all other classes
    intervals: dict[str, Interval] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Subset:
    """The images of one group or site, by the labels that the model gives them."""

    images: int
    accuracy: float
    balanced_accuracy: float
    auc: float | None
    intervals: dict[str, Interval]


@dataclass(frozen=True, kw_only=True)
class Mistake:
    image: str
    label: str
    answer: str
    probability: float  # of the answer
    group: str | None
    site: str | None
    seed: int  # that repeats the episode in `explain`


@dataclass(frozen=True, kw_only=True)
class Stopped:
    """Means over images, where each one stopped. What the model has not been calibrated for is `None`."""

    accuracy: float
    mean_glimpses: float
    coverage: float | None
    set_size: float | None
    undecided: float
    guaranteed: float  # the share of episodes that the promises hold for
    cost: float = 0.0
    pixels_read: float = 0.0
    unfamiliar: float | None = None
    recall: float | None = None  # of the class that it is promised for
    false_alarms: float | None = None  # the share of the other classes' images that get that label
    intervals: dict[str, Interval] = field(default_factory=dict)


def reported(**figures: Figure | None) -> dict[str, Any]:
    """Each value under its name, and their `intervals`."""
    intervals = {name: each.interval for name, each in figures.items() if each}
    return {**{name: each and each.value for name, each in figures.items()}, "intervals": intervals}


@dataclass(frozen=True)
class Answers:
    labels: Ints
    answers: Ints
    scores: NDArray[np.float32]  # (images, classes), log-odds after the whole budget; or (images, 0)
    groups: Ints

    def headline(self) -> dict[str, Figure | None]:
        is_right = self.labels == self.answers
        return {
            "accuracy": share(is_right, self.groups),
            "balanced_accuracy": balanced_share(is_right, self.labels, self.groups),
            "auc": auc(self.scores, self.labels, self.groups),
        }

    def per_class(self, classes: list[str]) -> dict[str, ClassResult]:
        is_right, results = self.labels == self.answers, {}
        for index, name in enumerate(classes):
            own, named = self.labels == index, self.answers == index
            figures = reported(
                accuracy=share(is_right[own], self.groups[own]),
                precision=share(is_right[named], self.groups[named]),
                auc=auc(self.scores, self.labels, self.groups, index) if self.scores.shape[1] else None,
            )
            results[name] = ClassResult(images=int(own.sum()), **figures)
        return results

    def confusion(self, count: int) -> list[list[int]] | None:
        if count > MOST_CONFUSED:
            return None
        return confusion_of(self.labels, self.answers, count).tolist()

    def by(self, names: Sequence[str | None], groups: Ints) -> dict[str, Subset]:
        rows_of: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            if name:
                rows_of.setdefault(name, []).append(row)
        parts = {
            name: Answers(self.labels[rows], self.answers[rows], self.scores[rows], groups[rows])
            for name, rows in sorted(rows_of.items())
        }
        return {
            name: Subset(images=len(part.labels), **reported(**part.headline()))
            for name, part in parts.items()
        }


def ending(trace: Trace, label: int) -> dict[str, float]:
    """What `stopped` needs of an episode."""
    values = {
        "answer": label_index(trace),
        "probability": trace.probability,
        "mean_glimpses": trace.steps,
        "cost": trace.cost,
        "pixels_read": float(trace.pixels_read[-1]),
        "undecided": trace.undecided,
        "guaranteed": trace.guaranteed,
        "unfamiliar": trace.unfamiliar,
        "coverage": trace.label_set and trace.classes[label] in trace.label_set,
        "set_size": trace.label_set and len(trace.label_set),
    }
    return {name: float(value) for name, value in values.items() if isinstance(value, int | float)}


def stopped(endings: Mapping[str, NDArray[Any]], given: Answers, recall: Recall | None) -> Stopped:
    is_own, groups = given.labels == (recall.label if recall else -1), given.groups
    is_named = given.answers == (recall.label if recall else -1)
    figures = reported(
        accuracy=share(given.labels == given.answers, groups),
        recall=share(is_named[is_own], groups[is_own]),
        false_alarms=share(is_named[~is_own], groups[~is_own]) if recall else None,
        **{
            name: share(endings[name], groups) if name in endings else None
            for name in ("coverage", "unfamiliar")
        },
    )
    if spent := mean(endings["mean_glimpses"], groups):
        figures["intervals"]["mean_glimpses"] = spent.interval
    plain = ("mean_glimpses", "set_size", "undecided", "guaranteed", "cost", "pixels_read")
    means: dict[str, Any] = {name: float(endings[name].mean()) if name in endings else None for name in plain}
    return Stopped(**figures, **means)


def has_found(trace: Trace, truths: Sequence[Box], space: Space) -> bool:
    """Whether a read at the finest level used has its centre in a true box, or covers half of one."""
    boxes = compress(trace.boxes[-trace.steps :], space.is_sharpest(trace.positions, trace.size))
    return any(
        2 * overlap(box, truth) >= truth.height * truth.width
        or (abs(box_centres(box) - box_centres(truth)) <= np.array(truth[2:]) / 2).all()
        for box in boxes
        for truth in truths
    )
