"""Warnings that a model, its policy or some labels are worth less than they seem."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from nextlook.analysis.estimates import confusion_of
from nextlook.analysis.scoring import Scorer
from nextlook.core.options import EpisodeOptions
from nextlook.core.policies import RandomPolicy
from nextlook.core.trace import Trace
from nextlook.errors import listed
from nextlook.model.classifier import Case, Classifier

FEWEST_JUDGED = 20  # images

_MOST_MATCHED = 1_000  # classes
_MOST_RACED, _MOST_RACED_SLOWLY = 1_000, 200  # images


def of_answers(
    right: NDArray[Any],
    counts: NDArray[Any],
    classes: list[str],
    what: str = "images",
    fewest: int = FEWEST_JUDGED,
) -> str | None:
    """If the model does not clearly beat naming the commonest class. Both arrays are counts (classes,)."""
    commonest, images = int(counts.argmax()), int(counts.sum())
    won, lost = right.sum() - right[commonest], counts[commonest] - right[commonest]
    # A model that is only as good wins as often as it loses, so the difference has a variance of twice that.
    if images < fewest or counts[commonest] == images or won - lost > 2 * math.sqrt(2 * lost):
        return None
    return (
        f"The model is no better than the commonest class, within chance: it gets {right.sum() / images:.1%} "
        f"of {images:,} {what} right, and always saying '{classes[commonest]}' gets "
        f"{counts[commonest] / images:.1%}."
    )


def of_labels(labels: NDArray[Any], answers: NDArray[Any], classes: list[str]) -> str | None:
    """If the labels (images,) fit the answers far better under other names, or not at all."""
    count, right = len(classes), np.bincount(labels[labels == answers], minlength=len(classes))
    if count <= _MOST_MATCHED:
        confusion = confusion_of(labels, answers, count)
        rows, columns = linear_sum_assignment(confusion, maximize=True)
        best = confusion[rows, columns].sum()
        if best - right.sum() > max(0.02 * len(labels), 3 * math.sqrt(best - right[rows == columns].sum())):
            moved = (f"'{classes[row]}' as '{classes[to]}'" for row, to in enumerate(columns) if row != to)
            return (
                f"The labels look shifted against the model's. It gets {right.sum() / len(labels):.1%} of "
                f"these images right, and would get {best / len(labels):.1%} by reading {listed(moved, 3)}. "
                "Check the classes' names."
            )
    doubt = of_answers(right, np.bincount(labels, minlength=count), classes)
    return doubt and f"{doubt} Check that the labels belong to these images."


class Race:
    """A model's own policy beside random places, on a `wanted` number of images."""

    def __init__(self, model: Classifier, options: EpisodeOptions | None = None) -> None:
        runs = model.agent.policy.is_adaptive and model.steps > 1 and not (options and options.travel_cost)
        self._random = Scorer(model.led_by(RandomPolicy(model.space)), options) if runs else None
        self.wanted = runs * (_MOST_RACED_SLOWLY if model.is_slow else _MOST_RACED)
        self._rows: list[tuple[int, float, float]] = []

    def play(self, batch: list[Case]) -> list[Trace]:
        """At random places."""
        return self._random.play(batch) if self._random and batch else []

    def count(self, label: int, *pair: Trace) -> None:
        """The policy's episode, and the random one."""
        assert self._random is not None
        own, random = (self._random.by_step(each.probabilities.argmax(axis=1) == label) for each in pair)
        self._rows.append((label, own.mean(), random.mean()))

    @property
    def doubt(self) -> str | None:
        if len(self._rows) < FEWEST_JUDGED:
            return None
        labels, own, random = map(np.array, zip(*self._rows, strict=True))
        weights = 1 / np.bincount(labels)[labels] / len(set(labels.tolist()))
        lead = weights @ (own - random)
        if lead > 1.5 * np.linalg.norm(weights * (own - random - lead)):
            return None
        return (
            f"The policy is no better than random places, within chance: on {len(labels):,} images, its "
            f"balanced accuracy over all glimpses is {weights @ own:.1%}, and theirs {weights @ random:.1%}. "
            "Any place may tell the class, or training may have been too short."
        )
