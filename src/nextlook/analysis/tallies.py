"""From each image's answer to `evaluate`'s figures: by class, by group, and under stop rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis.estimates import Figure, Interval, auc, balanced_share, mean, mean_change, share
from nextlook.core.boxes import Box, box_centres, overlap
from nextlook.core.calibration import Calibration
from nextlook.core.space import Ints, Space
from nextlook.core.task import Task, sorted_classes
from nextlook.core.trace import Trace, answer_of, as_read
from nextlook.portable.promises import has_promises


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
class Kind:
    """The images of one kind of defect, for a model of good scenes."""

    images: int
    recall: float  # at the threshold
    auc: float | None  # against the good images
    on_defect: float | None  # of those with boxes or masks, the share whose best place lies in a box
    intervals: dict[str, Interval]


@dataclass(frozen=True, kw_only=True)
class Mistake:
    image: str
    label: str
    answer: str | None  # `None` if the scene was held
    probability: float  # of the answer
    group: str | None
    site: str | None
    seed: int  # that repeats the episode in `explain`


@dataclass(frozen=True, kw_only=True)
class ByGroup:
    """The promised figures, as means over the groups of each group's own mean."""

    loss: float | None
    recall: float | None
    coverage: float | None
    false_alarms: float | None
    intervals: dict[str, Interval]


@dataclass(frozen=True, kw_only=True)
class Stopped:
    """Means over images, as the model answers. What the model has not been calibrated for is `None`.

    Attributes:
        accuracy, mean_glimpses, pixels_read, cost: Those of the episodes, where they stopped.
        undecided, guaranteed, unfamiliar, held: The shares of the episodes that are so.
        loss: The accuracy that stopping loses against the full budget.
        recall, false_alarms: Those of the class whose recall is promised.
        coverage, set_size: How often the label set holds the truth, and its mean size.
        by_group: `loss`, `recall` and `coverage` as means over groups, if that is what was promised.
    """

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
    false_alarms: float | None = (
        None  # the share of the other classes' images that get that label, or "anomaly"
    )
    loss: float | None = None  # the accuracy that stopping loses against the full budget
    by_group: ByGroup | None = None  # if the promises count each group once, and the data has groups
    balanced_accuracy: float = 0.0
    held: float = 0.0
    per_class: dict[str, ClassResult] = field(default_factory=dict, repr=False)
    confusion: list[list[int]] | None = field(default=None, repr=False)
    metrics: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, Interval] = field(default_factory=dict)


def reported(**figures: Figure | None) -> dict[str, Any]:
    """Each value under its name, and their `intervals`."""
    intervals = {name: each.interval for name, each in figures.items() if each}
    return {**{name: each and each.value for name, each in figures.items()}, "intervals": intervals}


@dataclass(frozen=True)
class Answers:
    """Each array has a row for each image. A held one counts as wrong, and is named as no class."""

    task: Task
    targets: NDArray[Any]
    answers: NDArray[Any]
    is_held: NDArray[np.bool_]
    sureness: NDArray[np.float64]  # the answer's probability
    scores: NDArray[np.float32]  # (images, classes), after the whole budget; or (images, 0)
    groups: Ints

    def __getitem__(self, rows: Any) -> "Answers":
        return replace(self, **{name: each[rows] for name, each in vars(self).items() if name != "task"})

    @property
    def is_right(self) -> NDArray[np.bool_]:
        return self.task.is_right(self.answers, self.targets) & ~self.is_held

    def names(self, index: int) -> NDArray[np.bool_]:
        return self.task.holds(self.answers, index) & ~self.is_held

    def headline(self) -> dict[str, Figure | None]:
        return {
            "accuracy": share(self.is_right, self.groups),
            "balanced_accuracy": balanced_share(self.is_right, self.targets, self.groups),
            "auc": auc(self.scores, self.targets, self.groups, holds=self.task.holds),
        }

    def per_class(self) -> dict[str, ClassResult]:
        results = {}
        for index, name in enumerate(self.task.classes):
            own, named = self.task.holds(self.targets, index), self.names(index)
            figures = reported(
                accuracy=share(named[own], self.groups[own]),
                precision=share(own[named], self.groups[named]),
                auc=auc(self.scores, self.targets, self.groups, index, self.task.holds),
            )
            results[name] = ClassResult(images=int(own.sum()), **figures)
        return results

    def of_the_task(self) -> dict[str, Any]:
        """Its `confusion` and its `metrics`, of the images that were not held."""
        judged = self.answers[~self.is_held], self.targets[~self.is_held]
        confusion = self.task.confusion(*judged)
        metrics = {} if self.is_held.all() else self.task.metrics(*judged)
        return {"confusion": None if confusion is None else confusion.tolist(), "metrics": metrics}

    def by(self, names: Sequence[str | None], groups: Ints) -> dict[str, Subset]:
        rows_of: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            if name:
                rows_of.setdefault(name, []).append(row)
        grouped = replace(self, groups=groups)
        return {
            name: Subset(images=len(rows), **reported(**grouped[rows].headline()))
            for name, rows in sorted(rows_of.items())
        }


def per_kind(given: Answers, labels: Sequence[str], is_on: Ints) -> dict[str, Kind]:
    """From each image's own label, and its `is_on_defect`."""
    kinds, names, groups = {}, np.array(labels), given.groups
    for name in sorted_classes(names[given.targets == 1].tolist()):
        own = names == name
        beside, boxed = given[own | (given.targets == 0)], own & (is_on >= 0)
        figures = reported(
            recall=share(given.names(1)[own], groups[own]),
            auc=auc(beside.scores, beside.targets, beside.groups, 1),
            on_defect=share(is_on[boxed], groups[boxed]),
        )
        kinds[name] = Kind(images=int(own.sum()), **figures)
    return kinds


def is_on_defect(trace: Trace, truths: Sequence[Box]) -> int:
    """Whether the peak of the most suspicious place lies in a true box. It is −1 without either."""
    if trace.suspects is None or not truths:
        return -1
    return int(any(overlap(Box(best.y, best.x, 1, 1), box) for best in trace.suspects[:1] for box in truths))


def verdict(trace: Trace) -> tuple[NDArray[Any], bool, float]:
    """What `Answers` needs of an episode."""
    return answer_of(trace), trace.held is not None, trace.probability


def ending(trace: Trace, unstopped: Trace, target: Any) -> dict[str, float]:
    """What `stopped` needs of an episode, and of the same through the whole budget."""
    sets, task = trace.label_set, trace._task
    late, early = (
        not each.held and task.is_right(answer_of(each)[None], np.asarray(target)[None])[0]
        for each in (unstopped, trace)
    )
    values = {
        "mean_glimpses": trace.steps,
        "cost": trace.cost,
        "pixels_read": float(trace.pixels_read[-1]),
        "undecided": trace.undecided,
        "guaranteed": trace.guaranteed,
        "unfamiliar": bool(trace.unfamiliar),
        "loss": int(late) - int(early),
        "coverage": sets is not None and {*task.names(target)} <= {*sets},
        "set_size": len(sets or ()),
    }
    return {name: float(value) for name, value in values.items()}


def stopped(endings: Sequence[Mapping[str, float]], given: Answers, fitted: Calibration | None) -> Stopped:
    ends, groups = {name: np.array([each[name] for each in endings]) for name in endings[0]}, given.groups
    has_sets, is_own, is_named = fitted and fitted.set_floor is not None, None, given.is_held
    if fitted and fitted.recall:
        is_own, is_named = given.targets == fitted.recall.label, given.names(fitted.recall.label)

    is_good = given.targets == 0 if fitted and fitted.false_alarms else None

    def promised(counted: Callable[[NDArray[Any], Ints], tuple[NDArray[Any], Ints]]) -> dict[str, Any]:
        return {
            "loss": mean_change(*counted(ends["loss"], groups)) if fitted and fitted.max_loss else None,
            "recall": None if is_own is None else share(*counted(is_named[is_own], groups[is_own])),
            "coverage": share(*counted(ends["coverage"], groups)) if has_sets else None,
            "false_alarms": false_alarms(counted),
        }

    def false_alarms(counted: Callable[[NDArray[Any], Ints], tuple[NDArray[Any], Ints]]) -> Figure | None:
        if is_good is not None:
            return share(*counted(given.names(1)[is_good], groups[is_good]))
        return None if is_own is None else share(*counted(is_named[~is_own], groups[~is_own]))

    figures = reported(
        accuracy=share(given.is_right, groups),
        balanced_accuracy=balanced_share(given.is_right, given.targets, groups),
        held=share(given.is_held, groups),
        **promised(lambda values, groups: (values, groups)),
        unfamiliar=share(ends["unfamiliar"], groups) if fitted and fitted.familiarity else None,
    )
    if fitted and has_promises(fitted) and fitted.per != "scene" and np.bincount(groups).max() > 1:
        figures["by_group"] = ByGroup(**reported(**promised(_group_means)))
    figures |= {"per_class": given.per_class(), **given.of_the_task()}
    if spent := mean(ends["mean_glimpses"], groups):
        figures["intervals"]["mean_glimpses"] = spent.interval
    for name in ("mean_glimpses", "undecided", "guaranteed", "cost", "pixels_read"):
        figures[name] = float(ends[name].mean())
    return Stopped(**figures, set_size=float(ends["set_size"].mean()) if has_sets else None)


def _group_means(values: NDArray[Any], groups: Ints) -> tuple[NDArray[np.float64], Ints]:
    """As values that are each a group of their own."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.bincount(numbers, values) / sizes, np.arange(len(sizes))


def has_found(trace: Trace, truths: Sequence[Box], space: Space) -> bool:
    """Whether a read at the finest level used has its centre in a true box, or covers half of one."""
    boxes = compress(trace.boxes[-trace.steps :], space.is_sharpest(trace.positions, as_read(trace).size))
    return any(
        2 * overlap(box, truth) >= truth.height * truth.width
        or (abs(box_centres(box) - box_centres(truth)) <= np.array(truth[2:]) / 2).all()
        for box in boxes
        for truth in truths
    )
