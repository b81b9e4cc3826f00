"""Play episodes on a stream of labelled scenes, and keep only running totals."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.options import EpisodeOptions, without_stopping
from nextlook.core.space import Space
from nextlook.core.stopping import budget_of
from nextlook.core.trace import Trace
from nextlook.model.classifier import Case, Classifier

_MOST_KEPT = 50_000  # episodes whose positions are kept, to judge a collapse
_FEWEST_JUDGED = 20
_COLLAPSED = 0.95  # the share of glimpses at their step's usual position
_SAME_PLACE = 0.25  # of a glimpse's side


@dataclass(frozen=True)
class Totals:
    """What a scorer has counted, for another to take in."""

    images: int
    sums: NDArray[np.float64]  # (4, steps)
    by_class: NDArray[np.int64]  # (classes, 1 + steps)
    positions: list[NDArray[np.int64]]  # each (steps, axes)


class Scorer:
    """Means (steps,) after each glimpse. It ignores calibration and stop rules."""

    def __init__(self, classifier: Classifier, options: EpisodeOptions | None = None) -> None:
        self._classifier = classifier.with_calibration(None)
        self._options = without_stopping(options or EpisodeOptions())
        self.steps = budget_of(self._options, classifier.steps)
        self._totals = np.zeros((4, self.steps))
        self._by_class = np.zeros((len(classifier.classes), 1 + self.steps), np.int64)  # images, and hits
        self._positions: list[NDArray[np.int64]] = []
        self.images = 0
        self.seconds = 0.0  # in the loop

    @property
    def accuracy(self) -> list[float]:
        return (self._totals[0] / self.images).tolist()

    @property
    def balanced_accuracy(self) -> list[float]:
        occurring = self._by_class[self._by_class[:, 0] > 0]
        return (occurring[:, 1:] / occurring[:, :1]).mean(axis=0).tolist()

    @property
    def by_class(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each class, the images that were right at the end, and all its images."""
        return self._by_class[:, -1], self._by_class[:, 0]

    @property
    def cross_entropy(self) -> list[float]:
        return (self._totals[1] / self.images).tolist()

    @property
    def area(self) -> list[float]:
        return (self._totals[2] / self.images).tolist()

    @property
    def pixels_read(self) -> list[float]:
        return (self._totals[3] / self.images).tolist()

    @property
    def collapse(self) -> str | None:
        """A warning, if the policy is meant to adapt, but looks at the same places in every image."""
        policy, options = self._classifier.agent.policy, self._options
        if not policy.is_adaptive or options.forbidden or not self._positions:
            return None
        share = sameness(np.array(self._positions), policy.first == "random", self._classifier.space)
        if share is None or share < _COLLAPSED:
            return None
        return (
            f"The policy has collapsed: {share:.0%} of its glimpses fall at the same positions for every "
            "image. One order may suit this data, or training may have been too short. "
            "Compare with --policy fixed."
        )

    @property
    def totals(self) -> Totals:
        return Totals(self.images, self._totals, self._by_class, self._positions)

    def pool(self, parts: list[Totals]) -> None:
        """Replace the totals with the sum of `parts`, in their order, so that all who pool them agree."""
        self.images = sum(part.images for part in parts)
        self._totals = np.sum([part.sums for part in parts], axis=0)
        self._by_class = np.sum([part.by_class for part in parts], axis=0)
        self._positions = [positions for part in parts for positions in part.positions]

    def play(self, batch: list[Case]) -> list[Trace]:
        began = time.perf_counter()
        traces = self._classifier.play(batch, self._options)
        self.seconds += time.perf_counter() - began
        return traces

    def count(self, label: int, trace: Trace) -> float:
        """Gives the area that the episode saw."""
        if self.images < _MOST_KEPT and trace.steps == self.steps:
            self._positions.append(trace.positions)
        self.images += 1
        truth = trace.probabilities[:, label].clip(min=np.finfo(np.float32).tiny)
        figures = np.array(
            [trace.probabilities.argmax(axis=1) == label, -np.log(truth), trace.area, trace.pixels_read]
        )
        self._totals += (figures := self.by_step(figures.T).T)
        self._by_class[label] += np.append(1, figures[0]).astype(np.int64)
        return float(figures[2, -1])

    def add(self, batch: list[Case]) -> list[Trace]:
        traces = self.play(batch)
        for case, trace in zip(batch, traces, strict=True):
            self.count(case.label, trace)
        return traces

    def over(self, cases: Iterable[Case]) -> Iterator[tuple[list[Case], list[Trace]]]:
        """Add them all, a batch at a time."""
        return ((batch, self.add(batch)) for batch in self._classifier.batches(cases))

    def by_step(self, values: NDArray[Any]) -> NDArray[Any]:
        """(steps, ...), from those of an episode. One that ran out of allowed boxes keeps its last."""
        return values[np.arange(self.steps).clip(max=len(values) - 1)]


def sameness(positions: NDArray[np.int64], starts_at_random: bool, space: Space) -> float | None:
    """The share of chosen positions (images, steps, axes) near their step's median, if there are enough."""
    chosen = positions[:, int(starts_at_random) :]
    if chosen.shape[1] == 0:
        return None
    usual = np.median(chosen, axis=0)
    if starts_at_random:  # a ban on revisits shifts the order of an image that began at one of those places
        chosen = chosen[(space.distances(positions[:, :1], usual) > _SAME_PLACE).all(axis=-1)]
    if len(chosen) < _FEWEST_JUDGED:
        return None
    return float((space.distances(chosen, usual) <= _SAME_PLACE).mean())
