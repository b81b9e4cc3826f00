"""Running counts for `evaluate`: results by class, where episodes stopped, and what they found."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box, box_centres, overlap
from nextlook.core.space import Space
from nextlook.core.trace import Trace

MOST_CONFUSED = 1_000  # classes; with more, the matrix is left out


@dataclass(frozen=True, kw_only=True)
class ClassResult:
    """After the last glimpse. A fraction of no images is `None`."""

    images: int
    accuracy: float | None  # among the class's images: its recall
    precision: float | None  # among the images that were given this class


class ClassTally:
    """Running counts, so that memory does not grow with the images."""

    def __init__(self, classes: list[str], steps: int) -> None:
        count = len(classes)
        self._classes = classes
        self._right = np.zeros((count, steps), np.int64)
        self._images, self._named = np.zeros((2, count), np.int64)
        self._matrix = np.zeros((count, count), np.int64) if count <= MOST_CONFUSED else None

    def add(self, label: int, predictions: NDArray[np.int64]) -> None:
        """One image's, after each glimpse (steps,)."""
        self._right[label] += predictions == label
        self._images[label] += 1
        self._named[predictions[-1]] += 1
        if self._matrix is not None:
            self._matrix[label, predictions[-1]] += 1

    @property
    def balanced_accuracy(self) -> list[float]:
        occur = self._images > 0
        return (self._right[occur] / self._images[occur, None]).mean(axis=0).tolist()

    @property
    def per_class(self) -> dict[str, ClassResult]:
        counts = zip(self._images.tolist(), self._right[:, -1].tolist(), self._named.tolist(), strict=True)
        return {
            name: ClassResult(
                images=images,
                accuracy=right / images if images else None,
                precision=right / named if named else None,
            )
            for name, (images, right, named) in zip(self._classes, counts, strict=True)
        }

    @property
    def confusion(self) -> list[list[int]] | None:
        return None if self._matrix is None else self._matrix.tolist()


@dataclass(frozen=True, kw_only=True)
class Stopped:
    """Means over images, where each one stopped. Without label sets, `coverage` and `set_size` are `None`."""

    accuracy: float
    mean_glimpses: float
    coverage: float | None
    set_size: float | None
    undecided: float
    guaranteed: float  # the share of episodes that the promises hold for
    cost: float = 0.0
    pixels_read: float = 0.0


class StopTally:
    def __init__(self) -> None:
        self._images = 0
        self._totals: dict[str, float] = {}

    def add(self, label: str, trace: Trace) -> None:
        values = {
            "accuracy": trace.label == label,
            "mean_glimpses": trace.steps,
            "cost": trace.cost,
            "pixels_read": float(trace.pixels_read[-1]),
            "undecided": trace.undecided,
            "guaranteed": trace.guaranteed,
        }
        if trace.label_set is not None:
            values |= {"coverage": label in trace.label_set, "set_size": len(trace.label_set)}
        self._images += 1
        self._totals = {name: self._totals.get(name, 0) + value for name, value in values.items()}

    @property
    def result(self) -> Stopped | None:
        if not self._images:
            return None
        means = {name: total / self._images for name, total in self._totals.items()}
        return Stopped(coverage=means.pop("coverage", None), set_size=means.pop("set_size", None), **means)


def has_found(trace: Trace, truths: Sequence[Box], space: Space) -> bool:
    """Whether a read at the finest level used has its centre in a true box, or covers half of one."""
    boxes = trace.boxes[-trace.steps :]
    if space.canvas is None:
        pitches = np.array(boxes)[:, 2] / space.shapes(trace.positions, np.array(trace.size))[:, 0]
        boxes = [box for box, pitch in zip(boxes, pitches, strict=True) if pitch < 1.5 * pitches.min()]
    return any(
        2 * overlap(box, truth) >= truth.height * truth.width
        or (abs(box_centres(box) - box_centres(truth)) <= np.array(truth[2:]) / 2).all()
        for box in boxes
        for truth in truths
    )
