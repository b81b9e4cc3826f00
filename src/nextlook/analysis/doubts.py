"""Warnings that a model, its policy or some labels are worth less than they seem.

A policy must beat random places by 1.5 standard errors, in balanced accuracy over all glimpses, or reach 95%.
That replays up to 1,000 images, or 200 for `zoom` or a backbone. It is judged from 20 images on, or from any
number in the training of `zoom`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from nextlook.analysis.scoring import FEWEST_JUDGED, Scorer, beats_chance, beside_commonest
from nextlook.core.options import EpisodeOptions
from nextlook.core.policies import RandomPolicy
from nextlook.core.task import Task
from nextlook.core.trace import Trace
from nextlook.errors import UsageError, listed, warn
from nextlook.model.classifier import Case, Classifier

_MOST_RACED, _MOST_RACED_SLOWLY = 1_000, 200  # images
_NO_ROOM = 0.95  # an accuracy that leaves a policy little to gain


def check_labels(labels: NDArray[Any], answers: NDArray[Any], task: Task) -> None:
    """Refuses targets (images, ...) that fit the answers well only under other names. Warns if none fits."""
    if (confusion := task.confusion(answers, labels)) is not None:
        right, counts, classes = confusion.diagonal(), confusion.sum(axis=1), task.classes
        rows, columns = linear_sum_assignment(confusion, maximize=True)
        best = confusion[rows, columns].sum()
        is_far = best - right.sum() > max(
            0.02 * len(labels), 3 * math.sqrt(best - right[rows == columns].sum())
        )
        # A weak model can gain as much, by naming the commonest class in place of its favourite.
        if is_far and beats_chance(
            confusion[rows, columns][counts > 0], counts[counts > 0], len(classes) * 10
        ):
            moved = (f"'{classes[row]}' as '{classes[to]}'" for row, to in enumerate(columns) if row != to)
            raise UsageError(
                f"The labels look shifted against the model's. It gets {right.sum() / len(labels):.1%} of "
                f"these images right, and would get {best / len(labels):.1%} by reading {listed(moved, 3)}. "
                "Check the classes' names."
            )
    distinct, kinds = np.unique(labels, axis=0, return_inverse=True)
    right, counts = np.bincount(kinds.ravel(), task.is_right(answers, labels)), np.bincount(kinds.ravel())
    if doubt := beside_commonest(right, counts, list(map(task.label, distinct))):
        warn(f"{doubt} Calibrating cannot make it more accurate.")


class Race:
    """A model's own policy beside random places, on a `wanted` number of images."""

    def __init__(self, model: Classifier, options: EpisodeOptions | None = None) -> None:
        runs = model.agent.policy.is_adaptive and model.steps > 1 and not (options and options.travel_cost)
        runs = runs and not model.config.good_class  # whose threshold is for its own policy
        self._random = Scorer(model.led_by(RandomPolicy(model.space)), options) if runs else None
        self.wanted = runs * (_MOST_RACED_SLOWLY if model.is_slow else _MOST_RACED)
        self._task = model.task
        self._rows: list[tuple[str, float, float]] = []

    def play(self, batch: list[Case]) -> list[Trace]:
        """At random places."""
        return self._random.play(batch) if self._random and batch else []

    def count(self, target: Any, *pair: Trace) -> None:
        """The policy's episode, and the random one."""
        assert self._random is not None
        own, random = (self._random.by_step(self._random.hits(target, each)) for each in pair)
        self._rows.append((self._task.label(target), own.mean(), random.mean()))

    @property
    def doubt(self) -> str | None:
        if len(self._rows) < FEWEST_JUDGED:
            return None
        labels, own, random = map(np.array, zip(*self._rows, strict=True))
        _, kinds, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if len(counts) == 1 and not self._task.is_exclusive:  # a constant answer is right wherever one looks
            return None
        weights = 1 / counts[kinds] / len(counts)
        lead = weights @ (own - random)
        if weights @ own >= _NO_ROOM or lead > 1.5 * np.linalg.norm(weights * (own - random - lead)):
            return None
        return (
            f"The policy is no better than random places, within chance: on {len(labels):,} images, its "
            f"balanced accuracy over all glimpses is {weights @ own:.1%}, and theirs {weights @ random:.1%}. "
            "Any place may tell the class, or training may have been too short."
        )
